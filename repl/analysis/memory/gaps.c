/* Intervals for which there are no events, or not all. */
#include "repl/analysis/memory/parts.h"
#include "runtime/base/text.h"

static const char *const reasons[WINDOW_STATUS_COUNT] = {
	[WINDOW_TRUNCATED] = "the history is truncated: it began later, or max_entries is too small",
	[WINDOW_DISABLED] =
		"history was off; `set memory-history full` or torch.cuda.memory._record_memory_history() turns it on",
	[WINDOW_NO_BOUNDARY] = "a point could not be marked in the history",
	[WINDOW_MISORDERED] = "the points' marks in the history are out of order",
};

bool has_gap(const struct memory_point *end, int64_t device)
{
	const struct memory_window *window = memory_window_find(end->windows, end->window_count, device);
	return window ? window->status != WINDOW_COMPLETE : !end->window_count;
}

static bool has_status(const struct memory_point *point, int64_t device, enum window_status status)
{
	const struct memory_window *window = memory_window_find(point->windows, point->window_count, device);
	return window ? window->status == status : !point->window_count && device == MEMORY_ANY;
}

/** One message covers all the intervals in a row that have the same gap. */
static struct tcgd_error *note_gap(struct memory_span span, size_t index, int64_t device, enum window_status status,
				   bool strict, json_t *report)
{
	struct memory_point **points = span.end->run->points;
	if (index > span.start->index + 1 && has_status(points[index - 1], device, status))
		return NULL;
	size_t last = index;
	while (last < span.end->index && has_status(points[last + 1], device, status))
		last++;
	TCGD_AUTO_FREE char *text =
		tcgd_text_format("no events from '%s' to '%s'%s: %s", points[index - 1]->label, points[last]->label,
				 device < 0 ? "" : label_of(" on device %jd", (intmax_t)device).text, reasons[status]);
	if (strict)
		return tcgd_error_new("%s: %s", span.end->run->path, text);
	warn(report, "%s", text);
	return NULL;
}

struct tcgd_error *span_load_events(struct memory_span span, bool strict, json_t *report, size_t *gaps, size_t *whole)
{
	struct tcgd_error *error = NULL;
	*gaps = *whole = 0;
	for (size_t i = span.start->index + 1; !error && i <= span.end->index; i++) {
		struct memory_point *point = span.end->run->points[i];
		*gaps += !point->window_count;
		if (!(error = memory_load_events(point)) && !point->window_count)
			error = note_gap(span, i, MEMORY_ANY, WINDOW_DISABLED, strict, report);
		for (size_t j = 0; !error && j < point->window_count; j++) {
			const struct memory_window *window = &point->windows[j];
			++*(window->status == WINDOW_COMPLETE ? whole : gaps);
			if (window->status != WINDOW_COMPLETE)
				error = note_gap(span, i, window->device, window->status, strict, report);
		}
	}
	return error;
}
