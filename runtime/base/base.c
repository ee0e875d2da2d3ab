#include "runtime/base/base.h"

#include <string.h>
#include <time.h>

void *tcgd_array_extend(void *array, size_t count, size_t item_size)
{
	char *items;
	memcpy(&items, array, sizeof(items));
	/* The capacity is the next power of two, so it need not be stored. */
	if ((count & (count - 1)) == 0) {
		items = reallocarray(items, count ? 2 * count : 1, item_size);
		if (!items)
			return NULL;
		memcpy(array, &items, sizeof(items));
	}
	return memset(items + count * item_size, 0, item_size);
}

size_t tcgd_lower_bound(const void *items, size_t count, size_t item_size, uint64_t key)
{
	size_t low = 0;
	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (*(const uint64_t *)((const char *)items + middle * item_size) < key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

double tcgd_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
