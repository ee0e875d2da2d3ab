/* The edges along the streams, and between them and the host. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/path.h"
#include "repl/analysis/trace/tally.h"

#define LONGEST_GAP_FOR_HTA (1500 * MICROSECOND)
/** Work that starts later than this after all its known causes must have waited for something else. */
#define PROMPT (30 * MICROSECOND)

struct device_walk {
	struct path_graph *graph;
	struct order launched; /* all work, by lane and the start of its launch */
	struct order running;  /* all work, by lane and its own start */
	struct order finished; /* all work, by its end */
	struct order records;  /* the calls that record events, by correlation */
	struct tallies lanes;  /* each one's `event` is its last work so far */
	const struct trace_event *
		*awaited; /* for each event, the work on another stream that it was made to wait for */
	int32_t *queue;
};

static enum bound bound_of(const struct path_graph *graph, const struct trace_event *work)
{
	if (work->type == WORK_COMMUNICATION)
		return BOUND_COMMUNICATION;
	return work->type == WORK_MEMORY && !graph->hta ? BOUND_MEMORY : BOUND_COMPUTE;
}

static void index_events(struct device_walk *walk)
{
	const struct trace *trace = walk->graph->trace;
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *call = queueing_call(trace, event, walk->graph->hta);
		if (call)
			order_add(&walk->launched, (struct entry){ lane_of(event), call->start, event->start, event });
		if (event->is_work) {
			order_add_span(&walk->running, lane_of(event), event);
			order_add(&walk->finished, (struct entry){ .time = event_end(event), .event = event });
		}
		if (event->category == CATEGORY_CALL && strstr(event_name(trace, event), "EventRecord"))
			order_add(&walk->records, (struct entry){ .group = event->correlation, .event = event });
	}
	order_sort(&walk->launched);
	order_sort(&walk->running);
	order_sort(&walk->finished);
	order_sort(&walk->records);
}

/** The last work that was launched on a stream before the event that `sync` waits for was recorded there. */
static const struct trace_event *source_of(const struct device_walk *walk, const struct trace_event *sync)
{
	const struct trace *trace = walk->graph->trace;
	int64_t lane = lane_at(sync->pid, trace_arg_integer(trace, sync, "wait_on_stream", NONE));
	int64_t correlation = trace_arg_integer(trace, sync, "wait_on_cuda_event_record_corr_id", NONE);
	const struct trace_event *record = correlation < 0 ? NULL : order_last(&walk->records, correlation);
	return record ? order_at(&walk->launched, order_search(&walk->launched, lane, record->start + 1) - 1, lane)
		      : NULL;
}

static void note_stream_wait(struct device_walk *walk, const struct trace_event *sync)
{
	const struct trace *trace = walk->graph->trace;
	const struct trace_event *source = source_of(walk, sync), *call = event_launch(trace, sync), *work;
	if (!source || !call)
		return;
	size_t place = order_search(&walk->launched, lane_of(sync), call->start);
	while ((work = order_at(&walk->launched, place, lane_of(sync))) && walk->graph->hta &&
	       thread_of(event_launch(trace, work)) != thread_of(call))
		place++;
	const struct trace_event **awaited = work ? &walk->awaited[event_place(trace, work)] : NULL;
	if (awaited && (walk->graph->hta || !*awaited || event_end(source) > event_end(*awaited)))
		*awaited = source;
}

/** Unless HolisticTraceAnalysis is to be followed, nothing can have waited for work that was launched after it. */
static void join_wait(struct device_walk *walk, const struct trace_event *work, const struct trace_event *call)
{
	struct path_graph *graph = walk->graph;
	if (is_kept(graph, work) && is_kept(graph, call) &&
	    (graph->hta ||
	     (event_launch(graph->trace, work)->start <= call->start && event_end(work) <= event_end(call))))
		path_graph_join(graph, end_node(graph, work), end_node(graph, call), EDGE_SYNC, BOUND_SYNC, call);
}

static void join_sync(struct device_walk *walk, const struct trace_event *sync)
{
	const char *name = event_name(walk->graph->trace, sync);
	const struct trace_event *call = event_launch(walk->graph->trace, sync);
	if (strcmp(name, "Event Sync") == 0)
		join_wait(walk, source_of(walk, sync), call);
	for (size_t i = 0; i < walk->lanes.count; i++) {
		const struct trace_event *last = walk->lanes.items[i].event;
		if (strcmp(name, "Context Sync") == 0 ||
		    (strcmp(name, "Stream Sync") == 0 && lane_of(last) == lane_of(sync)))
			join_wait(walk, last, call);
	}
}

/** The last work to end within an interval, among that which was launched no later than `call`. */
static const struct trace_event *last_finished(const struct device_walk *walk, struct interval during,
					       const struct trace_event *call)
{
	for (size_t i = order_search(&walk->finished, 0, during.end + 1);
	     i-- && walk->finished.entries[i].time > during.start;) {
		const struct trace_event *work = walk->finished.entries[i].event,
					 *launch = event_launch(walk->graph->trace, work);
		if (!launch || launch->start <= call->start)
			return work;
	}
	return NULL;
}

/** Most traces have no records of synchronisation, but a call that blocks returns just after what it waited for. */
static void infer_host_waits(struct device_walk *walk)
{
	const struct trace *trace = walk->graph->trace;
	FOR_EACH_EVENT(call, trace) {
		if (call->category != CATEGORY_CALL || !is_kept(walk->graph, call))
			continue;
		const struct trace_event *partner = event_partner(trace, call);
		if (partner && partner->category == CATEGORY_COPY)
			join_wait(walk, partner, call);
		else if (!partner && is_synchronisation(event_name(trace, call)))
			join_wait(walk, last_finished(walk, (struct interval){ call->start, event_end(call) }, call),
				  call);
	}
}

static void join_causes_for_hta(struct device_walk *walk, const struct trace_event *work,
				const struct trace_event *last, const struct trace_event *awaited)
{
	struct path_graph *graph = walk->graph;
	const struct trace_event *launch = event_launch(graph->trace, work);
	if (walk->queue[work->partner] == 1 && walk->queue[event_place(graph->trace, work)] == 0 &&
	    (!last || event_end(last) < launch->start) && (!awaited || event_end(awaited) < launch->start))
		path_graph_join(graph, start_node(graph, launch), start_node(graph, work), EDGE_LAUNCH, BOUND_LAUNCH,
				NULL);
	else if (last && work->start - event_end(last) < LONGEST_GAP_FOR_HTA &&
		 (!awaited || event_end(awaited) < event_end(last)))
		path_graph_join(graph, end_node(graph, last), start_node(graph, work), EDGE_GAP, BOUND_KERNEL_GAP,
				last);
}

/** @return The work on another stream that it waited for: `awaited` if that is on record, and else a guess. */
static const struct trace_event *join_causes(struct device_walk *walk, const struct trace_event *work,
					     const struct trace_event *last, const struct trace_event *awaited)
{
	struct path_graph *graph = walk->graph;
	const struct trace_event *launch = event_launch(graph->trace, work);
	size_t place = order_search(&walk->running, lane_of(work), work->start);
	const struct trace_event *before = order_at(&walk->running, place - 1, lane_of(work));
	bool is_late = work->start > later(event_end(launch), before ? event_end(before) : 0) + PROMPT;
	if (!awaited && is_late)
		awaited = last_finished(walk, (struct interval){ work->start - PROMPT, work->start - 1 }, launch);
	const struct trace_event *cause =
		awaited && (!before || event_end(awaited) > event_end(before)) ? awaited : before;
	bool is_behind = cause && !is_kept(graph, cause) && event_end(cause) > launch->start;
	path_graph_join(graph, start_node(graph, launch), start_node(graph, work), EDGE_LAUNCH,
			is_behind ? BOUND_EARLIER_WORK : BOUND_LAUNCH, is_behind ? NULL : launch);
	/* Kernels of one stream may overlap, and the later one then follows the earlier one's start. */
	if (last && event_end(last) > work->start)
		path_graph_join(graph, start_node(graph, last), start_node(graph, work), EDGE_SPAN,
				bound_of(graph, last), last);
	else if (last)
		path_graph_join(graph, end_node(graph, last), start_node(graph, work), EDGE_GAP,
				is_behind ? BOUND_EARLIER_WORK
				: is_late ? BOUND_UNEXPLAINED
					  : BOUND_KERNEL_GAP,
				is_behind ? NULL : last);
	return awaited;
}

static void join_work(struct device_walk *walk, const struct trace_event *work)
{
	struct path_graph *graph = walk->graph;
	struct tally *lane = tally_of_pair(&walk->lanes, lane_of(work), 0, NULL);
	const struct trace_event *awaited = walk->awaited[event_place(graph->trace, work)];
	if (awaited && (graph->hta ? !is_kept(graph, awaited) : event_end(awaited) > work->start))
		awaited = NULL;
	path_graph_join(graph, start_node(graph, work), end_node(graph, work), EDGE_SPAN, bound_of(graph, work), work);
	if (graph->hta)
		join_causes_for_hta(walk, work, lane->event, awaited);
	else
		awaited = join_causes(walk, work, lane->event, awaited);
	if (is_kept(graph, awaited) && awaited != work)
		path_graph_join(graph, end_node(graph, awaited), start_node(graph, work), EDGE_SYNC, BOUND_SYNC, NULL);
	lane->event = work;
}

static void walk_devices(struct device_walk *walk)
{
	struct path_graph *graph = walk->graph;
	AUTO_ORDER events = { 0 };
	FOR_EACH_EVENT(event, graph->trace) {
		bool is_sync = event->category == CATEGORY_SYNC;
		if (is_sync && strcmp(event_name(graph->trace, event), "Stream Wait Event") == 0)
			note_stream_wait(walk, event);
		else if (is_kept(graph, event) && event->on_device && (is_sync || event->is_work))
			order_add(&events,
				  (struct entry){ .time = is_sync ? event_end(event) : event->start, .event = event });
	}
	order_sort(&events);
	for (size_t i = 0; i < events.count; i++) {
		const struct trace_event *event = events.entries[i].event;
		(event->category == CATEGORY_SYNC ? join_sync : join_work)(walk, event);
	}
}

void join_device_events(struct path_graph *graph)
{
	struct device_walk walk = { .graph = graph };
	walk.awaited = new_array(graph->trace->count, sizeof(const struct trace_event *));
	walk.queue = graph->hta ? queue_lengths(graph->study, graph->trace) : NULL;
	index_events(&walk);
	walk_devices(&walk);
	if (!graph->hta)
		infer_host_waits(&walk);
	order_clear(&walk.launched);
	order_clear(&walk.running);
	order_clear(&walk.finished);
	order_clear(&walk.records);
	tallies_clear(&walk.lanes);
	free(walk.awaited);
	free(walk.queue);
}
