#include "runtime/probe/journal.h"

#include <time.h>

#include "runtime/probe/align.h"
#include "runtime/probe/graphs.h"

/* For a larger tensor of the host's, waiting for the device is cheaper than a copy. */
#define MAX_COPY ((size_t)1 << 20)
/* A wait returns this often, so that the program's signal handlers can run. */
#define WAIT_SLICE 0.05
#define SPINS 2000

void tcgd_event_locate(struct event *event, const struct tcgd_hook_tensor *tensor)
{
	event->gap = tcgd_tensor_layout(tensor, &event->view);
	event->on_device = event->gap == TCGD_GAP_COUNT && tensor->device;
	event->device = event->on_device ? (int)tensor->device - 1 : 0;
	event->stream = event->on_device ? (void *)(uintptr_t)tensor->stream : NULL;
}

static bool has_host_values(const struct event *event)
{
	return event->kind <= EVENT_FOUND_INF && !event->on_device && !event->skipped && event->gap == TCGD_GAP_COUNT;
}

bool tcgd_event_copy_values(struct event *event)
{
	if (!has_host_values(event))
		return true;
	int64_t numel = tcgd_view_numel(&event->view);
	size_t size = (size_t)numel * tcgd_dtype_size(event->view.dtype);
	if (size > MAX_COPY || !(event->copy = malloc(size + 1)))
		return false;
	tcgd_view_gather(&event->view, 0, numel, event->copy);
	event->view.data = event->copy;
	tcgd_view_make_contiguous(&event->view);
	return true;
}

static void release(struct event *event)
{
	tcgd_job_release(event->job);
	free(event->copy);
}

void tcgd_journal_publish(struct runtime *runtime)
{
	runtime->board.header->unjudged = runtime->journal.tensors + tcgd_align_holds(runtime);
}

int64_t tcgd_journal_defer(struct runtime *runtime, struct event *event)
{
	struct journal *journal = &runtime->journal;
	struct event *queued = malloc(sizeof(*queued));
	if (!queued) {
		release(event);
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return 0;
	}
	*queued = *event;
	queued->next = NULL;
	queued->serial = ++runtime->last_place;
	queued->place = event->graph ? event->place : queued->serial;
	*(journal->first ? &journal->last->next : &journal->first) = queued;
	journal->last = queued;
	journal->tensors += event->kind == EVENT_TENSOR;
	journal->captures += event->kind == EVENT_CAPTURE;
	tcgd_journal_publish(runtime);
	return queued->serial;
}

static struct event *take_first(struct journal *journal)
{
	struct event *event = journal->first;
	journal->first = event->next;
	journal->tensors -= event->kind == EVENT_TENSOR;
	journal->captures -= event->kind == EVENT_CAPTURE;
	journal->waited = 0;
	return event;
}

void tcgd_journal_clear(struct runtime *runtime)
{
	while (runtime->journal.first) {
		struct event *event = take_first(&runtime->journal);
		release(event);
		free(event);
	}
	runtime->step = runtime->steps.step;
}

/** Of a tensor that is not an observation. It is empty if that cannot be scanned. */
static struct tcgd_summary summarise(const struct event *event)
{
	struct tcgd_digest digest = { 0 };
	if (has_host_values(event))
		tcgd_digest_compute(&event->view, event->kind == EVENT_BASELINE ? TCGD_PART_NONFINITE : TCGD_PART_STATS,
				    &digest);
	return event->job && event->gap == TCGD_GAP_COUNT ? event->job->digest.summary : digest.summary;
}

/** @return Whether a hit is open. */
static bool judge(struct runtime *runtime, struct event *event)
{
	runtime->step = event->step;
	runtime->journal.urgent = event->urgent;
	if (event->job && event->job->state != TCGD_JOB_DONE)
		event->gap = event->job->station->fault ? TCGD_GAP_DEVICE_FAULT : TCGD_GAP_LAUNCH;
	switch (event->kind) {
	case EVENT_TENSOR:
		return tcgd_observe_judge(runtime, event);
	case EVENT_BASELINE:
		event->probe->starts_masked = summarise(event).neg_inf > 0;
		return false;
	case EVENT_STEP_END:
		return tcgd_clock_end_step(runtime, event->turn);
	case EVENT_CAPTURE:
		tcgd_align_note_capture(runtime);
		return false;
	case EVENT_BARE_REPLAY:
		tcgd_gap_note(runtime, NULL, TCGD_GAP_BARE_GRAPH);
		runtime->hidden_step = event->step;
		return false;
	default: {
		struct tcgd_summary summary = summarise(event);
		return tcgd_scaler_judge(runtime, event, &summary);
	}
	}
}

int64_t tcgd_journal_submit(struct runtime *runtime, struct event *event)
{
	struct graph *graph = event->kind <= EVENT_DECISION ? tcgd_graph_taking(runtime, event) : NULL;
	if (graph)
		return tcgd_script_add_tensor(runtime, graph, event);
	event->step = runtime->steps.step;
	event->turn = tcgd_clock_turn();
	if (event->kind == EVENT_TENSOR && !tcgd_observe_prepare(runtime, event))
		return TCGD_NOTHING;
	if (event->on_device && event->gap == TCGD_GAP_COUNT && !event->skipped && runtime->awake)
		tcgd_order_launch(runtime, tcgd_station_find(event->device), event);
	if (!runtime->journal.first && !event->job && !runtime->journal.replaying)
		return judge(runtime, event) ? TCGD_HIT_OPEN : TCGD_NOTHING;
	if (!tcgd_event_copy_values(event)) {
		if (!(event->flags & TCGD_HOOK_RETRY))
			return TCGD_WAIT_AND_RETRY;
		event->gap = TCGD_GAP_OVERFLOW;
	}
	event->urgent = event->kind == EVENT_TENSOR && tcgd_order_is_urgent(runtime, event);
	int64_t place = tcgd_journal_defer(runtime, event);
	return place ? place * TCGD_PLACE_UNIT + (event->urgent ? TCGD_PLACE_URGENT : 0) : TCGD_NOTHING;
}

static bool is_ready(const struct event *event)
{
	return !event->job || tcgd_job_is_over(event->job);
}

int64_t tcgd_hook_drain(int ending)
{
	LOCK_RUNTIME(runtime);
	struct journal *journal = &runtime->journal;
	int64_t outcome = TCGD_NOTHING;
	if (runtime->awake)
		tcgd_config_refresh(runtime);
	while (!outcome && runtime->awake) {
		if (tcgd_align_release(runtime, ending && !journal->first)) {
			outcome = TCGD_HIT_COMPLETE;
			break;
		}
		if (!journal->first || !is_ready(journal->first))
			break;
		struct event *event = take_first(journal);
		if (judge(runtime, event))
			outcome = tcgd_hook_is_complete()       ? TCGD_HIT_COMPLETE
				  : event->kind == EVENT_TENSOR ? event->place
								: TCGD_HIT_OPEN;
		release(event);
		free(event);
	}
	if (!journal->first && !outcome)
		runtime->step = runtime->steps.step;
	if (runtime->board.header)
		tcgd_journal_publish(runtime);
	return outcome;
}

int64_t tcgd_hook_oldest(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->journal.first ? runtime->journal.first->serial : runtime->last_place + 1;
}

int64_t tcgd_hook_newest(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->last_place;
}

/** @return Whether to wait on. */
static bool keep_waiting(int patience, double seconds, bool *stalled)
{
	LOCK_RUNTIME(runtime);
	struct event *first = runtime->journal.first;
	if (!first || is_ready(first))
		return false;
	struct tcgd_station *station = first->job->station;
	runtime->journal.waited += seconds;
	tcgd_station_has_failed(station);
	*stalled = !is_ready(first) && runtime->journal.waited > patience;
	return !*stalled;
}

bool tcgd_hook_await(int patience)
{
	bool stalled = false;
	double start = tcgd_now(), last = start, now = start;
	/* A longer pause was spent in a debugger. */
	for (unsigned turn = 0; now - start < WAIT_SLICE && keep_waiting(patience, now - last, &stalled); turn++) {
		if (turn > SPINS)
			nanosleep(&(struct timespec){ 0, 50000 }, NULL);
		last = now;
		now = tcgd_now();
	}
	return !stalled;
}

void tcgd_journal_finish_alone(void)
{
	for (int64_t goal = tcgd_hook_newest(); tcgd_hook_oldest() <= goal;) {
		if (tcgd_hook_drain(false))
			tcgd_stop_without_replay();
		else if (!tcgd_hook_await((int)TCGD_PATIENCE_SECONDS))
			return;
	}
}
