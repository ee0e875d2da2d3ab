/* Writing down a capture. */
#include "runtime/probe/graphs.h"

static struct cue *add_cue(struct runtime *runtime, struct graph *graph, enum cue_kind kind)
{
	struct cue *cue = tcgd_array_extend(&graph->cues, graph->cue_count, sizeof(*cue));
	if (!cue) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return NULL;
	}
	graph->cue_count++;
	graph->counts_steps |= kind == CUE_OUTERMOST || kind == CUE_COUNT;
	cue->kind = kind;
	return cue;
}

static enum tcgd_gap add_node(struct runtime *runtime, struct graph *graph, const struct event *event)
{
	bool ignored = event->kind == EVENT_TENSOR && runtime->awake && tcgd_plan_get(runtime, event->probe)->ignored;
	if (ignored || event->device != graph->device)
		return TCGD_GAP_NO_NODE;
	struct tcgd_error *error = tcgd_capture_add(&graph->capture, event->stream, &event->view);
	if (!error)
		return TCGD_GAP_COUNT;
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "cannot put a probe into graph %u", graph->number));
	return TCGD_GAP_LAUNCH;
}

int64_t tcgd_script_add_tensor(struct runtime *runtime, struct graph *graph, struct event *event)
{
	/* Parameters and attributes outlast a replay, so those that only some rules want are seen after it. */
	bool on_request = event->kind == EVENT_TENSOR &&
			  ((event->flags & (TCGD_HOOK_ON_REQUEST | TCGD_HOOK_GUARDED)) == TCGD_HOOK_ON_REQUEST ||
			   event->probe->role == TCGD_ROLE_ATTR);
	struct cue *cue = on_request || (graph->flags & TCGD_GRAPH_BARE) ? NULL : add_cue(runtime, graph, CUE_TENSOR);
	if (!cue)
		return TCGD_NOTHING;
	cue->node = graph->capture.node_count;
	if (event->on_device && event->gap == TCGD_GAP_COUNT)
		event->gap = add_node(runtime, graph, event);
	/* The graph has frozen whatever it took from the host. */
	else if (!tcgd_event_copy_values(event))
		event->gap = TCGD_GAP_NO_NODE;
	event->flags &= ~(unsigned)TCGD_HOOK_SAME;
	event->place = ++runtime->last_place;
	cue->event = *event;
	return event->place * TCGD_PLACE_UNIT + TCGD_PLACE_CAPTURED;
}

int tcgd_script_add_enter(struct runtime *runtime, struct graph *graph, int site)
{
	struct graphs *graphs = &runtime->graphs;
	if (!tcgd_array_extend(&graphs->calls, graphs->call_count, sizeof(*graphs->calls))) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return 0;
	}
	struct cue *cue = add_cue(runtime, graph, CUE_ENTER);
	if (!cue)
		return 0;
	cue->site = site;
	cue->call = (int)graphs->call_count++;
	return -1 - cue->call;
}

int tcgd_script_call(const struct runtime *runtime, int call)
{
	size_t place = (size_t)(-1 - (int64_t)call);
	return call >= 0 ? call : place < runtime->graphs.call_count ? runtime->graphs.calls[place] : 0;
}

void tcgd_script_add_outermost(struct runtime *runtime, struct graph *graph, int site)
{
	struct cue *cue = add_cue(runtime, graph, CUE_OUTERMOST);
	if (cue)
		cue->site = site;
}

void tcgd_script_add_count(struct runtime *runtime, struct graph *graph, const char *requester)
{
	struct cue *cue = add_cue(runtime, graph, CUE_COUNT);
	if (cue && !(cue->requester = strdup(requester)))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
}

void tcgd_script_clear(struct graph *graph)
{
	for (size_t i = 0; i < graph->cue_count; i++) {
		free(graph->cues[i].requester);
		free(graph->cues[i].event.copy);
	}
	free(graph->cues);
	graph->cues = NULL;
	graph->cue_count = 0;
}

void tcgd_hook_graph_retire(int number, int64_t place)
{
	LOCK_RUNTIME(runtime);
	struct graph *graph = tcgd_graph_get(runtime, number);
	graph = graph && graph->source ? graph->source : graph;
	for (size_t i = 0; graph && i < graph->cue_count; i++)
		if (graph->cues[i].event.place == place)
			graph->cues[i].event.gap = TCGD_GAP_STORAGE;
}
