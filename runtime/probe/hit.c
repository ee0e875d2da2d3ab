/* Opening a hit: what happened, to which tensor, and how far off it is. */
#include <errno.h>

#include "runtime/probe/graphs.h"

static _Thread_local struct hit *open_hit;

struct hit *tcgd_hit_current(void)
{
	return open_hit;
}

struct hit *tcgd_hit_take(void)
{
	struct hit *hit = open_hit;
	open_hit = NULL;
	return hit;
}

void tcgd_hit_reopen(struct hit *hit)
{
	tcgd_hit_free(open_hit);
	open_hit = hit;
}

bool tcgd_hook_is_complete(void)
{
	return open_hit && open_hit->concluded;
}

void tcgd_hit_free(struct hit *hit)
{
	if (!hit)
		return;
	json_decref(hit->stop);
	free(hit->evidence);
	free(hit);
}

void tcgd_hit_note_losses(void)
{
	if (errno == ENOMEM && open_hit)
		open_hit->evidence_lost = true;
}

static const char *const reasons[] = { [TCGD_RULE_NONFINITE] = "nonfinite", [TCGD_RULE_DIVERGENCE] = "divergence",
				       [TCGD_RULE_CHECK] = "check",         [TCGD_RULE_WATCH] = "watch",
				       [TCGD_RULE_BREAK_PROBE] = "probe",   [TCGD_RULE_BREAK_STEP] = "step",
				       [TCGD_RULE_GRAPH] = "graph",         [TCGD_RULE_OOM] = "oom",
				       [TCGD_RULE_MEMORY] = "memory",       [TCGD_RULE_RANK_DRIFT] = "rank-drift" };

/** The guard gives the reason only where none of the user's rules has fired. */
static unsigned precedence_of(const struct tcgd_rule *rule)
{
	return rule->id == TCGD_GUARD_ID ? TCGD_RULE_KIND_COUNT : rule->kind;
}

/** The place of the rule that gives the reason, or -1. */
static int leading_rule(const struct runtime *runtime, uint64_t rules)
{
	int leader = -1;
	FOR_EACH_RULE(i, rules)
		if (leader < 0 ||
		    precedence_of(&runtime->config.rules[i].rule) < precedence_of(&runtime->config.rules[leader].rule))
			leader = (int)i;
	return leader;
}

static void name_rules(const struct runtime *runtime, struct hit *hit, uint64_t rules)
{
	int leader = leading_rule(runtime, rules);
	json_t *also = json_array();
	FOR_EACH_RULE(i, rules) {
		const struct tcgd_board_rule *entry = &runtime->config.rules[i];
		hit->rule_ids[hit->rule_count++] = entry->rule.id;
		bool is_guard = entry->rule.id == TCGD_GUARD_ID;
		hit->halts |= !is_guard && (entry->rule.kind != TCGD_RULE_CHECK ||
					    tcgd_rules_of_kind(runtime, TCGD_RULE_BREAK_CHECK));
		if ((int)i != leader && !is_guard)
			json_array_append_new(also, json_integer(entry->rule.id));
		if ((int)i != leader)
			continue;
		hit->kind = (int)entry->rule.kind;
		hit->rule = entry->rule;
		hit->all_checked =
			!entry->pattern[0] && !entry->rule.slice.count && runtime->blind_step < runtime->step;
		json_object_set_new(hit->stop, "rule", json_integer(is_guard ? 0 : entry->rule.id));
		json_object_set_new(hit->stop, "rule_text", tcgd_json_text(entry->text));
	}
	json_object_set_new(hit->stop, "also", also);
}

static struct hit *create(struct runtime *runtime, const char *name, const struct tcgd_observation *observation,
			  uint64_t rules)
{
	tcgd_hit_free(tcgd_hit_take());
	struct hit *hit = calloc(1, sizeof(*hit));
	const char *reason = rules ? reasons[runtime->config.rules[leading_rule(runtime, rules)].rule.kind] : "pause";
	json_t *stop = json_pack("{ss si sI ss sn so si sn ss so sn sn s[] s[] sf sb}", "reason", reason, "rank",
				 runtime->rank, "step", (json_int_t)runtime->step, "phase",
				 tcgd_phase_names[observation->phase], "culprit", "probe", tcgd_json_text(name), "call",
				 observation->call, "replay", "dtype", tcgd_dtype_name(observation->dtype), "shape",
				 tcgd_shape_json(observation->shape, observation->ndim), "first_index", "bad_count",
				 "stack", "tensors", "clock", tcgd_now(), "halts", true);
	if (!hit || !stop) {
		free(hit);
		json_decref(stop);
		tcgd_runtime_fail(runtime, tcgd_error_wrap(tcgd_error_memory(), "cannot stop at %s", name));
		return NULL;
	}
	*hit = (struct hit){ .stop = stop,
			     .kind = TCGD_RULE_KIND_COUNT,
			     .step = runtime->step,
			     .call = observation->call,
			     .evidence_limit = (size_t)runtime->config.evidence_bytes };
	json_object_set_new(
		stop, "order",
		json_integer(runtime->observed_step == runtime->step ? runtime->board.header->order + 1 : 1));
	name_rules(runtime, hit, rules);
	return open_hit = hit;
}

static json_t *suspects_of(const struct runtime *runtime)
{
	json_t *suspects = json_array();
	for (int i = 0; i < SUSPECT_COUNT; i++) {
		const struct tcgd_sample *sample = &runtime->suspects[i];
		if (!sample->sequence)
			break;
		/* Buffers are seen after each update, so those of the step before are the current ones. */
		const struct probe *probe = runtime->probes[sample->probe];
		if (sample->step >= runtime->step - (probe->role >= TCGD_ROLE_PARAM) &&
		    sample->sequence != probe->overwritten)
			json_array_append_new(suspects,
					      json_pack("{so so}", "probe", tcgd_json_text(probe->name), "stats",
							tcgd_summary_json(&sample->summary, sample->dtype)));
	}
	return suspects;
}

/** What a device has sent of a sighting's values, or NULL if they are the host's. */
static const struct tcgd_held *held_of(const struct sighting *sighting)
{
	static const struct tcgd_held nothing;
	const struct event *event = sighting->event;
	return !event->on_device ? NULL : event->job ? &event->job->held : &nothing;
}

static json_t *value_at(const struct sighting *sighting, int64_t index)
{
	const struct tcgd_held *held = held_of(sighting);
	int dtype = sighting->view.dtype;
	if (!held)
		return tcgd_value_json(tcgd_view_get(&sighting->view, index), dtype);
	if (index < held->start || index - held->start >= held->count)
		return NULL;
	struct tcgd_view row = { held->data, dtype, 1, { held->count }, { 1 } };
	return tcgd_value_json(tcgd_view_get(&row, index - held->start), dtype);
}

/** Say which elements are bad. @return The first one's index, or -1. */
static int64_t locate(const struct runtime *runtime, struct hit *hit, const struct sighting *sighting, int rule,
		      const struct tcgd_difference *difference)
{
	const struct sliced *sliced = tcgd_slice_find(sighting->probe, hit->rule.id);
	int64_t first = -1, count = -1;
	struct part part;
	if (hit->kind == TCGD_RULE_NONFINITE || (rule >= 0 && (sighting->nonfinite & RULE_BIT(rule)))) {
		enum tcgd_leniency leniency = tcgd_leniency_of(
			runtime, sighting->event, rule, tcgd_scaler_excuses(runtime), &hit->observation.digest.summary);
		count = tcgd_count_bad(sliced ? &sliced->last.summary : &hit->observation.digest.summary, leniency,
				       &first);
		if (sliced && tcgd_part_select(&hit->rule, &sighting->view, &part))
			first = tcgd_window_locate(&part.window, sighting->view.sizes, first);
		else if (sighting->readable)
			json_object_set_new(hit->stop, "rows", tcgd_evidence_rows(&sighting->view, leniency));
		json_object_set_new(hit->stop, "suspects", suspects_of(runtime));
	} else if ((hit->kind == TCGD_RULE_DIVERGENCE || hit->rule.expects) && difference->measured) {
		first = difference->comparison.first;
		count = difference->comparison.mismatches;
	}
	json_object_set_new(hit->stop, "first_index", tcgd_json_optional(first));
	json_object_set_new(hit->stop, "bad_count", tcgd_json_optional(count));
	if (first >= 0)
		json_object_set_new(hit->stop, "value", value_at(sighting, first));
	return first;
}

static void keep_tensors(struct runtime *runtime, struct hit *hit, struct sighting *sighting, int rule)
{
	struct pairing expected, *pairing = hit->rule.expects ? &expected : &sighting->pairing;
	const char *name = sighting->probe->name;
	json_t *reference;
	if (hit->rule.expects) {
		tcgd_expectation_judge(runtime, rule, sighting, pairing);
		reference = json_pack("{sb}", "expected", true);
		tcgd_pairing_describe(pairing, reference);
	} else {
		tcgd_reference_load(runtime, pairing);
		reference = tcgd_reference_describe(runtime, pairing);
	}
	int64_t first = locate(runtime, hit, sighting, rule, &pairing->difference);
	tcgd_evidence_add(hit, name, TCGD_EVIDENCE_VALUE, &sighting->event->view, held_of(sighting),
			  &sighting->observation.digest.summary, first, pairing->values ? 0.5 : 1);
	if (pairing->values) {
		struct tcgd_view recorded = tcgd_observation_view(&pairing->recorded, pairing->values);
		tcgd_evidence_add(hit, name, TCGD_EVIDENCE_REFERENCE, &recorded, NULL,
				  &pairing->recorded.digest.summary, first, 1);
		if (first >= 0 && pairing->difference.measured)
			json_object_set_new(reference, "value",
					    tcgd_value_json(tcgd_view_get(&recorded, first), recorded.dtype));
	}
	json_object_set_new(hit->stop, "reference", reference);
}

/** The statistics that the rule went by, now and before. */
static void note_statistics(struct hit *hit, const struct probe *probe)
{
	const struct sliced *sliced = tcgd_slice_find(probe, hit->rule.id);
	const struct tcgd_sample *before = sliced ? &sliced->before : &probe->last;
	json_object_set_new(hit->stop, "stats",
			    tcgd_summary_json(&hit->observation.digest.summary, hit->observation.dtype));
	if (sliced)
		json_object_set_new(hit->stop, "slice_stats",
				    tcgd_summary_json(&sliced->last.summary, sliced->last.dtype));
	if (before->sequence)
		json_object_set_new(hit->stop, "previous",
				    json_pack("{sI so}", "step", (json_int_t)before->step, "stats",
					      tcgd_summary_json(&before->summary, before->dtype)));
}

/** Calls that do not line up say nothing about any module. */
static void blame_recomputation(struct hit *hit)
{
	hit->culprit = TCGD_SITE_UNKNOWN;
	hit->all_checked = false;
	json_object_set_new(hit->stop, "recomputation", json_true());
}

bool tcgd_hit_open(struct runtime *runtime, struct sighting *sighting)
{
	const struct probe *probe = sighting->probe;
	const struct event *event = sighting->event;
	struct tcgd_observation *observation = &sighting->observation;
	bool provisional = !sighting->fired && !sighting->pause;
	uint64_t rules = provisional ? sighting->provisional : sighting->fired;
	struct hit *hit = create(runtime, probe->name, observation, rules);
	if (!hit)
		return false;
	hit->provisional = provisional;
	hit->halts |= sighting->pause != TCGD_PAUSE_NONE;
	hit->passing = (event->flags & TCGD_HOOK_PASSING) && runtime->config.unattended && hit->halts;
	hit->halts &= !hit->passing;
	if (hit->passing)
		json_object_set_new(hit->stop, "passing", json_true());
	hit->turn = event->turn;
	hit->role = probe->role;
	/* An explicit probe sits in its caller's code, as the input of a child does. */
	bool is_explicit = event->flags & TCGD_HOOK_EXPLICIT;
	if (is_explicit && probe->role == TCGD_ROLE_OUT)
		hit->role = TCGD_ROLE_IN;
	hit->data = event->view.data;
	hit->culprit = is_explicit ? event->caller : tcgd_culprit_of(runtime, probe, event->caller);
	if (hit->kind == TCGD_RULE_DIVERGENCE &&
	    tcgd_reference_recomputes_differently(runtime, probe->name, observation, &sighting->pairing))
		blame_recomputation(hit);
	if (hit->kind == TCGD_RULE_NONFINITE)
		tcgd_overflow_blame(runtime, hit);
	if (hit->kind == TCGD_RULE_NONFINITE && event->phase == TCGD_PHASE_OPTIMIZER)
		tcgd_culprit_weigh_state(runtime, hit, probe);
	if (event->graph) {
		json_object_set_new(hit->stop, "graph", json_integer(event->graph->number));
		json_object_set_new(hit->stop, "replay", json_integer(observation->replay));
	}
	if (event->on_device)
		json_object_set_new(hit->stop, "device", json_integer(event->device));
	if (hit->kind == TCGD_RULE_GRAPH)
		json_object_set_new(hit->stop, "hazard",
				    json_pack("{ss so}", "kind", "stale", "text",
					      tcgd_json_format("%s has not changed in %jd replays", probe->name,
							       (intmax_t)hit->rule.number)));

	if (sighting->readable && observation->digest.summary.parts != TCGD_PART_ALL)
		tcgd_digest_compute(&sighting->view, TCGD_PART_ALL, &observation->digest);
	hit->observation = *observation;
	note_statistics(hit, probe);
	keep_tensors(runtime, hit, sighting, leading_rule(runtime, rules));
	return true;
}

bool tcgd_hit_open_hazard(struct runtime *runtime, const char *name, uint64_t rules)
{
	runtime->step = runtime->journal.first ? runtime->step : runtime->steps.step;
	struct hit *hit = create(runtime, name, &(struct tcgd_observation){ 0 }, rules);
	if (!hit)
		return false;
	hit->role = TCGD_ROLE_COUNT;
	hit->culprit = TCGD_SITE_UNKNOWN;
	json_object_set_new(hit->stop, "dtype", json_null());
	json_object_set_new(hit->stop, "shape", json_null());
	if (!*name)
		json_object_set_new(hit->stop, "probe", json_null());
	return true;
}

struct hit *tcgd_hit_open_past(struct runtime *runtime, const struct probe *probe, const struct tcgd_sample *sample,
			       uint64_t rules)
{
	struct tcgd_observation observation = {
		.call = sample->call, .phase = sample->phase, .dtype = sample->dtype, .ndim = sample->ndim
	};
	memcpy(observation.shape, sample->shape, sizeof(sample->shape));
	struct hit *hit = create(runtime, probe->name, &observation, rules);
	if (!hit)
		return NULL;
	hit->step = sample->step;
	hit->role = probe->role;
	hit->culprit = probe->site;
	json_object_set_new(hit->stop, "step", json_integer(sample->step));
	if (sample->replay)
		json_object_set_new(hit->stop, "replay", json_integer(sample->replay));
	return hit;
}

bool tcgd_hit_open_missing(struct runtime *runtime, const char *name, const struct pairing *pairing, uint64_t rules)
{
	struct hit *hit = create(runtime, name, &pairing->recorded, rules);
	if (!hit)
		return false;
	hit->role = TCGD_ROLE_COUNT;
	hit->culprit = tcgd_culprit_of_missing(runtime, name);
	if (tcgd_reference_recomputes_differently(runtime, name, NULL, pairing))
		blame_recomputation(hit);
	json_t *reference = tcgd_reference_describe(runtime, pairing);
	json_object_set_new(reference, "difference", json_string("missing"));
	json_object_del(reference, "skipped");
	json_object_set_new(hit->stop, "reference", reference);
	return true;
}
