/* One observation: digest it, record it, compare it, and put it to the rules. */
#include "runtime/probe/hit.h"

/* Up to this size statistics cost less than the hook that brought the tensor, so they are always kept. */
#define SMALL_TENSOR 2048

static _Thread_local struct {
	const void *data;
	struct tcgd_digest digest;
} last_scan;

/** Whether large tensors get statistics in this step, so that there is a trend to show. */
static bool are_statistics_due(const struct runtime *runtime)
{
	int64_t period = runtime->config.statistics;
	return period > 0 && (runtime->steps.step % period == 0 || !runtime->config.rule_count);
}

static void scan(const struct runtime *runtime, const struct tcgd_view *view, unsigned parts, bool same,
		 struct tcgd_digest *digest)
{
	if (tcgd_view_numel(view) <= SMALL_TENSOR || are_statistics_due(runtime))
		parts |= TCGD_PART_STATS;
	if (!same || last_scan.data != view->data || (parts & ~last_scan.digest.summary.parts))
		tcgd_digest_compute(view, parts, &last_scan.digest);
	last_scan.data = view->data;
	*digest = last_scan.digest;
}

enum tcgd_leniency tcgd_leniency_of(const struct runtime *runtime, const struct sighting *sighting, int rule)
{
	const struct probe *probe = sighting->probe;
	bool singled_out = probe->plan.specific & RULE_BIT(rule);
	if (runtime->config.rules[rule].rule.strict)
		return TCGD_ALLOW_NOTHING;
	switch (probe->role) {
	case TCGD_ROLE_IN:
	case TCGD_ROLE_OUT:
		/* The one activation outside every module is the loss. */
		return probe->site == TCGD_SITE_SCRIPT ? TCGD_ALLOW_NOTHING : TCGD_ALLOW_NEG_INF;
	case TCGD_ROLE_GRAD_IN:
	case TCGD_ROLE_GRAD_OUT:
	case TCGD_ROLE_GRAD:
		return tcgd_scaler_excuses(runtime) ? TCGD_ALLOW_SCALED : TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_PARAM:
		if (singled_out)
			return TCGD_ALLOW_NOTHING;
		return sighting->flags & TCGD_HOOK_FROZEN ? TCGD_ALLOW_ALL
		       : probe->starts_masked             ? TCGD_ALLOW_NEG_INF
							  : TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_STATE:
		return TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_OP:
	case TCGD_ROLE_GRAD_OP:
		/* Healthy code makes NaN on the way, and masks it. */
		return tcgd_pattern_names_role(runtime->config.rules[rule].pattern, probe->role) ? TCGD_ALLOW_NEG_INF
												 : TCGD_ALLOW_ALL;
	default:
		return singled_out ? TCGD_ALLOW_NOTHING : TCGD_ALLOW_ALL;
	}
}

static struct tcgd_facts facts_of(const struct runtime *runtime, const struct tcgd_sample *sample)
{
	return (struct tcgd_facts){ sample->sequence ? &sample->summary : NULL, sample->step, sample->call,
				    sample->replay, runtime->rank };
}

static struct tcgd_situation situation_of(const struct runtime *runtime, const struct sighting *sighting,
					  const struct tcgd_sample *sample, const struct tcgd_sample *last)
{
	const struct tcgd_observation *recorded = &sighting->pairing.recorded;
	struct tcgd_situation situation = {
		.facts = { facts_of(runtime, sample), facts_of(runtime, last) },
		.diverged = sample->flags & TCGD_SAMPLE_DIVERGED,
		.reshaped = last->dtype != sample->dtype || last->ndim != sample->ndim ||
			    memcmp(last->shape, sample->shape, sizeof(last->shape)) != 0,
	};
	if (sighting->pairing.lookup == TCGD_LOOKUP_FOUND)
		situation.facts[TCGD_SOURCE_REF] =
			(struct tcgd_facts){ &recorded->digest.summary, recorded->step, recorded->call,
					     recorded->replay, runtime->rank };
	return situation;
}

/** Put the sample to each rule, and note in the sighting those that stop. */
static void judge(struct runtime *runtime, struct sighting *sighting, uint64_t rules, struct tcgd_sample *sample)
{
	bool hit = false;
	FOR_EACH_RULE(i, rules) {
		const struct tcgd_rule *rule = &runtime->config.rules[i].rule;
		const struct sliced *sliced =
			rule->slice.count ? tcgd_slice_observe(runtime, sighting, rule, sample) : NULL;
		if ((rule->slice.count && !sliced) || (rule->expects && !runtime->rules[i].expectation))
			continue;
		struct tcgd_situation situation = situation_of(runtime, sighting, sliced ? &sliced->last : sample,
							       sliced ? &sliced->before : &sighting->probe->last);
		struct pairing expected;
		situation.unexpected = rule->expects && tcgd_expectation_judge(runtime, (int)i, sighting, &expected);
		if (rule->kind == TCGD_RULE_DIVERGENCE ? !sighting->pairing.judged
						       : tcgd_rule_is_undecided(rule, &situation))
			continue;
		runtime->rules[i].counters.judged++;
		tcgd_rule_publish(runtime, (int)i);
		situation.leniency = tcgd_leniency_of(runtime, sighting, (int)i);
		enum tcgd_judgement judgement = tcgd_rule_judge(rule, &situation);
		if (judgement == TCGD_HIT && rule->kind == TCGD_RULE_LOG) {
			tcgd_rule_count_hit(runtime, (int)i);
			sample->flags |= TCGD_SAMPLE_LOGGED;
		} else if (judgement == TCGD_HIT) {
			sighting->fired |= tcgd_rule_count_hit(runtime, (int)i) ? RULE_BIT(i) : 0;
			hit |= rule->kind != TCGD_RULE_BREAK_STEP;
		} else if (judgement != TCGD_MISS) {
			sample->flags |= TCGD_SAMPLE_SUSPECT;
			if (judgement == TCGD_PROVISIONAL && !runtime->scaler.overflow &&
			    tcgd_rule_may_stop(runtime, (int)i))
				sighting->provisional |= RULE_BIT(i);
		}
	}
	sighting->probe->counters.hits += hit;
}

static void remember_suspect(struct runtime *runtime, const struct tcgd_sample *sample)
{
	size_t place = 0;
	while (place + 1 < SUSPECT_COUNT && runtime->suspects[place].probe != sample->probe)
		place++;
	memmove(&runtime->suspects[1], &runtime->suspects[0], place * sizeof(*sample));
	runtime->suspects[0] = *sample;
}

static enum tcgd_pause due_pause(struct runtime *runtime)
{
	uint64_t request = atomic_load_explicit(&runtime->board.header->control.pause, memory_order_relaxed);
	enum tcgd_pause pause = request % 4;
	if (request == runtime->pause_served || runtime->orphaned ||
	    (pause == TCGD_PAUSE_NEXT_STEP && runtime->steps.step <= runtime->pause_step))
		return TCGD_PAUSE_NONE;
	return pause;
}

static void count_observation(struct runtime *runtime, struct sighting *sighting, const struct tcgd_sample *sample)
{
	struct tcgd_board_header *header = runtime->board.header;
	struct probe *probe = sighting->probe;
	header->observations++;
	header->steps += runtime->observed_step != sample->step;
	header->clock = tcgd_now();
	runtime->observed_step = runtime->begun_step = sample->step;
	if (sample->flags & TCGD_SAMPLE_SUSPECT) {
		probe->counters.suspects++;
		if (probe->role < TCGD_ROLE_OP && probe->role != TCGD_ROLE_GRAD && probe->role != TCGD_ROLE_GRAD_IN &&
		    probe->role != TCGD_ROLE_GRAD_OUT)
			remember_suspect(runtime, sample);
	}
	probe->counters.observations++;
	probe->last = *sample;
	runtime->last_probe = probe;
	tcgd_probe_publish(runtime, probe);
	tcgd_board_push(&runtime->board, sample);
}

static uint16_t compare(struct runtime *runtime, struct sighting *sighting)
{
	struct pairing *pairing = &sighting->pairing;
	if (tcgd_reference_judge(runtime, sighting->probe, &sighting->observation, &sighting->view, pairing))
		return TCGD_SAMPLE_DIVERGED;
	if (!pairing->judged)
		return 0;
	return TCGD_SAMPLE_MATCHED | (pairing->difference.agreement == TCGD_IDENTICAL ? TCGD_SAMPLE_EXACT : 0);
}

static bool examine(struct runtime *runtime, struct sighting *sighting)
{
	struct probe *probe = sighting->probe;
	const struct plan *plan = &probe->plan;
	const struct tcgd_view *view = &sighting->view;
	struct tcgd_observation *observation = &sighting->observation;
	bool routine = !(sighting->flags & TCGD_HOOK_ON_REQUEST);
	bool recorded = routine && plan->recorded && tcgd_recording_is_on(runtime);

	observation->sequence = ++runtime->sequence;
	observation->step = runtime->steps.step;
	observation->dtype = view->dtype;
	observation->ndim = view->ndim;
	memcpy(observation->shape, view->sizes, (size_t)view->ndim * sizeof(int64_t));
	scan(runtime, view, recorded ? TCGD_PART_ALL : plan->parts, sighting->flags & TCGD_HOOK_SAME,
	     &observation->digest);
	if (recorded)
		tcgd_recording_add(runtime, probe, observation, view);

	uint16_t flags = routine && plan->compared ? compare(runtime, sighting) : 0;
	struct tcgd_sample sample = tcgd_observation_sample(observation, probe->id);
	sample.flags = flags;
	/* What was passed over before an update will not come any more, and differs first. */
	if ((flags & TCGD_SAMPLE_DIVERGED) && observation->phase == TCGD_PHASE_OPTIMIZER &&
	    tcgd_reference_find_passed(runtime)) {
		count_observation(runtime, sighting, &sample);
		return true;
	}
	judge(runtime, sighting, routine ? plan->rules : plan->named, &sample);
	sighting->pause = due_pause(runtime);
	bool hit = (sighting->fired || sighting->provisional || sighting->pause) && tcgd_hit_open(runtime, sighting);
	sample.summary = observation->digest.summary;
	count_observation(runtime, sighting, &sample);
	return hit;
}

static void note_baseline(struct probe *probe, const struct tcgd_hook_tensor *tensor)
{
	struct tcgd_view view;
	struct tcgd_digest digest;
	if (tcgd_tensor_view(tensor, &view) == TCGD_GAP_COUNT) {
		tcgd_digest_compute(&view, TCGD_PART_NONFINITE, &digest);
		probe->starts_masked = digest.summary.neg_inf > 0;
	}
}

bool tcgd_hook_observe(int id, int call, int phase, int caller, unsigned flags, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	struct probe *probe = tcgd_probe_get(runtime, id);
	if (!(flags & TCGD_HOOK_SAME))
		last_scan.data = NULL;
	if (!probe)
		return false;
	if (flags & TCGD_HOOK_BASELINE) {
		note_baseline(probe, tensor);
		return false;
	}
	tcgd_config_refresh(runtime);
	if (!runtime->awake)
		return false;
	const struct plan *plan = tcgd_plan_get(runtime, probe);
	if (probe->role == TCGD_ROLE_ATTR && !plan->opted_in)
		flags |= TCGD_HOOK_ON_REQUEST;
	if ((flags & TCGD_HOOK_ON_REQUEST) && !plan->named)
		return false;

	struct sighting sighting = { .probe = probe,
				     .caller = caller,
				     .flags = flags,
				     .observation = { .call = call, .phase = phase },
				     .pairing.lookup = TCGD_LOOKUP_AFTER };
	if (!(flags & TCGD_HOOK_ON_REQUEST)) {
		tcgd_reference_pair(runtime, probe, call, &sighting.pairing);
		if (!plan->recorded && tcgd_recording_is_on(runtime))
			tcgd_recording_add(runtime, probe, NULL, NULL);
	}
	if (plan->ignored) {
		runtime->blind_step = runtime->steps.step;
		return false;
	}
	enum tcgd_gap gap = tcgd_tensor_view(tensor, &sighting.view);
	if (gap != TCGD_GAP_COUNT) {
		tcgd_gap_note(runtime, probe, gap);
		return false;
	}
	bool hit = examine(runtime, &sighting);
	tcgd_pairing_clear(&sighting.pairing);
	return hit;
}
