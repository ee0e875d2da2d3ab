#include "runtime/probe/reference/align.h"

#include "runtime/probe/device/queue.h"
#include "runtime/probe/reference/evaluation.h"
#include "runtime/probe/reference/reference.h"

/* More passes and steps than any warm-up has. */
#define MAX_STRAYS 64

static struct alignment *alignment_of(void)
{
	return tcgd_reference ? tcgd_reference->alignment : NULL;
}

static bool is_by_inputs(const struct runtime *runtime)
{
	return runtime->config.reference.align == TCGD_ALIGN_INPUTS;
}

struct tcgd_error *tcgd_align_open(struct runtime *runtime, struct alignment **alignment)
{
	const struct tcgd_reference_request *request = &runtime->config.reference;
	if (!(*alignment = calloc(1, sizeof(**alignment))))
		return tcgd_error_memory();
	(*alignment)->scout_count = 1;
	(*alignment)->scouts[0].offset = tcgd_reference->offset;
	(*alignment)->searching = runtime->has_graphs && request->from_step < 0;
	memset(runtime->board.header->pairings, 0, sizeof(runtime->board.header->pairings));
	return request->align == TCGD_ALIGN_STEPS
		       ? NULL
		       : tcgd_passes_find_anchor(request->path, runtime->part, &(*alignment)->anchor);
}

void tcgd_align_close(struct alignment *alignment)
{
	if (!alignment)
		return;
	for (int i = 0; i < SCOUT_COUNT; i++)
		tcgd_stream_close(alignment->scouts[i].stream);
	tcgd_passes_clear(&alignment->passes);
	tcgd_hit_free(alignment->held);
	free(alignment->anchor);
	free(alignment);
}

bool tcgd_align_index(struct runtime *runtime)
{
	struct alignment *alignment = alignment_of();
	struct tcgd_passes *passes = &alignment->passes;
	if (alignment->indexed)
		return true;
	if (!tcgd_reference_check(runtime, tcgd_passes_read(runtime->config.reference.path, runtime->part,
							    alignment->anchor, passes)))
		return false;
	for (size_t i = 0; i < passes->count && passes->items[i].start.sequence <= alignment->paired; i++)
		passes->items[i].taken = passes->items[i].start.sequence <= alignment->replayed ? TCGD_TAKEN_BY_REPLAY
												: TCGD_TAKEN_BY_CALL;
	return alignment->indexed = true;
}

static bool is_key(const struct alignment *alignment, const struct event *event)
{
	return tcgd_is_anchored(alignment->anchor, event->probe->name, event->phase);
}

/** What the script gives any model on a device may be a warm-up's. */
static bool is_entry(const struct event *event)
{
	return event->on_device && !event->graph && event->phase == TCGD_PHASE_FORWARD &&
	       event->caller == TCGD_SITE_SCRIPT && event->probe->role == TCGD_ROLE_IN;
}

bool tcgd_align_needs(const struct runtime *runtime, const struct event *event)
{
	const struct alignment *alignment = alignment_of();
	return alignment && alignment->anchor && !(event->flags & TCGD_HOOK_ON_REQUEST) &&
	       (event->on_device || is_by_inputs(runtime) || runtime->has_graphs) &&
	       (is_entry(event) || is_key(alignment, event));
}

static void go_astray(struct runtime *runtime, struct alignment *alignment)
{
	if (alignment->astray || alignment->resigned)
		return;
	alignment->astray = true;
	alignment->strays = 0;
	alignment->stray_observations = alignment->stray_replayed = 0;
	memcpy(alignment->gaps_before, runtime->board.header->gaps, sizeof(alignment->gaps_before));
}

/** All since the run went astray was a warm-up. */
static void excuse(struct runtime *runtime, struct alignment *alignment)
{
	uint64_t *gaps = runtime->board.header->gaps;
	if (!alignment->astray || alignment->held_is_due)
		return;
	gaps[TCGD_GAP_WARM_UP] += alignment->stray_observations;
	gaps[TCGD_GAP_UNPAIRED] = alignment->gaps_before[TCGD_GAP_UNPAIRED];
	gaps[TCGD_GAP_AFTER_REFERENCE] = alignment->gaps_before[TCGD_GAP_AFTER_REFERENCE];
	gaps[TCGD_GAP_NEEDS_VALUES] = alignment->gaps_before[TCGD_GAP_NEEDS_VALUES];
	tcgd_align_drop_held(runtime);
	alignment->excused_replayed += alignment->stray_replayed;
	alignment->stray_observations = alignment->stray_replayed = 0;
	alignment->strays = 0;
	memcpy(alignment->gaps_before, gaps, sizeof(alignment->gaps_before));
}

static void note_pairing(struct runtime *runtime, const struct alignment *alignment)
{
	struct tcgd_pairing_run *runs = runtime->board.header->pairings;
	int64_t theirs = alignment->step + tcgd_reference->offset;
	size_t used = 0;
	while (used < TCGD_PAIRING_RUNS && runs[used].count)
		used++;
	struct tcgd_pairing_run *last = used ? &runs[used - 1] : NULL;
	if (last && theirs - alignment->step == last->reference_step - last->step &&
	    alignment->step <= last->step + last->count)
		last->count = alignment->step - last->step + 1;
	else if (used < TCGD_PAIRING_RUNS)
		runs[used] = (struct tcgd_pairing_run){ alignment->step, theirs, 1 };
	runtime->board.header->realigned = alignment->jumps != 0;
}

static void end_inputs(struct runtime *runtime, struct alignment *alignment)
{
	alignment->in_inputs = false;
	if (!alignment->sound)
		return;
	struct tcgd_passes *passes = &alignment->passes;
	size_t next = tcgd_passes_after(passes, alignment->sequence);
	bool leaps = next > tcgd_passes_after(passes, alignment->paired) + 1;
	if (next)
		passes->items[next - 1].taken = alignment->replay ? TCGD_TAKEN_BY_REPLAY : TCGD_TAKEN_BY_CALL;
	/* A replay that came before this one, and stands for a pass that has been left out, had wrong inputs. */
	alignment->held_is_due |= alignment->held && alignment->held->observation.replay && leaps;
	if (!is_by_inputs(runtime) || (alignment->searching && !leaps))
		excuse(runtime, alignment);
	alignment->astray = false;
	alignment->paired = alignment->sequence;
	alignment->replayed = alignment->replay ? alignment->sequence : alignment->replayed;
	alignment->searching &= !alignment->replay;
	note_pairing(runtime, alignment);
}

/** Pair the pass that is under way with another of the reference's. @return False if that had to be dropped. */
static bool jump(struct runtime *runtime, struct scan *scan, size_t pass)
{
	struct alignment *alignment = alignment_of();
	const struct tcgd_position *start = &alignment->passes.items[pass].start;
	alignment->jumps++;
	alignment->position = *start;
	if (!tcgd_reference_go_to(runtime, start, &(struct tcgd_position){ 0 }, alignment->inputs - 1))
		return false;
	tcgd_pairing_clear(&scan->pairing);
	scan->pairing.values = NULL;
	tcgd_reference_pair(runtime, scan->probe, scan->observation.call, &scan->pairing);
	return tcgd_reference;
}

static bool agrees(struct runtime *runtime, struct scan *scan)
{
	struct pairing *pairing = &scan->pairing;
	if (pairing->lookup != TCGD_LOOKUP_FOUND)
		return false;
	if (scan->readable && !tcgd_is_identical(&scan->observation, &pairing->recorded))
		tcgd_reference_load(runtime, pairing);
	return tcgd_difference_judge(&scan->observation, &scan->view, &pairing->recorded, pairing->values,
				     &pairing->limits)
		       .agreement < TCGD_OTHER_VALUES;
}

/** Look for the pass in the reference. @return False if that had to be dropped. */
static bool search(struct runtime *runtime, struct scan *scan)
{
	if (!tcgd_align_index(runtime))
		return false;
	struct alignment *alignment = alignment_of();
	const struct tcgd_passes *passes = &alignment->passes;
	size_t wanted = tcgd_passes_after(passes, alignment->paired);
	size_t found = tcgd_passes_find(passes, alignment->chain, wanted,
					alignment->replay ? TCGD_TAKEN_BY_REPLAY : TCGD_TAKEN_BY_CALL);
	bool usable = found < passes->count && (is_by_inputs(runtime) || alignment->replay || found == wanted);
	if (!usable && (is_by_inputs(runtime) || wanted == passes->count)) {
		scan->pairing.lookup = is_by_inputs(runtime) ? TCGD_LOOKUP_UNPAIRED : scan->pairing.lookup;
		alignment->sound = false;
		return true;
	}
	if (!jump(runtime, scan, usable ? found : wanted))
		return false;
	alignment->sound = agrees(runtime, scan) && (usable || alignment->sound);
	return true;
}

static void observe_key(struct runtime *runtime, struct scan *scan)
{
	struct alignment *alignment = alignment_of();
	const struct tcgd_observation *observation = &scan->observation;
	if (alignment->in_inputs && (alignment->step != observation->step || alignment->call != observation->call))
		end_inputs(runtime, alignment);
	if (!alignment->in_inputs) {
		alignment->in_inputs = alignment->sound = true;
		alignment->step = observation->step;
		alignment->replay = observation->replay;
		alignment->call = observation->call;
		alignment->chain = 0;
		alignment->inputs = 0;
		alignment->strays += alignment->astray;
	}
	alignment->chain = tcgd_chain_extend(alignment->chain, scan->probe->name, observation);
	bool trusted = alignment->inputs++ || !alignment->astray;
	bool may_search = is_by_inputs(runtime) || alignment->searching;
	if (!trusted || !alignment->sound || !agrees(runtime, scan)) {
		alignment->sound &= may_search;
		if (may_search && !search(runtime, scan))
			return;
	}
	if (alignment->sound)
		alignment->sequence = scan->pairing.recorded.sequence;
	else if (may_search || (scan->event->on_device && !observation->replay))
		go_astray(runtime, alignment);
}

void tcgd_align_observe(struct runtime *runtime, struct scan *scan)
{
	tcgd_evaluation_observe(runtime, scan);
	struct alignment *alignment = alignment_of();
	if (!alignment || !alignment->anchor || tcgd_evaluation_is_in_doubt(runtime))
		return;
	enum tcgd_lookup lookup = scan->pairing.lookup;
	bool decides = tcgd_align_needs(runtime, scan->event) && lookup != TCGD_LOOKUP_EXCLUDED &&
		       lookup != TCGD_LOOKUP_BEFORE && scan->observation.digest.summary.parts == TCGD_PART_ALL;
	if (decides && is_key(alignment, scan->event)) {
		observe_key(runtime, scan);
	} else {
		if (alignment->in_inputs)
			end_inputs(runtime, alignment);
		if (decides && !is_by_inputs(runtime) && !agrees(runtime, scan) && !alignment->paired)
			go_astray(runtime, alignment);
		/* A graph inside a call that has been paired. */
		if (scan->event->graph && !alignment->astray && alignment->paired && alignment->step == runtime->step)
			alignment->searching = false;
	}
	if (!tcgd_align_is_astray(runtime))
		return;
	alignment->stray_observations++;
	alignment->stray_replayed += scan->event->graph != 0;
	if (is_by_inputs(runtime))
		scan->pairing.lookup = TCGD_LOOKUP_UNPAIRED;
}

void tcgd_align_end_step(struct runtime *runtime)
{
	struct alignment *alignment = alignment_of();
	if (alignment && alignment->in_inputs)
		end_inputs(runtime, alignment);
	if (alignment)
		alignment->strays += alignment->astray;
}

void tcgd_align_note_capture(struct runtime *runtime)
{
	struct alignment *alignment = alignment_of();
	if (!alignment || !alignment->anchor)
		return;
	if (alignment->in_inputs)
		end_inputs(runtime, alignment);
	/* Only what follows can show a replay to have been a warm-up. */
	if (!alignment->stray_replayed)
		excuse(runtime, alignment);
	alignment->searching = true;
	alignment->resigned = false;
}

bool tcgd_align_is_astray(const struct runtime *runtime)
{
	const struct alignment *alignment = alignment_of();
	return (alignment && alignment->astray && !(alignment->in_inputs && alignment->sound)) ||
	       tcgd_evaluation_is_in_doubt(runtime);
}

bool tcgd_align_is_searching(void)
{
	const struct alignment *alignment = alignment_of();
	if (!alignment || !alignment->anchor)
		return false;
	/* A capture is still in the journal until what came before it has been judged. */
	return alignment->searching || tcgd_queue_has_capture();
}

void tcgd_align_hold(struct runtime *runtime, struct hit *hit)
{
	struct alignment *alignment = alignment_of();
	if (alignment && !alignment->held)
		alignment->held = hit;
	else
		tcgd_hit_free(hit);
	tcgd_queue_note_held(runtime, tcgd_align_holds());
}

bool tcgd_align_holds(void)
{
	return alignment_of() && alignment_of()->held;
}

void tcgd_align_drop_held(struct runtime *runtime)
{
	struct alignment *alignment = alignment_of();
	tcgd_hit_free(alignment->held);
	alignment->held = NULL;
	tcgd_queue_note_held(runtime, false);
}

bool tcgd_align_reopen_held(struct runtime *runtime)
{
	struct alignment *alignment = alignment_of();
	struct hit *hit = alignment->held;
	if (!hit)
		return false;
	alignment->held = NULL;
	tcgd_queue_note_held(runtime, false);
	hit->late = true;
	hit->synchronous = hit->replayable = false;
	tcgd_hit_reopen(hit);
	return true;
}

/** A run that has had a replay too many at the start, and is then short at the end, may have been behind all along. */
static void doubt_excuses(struct runtime *runtime, struct alignment *alignment)
{
	uint64_t *gaps = runtime->board.header->gaps;
	if (tcgd_passes_after(&alignment->passes, alignment->paired) == alignment->passes.count)
		return;
	gaps[TCGD_GAP_WARM_UP] -= alignment->excused_replayed;
	gaps[TCGD_GAP_UNPAIRED] += alignment->excused_replayed;
	alignment->excused_replayed = 0;
}

bool tcgd_align_release(struct runtime *runtime, bool ending)
{
	struct alignment *alignment = alignment_of();
	if (alignment && ending)
		doubt_excuses(runtime, alignment);
	if (!alignment || is_by_inputs(runtime))
		return false;
	if (alignment->astray && (ending || alignment->strays > MAX_STRAYS)) {
		alignment->astray = alignment->searching = false;
		alignment->resigned = alignment->held_is_due = true;
	}
	bool due = alignment->held_is_due;
	alignment->held_is_due = false;
	return due && tcgd_align_reopen_held(runtime);
}
