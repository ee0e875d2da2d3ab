/* Memory over time: from a trace's [memory] events by device, or from an exported timeline by category. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/tree.h"

static const char *const category_names[MEMORY_CATEGORIES] = { "parameter",  "optimizer_state", "input",    "temporary",
							       "activation", "gradient",        "autograd", "unknown" };

static bool is_in_time(const struct study *study, int64_t time)
{
	const struct trace_filter *filter = &study->question->filter;
	return !filter->has_time || (time >= filter->from && time <= filter->until);
}

struct usage {
	int64_t time;
	double total, bytes[MEMORY_CATEGORIES];
};

static json_t *usage_json(const struct usage *usage)
{
	json_t *row =
		json_pack("{so so}", "time_us", micros(usage->time), "allocated_bytes", amount_json(usage->total));
	for (int i = 0; i < MEMORY_CATEGORIES; i++)
		json_object_set_new(row, category_names[i], amount_json(usage->bytes[i]));
	return row;
}

static void follow_timeline(struct study *study, const struct trace *trace, json_t *rank)
{
	struct usage now = { 0 }, peak = { 0 }, most = { 0 }, last = { 0 };
	json_int_t count = 0;
	for (size_t i = 0; i < trace->allocation_count; i++) {
		const struct trace_allocation *row = &trace->allocations[i];
		now.time = later(row->time, 0);
		now.total += (double)row->bytes;
		now.bytes[row->category] += (double)row->bytes;
		if ((i + 1 < trace->allocation_count && row[1].time == row->time) || !is_in_time(study, now.time))
			continue;
		peak = !count++ || now.total > peak.total ? now : peak;
		last = now;
		for (int j = 0; j < MEMORY_CATEGORIES; j++)
			most.bytes[j] = now.bytes[j] > most.bytes[j] ? now.bytes[j] : most.bytes[j];
		if (study_wants(study, "points"))
			row_add(study, json_object_get(rank, "points"), "o", usage_json(&now));
	}
	row_add(study, json_object_get(rank, "devices"), "{sn sI so so so}", "device", "changes", count,
		"peak_allocated_bytes", amount_json(peak.total), "peak_us", micros(peak.time), "last_allocated_bytes",
		amount_json(last.total));
	for (int i = 0; i < MEMORY_CATEGORIES; i++)
		row_add(study, json_object_get(rank, "categories"), "{ss so so so}", "category", category_names[i],
			"at_peak_bytes", amount_json(peak.bytes[i]), "max_bytes", amount_json(most.bytes[i]),
			"last_bytes", amount_json(last.bytes[i]));
}

/** The numbers are those of c10::DeviceType. */
static json_t *device_name(const struct trace_allocation *allocation)
{
	static const char *const types[] = {
		[0] = "cpu", [1] = "cuda", [6] = "hip", [12] = "xpu", [13] = "mps", [19] = "mtia"
	};
	uint32_t type = (uint32_t)allocation->device_type;
	if (type >= TCGD_LENGTH(types) || !types[type])
		return tcgd_json_format("type %d:%d", allocation->device_type, allocation->device_id);
	return allocation->device_id < 0 ? json_string(types[type])
					 : tcgd_json_format("%s:%d", types[type], allocation->device_id);
}

static json_t *operator_at(const struct trace *trace, const struct trace_allocation *allocation)
{
	const struct trace_event *outermost = NULL;
	FOR_EACH_EVENT(event, trace)
		if (event->category == CATEGORY_OPERATOR && event->tid == allocation->tid &&
		    event->start <= allocation->time && event_end(event) >= allocation->time &&
		    (!outermost || event->duration > outermost->duration))
			outermost = event;
	return outermost ? name_json(trace, outermost) : json_null();
}

static void add_device(struct study *study, const struct trace *trace, const struct trace_allocation *changes,
		       size_t count, json_t *rank)
{
	json_auto_t *device = device_name(changes);
	const struct trace_allocation *peak = changes;
	int64_t reserved = 0;
	for (const struct trace_allocation *change = changes; change < changes + count; change++) {
		peak = change->allocated > peak->allocated ? change : peak;
		reserved = later(reserved, change->reserved);
		if (study_wants(study, "points"))
			row_add(study, json_object_get(rank, "points"), "{sO so sI sI}", "device", device, "time_us",
				micros(change->time), "allocated_bytes", (json_int_t)change->allocated,
				"reserved_bytes", (json_int_t)change->reserved);
	}
	row_add(study, json_object_get(rank, "devices"), "{sO sI sI so sI sI so}", "device", device, "changes",
		(json_int_t)count, "peak_allocated_bytes", (json_int_t)peak->allocated, "peak_us", micros(peak->time),
		"last_allocated_bytes", (json_int_t)changes[count - 1].allocated, "peak_reserved_bytes",
		(json_int_t)reserved, "peak_operator", operator_at(trace, peak));
}

static int by_device(const struct trace_allocation *first, const struct trace_allocation *second)
{
	return order_of(first->device_type, second->device_type) ?: order_of(first->device_id, second->device_id);
}

static int by_device_and_time(const void *a, const void *b)
{
	const struct trace_allocation *first = a, *second = b;
	return by_device(first, second) ?: order_of(first->time, second->time) ?: order_of(first->index, second->index);
}

/** A change passes the filters if it is made during a host's span that does. */
static void follow_events(struct study *study, const struct trace *trace, json_t *rank)
{
	AUTO_ORDER spans = { 0 };
	AUTO_COVER chosen = { 0 };
	bool by_spans = filter_needs_spans(&study->question->filter);
	FOR_EACH_EVENT(event, trace)
		if (by_spans && event->selected && is_on_thread(event))
			order_add_span(&spans, 0, event);
	order_sort(&spans);
	for (size_t i = 0; i < spans.count; i++)
		cover_add(&chosen, spans.entries[i].event);
	TCGD_AUTO_FREE struct trace_allocation *changes = new_array(trace->allocation_count, sizeof(*changes));
	size_t count = 0;
	for (size_t i = 0; i < trace->allocation_count; i++)
		if (is_in_time(study, trace->allocations[i].time) &&
		    (!by_spans || cover_holds(&chosen, trace->allocations[i].time)))
			changes[count++] = trace->allocations[i];
	qsort(changes, count, sizeof(*changes), by_device_and_time);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && !by_device(&changes[first], &changes[end]))
			end++;
		add_device(study, trace, &changes[first], end - first, rank);
	}
}

void analyse_memory(struct study *study, const struct trace *trace, json_t *rank)
{
	table_add(study, rank, "devices");
	table_add(study, rank, "categories");
	if (study_wants(study, "points"))
		table_add(study, rank, "points");
	if (!trace->allocation_count)
		study_warn(study, "%s has no memory events: they come from profile_memory=True", trace->path);
	else if (!trace->is_timeline)
		follow_events(study, trace, rank);
	else if (filter_needs_spans(&study->question->filter))
		study_fail(study, tcgd_error_new("%s is a memory timeline, which only --time can filter", trace->path));
	else
		follow_timeline(study, trace, rank);
}
