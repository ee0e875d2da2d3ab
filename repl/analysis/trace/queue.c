/* Each stream's queue: the launches whose work has not started yet. */
#include <stdio.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

/* The driver blocks a launch at 1024 entries, some of which a trace does not show. */
#define FULL 1000
#define FULL_FOR_HTA 1024

enum change {
	JOINS,
	LEAVES
};

/** Each entry's `tie` is the change, and its event is the work. A graph takes one place on each of its streams. */
static void find_changes(struct study *study, const struct trace *trace, bool filtered, struct order *changes)
{
	AUTO_ORDER work = { 0 };
	FOR_EACH_EVENT(event, trace)
		if ((event->selected || !filtered) && queueing_call(trace, event, study->question->hta))
			order_add(&work, (struct entry){ lane_of(event), event->partner, event->start, event });
	order_sort(&work);
	for (size_t i = 0; i < work.count; i++) {
		const struct entry *entry = &work.entries[i];
		if (i && entry[-1].group == entry->group && entry[-1].time == entry->time)
			continue;
		/* The two clocks disagree a little, so work may seem to start before its launch. */
		int64_t launched = event_launch(trace, entry->event)->start, started = entry->event->start;
		order_add(changes, (struct entry){ entry->group, launched, JOINS, entry->event });
		order_add(changes,
			  (struct entry){ entry->group, study->question->hta ? started : later(started, launched),
					  LEAVES, entry->event });
	}
	order_sort(changes);
}

int32_t *queue_lengths(struct study *study, const struct trace *trace)
{
	AUTO_ORDER changes = { 0 };
	int32_t *lengths = new_array(trace->count, sizeof(*lengths)), length = 0;
	memset(lengths, 0xff, trace->count * sizeof(*lengths));
	find_changes(study, trace, false, &changes);
	for (size_t i = 0; i < changes.count; i++) {
		const struct entry *change = &changes.entries[i];
		length += change->tie == JOINS ? 1 : -1;
		lengths[change->tie == JOINS ? change->event->partner : event_place(trace, change->event)] = length;
	}
	return lengths;
}

static void add_point(struct study *study, const struct trace *trace, const struct entry *change, int64_t length,
		      json_t *points)
{
	if (points)
		row_extend(study, row_add(study, points, "o", lane_json(trace, change->event)), "{so sI}", "time_us",
			   micros(change->time), "length", (json_int_t)length);
	if (study->question->wants_overlay) {
		char name[48];
		snprintf(name, sizeof(name), "Queue of stream %jd", (intmax_t)change->event->stream);
		overlay_add_counter(&study->overlay, change->event->pid, name, "length", change->time, (double)length);
	}
}

/** From the first start to the last. */
static int64_t extent_of(const struct trace *trace)
{
	struct interval starts = { INT64_MAX, INT64_MIN };
	FOR_EACH_EVENT(event, trace)
		if (event->selected)
			starts = (struct interval){ earlier(starts.start, event->start),
						    later(starts.end, event->start) };
	return starts.end < starts.start ? 0 : starts.end - starts.start;
}

void analyse_queue(struct study *study, const struct trace *trace, json_t *rank)
{
	const struct question *question = study->question;
	AUTO_ORDER changes = { 0 };
	int64_t extent = extent_of(trace);
	int64_t full = question->queue_limit ? question->queue_limit : question->hta ? FULL_FOR_HTA : FULL;
	study_expects_work(study, trace);
	find_changes(study, trace, true, &changes);
	json_t *table = table_add(study, rank, "streams");
	json_t *points = study_wants(study, "points") ? table_add(study, rank, "points") : NULL;
	for (size_t first = 0, end; first < changes.count; first = end) {
		struct samples lengths = { 0 };
		int64_t length = 0, blocked = 0;
		end = order_group_end(&changes, first);
		for (size_t i = first; i < end; i++) {
			const struct entry *change = &changes.entries[i];
			int64_t lasting = i + 1 < end ? change[1].time - change->time : 0;
			length += change->tie == JOINS ? 1 : -1;
			blocked += length >= full ? lasting : 0;
			samples_add(&lengths, (double)length, question->hta ? 1 : (double)lasting);
			add_point(study, trace, change, length, points);
		}
		json_t *row = row_add(study, table, "o", lane_json(trace, changes.entries[first].event));
		row_extend(study, row, "{sI so so}", "launches", (json_int_t)(end - first) / 2, "blocked_us",
			   micros(blocked), "blocked_percent", percent(blocked, extent));
		samples_describe(&lengths, !question->hta, "", row);
		free(lengths.items);
	}
}
