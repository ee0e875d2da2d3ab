/* The runs of kernels that operators launch again and again, which are candidates for fusion. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/tally.h"
#include "repl/analysis/trace/tree.h"

#define MARKED_SEQUENCES 5

static bool is_candidate(const struct study *study, const struct trace_event *event)
{
	return event->selected && is_on_thread(event) &&
	       (study->question->filter.has_name || event->category == CATEGORY_OPERATOR);
}

/** HolisticTraceAnalysis takes only the least depth at which a candidate occurs. */
static int32_t depth_wanted(const struct study *study, const struct trace *trace, const struct tree *tree)
{
	int32_t least = INT32_MAX;
	FOR_EACH_EVENT(event, trace)
		if (is_candidate(study, event))
			least = (int32_t)earlier(least, tree->nodes[event_place(trace, event)].depth);
	return study->question->hta ? least : NONE;
}

/** Each kernel, in the group of the outermost candidate above it. */
static void find_kernels(struct study *study, const struct trace *trace, const struct tree *tree, struct order *kernels)
{
	TCGD_AUTO_FREE int32_t *owners = new_array(trace->count, sizeof(*owners));
	int32_t depth = depth_wanted(study, trace, tree);
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		int32_t place = event_place(trace, event);
		const struct tree_node *node = &tree->nodes[place];
		owners[place] = node->parent == NONE ? NONE : owners[node->parent];
		if (owners[place] == NONE && is_candidate(study, event) && (depth == NONE || node->depth == depth) &&
		    node->kernels >= study->question->length)
			owners[place] = place;
		if (owners[place] != NONE && !is_on_thread(event))
			order_add(kernels, (struct entry){ owners[place], event->start, 0, event });
	}
	order_sort(kernels);
}

/** Each kernel's `tie` becomes the place of its sequence. */
static void tally_sequences(const struct trace *trace, const struct tree *tree, struct order *kernels,
			    struct tallies *sequences)
{
	for (size_t first = 0, end; first < kernels->count; first = end) {
		const struct trace_event *owner = &trace->events[kernels->entries[first].group];
		end = order_group_end(kernels, first);
		struct tally *tally = tally_of_sequence(sequences, owner, &kernels->entries[first], end - first);
		tally_add(tally, owner->duration);
		tally->sums[0] += tree->nodes[event_place(trace, owner)].kernel_time;
		for (size_t i = first; i < end; i++)
			kernels->entries[i].tie = tally - sequences->items;
	}
}

static void mark_sequence(struct study *study, const struct trace *trace, const struct order *kernels, int64_t sequence,
			  size_t number, int64_t count)
{
	json_auto_t *args = json_pack("{sI sI}", "sequence", (json_int_t)number, "sequence count", (json_int_t)count);
	for (size_t i = 0; i < kernels->count; i++) {
		const struct entry *entry = &kernels->entries[i];
		if (entry->tie != sequence)
			continue;
		overlay_mark(&study->overlay, entry->event, args);
		overlay_mark(&study->overlay, &trace->events[entry->group], args);
	}
}

void analyse_sequences(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TREE tree = { 0 };
	AUTO_ORDER kernels = { 0 };
	AUTO_ORDER ranking = { 0 };
	AUTO_TALLIES sequences = { 0 };
	json_t *table = table_add(study, rank, "sequences");
	tree_build(study, trace, &tree);
	find_kernels(study, trace, &tree, &kernels);
	if (!kernels.count && !study->question->filter.has_name)
		study_expects_work(study, trace);
	tally_sequences(trace, &tree, &kernels, &sequences);
	for (size_t i = 0; i < sequences.count; i++) {
		const struct tally *tally = &sequences.items[i];
		order_add(&ranking, (struct entry){ -tally->count, -tally->sums[0], (int64_t)i, tally->event });
	}
	order_sort(&ranking);
	for (size_t i = 0; sequences.items && i < ranking.count; i++) {
		size_t place = (size_t)ranking.entries[i].tie;
		const struct tally *tally = &sequences.items[place];
		row_add(study, table, "{sI so sI si so so so}", "sequence", (json_int_t)i + 1, "name",
			name_json(trace, tally->event), "count", (json_int_t)tally->count, "length",
			tree.nodes[event_place(trace, tally->event)].kernels, "host_us", micros(tally->total),
			"kernel_us", micros(tally->sums[0]), "kernels", sequence_names(trace, &sequences, place));
		if (study->question->wants_overlay && i < MARKED_SEQUENCES)
			mark_sequence(study, trace, &kernels, (int64_t)place, i + 1, tally->count);
	}
}
