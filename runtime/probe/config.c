/* The debugger's rules: taking them off the board, what they ask of each probe, and when each may stop. */
#include "runtime/probe/hit.h"

void tcgd_rule_publish(struct runtime *runtime, int index)
{
	runtime->board.header->rules[index] = runtime->rules[index].counters;
}

void tcgd_rules_adopt(struct runtime *runtime)
{
	/* Devices keep their copies from one board to the next. */
	static uint64_t version;
	runtime->rules_version = ++version;
	runtime->probes_ops = tcgd_rules_of_kind(runtime, TCGD_RULE_OPS);
	struct rule_state old[TCGD_MAX_RULES];
	memcpy(old, runtime->rules, sizeof(old));
	for (uint32_t i = 0; i < TCGD_MAX_RULES; i++) {
		uint32_t id = i < runtime->config.rule_count ? runtime->config.rules[i].rule.id : 0;
		runtime->rules[i] = (struct rule_state){ .counters.id = id };
		runtime->device_rules[i] = runtime->config.rules[i].rule;
		for (int j = 0; id && j < TCGD_MAX_RULES; j++) {
			if (old[j].counters.id == id) {
				runtime->rules[i] = old[j];
				old[j] = (struct rule_state){ 0 };
			}
		}
		if (id && runtime->config.rules[i].rule.expects && !runtime->rules[i].expectation)
			tcgd_expectation_load(runtime, (int)i);
		tcgd_rule_publish(runtime, (int)i);
	}
	for (int j = 0; j < TCGD_MAX_RULES; j++)
		tcgd_expectation_free(old[j].expectation);
}

/** Whatever else is asked for, the first NaN is a stop, unless the user has a `break nonfinite` of their own. */
static void add_guard(struct tcgd_config *config)
{
	for (uint32_t i = 0; i < config->rule_count; i++)
		if (config->rules[i].rule.kind == TCGD_RULE_NONFINITE)
			return;
	if (config->rule_count < TCGD_MAX_RULES)
		config->rules[config->rule_count++] = (struct tcgd_board_rule){
			.rule = { .id = TCGD_GUARD_ID, .kind = TCGD_RULE_NONFINITE, .enabled = true },
			.text = "break nonfinite"
		};
}

bool tcgd_has_own_rules(const struct runtime *runtime)
{
	return runtime->config.rule_count && runtime->config.rules[0].rule.id != TCGD_GUARD_ID;
}

void tcgd_config_refresh(struct runtime *runtime)
{
	uint64_t generation = runtime->board_generation;
	if (atomic_load_explicit(&runtime->board.header->control.generation, memory_order_relaxed) == generation)
		return;
	TCGD_AUTO_FREE struct tcgd_config *config = malloc(sizeof(*config));
	if (!config) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return;
	}
	struct tcgd_error *error = tcgd_board_read_config(&runtime->board, config, &runtime->board_generation);
	if (tcgd_runtime_fail(runtime, error) || runtime->board_generation == generation)
		return;
	if (!config->session) {
		tcgd_session_end(runtime);
		return;
	}
	if (config->session != runtime->session)
		tcgd_session_begin(runtime, config->session);
	if (!runtime->awake)
		return;
	add_guard(config);
	runtime->config = *config;
	runtime->generation++;
	tcgd_rules_adopt(runtime);
	/* What came earlier in this step was judged by other rules. */
	if (runtime->observed_step == runtime->steps.step || runtime->journal.first)
		tcgd_blind_note(runtime, runtime->begun_step);
	if (runtime->step_serial != config->step_serial) {
		runtime->step_serial = config->step_serial;
		tcgd_steps_skip_to(&runtime->steps, config->step);
		runtime->board.header->step = runtime->steps.step;
		runtime->step = runtime->journal.first ? runtime->step : runtime->steps.step;
	}
	tcgd_recording_configure(runtime);
	tcgd_profile_configure(runtime);
	if (runtime->reference_serial != config->reference.serial) {
		runtime->reference_serial = config->reference.serial;
		tcgd_reference_configure(runtime);
	}
}

uint64_t tcgd_rules_of_kind(const struct runtime *runtime, enum tcgd_rule_kind kind)
{
	uint64_t mask = 0;
	for (uint32_t i = 0; i < runtime->config.rule_count; i++)
		if (runtime->config.rules[i].rule.enabled && runtime->config.rules[i].rule.kind == kind)
			mask |= RULE_BIT(i);
	return mask;
}

/** A probe's name, and that without its model's prefix or else null. */
struct names {
	const char *whole, *within;
};

static bool matches(const char *pattern, struct names names)
{
	return tcgd_pattern_matches(pattern, names.whole) ||
	       (names.within && tcgd_pattern_matches(pattern, names.within));
}

/** The last `probe` or `ignore` that matches decides. A list that starts with `probe` leaves out all the rest. */
static bool is_ignored(const struct runtime *runtime, struct names names)
{
	uint64_t probes = tcgd_rules_of_kind(runtime, TCGD_RULE_PROBE);
	uint64_t both = probes | tcgd_rules_of_kind(runtime, TCGD_RULE_IGNORE);
	bool ignored = probes & both & -both;
	FOR_EACH_RULE(i, both)
		if (matches(runtime->config.rules[i].pattern, names))
			ignored = !(probes & RULE_BIT(i));
	return ignored;
}

static struct plan make_plan(const struct runtime *runtime, const char *name, int site)
{
	struct names names = { name, tcgd_site_short_name(runtime, site, name) };
	struct plan plan = { .generation = runtime->generation, .ignored = is_ignored(runtime, names) };
	plan.recorded = !plan.ignored && matches(runtime->config.record.pattern, names);
	plan.opted_in = plan.recorded && tcgd_pattern_names_role(runtime->config.record.pattern, TCGD_ROLE_ATTR);
	FOR_EACH_RULE(i, tcgd_rules_of_kind(runtime, TCGD_RULE_PROBE)) {
		const char *pattern = runtime->config.rules[i].pattern;
		plan.opted_in |= tcgd_pattern_names_role(pattern, TCGD_ROLE_ATTR) && matches(pattern, names);
	}
	for (uint32_t i = 0; !plan.ignored && i < runtime->config.rule_count; i++) {
		const struct tcgd_board_rule *entry = &runtime->config.rules[i];
		const struct tcgd_rule *rule = &entry->rule;
		if (rule->enabled && rule->kind == TCGD_RULE_GRAPH && rule->number && matches(entry->pattern, names))
			plan.stale |= RULE_BIT(i);
		if (rule->enabled && rule->kind == TCGD_RULE_RANK_DRIFT &&
		    tcgd_pattern_names_role(name, TCGD_ROLE_PARAM) && matches(entry->pattern, names)) {
			plan.drift |= RULE_BIT(i);
			plan.parts |= TCGD_PART_FINGERPRINT;
		}
		if (!rule->enabled || rule->kind == TCGD_RULE_BREAK_CHECK || rule->kind > TCGD_RULE_LOG ||
		    !matches(entry->pattern, names))
			continue;
		plan.guards |= rule->kind == TCGD_RULE_NONFINITE ? RULE_BIT(i) : 0;
		if (tcgd_pattern_names_role(name, TCGD_ROLE_ATTR) && !plan.opted_in &&
		    !tcgd_pattern_asks_for_attrs(entry->pattern))
			continue;
		plan.rules |= RULE_BIT(i);
		plan.named |= entry->pattern[0] ? RULE_BIT(i) : 0;
		plan.specific |= tcgd_pattern_is_specific(entry->pattern) ? RULE_BIT(i) : 0;
		plan.parts |= rule->slice.count ? 0 : tcgd_rule_parts(rule);
		plan.compared |= rule->kind == TCGD_RULE_DIVERGENCE;
	}
	return plan;
}

struct plan tcgd_plan_make(const struct runtime *runtime, const char *name)
{
	return make_plan(runtime, name, TCGD_SITE_UNKNOWN);
}

const struct plan *tcgd_plan_get(const struct runtime *runtime, struct probe *probe)
{
	if (probe->plan.generation != runtime->generation)
		probe->plan = make_plan(runtime, probe->name, probe->site);
	return &probe->plan;
}

bool tcgd_rule_may_stop(const struct runtime *runtime, int index, int64_t step)
{
	const struct rule_state *state = &runtime->rules[index];
	if (!state->stopped)
		return true;
	if (runtime->config.first_only || runtime->orphaned || state->counters.id == TCGD_GUARD_ID)
		return false;
	switch (runtime->config.rules[index].rule.kind) {
	case TCGD_RULE_NONFINITE:
	case TCGD_RULE_DIVERGENCE:
	case TCGD_RULE_GRAPH:
		/* The rest of the step is downstream of the first hit. */
		return state->stopped_step != step;
	case TCGD_RULE_CHECK:
		return !state->halted && tcgd_rules_of_kind(runtime, TCGD_RULE_BREAK_CHECK);
	case TCGD_RULE_BREAK_STEP:
		return false;
	default:
		return true;
	}
}

bool tcgd_rule_count_hit(struct runtime *runtime, int index)
{
	bool stops = tcgd_rule_may_stop(runtime, index, runtime->step);
	if (stops || runtime->config.rules[index].rule.kind != TCGD_RULE_BREAK_STEP)
		runtime->rules[index].counters.hits++;
	tcgd_rule_publish(runtime, index);
	return stops;
}
