/* Small things that every part of the project uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define TCGD_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define TCGD_PRINTF(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))

/** Release a variable when its scope ends. Initialise it where it is declared. */
#define TCGD_CLEANUP(function) __attribute__((cleanup(function)))
#define TCGD_AUTO_FREE TCGD_CLEANUP(tcgd_drop_memory)
#define TCGD_AUTO_CLOSE TCGD_CLEANUP(tcgd_drop_fd)

static inline void tcgd_drop_memory(void *slot)
{
	free(*(void **)slot);
}

static inline void tcgd_drop_fd(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

/** Hand a descriptor over, so that its variable no longer closes it. */
static inline int tcgd_take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

/**
 * Make room for one more item in an array of `count` items that only this function has grown, and zero it.
 * @param array The address of the array's pointer.
 * @return The new item, or NULL with the array unchanged. The caller raises the count.
 */
void *tcgd_array_extend(void *array, size_t count, size_t item_size);

/** In an array that is sorted by its items' first member, a uint64_t: the index of the first that is not below `key`.
 */
#define TCGD_LOWER_BOUND(items, count, key) tcgd_lower_bound(items, count, sizeof(*(items)), key)
size_t tcgd_lower_bound(const void *items, size_t count, size_t item_size, uint64_t key);

/** Seconds on the monotonic clock. */
double tcgd_now(void);
