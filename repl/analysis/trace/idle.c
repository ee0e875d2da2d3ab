/* Why each stream stood still. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

enum cause {
	HOST_WAIT,
	KERNEL_WAIT,
	OTHER_WAIT,
	CAUSES
};

static const char *const cause_names[CAUSES] = { "host_wait", "kernel_wait", "other" };

static enum cause cause_of(const struct study *study, const struct trace *trace, const struct trace_event *event,
			   int64_t free_since)
{
	const struct trace_event *launch = event_launch(trace, event);
	if (launch && launch->start > free_since)
		return HOST_WAIT;
	return event->start - free_since < study->question->gap ? KERNEL_WAIT : OTHER_WAIT;
}

static void add_stream(struct study *study, const struct trace *trace, const struct entry *work, size_t count,
		       json_t *table)
{
	struct samples gaps[CAUSES] = { 0 };
	int64_t totals[CAUSES] = { 0 }, total = 0, free_since = event_end(work[0].event);
	for (size_t i = 1; i < count; i++) {
		const struct trace_event *event = work[i].event;
		int64_t gap = event->start - free_since;
		if (gap > 0 && event->selected) {
			enum cause cause = cause_of(study, trace, event, free_since);
			samples_add(&gaps[cause], (double)gap / MICROSECOND, 1);
			totals[cause] += gap;
			total += gap;
		}
		free_since = later(free_since, event_end(event));
	}
	for (int cause = 0; cause < CAUSES; cause++) {
		if (!gaps[cause].count)
			continue;
		json_t *row = row_add(study, table, "o", lane_json(trace, work[0].event));
		row_extend(study, row, "{ss sI so so}", "cause", cause_names[cause], "count",
			   (json_int_t)gaps[cause].count, "idle_us", micros(totals[cause]), "percent",
			   percent(totals[cause], total));
		samples_describe(&gaps[cause], false, "_us", row);
		free(gaps[cause].items);
	}
}

void analyse_idle(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_ORDER work = { 0 };
	study_expects_work(study, trace);
	FOR_EACH_EVENT(event, trace)
		if (event->is_work && is_stream_work(event))
			order_add(&work, (struct entry){ lane_of(event), event->start, 0, event });
	order_sort(&work);
	json_t *table = table_add(study, rank, "streams");
	for (size_t first = 0, end; first < work.count; first = end) {
		end = order_group_end(&work, first);
		add_stream(study, trace, &work.entries[first], end - first, table);
	}
}
