/* One pass over a tensor in chunks, on one thread or several, with the same result either way. */
#ifndef TCGD_KERNELS_REDUCE_H
#define TCGD_KERNELS_REDUCE_H

#include <stddef.h>

#include "kernels/layout.h"

#define TCGD_REDUCE_MAX_RESULT 1024

struct tcgd_reduction {
	const struct tcgd_layout *layout;
	const void *context;
	size_t result_size; /* at most TCGD_REDUCE_MAX_RESULT */
	/* Set `result` from a range of elements, which starts on a strip. It may run in any thread. */
	void (*scan)(const struct tcgd_reduction *reduction, int64_t start, int64_t count, void *result);
	/* Add the result of the next range. */
	void (*merge)(const struct tcgd_reduction *reduction, void *into, const void *from);
};

/**
 * The chunks depend only on the tensor's size in bytes, and are merged in order. An empty tensor is one empty chunk.
 * Call it inside tcgd_fpenv_enter(). It keeps errno.
 */
void tcgd_reduce(const struct tcgd_reduction *reduction, void *result);

#endif
