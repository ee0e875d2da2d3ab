/* Launches: what they cost, how long their work waited, and which operators made them. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tally.h"
#include "repl/analysis/trace/tree.h"

#define SLOW_CALL (50 * MICROSECOND)
#define LONG_DELAY (100 * MICROSECOND)

enum measure {
	CALL,
	WORK,
	DELAY,
	MEASURES
};

static const char *const measure_names[MEASURES] = { "call", "work", "delay" };

struct launch_totals {
	struct samples samples[MEASURES];
	double sums[MEASURES];
	json_int_t short_kernels, slow_calls, long_delays;
};

/** All that a graph's launch started counts as one piece of work. */
static void add_launch(struct study *study, const struct trace *trace, const struct entry *work, size_t count,
		       struct launch_totals *totals, json_t *table)
{
	const struct trace_event *first = work[0].event, *call = event_launch(trace, first);
	int64_t times[MEASURES] = { [CALL] = call->duration, [DELAY] = later(first->start - event_end(call), 0) };
	for (size_t i = 0; i < count; i++)
		times[WORK] += work[i].event->duration;
	for (int i = 0; i < MEASURES; i++) {
		samples_add(&totals->samples[i], (double)times[i] / MICROSECOND, 1);
		totals->sums[i] += (double)times[i];
	}
	totals->short_kernels += times[CALL] <= SLOW_CALL && times[WORK] < times[CALL];
	totals->slow_calls += times[CALL] > SLOW_CALL;
	totals->long_delays += times[DELAY] > LONG_DELAY;
	if (table)
		row_add(study, table, "{sI so so sI so so so so}", "correlation", (json_int_t)call->correlation, "call",
			name_json(trace, call), "name", name_json(trace, first), "kernels", (json_int_t)count,
			"start_us", micros(call->start), "call_us", micros(times[CALL]), "work_us", micros(times[WORK]),
			"delay_us", micros(times[DELAY]));
}

static void describe_launches(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_ORDER work = { 0 };
	struct launch_totals totals = { 0 };
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *call = event->is_work && event->selected ? event_launch(trace, event) : NULL;
		if (call && (!study->question->hta || is_plain_launch(event_name(trace, call))))
			order_add_span(&work, event->correlation, event);
	}
	order_sort(&work);
	json_t *list = study_wants(study, "launches") ? table_add(study, rank, "launches") : NULL;
	for (size_t first = 0, end; first < work.count; first = end) {
		end = order_group_end(&work, first);
		add_launch(study, trace, &work.entries[first], end - first, &totals, list);
	}
	row_extend(study, rank, "{sI sI sI sI}", "count", (json_int_t)totals.samples[CALL].count, "short_kernels",
		   totals.short_kernels, "slow_calls", totals.slow_calls, "long_delays", totals.long_delays);
	json_t *table = table_add(study, rank, "times");
	for (int i = 0; i < MEASURES; i++) {
		json_t *row = row_add(study, table, "{ss sf}", "measure", measure_names[i], "total_us",
				      totals.sums[i] / MICROSECOND);
		samples_describe(&totals.samples[i], false, "_us", row);
		free(totals.samples[i].items);
	}
}

/** For each span of the tree, the innermost ATen operator that is it or holds it, or NULL. The caller frees it. */
static const struct trace_event **find_aten_operators(const struct trace *trace, const struct tree *tree)
{
	const struct trace_event **owners = new_array(trace->count, sizeof(const struct trace_event *));
	for (size_t i = 0; i < tree->order.count; i++) {
		const struct trace_event *event = tree->order.entries[i].event;
		int32_t place = event_place(trace, event), parent = tree->nodes[place].parent;
		owners[place] = starts_with(event_name(trace, event), "aten::") ? event
				: parent == NONE                                ? NULL
										: owners[parent];
	}
	return owners;
}

/** Operators, by their names and those of their own kernels. */
static void describe_operators(struct study *study, const struct trace *trace, json_t *table)
{
	AUTO_TREE tree = { 0 };
	AUTO_ORDER kernels = { 0 };
	AUTO_TALLIES kinds = { 0 };
	tree_build(study, trace, &tree);
	TCGD_AUTO_FREE const struct trace_event **owners = find_aten_operators(trace, &tree);
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *call = event->is_work && event->selected ? event_launch(trace, event) : NULL;
		const struct trace_event *owner =
			call && is_kernel_launch(event_name(trace, call)) ? owners[event->partner] : NULL;
		if (owner)
			order_add(&kernels, (struct entry){ event_place(trace, owner), call->start, 0, event });
	}
	order_sort(&kernels);
	for (size_t first = 0, end; first < kernels.count; first = end) {
		const struct entry *entry = &kernels.entries[first];
		const struct trace_event *owner = &trace->events[entry->group];
		end = order_group_end(&kernels, first);
		struct tally *tally = tally_of_sequence(&kinds, owner, entry, end - first);
		tally_add(tally, entry->time - owner->start);
		tally->extra += (double)(entry->event->start - entry->time);
	}
	for (size_t i = 0; i < kinds.count; i++) {
		const struct tally *tally = &kinds.items[i];
		row_add(study, table, "{so so sI sf sf}", "name", name_json(trace, tally->event), "kernels",
			sequence_names(trace, &kinds, i), "count", (json_int_t)tally->count, "to_launch_us",
			tally->mean / MICROSECOND, "to_start_us", tally->extra / (double)tally->count / MICROSECOND);
	}
	table_sort(table, "count");
}

void analyse_launches(struct study *study, const struct trace *trace, json_t *rank)
{
	study_expects_work(study, trace);
	describe_launches(study, trace, rank);
	describe_operators(study, trace, table_add(study, rank, "operators"));
}
