#include "repl/analysis/trace/tree.h"

#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tally.h"

#define BACKWARD "## backward ##"

struct builder {
	const struct trace *trace;
	struct tree *tree;
	bool hta, has_backward_span;
	int64_t main_thread, backward_thread;
};

bool is_on_thread(const struct trace_event *event)
{
	return !event->on_device && event->category < CATEGORY_KERNEL;
}

/** Older traces round starts and durations separately, so a child may end a microsecond after its parent. */
bool is_nested(const struct trace_event *outer, const struct trace_event *event, bool hta)
{
	if (event->duration <= 0)
		return event->start <= event_end(outer);
	return event->start < event_end(outer) && (hta || event_end(event) <= event_end(outer) + MICROSECOND);
}

int64_t only_thread_with(const struct trace *trace, const char *word, int64_t excepted)
{
	int64_t found = NONE;
	FOR_EACH_EVENT(event, trace) {
		if ((event->category != CATEGORY_OPERATOR && event->category != CATEGORY_ANNOTATION) ||
		    thread_of(event) == found || thread_of(event) == excepted ||
		    !strstr(event_name(trace, event), word))
			continue;
		if (found != NONE)
			return NONE;
		found = thread_of(event);
	}
	return found;
}

int64_t main_thread(const struct trace *trace, bool hta)
{
	int64_t thread = only_thread_with(trace, "ProfilerStep#", NONE);
	FOR_EACH_EVENT(event, trace)
		if (!hta && thread == NONE && is_on_thread(event) && event->pid == event->tid)
			return thread_of(event);
	return thread;
}

const struct trace_event *tree_parent(const struct trace *trace, const struct tree *tree,
				      const struct trace_event *event)
{
	int32_t parent = tree->nodes[event_place(trace, event)].parent;
	return parent == NONE ? NULL : &trace->events[parent];
}

/** Autograd's thread works while the main one waits, so its spans go inside what the main one is in. */
static const struct trace_event *find_waiting_span(const struct builder *builder, const struct trace_event *span,
						   const struct trace_event *event)
{
	for (; span; span = tree_parent(builder->trace, builder->tree, span)) {
		const char *name = event_name(builder->trace, span);
		if (event_end(span) >= event_end(event) &&
		    (!builder->hta || starts_with(name, builder->has_backward_span ? BACKWARD : "ProfilerStep#")))
			break;
	}
	return span;
}

static void nest_host(const struct builder *builder)
{
	const struct trace *trace = builder->trace;
	struct tree *tree = builder->tree;
	AUTO_TALLIES threads = { 0 }; /* each one's `event` is the last that started on it */
	const struct trace_event *last_on_main = NULL;
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		int64_t thread = thread_of(event);
		struct tally *seen = tally_of_pair(&threads, thread, 0, NULL);
		const struct trace_event *parent = seen->event;
		while (parent && thread_of(parent) == thread && !is_nested(parent, event, builder->hta))
			parent = tree_parent(trace, tree, parent);
		if (!parent || thread_of(parent) != thread) {
			bool is_backward = thread == builder->backward_thread ||
					   (!builder->hta && thread != builder->main_thread &&
					    starts_with(event_name(trace, event), "autograd::"));
			parent = is_backward ? find_waiting_span(builder, last_on_main, event) : NULL;
		}
		tree->nodes[event_place(trace, event)].parent = parent ? event_place(trace, parent) : NONE;
		seen->event = event;
		last_on_main = thread == builder->main_thread ? event : last_on_main;
	}
}

static void add_up(const struct trace *trace, struct tree *tree)
{
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		struct tree_node *node = &tree->nodes[event_place(trace, event)];
		node->depth = node->parent == NONE ? 0 : tree->nodes[node->parent].depth + 1;
	}
	for (size_t i = tree->order.count; i--;) {
		const struct trace_event *event = tree->order.entries[i].event;
		struct tree_node *node = &tree->nodes[event_place(trace, event)];
		node->self_time = later(node->self_time, 0);
		if (node->parent == NONE)
			continue;
		struct tree_node *parent = &tree->nodes[node->parent];
		parent->height = (int32_t)later(parent->height, node->height + 1);
		parent->kernels += node->kernels;
		parent->kernel_time += node->kernel_time;
		parent->first_start = earlier(parent->first_start, node->first_start);
		parent->last_end = later(parent->last_end, node->last_end);
		parent->self_time -= is_on_thread(event) ? later(event->duration, 0) : 0;
	}
}

void tree_build(struct study *study, const struct trace *trace, struct tree *tree)
{
	bool hta = study->question->hta;
	struct builder builder = { trace, tree, hta, false, main_thread(trace, hta), NONE };
	tree->nodes = new_array(trace->count, sizeof(*tree->nodes));
	if (builder.main_thread != NONE)
		builder.backward_thread = only_thread_with(trace, "autograd::", builder.main_thread);
	FOR_EACH_EVENT(event, trace) {
		struct tree_node *node = &tree->nodes[event_place(trace, event)];
		*node = (struct tree_node){ .parent = NONE, .first_start = INT64_MAX, .last_end = INT64_MIN };
		if (!is_on_thread(event))
			continue;
		node->height = 1;
		node->self_time = event->duration;
		builder.has_backward_span |= starts_with(event_name(trace, event), BACKWARD);
		order_add_span(&tree->order, 0, event);
	}
	order_sort(&tree->order);
	nest_host(&builder);
	FOR_EACH_EVENT(event, trace) {
		if (!event->is_work || is_on_thread(event))
			continue;
		tree->nodes[event_place(trace, event)] =
			(struct tree_node){ .parent = event->on_device ? event->partner : NONE,
					    .kernels = 1,
					    .kernel_time = event->duration,
					    .first_start = event->start,
					    .last_end = event_end(event) };
		order_add_span(&tree->order, 1, event);
	}
	order_sort(&tree->order);
	add_up(trace, tree);
}

void tree_clear(struct tree *tree)
{
	free(tree->nodes);
	order_clear(&tree->order);
}
