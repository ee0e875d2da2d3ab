/* The bandwidth of copies and fills, by device and direction. A byte in a nanosecond is 1 GB/s. */
#include <stdio.h>

#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

#define KIND_SIZE sizeof("Memcpy Unknown")

enum change {
	STARTS,
	ENDS
};

static void name_kind(const struct study *study, const struct trace *trace, const struct trace_event *event, char *kind)
{
	const char *name = event_name(trace, event);
	const char *direction = study->question->hta ? "" : trace_arg_text(trace, event, "direction");
	if (starts_with(name, "Memcpy"))
		snprintf(kind, sizeof("Memcpy HtoD"), "%.11s", name);
	else if (starts_with(name, "Memset") || event->category == CATEGORY_FILL)
		snprintf(kind, KIND_SIZE, "Memset");
	else if (strstr(direction, "_TO_"))
		snprintf(kind, KIND_SIZE, "Memcpy %.1sto%.1s", direction, strstr(direction, "_TO_") + strlen("_TO_"));
	else
		snprintf(kind, KIND_SIZE, "Memcpy Unknown");
}

static double bytes_of(const struct trace *trace, const struct trace_event *event)
{
	const struct trace_arg *bytes = trace_arg(trace, event, "bytes");
	return trace_arg_number(bytes ? bytes : trace_arg(trace, event, "size"));
}

static double rate_of(const struct study *study, const struct trace *trace, const struct trace_event *event)
{
	double given = trace_arg_number(trace_arg(trace, event, "memory bandwidth (GB/s)"));
	return given || study->question->hta || !event->duration ? given
								 : bytes_of(trace, event) / (double)event->duration;
}

static void add_kind(struct study *study, const struct trace *trace, const struct entry *changes, size_t count,
		     json_t *rank)
{
	char kind[KIND_SIZE];
	struct samples rates = { 0 };
	int64_t running = 0, busy = 0, running_sized = 0, busy_sized = 0;
	double rate = 0, bytes = 0;
	uint32_t pid = changes[0].event->pid;
	name_kind(study, trace, changes[0].event, kind);
	json_auto_t *label = json_pack("{so so}", "device", id_json(trace, pid), "kind", tcgd_json_text(kind));
	json_t *points = json_object_get(rank, "points");
	for (size_t i = 0; i < count; i++) {
		const struct entry *change = &changes[i];
		int sign = change->tie == STARTS ? 1 : -1;
		int64_t lasting = i + 1 < count ? change[1].time - change->time : 0;
		running += sign;
		/* Sums of doubles leave a residue, which must not pass for traffic. */
		rate = running ? rate + sign * rate_of(study, trace, change->event) : 0;
		busy += running > 0 ? lasting : 0;
		/* The time of a copy whose size is not given says nothing of the rate. */
		running_sized += bytes_of(trace, change->event) > 0 ? sign : 0;
		busy_sized += running_sized > 0 ? lasting : 0;
		bytes += sign > 0 ? bytes_of(trace, change->event) : 0;
		if (rate > 0)
			samples_add(&rates, rate, study->question->hta ? 1 : (double)lasting);
		if (points)
			row_extend(study, row_add(study, points, "o", json_copy(label)), "{so so}", "time_us",
				   micros(change->time), "gb_per_s", tcgd_json_real(rate));
		if (study->question->wants_overlay)
			overlay_add_counter(&study->overlay, pid, kind, "GB/s", change->time, rate);
	}
	json_t *row = row_add(study, json_object_get(rank, "copies"), "o", json_copy(label));
	row_extend(study, row, "{sI so so so}", "count", (json_int_t)count / 2, "bytes",
		   bytes > 0 ? amount_json(bytes) : json_null(), "busy_us", micros(busy), "gb_per_s",
		   bytes > 0 && busy_sized ? tcgd_json_real(bytes / (double)busy_sized) : json_null());
	samples_describe(&rates, !study->question->hta, "", row);
	free(rates.items);
}

void analyse_bandwidth(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_ORDER changes = { 0 };
	TCGD_CLEANUP(strings_clear) struct strings kinds = { 0 };
	study_expects_work(study, trace);
	FOR_EACH_EVENT(event, trace) {
		if (!event->is_work || !event->selected || event->type != WORK_MEMORY)
			continue;
		char kind[KIND_SIZE];
		name_kind(study, trace, event, kind);
		uint32_t number = strings_add(&kinds, kind, strlen(kind));
		/* Old traces give 0 for what took less than a microsecond. */
		int64_t group = lane_at(event->pid, number),
			duration = event->duration > 0 ? event->duration : MICROSECOND;
		order_add(&changes, (struct entry){ group, event->start, STARTS, event });
		order_add(&changes, (struct entry){ group, event->start + duration, ENDS, event });
	}
	order_sort(&changes);
	table_add(study, rank, "copies");
	if (study_wants(study, "points"))
		table_add(study, rank, "points");
	for (size_t first = 0, end; first < changes.count; first = end) {
		end = order_group_end(&changes, first);
		add_kind(study, trace, &changes.entries[first], end - first, rank);
	}
}
