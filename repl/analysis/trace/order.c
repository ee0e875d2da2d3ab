#include "repl/analysis/trace/order.h"

void order_add(struct order *order, struct entry entry)
{
	*APPEND(order->entries, order->count) = entry;
}

void order_add_span(struct order *order, int64_t group, const struct trace_event *event)
{
	order_add(order, (struct entry){ group, event->start, -event->duration, event });
}

static int by_keys(const void *a, const void *b)
{
	const struct entry *first = a, *second = b;
	if (first->group != second->group)
		return first->group < second->group ? -1 : 1;
	if (first->time != second->time)
		return first->time < second->time ? -1 : 1;
	if (first->tie != second->tie)
		return first->tie < second->tie ? -1 : 1;
	return (first->event->index > second->event->index) - (first->event->index < second->event->index);
}

void order_sort(struct order *order)
{
	if (order->count)
		qsort(order->entries, order->count, sizeof(*order->entries), by_keys);
}

void order_clear(struct order *order)
{
	free(order->entries);
	*order = (struct order){ 0 };
}

size_t order_search(const struct order *order, int64_t group, int64_t time)
{
	size_t low = 0, high = order->count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		const struct entry *entry = &order->entries[middle];
		if (entry->group < group || (entry->group == group && entry->time < time))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct trace_event *order_at(const struct order *order, size_t place, int64_t group)
{
	return place < order->count && order->entries[place].group == group ? order->entries[place].event : NULL;
}

const struct trace_event *order_last(const struct order *order, int64_t group)
{
	return order_at(order, order_search(order, group, INT64_MAX) - 1, group);
}

size_t order_group_end(const struct order *order, size_t place)
{
	return order_search(order, order->entries[place].group, INT64_MAX);
}

json_t *lane_json(const struct trace *trace, const struct trace_event *event)
{
	return json_pack("{so so}", "device", id_json(trace, event->pid), "stream", tcgd_json_optional(event->stream));
}

void cover_add(struct cover *cover, const struct trace_event *event)
{
	struct interval *last = cover->count ? &cover->parts[cover->count - 1] : NULL;
	if (last && event->start <= last->end)
		last->end = later(last->end, event_end(event));
	else
		*APPEND(cover->parts, cover->count) = (struct interval){ event->start, event_end(event) };
}

int64_t cover_length(const struct cover *cover)
{
	int64_t length = 0;
	for (size_t i = 0; i < cover->count; i++)
		length += cover->parts[i].end - cover->parts[i].start;
	return length;
}

static int against_interval(const void *key, const void *item)
{
	const struct interval *part = item;
	int64_t time = *(const int64_t *)key;
	return time < part->start ? -1 : time > part->end;
}

bool cover_holds(const struct cover *cover, int64_t time)
{
	return cover->count && bsearch(&time, cover->parts, cover->count, sizeof(*cover->parts), against_interval);
}

void cover_clear(struct cover *cover)
{
	free(cover->parts);
	*cover = (struct cover){ 0 };
}
