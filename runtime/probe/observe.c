/* One observation: digest it, record it, compare it, and put it to the rules. */
#include "runtime/probe/align.h"
#include "runtime/probe/arguments.h"
#include "runtime/probe/drift.h"
#include "runtime/probe/evaluation.h"
#include "runtime/probe/graphs.h"

/* Up to this size statistics cost less than the hook that brought the tensor, so they are always kept. */
#define SMALL_TENSOR 2048

static _Thread_local struct {
	const void *data;
	struct tcgd_digest digest;
} last_scan;

/** Whether large tensors get statistics in this step, so that there is a trend to show. */
static bool are_statistics_due(const struct runtime *runtime, int64_t step)
{
	int64_t period = runtime->config.statistics;
	return period > 0 && (step % period == 0 || !tcgd_has_own_rules(runtime));
}

static bool is_recorded(const struct runtime *runtime, const struct event *event)
{
	return !(event->flags & TCGD_HOOK_ON_REQUEST) && event->probe->plan.recorded &&
	       tcgd_recording_is_on(runtime, event->step);
}

uint64_t tcgd_observe_rules(const struct event *event)
{
	const struct plan *plan = &event->probe->plan;
	if (!(event->flags & TCGD_HOOK_ON_REQUEST))
		return plan->rules;
	return (event->flags & TCGD_HOOK_GUARD_ONLY ? 0 : plan->named) |
	       (event->flags & TCGD_HOOK_GUARDED ? plan->guards : 0);
}

unsigned tcgd_observe_parts(const struct runtime *runtime, const struct event *event)
{
	const struct plan *plan = &event->probe->plan;
	if (event->flags & TCGD_HOOK_GUARD_ONLY)
		return TCGD_PART_NONFINITE;
	/* A device cannot be asked for more once a tensor has turned out to differ. */
	if (is_recorded(runtime, event) || (event->on_device && plan->compared) || tcgd_align_needs(runtime, event))
		return TCGD_PART_ALL;
	unsigned parts = plan->parts | (tcgd_stale_is_watched(event) ? TCGD_PART_FINGERPRINT : 0);
	bool is_cheap = tcgd_view_numel(&event->view) <= SMALL_TENSOR && (parts || !event->on_device);
	return parts | (is_cheap || are_statistics_due(runtime, event->step) ? TCGD_PART_STATS : 0);
}

static void scan(const struct runtime *runtime, const struct event *event, struct tcgd_digest *digest)
{
	const struct tcgd_view *view = &event->view;
	unsigned parts = tcgd_observe_parts(runtime, event);
	if (!(event->flags & TCGD_HOOK_SAME) || event->copy || last_scan.data != view->data ||
	    (parts & ~last_scan.digest.summary.parts))
		tcgd_digest_compute(view, parts, &last_scan.digest);
	last_scan.data = event->copy ? NULL : view->data;
	*digest = last_scan.digest;
}

/** Give a sighting its digest, and its values if a device has sent them all. */
static void take_digest(const struct runtime *runtime, struct sighting *sighting)
{
	const struct event *event = sighting->event;
	struct tcgd_digest *digest = &sighting->observation.digest;
	sighting->view = event->view;
	sighting->readable = !event->on_device;
	if (!event->on_device) {
		scan(runtime, event, digest);
		return;
	}
	digest->summary.numel = tcgd_view_numel(&event->view);
	if (event->job)
		*digest = event->job->digest;
	sighting->readable = (event->job ? event->job->held.count : 0) == digest->summary.numel;
	if (!sighting->readable)
		return;
	sighting->view.data = event->job ? event->job->held.data : NULL;
	tcgd_view_make_contiguous(&sighting->view);
	if (tcgd_observe_parts(runtime, event) & ~digest->summary.parts)
		tcgd_digest_compute(&sighting->view, TCGD_PART_ALL, digest);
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
	if (sighting->pairing.lookup == TCGD_LOOKUP_FOUND && !tcgd_align_is_astray(runtime))
		situation.facts[TCGD_SOURCE_REF] =
			(struct tcgd_facts){ &recorded->digest.summary, recorded->step, recorded->call,
					     recorded->replay, runtime->rank };
	return situation;
}

/** A rule may have come after a device was told what to compute. */
static bool has_enough_for(const struct sighting *sighting, const struct tcgd_rule *rule)
{
	if (rule->expects && !sighting->readable)
		return false;
	return rule->slice.count || !(tcgd_rule_parts(rule) & ~sighting->observation.digest.summary.parts);
}

/** Whether the tensor is downstream of one at which the rule has stopped, whatever step other threads have reached. */
static bool is_downstream(const struct runtime *runtime, const struct event *event, int index)
{
	const struct rule_state *state = &runtime->rules[index];
	if ((event->flags & TCGD_HOOK_PASSING) && state->has_passed)
		return true;
	return runtime->config.rules[index].rule.kind <= TCGD_RULE_DIVERGENCE && event->turn &&
	       event->turn == state->stopped_turn && !(event->flags & TCGD_HOOK_EXPLICIT);
}

/** Put the sample to each rule, and note in the sighting those that stop. @return Those that it fires. */
static uint64_t judge(struct runtime *runtime, struct sighting *sighting, uint64_t rules, struct tcgd_sample *sample)
{
	uint64_t hits = 0;
	FOR_EACH_RULE(i, rules) {
		const struct tcgd_rule *rule = &runtime->config.rules[i].rule;
		if (!has_enough_for(sighting, rule)) {
			tcgd_blind_note(runtime, runtime->step);
			continue;
		}
		const struct sliced *sliced =
			rule->slice.count ? tcgd_slice_observe(runtime, sighting, rule, sample) : NULL;
		if ((rule->slice.count && !sliced) || (rule->expects && !runtime->rules[i].expectation))
			continue;
		struct tcgd_situation situation = situation_of(runtime, sighting, sliced ? &sliced->last : sample,
							       sliced ? &sliced->before : &sighting->probe->last);
		struct pairing expected;
		situation.unexpected = rule->expects && tcgd_expectation_judge(runtime, (int)i, sighting, &expected);
		situation.leniency = sighting->excused
					     ? TCGD_ALLOW_ALL
					     : tcgd_leniency_of(runtime, sighting->event, (int)i,
								tcgd_scaler_excuses(runtime), &sample->summary);
		bool nonfinite = tcgd_rule_judge_nonfinite(rule, &situation) >= TCGD_PROVISIONAL;
		if (rule->kind == TCGD_RULE_DIVERGENCE ? !sighting->pairing.judged
						       : !nonfinite && tcgd_rule_is_undecided(rule, &situation))
			continue;
		runtime->rules[i].counters.judged++;
		tcgd_rule_publish(runtime, (int)i);
		enum tcgd_judgement judgement = tcgd_rule_judge(rule, &situation);
		bool may_stop = judgement >= TCGD_PROVISIONAL && !is_downstream(runtime, sighting->event, (int)i) &&
				tcgd_rule_may_stop(runtime, (int)i, runtime->step);
		if (judgement == TCGD_HIT && rule->kind == TCGD_RULE_LOG) {
			tcgd_rule_count_hit(runtime, (int)i);
			sample->flags |= TCGD_SAMPLE_LOGGED;
		} else if (judgement == TCGD_HIT && rule->kind == TCGD_RULE_DIVERGENCE &&
			   tcgd_align_is_astray(runtime)) {
			sighting->provisional |= may_stop && !tcgd_align_holds(runtime) ? RULE_BIT(i) : 0;
		} else if (judgement == TCGD_HIT) {
			hits |= RULE_BIT(i);
			sighting->fired |= may_stop ? RULE_BIT(i) : 0;
			sighting->nonfinite |= nonfinite ? RULE_BIT(i) : 0;
		} else if (judgement != TCGD_MISS) {
			sample->flags |= TCGD_SAMPLE_SUSPECT;
			sighting->provisional |= may_stop && !runtime->scaler.overflow ? RULE_BIT(i) : 0;
		}
	}
	return hits;
}

static void count_hits(struct runtime *runtime, const struct sighting *sighting, uint64_t hits)
{
	FOR_EACH_RULE(i, hits)
		tcgd_rule_count_hit(runtime, (int)i);
	sighting->probe->counters.hits += hits && (hits & ~tcgd_rules_of_kind(runtime, TCGD_RULE_BREAK_STEP));
}

/** NaN or Inf has fired rules here, but the stop may belong to an earlier tensor. @return Whether that hit is open. */
static bool trace_back(struct runtime *runtime, struct sighting *sighting, struct tcgd_sample *sample, uint64_t *hits)
{
	runtime->nonfinite_step = runtime->step + 2;
	sighting->nonfinite &= sighting->fired;
	if (!sighting->nonfinite || sighting->fired != sighting->nonfinite || sighting->pause)
		return false;
	if (tcgd_arguments_hold(runtime, sighting)) {
		*hits &= ~sighting->fired;
		sighting->fired = 0;
		sample->flags |= TCGD_SAMPLE_SUSPECT;
		return false;
	}
	return tcgd_arguments_blame(runtime, sighting) ||
	       (sighting->event->phase == TCGD_PHASE_OPTIMIZER && tcgd_scaler_give_up(runtime));
}

static void remember_suspect(struct runtime *runtime, const struct tcgd_sample *sample)
{
	size_t place = 0;
	while (place + 1 < SUSPECT_COUNT && runtime->suspects[place].probe != sample->probe)
		place++;
	memmove(&runtime->suspects[1], &runtime->suspects[0], place * sizeof(*sample));
	runtime->suspects[0] = *sample;
}

enum tcgd_pause tcgd_pause_due(const struct runtime *runtime, int64_t step)
{
	uint64_t request = atomic_load_explicit(&runtime->board.header->control.pause, memory_order_relaxed);
	enum tcgd_pause pause = request % 4;
	if (request == runtime->pause_served || runtime->orphaned ||
	    (pause == TCGD_PAUSE_NEXT_STEP && step <= runtime->pause_step))
		return TCGD_PAUSE_NONE;
	return pause;
}

static void count_suspect(struct runtime *runtime, struct sighting *sighting, const struct tcgd_sample *sample)
{
	struct probe *probe = sighting->probe;
	probe->counters.suspects++;
	if (probe->role < TCGD_ROLE_OP && probe->role != TCGD_ROLE_GRAD && probe->role != TCGD_ROLE_GRAD_IN &&
	    probe->role != TCGD_ROLE_GRAD_OUT)
		remember_suspect(runtime, sample);
	tcgd_overflow_note(runtime, sighting, sample);
	tcgd_probe_publish(runtime, probe);
}

static void count_observation(struct runtime *runtime, struct sighting *sighting, const struct tcgd_sample *sample)
{
	struct tcgd_board_header *header = runtime->board.header;
	struct probe *probe = sighting->probe;
	header->observations++;
	header->steps += runtime->observed_step != sample->step;
	header->order = runtime->observed_step == sample->step ? header->order + 1 : 1;
	header->observed_step = sample->step;
	header->clock = tcgd_now();
	runtime->observed_step = sample->step;
	probe->counters.observations++;
	probe->counters.replays += sample->replay != 0;
	probe->last = *sample;
	runtime->last_probe = probe;
	tcgd_probe_publish(runtime, probe);
	tcgd_board_push(&runtime->board, sample);
	if (probe->plan.drift && sample->phase == TCGD_PHASE_OPTIMIZER)
		tcgd_drift_note(runtime, probe, sample);
}

static uint16_t compare(struct runtime *runtime, struct sighting *sighting)
{
	struct pairing *pairing = &sighting->pairing;
	if (!sighting->readable && sighting->observation.digest.summary.parts != TCGD_PART_ALL)
		return 0;
	if (tcgd_reference_judge(runtime, sighting->probe, &sighting->observation,
				 sighting->readable ? &sighting->view : NULL, pairing))
		return TCGD_SAMPLE_DIVERGED;
	if (!pairing->judged)
		return 0;
	return TCGD_SAMPLE_MATCHED | (pairing->difference.agreement == TCGD_IDENTICAL ? TCGD_SAMPLE_EXACT : 0);
}

static void record(struct runtime *runtime, struct sighting *sighting)
{
	struct tcgd_observation *observation = &sighting->observation;
	bool digested = observation->digest.summary.parts == TCGD_PART_ALL;
	if (runtime->config.record.full && digested && !sighting->readable)
		tcgd_runtime_fail(runtime,
				  tcgd_error_new("%s is recorded without its values, which the device could not send",
						 sighting->probe->name));
	tcgd_recording_add(runtime, sighting->probe, digested ? observation : NULL,
			   sighting->readable ? &sighting->view : NULL);
}

static bool examine(struct runtime *runtime, struct sighting *sighting)
{
	const struct event *event = sighting->event;
	struct probe *probe = sighting->probe;
	const struct plan *plan = &probe->plan;
	struct tcgd_observation *observation = &sighting->observation;
	bool routine = !(event->flags & TCGD_HOOK_ON_REQUEST);

	observation->sequence = ++runtime->sequence;
	observation->step = event->step;
	observation->replay = event->job ? event->job->replay : event->replay;
	observation->dtype = event->view.dtype;
	observation->ndim = event->view.ndim;
	memcpy(observation->shape, event->view.sizes, (size_t)event->view.ndim * sizeof(int64_t));
	take_digest(runtime, sighting);
	if (is_recorded(runtime, event))
		record(runtime, sighting);
	if (routine)
		tcgd_align_observe(runtime, sighting);

	uint16_t flags = routine && plan->compared ? compare(runtime, sighting) : 0;
	struct tcgd_sample sample = tcgd_observation_sample(observation, probe->id);
	sample.flags = flags;
	/* What was passed over before an update will not come any more, and differs first. */
	if ((flags & TCGD_SAMPLE_DIVERGED) && observation->phase == TCGD_PHASE_OPTIMIZER &&
	    tcgd_reference_find_passed(runtime)) {
		count_observation(runtime, sighting, &sample);
		return true;
	}
	tcgd_leniency_learn(event, &sample.summary);
	enum argument_fate fate = runtime->arguments && probe->role == TCGD_ROLE_OUT
					  ? tcgd_arguments_see_output(runtime, sighting)
					  : ARGUMENT_AS_USUAL;
	bool guard_only = event->flags & TCGD_HOOK_GUARD_ONLY, hit = fate == ARGUMENT_STOPS;
	sighting->excused = fate == ARGUMENT_EXCUSED;
	uint64_t hits = judge(runtime, sighting, tcgd_observe_rules(event), &sample);
	if (!guard_only) {
		tcgd_stale_judge(runtime, sighting);
		sighting->pause = tcgd_pause_due(runtime, event->step);
	}
	hit = hit || (sighting->nonfinite && trace_back(runtime, sighting, &sample, &hits));
	count_hits(runtime, sighting, hits);
	hit = hit ||
	      ((sighting->fired || sighting->provisional || sighting->pause) && tcgd_hit_open(runtime, sighting));
	sample.summary = observation->digest.summary;
	if (sample.flags & TCGD_SAMPLE_SUSPECT)
		count_suspect(runtime, sighting, &sample);
	if (!guard_only || hits)
		count_observation(runtime, sighting, &sample);
	return hit;
}

bool tcgd_observe_judge(struct runtime *runtime, struct event *event)
{
	struct probe *probe = event->probe;
	const struct plan *plan = tcgd_plan_get(runtime, probe);
	struct sighting sighting = { .event = event,
				     .probe = probe,
				     .observation = { .call = event->call, .phase = event->phase },
				     .pairing.lookup = TCGD_LOOKUP_AFTER };
	if (!(event->flags & TCGD_HOOK_ON_REQUEST)) {
		tcgd_evaluation_follow(runtime, event);
		tcgd_reference_pair(runtime, probe, event->call, &sighting.pairing);
		if ((!plan->recorded || event->skipped) && tcgd_recording_is_on(runtime, event->step))
			tcgd_recording_add(runtime, probe, NULL, NULL);
	}
	if (plan->ignored || event->skipped) {
		runtime->nonfinite_step = event->step + 2;
		tcgd_blind_note(runtime, event->step);
		return false;
	}
	if (event->gap != TCGD_GAP_COUNT) {
		/* A weight that is kept elsewhere until its call, for one, is no gap in the coverage. */
		if (!(event->flags & TCGD_HOOK_GUARD_ONLY) || event->gap >= TCGD_GAP_LAUNCH)
			tcgd_gap_note(runtime, probe, event->gap);
		return false;
	}
	bool hit = examine(runtime, &sighting);
	tcgd_pairing_clear(&sighting.pairing);
	return hit;
}

bool tcgd_observe_prepare(struct runtime *runtime, struct event *event)
{
	if (!runtime->awake || (runtime->rehearsing && event->phase != TCGD_PHASE_FORWARD))
		return false;
	const struct plan *plan = tcgd_plan_get(runtime, event->probe);
	if ((event->probe->role == TCGD_ROLE_ATTR && !plan->opted_in) || runtime->rehearsing)
		event->flags |= TCGD_HOOK_ON_REQUEST;
	if (runtime->rehearsing)
		event->flags &= ~(unsigned)TCGD_HOOK_GUARDED;
	if ((event->flags & TCGD_HOOK_ON_REQUEST) && !tcgd_observe_rules(event))
		return false;
	bool is_lasting = event->probe->role >= TCGD_ROLE_PARAM && event->probe->role != TCGD_ROLE_GRAD;
	if (runtime->dry_run && !is_lasting && !event->graph)
		event->flags |= TCGD_HOOK_EXCUSED;
	/* A call that was captured may have a gradient outside the graph. */
	event->call = tcgd_script_call(runtime, event->call);
	event->skipped = plan->ignored;
	if (!event->skipped && event->gap == TCGD_GAP_COUNT)
		runtime->begun_step = event->step;
	return event->call >= 0;
}

int64_t tcgd_hook_observe(int id, int call, int phase, int caller, unsigned flags,
			  const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	struct event event = { .kind = flags & TCGD_HOOK_BASELINE ? EVENT_BASELINE : EVENT_TENSOR,
			       .probe = tcgd_probe_get(runtime, id),
			       .call = call,
			       .phase = phase,
			       .caller = caller,
			       .flags = flags };
	event.flags |=
		flags & (TCGD_HOOK_GUARDED | TCGD_HOOK_GUARD_ONLY) ? TCGD_HOOK_ON_REQUEST | TCGD_HOOK_GUARDED : 0;
	if (!(flags & TCGD_HOOK_SAME))
		last_scan.data = NULL;
	if (!event.probe)
		return TCGD_NOTHING;
	tcgd_config_refresh(runtime);
	tcgd_event_locate(&event, tensor);
	runtime->scaler.seen_half |= tensor->dtype == TCGD_FLOAT16 && event.probe->role <= TCGD_ROLE_OUT;
	return tcgd_journal_submit(runtime, &event);
}
