#include "repl/analysis/memory/ranges.h"

#include <string.h>

/** The place of the first range that ends after an address. */
static size_t first_after(const struct ranges *set, int64_t address)
{
	size_t low = 0, high = set->count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (set->items[middle].high <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void replace(struct ranges *set, size_t first, size_t end, const struct range *others, size_t count)
{
	if (set->count + count >= set->room) {
		set->room = 2 * set->room + 8;
		set->items = insist(reallocarray(set->items, set->room, sizeof(*set->items)));
	}
	memmove(set->items + first + count, set->items + end, (set->count - end) * sizeof(*others));
	memcpy(set->items + first, others, count * sizeof(*others));
	set->count = set->count - (end - first) + count;
}

void ranges_add(struct ranges *set, int64_t low, int64_t high)
{
	if (low >= high)
		return;
	size_t first = first_after(set, low - 1), end = first;
	for (; end < set->count && set->items[end].low <= high; end++) {
		low = set->items[end].low < low ? set->items[end].low : low;
		high = set->items[end].high > high ? set->items[end].high : high;
	}
	replace(set, first, end, &(struct range){ low, high }, 1);
}

void ranges_remove(struct ranges *set, int64_t low, int64_t high)
{
	struct range left[2];
	size_t first = first_after(set, low), end = first, count = 0;
	for (; low < high && end < set->count && set->items[end].low < high; end++) {
		if (set->items[end].low < low)
			left[count++] = (struct range){ set->items[end].low, low };
		if (set->items[end].high > high)
			left[count++] = (struct range){ high, set->items[end].high };
	}
	replace(set, first, end, left, count);
}

bool ranges_hold(const struct ranges *set, int64_t address)
{
	size_t place = first_after(set, address);
	return place < set->count && set->items[place].low <= address;
}

int64_t ranges_size(const struct ranges *set)
{
	int64_t size = 0;
	for (size_t i = 0; i < set->count; i++)
		size += set->items[i].high - set->items[i].low;
	return size;
}

void ranges_clear(struct ranges *set)
{
	free(set->items);
	*set = (struct ranges){ 0 };
}
