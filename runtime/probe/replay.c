/* Performing a graph's script, just before the graph is launched. */
#include "runtime/probe/align.h"
#include "runtime/probe/graphs.h"

struct performance {
	struct graph *graph;
	int within; /* the module in whose call the graph is replayed */
	struct tcgd_posting posting;
	bool posting_begun, urgent;
	bool stepping; /* the user is going to stop in this replay, and may go on from probe to probe */
	int64_t bytes_kept;
};

void tcgd_graph_catch_up(struct runtime *runtime, struct graph *graph)
{
	uint64_t begun = tcgd_capture_replays(&graph->capture);
	if (begun <= graph->replays)
		return;
	if (runtime->awake && graph->offset && !runtime->board.header->late)
		runtime->board.header->gaps[TCGD_GAP_UNSEEN_REPLAY] += begun - graph->replays;
	graph->replays = begun;
	tcgd_graph_publish(runtime, graph);
}

static void order_node(struct runtime *runtime, struct performance *performance, struct event *event)
{
	struct tcgd_capture *capture = &performance->graph->capture;
	struct tcgd_posting *posting = &performance->posting;
	if (!performance->posting_begun) {
		performance->posting_begun = true;
		struct tcgd_error *error = tcgd_posting_begin(capture, posting);
		if (error)
			tcgd_device_fail(runtime, capture->station,
					 tcgd_error_wrap(error, "cannot probe graph %u", event->graph->number));
	}
	if (!posting->orders) {
		event->gap = capture->station->fault ? TCGD_GAP_DEVICE_FAULT : TCGD_GAP_OVERFLOW;
		return;
	}
	tcgd_order_draft(runtime, capture->station, event);
	if (event->job)
		tcgd_posting_add(posting, event->cue->node, event->job);
}

static bool may_be_visited(const struct runtime *runtime, struct performance *performance, const struct event *event)
{
	int64_t bytes = tcgd_view_numel(&event->view) * (int64_t)tcgd_dtype_size(event->view.dtype);
	performance->stepping |= tcgd_order_is_destination(runtime, event);
	if (!performance->stepping || bytes > runtime->config.evidence_bytes - performance->bytes_kept)
		return false;
	performance->bytes_kept += bytes;
	return true;
}

static void perform_tensor(struct runtime *runtime, struct performance *performance, struct cue *cue)
{
	struct event event = cue->event;
	event.copy = NULL;
	event.graph = performance->graph;
	event.cue = cue;
	event.step = runtime->steps.step;
	event.replay = (int64_t)event.graph->replays;
	event.call = tcgd_script_call(runtime, event.call);
	if (event.caller == TCGD_SITE_SCRIPT && performance->within >= 0 && event.phase == TCGD_PHASE_FORWARD)
		event.caller = performance->within;
	if (event.kind == EVENT_LOSS || event.kind == EVENT_DECISION)
		runtime->scaler.armed = event.kind == EVENT_LOSS;
	if (event.call < 0 || (event.kind == EVENT_TENSOR && !tcgd_observe_prepare(runtime, &event)))
		return;
	if (event.on_device && event.gap == TCGD_GAP_COUNT && !event.skipped) {
		event.visited = event.kind == EVENT_TENSOR && may_be_visited(runtime, performance, &event);
		order_node(runtime, performance, &event);
	}
	event.urgent = performance->urgent |= event.kind == EVENT_TENSOR && tcgd_order_is_urgent(runtime, &event);
	tcgd_journal_defer(runtime, &event);
}

static void perform(struct runtime *runtime, struct performance *performance, struct cue *cue, bool probed)
{
	if (cue->kind == CUE_TENSOR && probed) {
		perform_tensor(runtime, performance, cue);
	} else if (cue->kind == CUE_ENTER && probed) {
		/* make_graphed_callables captures a module's call, and replays it inside another call of that module.
		 */
		bool doubled = cue->site == performance->within && cue != performance->graph->cues &&
			       cue[-1].kind == CUE_OUTERMOST;
		runtime->graphs.calls[cue->call] = doubled ? -1 : tcgd_site_enter(runtime, cue->site);
	} else if (cue->kind == CUE_OUTERMOST && performance->within == TCGD_SITE_SCRIPT) {
		tcgd_clock_count_call(runtime, tcgd_requester_name("module", cue->site).text);
	} else if (cue->kind == CUE_COUNT && cue->requester) {
		tcgd_clock_count(runtime, cue->requester);
	}
}

static struct graph *graph_to_run(const struct runtime *runtime, int number)
{
	struct graph *graph = runtime->board.header ? tcgd_graph_get(runtime, number) : NULL;
	return graph && graph->source ? graph->source : graph;
}

int tcgd_hook_replay(int number, int within, int waited)
{
	LOCK_RUNTIME(runtime);
	struct graph *graph = graph_to_run(runtime, number);
	if (!graph)
		return TCGD_REPLAY_FREE;
	/* Only the hooks may wake the runtime: they first retire the nodes whose tensors have been freed. */
	if (runtime->awake)
		tcgd_config_refresh(runtime);
	/* Where this replay belongs in the reference depends on what is still waiting to be judged. */
	bool searching = runtime->awake && tcgd_align_is_searching(runtime);
	if (runtime->journal.first && searching && !waited)
		return TCGD_REPLAY_WAIT_FIRST;
	tcgd_graph_catch_up(runtime, graph);
	graph->replays++;
	graph->first_job = runtime->journal.round_start = tcgd_job_next_sequence();
	struct performance performance = { .graph = graph, .within = within, .urgent = searching };
	bool bare = (graph->flags & TCGD_GRAPH_BARE) || !graph->capture.id;
	runtime->journal.replaying = runtime->awake;
	if (!graph->counts_steps && within == TCGD_SITE_SCRIPT)
		tcgd_clock_count_call(runtime, tcgd_requester_name("graph", (int)graph->number).text);
	bool noted = !bare || !runtime->awake;
	for (size_t i = 0; i <= graph->cue_count; i++) {
		/* The gap belongs to the step that the graph's first call begins. */
		if (!noted && (i == graph->cue_count || graph->cues[i].kind != CUE_OUTERMOST)) {
			tcgd_journal_submit(runtime, &(struct event){ .kind = EVENT_BARE_REPLAY });
			noted = true;
		}
		if (i < graph->cue_count)
			perform(runtime, &performance, &graph->cues[i], runtime->awake && !bare);
	}
	runtime->journal.replaying = false;
	tcgd_scout_end_replay(runtime);
	if (performance.posting.first)
		tcgd_posting_send(&graph->capture, &performance.posting, graph->replays);
	graph->end_job = tcgd_job_next_sequence();
	tcgd_graph_publish(runtime, graph);
	return performance.urgent ? TCGD_REPLAY_URGENT : runtime->journal.first ? TCGD_REPLAY_QUEUED : TCGD_REPLAY_FREE;
}

void tcgd_hook_replay_failed(int number)
{
	LOCK_RUNTIME(runtime);
	struct graph *graph = graph_to_run(runtime, number);
	if (!graph || !graph->replays)
		return;
	if (graph->first_job != graph->end_job)
		tcgd_posting_recall(&graph->capture, graph->first_job, graph->end_job);
	graph->end_job = graph->first_job;
	graph->replays--;
	tcgd_graph_publish(runtime, graph);
}
