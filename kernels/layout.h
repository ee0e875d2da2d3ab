/* A view reduced to the fewest dimensions that visit the same elements, and copying out of one. */
#ifndef TCGD_KERNELS_LAYOUT_H
#define TCGD_KERNELS_LAYOUT_H

#include "kernels/view.h"

struct tcgd_axis {
	int64_t size;
	int64_t stride; /* in bytes */
	int64_t span;   /* elements in one step along this axis */
};

struct tcgd_layout {
	const char *data;
	int dtype, element_size;
	int64_t numel;
	int ndim; /* at least 1 */
	/* An outer axis that is contiguous in memory while the innermost is not, as in a transpose; or -1. */
	int transposed;
	struct tcgd_axis axes[TCGD_MAX_DIMS];
};

enum tcgd_traversal {
	TCGD_TRAVERSE_LOGICAL,  /* every element, in logical order */
	TCGD_TRAVERSE_DISTINCT, /* the same without the dimensions of stride 0 */
	TCGD_TRAVERSE_MEMORY    /* those elements by rising address, as far as reordering dimensions achieves it */
};

/** @return Whether the elements keep their logical order. */
bool tcgd_layout_init(struct tcgd_layout *layout, const struct tcgd_view *view, enum tcgd_traversal traversal);
/** The address of an element, and in `adjacent` how many from it on follow each other in memory. */
const char *tcgd_layout_locate(const struct tcgd_layout *layout, int64_t index, int64_t *adjacent);
/** Pack `count` elements, from `start` on, into `out`. */
void tcgd_layout_gather(const struct tcgd_layout *layout, int64_t start, int64_t count, void *out);
/** Cut a transposed layout into steps of that axis, and pack each of some of them, `pitch` bytes after the last. */
void tcgd_layout_gather_steps(const struct tcgd_layout *layout, int64_t first, int64_t steps, int64_t pitch, char *out);

static inline int64_t tcgd_min_count(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

#endif
