/* The call graph, added up: by name, and by the stack of names that leads to a span. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tally.h"
#include "repl/analysis/trace/tree.h"

/** What a tally's sums hold. Its own total is the time on the host. */
enum sum {
	SELF_TIME,
	KERNELS,
	KERNEL_TIME,
	PARENT /* of a stack */
};

static int64_t name_key(const struct trace *trace, const struct trace_event *event)
{
	return step_named(event_name(trace, event)) == NONE ? event->name : NO_STRING;
}

static void add_node(struct tally *tally, const struct trace_event *event, const struct tree_node *node)
{
	tally_add(tally, is_on_thread(event) ? event->duration : 0);
	tally->sums[SELF_TIME] += node->self_time;
	tally->sums[KERNELS] += node->kernels;
	tally->sums[KERNEL_TIME] += node->kernel_time;
}

static json_t *totals_json(const struct trace *trace, const struct tally *tally)
{
	return json_pack("{so ss sI so so sI so}", "name", tcgd_json_text(common_name(event_name(trace, tally->event))),
			 "side", is_on_thread(tally->event) ? "host" : "device", "count", (json_int_t)tally->count,
			 "host_us", micros(tally->total), "self_us", micros(tally->sums[SELF_TIME]), "kernels",
			 (json_int_t)tally->sums[KERNELS], "kernel_us", micros(tally->sums[KERNEL_TIME]));
}

/** A span inside another of the same name adds only its own time, or that would be counted twice. */
static void tabulate_names(struct study *study, const struct trace *trace, const struct tree *tree, bool everything,
			   json_t *table)
{
	AUTO_TALLIES names = { 0 };
	AUTO_TALLIES outer = { 0 }; /* by thread and name; `event` is the last span that was counted whole */
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		if (!event->selected || !is_on_thread(event) ||
		    !(everything || event->category == CATEGORY_OPERATOR || event->category == CATEGORY_CALL))
			continue;
		const struct tree_node *node = &tree->nodes[event_place(trace, event)];
		struct tally *last = tally_of_pair(&outer, thread_of(event), event->name, NULL);
		struct tally *tally = tally_of_pair(&names, name_key(trace, event), 0, event);
		if (last->event && event->start < event_end(last->event) && is_nested(last->event, event, false)) {
			tally->count++;
			tally->sums[SELF_TIME] += node->self_time;
		} else {
			add_node(tally, event, node);
			last->event = event;
		}
	}
	for (size_t i = 0; i < names.count; i++)
		row_add(study, table, "o", totals_json(trace, &names.items[i]));
	table_sort(table, "self_us");
}

/** A span that fails the filters is left out of its children's stacks. */
static void tally_stacks(const struct trace *trace, const struct tree *tree, struct tallies *stacks)
{
	TCGD_AUTO_FREE int32_t *stack_of = new_array(trace->count, sizeof(*stack_of));
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		const struct tree_node *node = &tree->nodes[event_place(trace, event)];
		int32_t parent = stack_of[event_place(trace, event)] =
			node->parent == NONE ? NONE : stack_of[node->parent];
		if (!event->selected)
			continue;
		struct tally *tally =
			tally_of_pair(stacks, parent, 2 * name_key(trace, event) + is_on_thread(event), event);
		add_node(tally, event, node);
		tally->sums[PARENT] = parent;
		stack_of[event_place(trace, event)] = (int32_t)(tally - stacks->items);
	}
}

static int64_t weight_of(const struct tally *stack)
{
	return later(stack->total, stack->sums[KERNEL_TIME]);
}

/** Keep the heaviest stacks, grouped by parent and heaviest first. Each entry's `tie` is a stack's place. */
static void choose_stacks(struct study *study, const struct tallies *stacks, struct order *chosen)
{
	for (size_t i = 0; i < stacks->count; i++)
		order_add(chosen,
			  (struct entry){ 0, -weight_of(&stacks->items[i]), (int64_t)i, stacks->items[i].event });
	order_sort(chosen);
	if (!stacks->items)
		return;
	if (chosen->count > study->question->limit)
		chosen->count = study->question->limit;
	for (size_t i = 0; i < chosen->count; i++)
		chosen->entries[i].group = stacks->items[chosen->entries[i].tie].sums[PARENT];
	order_sort(chosen);
}

static void list_stacks(struct study *study, const struct trace *trace, const struct tree *tree, json_t *rank)
{
	AUTO_TALLIES stacks = { 0 };
	AUTO_ORDER chosen = { 0 };
	tally_stacks(trace, tree, &stacks);
	choose_stacks(study, &stacks, &chosen);
	row_extend(study, rank, "{sI}", "count", (json_int_t)stacks.count);
	json_t *table = table_add(study, rank, "stacks");
	/* At each depth, the place in `chosen` of the next stack, and the parent that it must have. */
	struct level {
		size_t next;
		int64_t parent;
	};
	TCGD_AUTO_FREE struct level *levels = new_array(chosen.count, sizeof(*levels));
	if (!stacks.items)
		return;
	levels[0].parent = NONE;
	for (int depth = 0; depth >= 0;) {
		if (!order_at(&chosen, levels[depth].next, levels[depth].parent)) {
			depth--;
			continue;
		}
		int64_t stack = chosen.entries[levels[depth].next++].tie;
		row_extend(study, row_add(study, table, "{si}", "depth", depth), "o",
			   totals_json(trace, &stacks.items[stack]));
		levels[++depth] = (struct level){ order_search(&chosen, stack, INT64_MIN), stack };
	}
}

static void list_nodes(struct study *study, const struct trace *trace, const struct tree *tree, json_t *table)
{
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event,
					 *parent = tree_parent(trace, tree, event);
		const struct tree_node *node = &tree->nodes[event_place(trace, event)];
		if (event->selected)
			row_add(study, table, "{sI so ss so si si so so si so so so}", "index",
				(json_int_t)event->index, "name", name_json(trace, event), "side",
				is_on_thread(event) ? "host" : "device", "parent",
				parent ? json_integer(parent->index) : json_null(), "depth", node->depth, "height",
				node->height, "start_us", micros(event->start), "duration_us", micros(event->duration),
				"kernels", node->kernels, "kernel_us", micros(node->kernel_time), "kernels_start_us",
				node->kernels ? micros(node->first_start) : json_null(), "kernels_end_us",
				node->kernels ? micros(node->last_end) : json_null());
	}
}

void list_operators(struct study *study, const struct trace *trace, json_t *table)
{
	AUTO_TREE tree = { 0 };
	tree_build(study, trace, &tree);
	tabulate_names(study, trace, &tree, false, table);
}

void analyse_stacks(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TREE tree = { 0 };
	tree_build(study, trace, &tree);
	tabulate_names(study, trace, &tree, true, table_add(study, rank, "operators"));
	list_stacks(study, trace, &tree, rank);
	if (study_wants(study, "nodes"))
		list_nodes(study, trace, &tree, table_add(study, rank, "nodes"));
}
