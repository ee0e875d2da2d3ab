/* Time by name: of kernels, and of the program's own annotations. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"
#include "repl/analysis/trace/tally.h"

void analyse_kernels(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TALLIES names = { 0 };
	int64_t total = 0;
	study_expects_work(study, trace);
	FOR_EACH_EVENT(event, trace) {
		if (!event->is_work || !event->selected || event->type == WORK_OTHER)
			continue;
		const char *name = event_name(trace, event);
		TCGD_AUTO_FREE char *shorter = study->question->short_names ? short_name(name) : NULL;
		tally_add(tally_of_text(&names, shorter ? shorter : name, event), event->duration);
		total += event->duration;
	}
	json_t *table = table_add(study, rank, "kernels");
	for (size_t i = 0; i < names.count; i++) {
		const struct tally *tally = &names.items[i];
		json_t *row =
			row_add(study, table, "{so ss so}", "name", tcgd_json_text(names.keys.items[i].text), "type",
				work_type_names[tally->event->type], "percent", percent(tally->total, total));
		row_extend(study, row, "o", tally_json(tally));
	}
	table_sort(table, "total_us");
}

/** The annotations of one track that may still overlap the next kernel. */
struct open_spans {
	struct order all;
	size_t first, next; /* they are `all.entries[first]` up to `next`; those before have ended */
};

/** The shortest annotation that overlaps an event. Events must come by track and start. */
static const struct trace_event *annotation_over(struct open_spans *open, const struct trace_event *event)
{
	struct entry *entries = open->all.entries;
	const struct trace_event *shortest = NULL;
	int64_t track = thread_of(event);
	while (open->next < open->all.count &&
	       (entries[open->next].group < track ||
		(entries[open->next].group == track && entries[open->next].time < event_end(event))))
		open->next++;
	for (size_t i = open->first; i < open->next; i++) {
		const struct trace_event *span = entries[i].event;
		if (entries[i].group < track || event_end(span) <= event->start)
			entries[i] = entries[open->first++];
		else if (span->start < event_end(event) && (!shortest || span->duration < shortest->duration))
			shortest = span;
	}
	return shortest;
}

static void attribute_kernels(struct study *study, const struct trace *trace, json_t *table)
{
	struct open_spans open = { 0 };
	AUTO_ORDER work = { 0 };
	AUTO_TALLIES names = { 0 };
	FOR_EACH_EVENT(event, trace) {
		if (event->category == CATEGORY_DEVICE_ANNOTATION)
			order_add_span(&open.all, thread_of(event), event);
		else if (event->on_device && event->selected && (event->is_work || study->question->hta))
			order_add_span(&work, thread_of(event), event);
	}
	order_sort(&open.all);
	order_sort(&work);
	for (size_t i = 0; open.all.count && i < work.count; i++) {
		const struct trace_event *event = work.entries[i].event, *span = annotation_over(&open, event);
		tally_add(tally_of_pair(&names, span ? span->name : NO_STRING, 0, span), event->duration);
	}
	order_clear(&open.all);
	for (size_t i = 0; i < names.count; i++) {
		const struct tally *tally = &names.items[i];
		row_add(study, table, "{so sI so}", "annotation",
			tally->event ? name_json(trace, tally->event) : json_null(), "count", (json_int_t)tally->count,
			"total_us", micros(tally->total));
	}
	table_sort(table, "total_us");
}

void analyse_annotations(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_TALLIES names = { 0 };
	FOR_EACH_EVENT(event, trace)
		if (event->selected &&
		    (event->category == CATEGORY_ANNOTATION || event->category == CATEGORY_DEVICE_ANNOTATION))
			tally_add(tally_of_pair(&names, event->name, event->category, event), event->duration);
	json_t *table = table_add(study, rank, "annotations");
	for (size_t i = 0; i < names.count; i++) {
		const struct trace_event *event = names.items[i].event;
		json_t *row = row_add(study, table, "{so ss}", "name", name_json(trace, event), "side",
				      event->category == CATEGORY_ANNOTATION ? "host" : "device");
		row_extend(study, row, "o", tally_json(&names.items[i]));
	}
	table_sort(table, "total_us");
	attribute_kernels(study, trace, table_add(study, rank, "kernels"));
}
