/* One pass over a tensor in chunks, on one thread or several, with the same result either way. */
#ifndef TCGD_KERNELS_REDUCE_H
#define TCGD_KERNELS_REDUCE_H

#include <stddef.h>

#include "kernels/packer.h"

#define TCGD_REDUCE_MAX_RESULT 1024

/** What a pass computes. The functions may run in any thread. */
struct tcgd_reducer {
	size_t result_size; /* at most TCGD_REDUCE_MAX_RESULT */
	/* A thread is woken for each so many bytes, which must take longer to scan than it takes to wake. */
	int64_t bytes_per_thread;
	void (*init)(void *result);
	/* Add the next strip of each layout. It returns false if what comes after them no longer matters. */
	bool (*add)(const void *context, const struct tcgd_strip *strips, void *result);
	/* Add the result of the next range. */
	void (*merge)(void *into, const void *from);
};

/**
 * Go over `layout`, and in step with it over `other`, which is NULL or has the same dtype and number of elements.
 * The chunks depend only on the tensor's size in bytes, and are merged in order.
 * Call it inside tcgd_fpenv_enter(). It keeps errno.
 */
void tcgd_reduce(const struct tcgd_reducer *reducer, const void *context, const struct tcgd_layout *layout,
		 const struct tcgd_layout *other, void *result);

#endif
