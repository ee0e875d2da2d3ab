/* Slices as in Python, such as [0, 2:8, ..., ::-1], and the part of a tensor that one selects. Freestanding. */
#ifndef TCGD_KERNELS_SLICE_H
#define TCGD_KERNELS_SLICE_H

#include "kernels/view.h"

#define TCGD_SLICE_MAX_TERMS 8

enum tcgd_term_flag {
	TCGD_TERM_INDEX = 1, /* one index, in `start` */
	TCGD_TERM_ELLIPSIS = 2,
	TCGD_TERM_START = 4, /* a range has `start` */
	TCGD_TERM_STOP = 8
};

struct tcgd_term {
	int64_t flags, start, stop, step;
};

/** With no term it selects everything. */
struct tcgd_slice {
	int64_t count;
	struct tcgd_term terms[TCGD_SLICE_MAX_TERMS];
};

/** What a slice selects along one dimension. A single index keeps its dimension here, marked as dropped. */
struct tcgd_range {
	int64_t start, step, count;
	bool dropped;
};

struct tcgd_window {
	int32_t ndim;
	struct tcgd_range ranges[TCGD_MAX_DIMS];
};

TCGD_SHARED int64_t tcgd_slice_bound(int64_t bound, int64_t size, bool backward)
{
	if (bound < 0)
		return bound >= -size ? bound + size : -(int64_t)backward;
	return bound < size ? bound : size - (int64_t)backward;
}

TCGD_SHARED bool tcgd_term_resolve(const struct tcgd_term *term, int64_t size, struct tcgd_range *range)
{
	range->dropped = term->flags & TCGD_TERM_INDEX;
	if (range->dropped) {
		range->start = term->start < 0 ? term->start + size : term->start;
		range->step = range->count = 1;
		return range->start >= 0 && range->start < size;
	}
	const bool backward = term->step < 0;
	if (term->step == 0)
		return false;
	/* A step beyond the size selects the same as the size, and cannot overflow a stride. */
	range->step = term->step > size ? size + 1 : term->step < -size ? -size - 1 : term->step;
	range->start = backward ? size - 1 : 0;
	int64_t stop = backward ? -1 : size;
	if (term->flags & TCGD_TERM_START)
		range->start = tcgd_slice_bound(term->start, size, backward);
	if (term->flags & TCGD_TERM_STOP)
		stop = tcgd_slice_bound(term->stop, size, backward);
	const int64_t span = backward ? range->start - stop : stop - range->start;
	range->count = span > 0 ? (span - 1) / (backward ? -range->step : range->step) + 1 : 0;
	return true;
}

/** @return False if the slice has more terms than the shape has dimensions, or an index is out of range. */
TCGD_SHARED bool tcgd_slice_resolve(const struct tcgd_slice *slice, const int64_t *sizes, int ndim,
				    struct tcgd_window *window)
{
	const struct tcgd_term whole = { 0, 0, 0, 1 };
	int dim = 0;
	window->ndim = ndim;
	for (int i = 0; i < ndim; i++)
		tcgd_term_resolve(&whole, sizes[i], &window->ranges[i]);
	for (int i = 0; i < slice->count && i < TCGD_SLICE_MAX_TERMS; i++) {
		if (slice->terms[i].flags & TCGD_TERM_ELLIPSIS) {
			const int64_t resumed = ndim - (slice->count - 1 - i);
			dim = resumed > dim ? (int)resumed : dim;
		} else if (dim >= ndim || !tcgd_term_resolve(&slice->terms[i], sizes[dim], &window->ranges[dim])) {
			return false;
		} else {
			dim++;
		}
	}
	return true;
}

/** Narrow a view whose elements have `item` bytes to a window. */
TCGD_SHARED void tcgd_window_apply(const struct tcgd_window *window, int64_t item, struct tcgd_view *view)
{
	int64_t offset = 0;
	for (int i = 0; i < window->ndim; i++) {
		offset += window->ranges[i].start * view->strides[i];
		view->sizes[i] = window->ranges[i].count;
		view->strides[i] *= window->ranges[i].step;
	}
	if (tcgd_view_numel(view))
		view->data = (const char *)view->data + offset * item;
}

/** The row-major index in the whole tensor of a window's element number `index`. */
TCGD_SHARED int64_t tcgd_window_locate(const struct tcgd_window *window, const int64_t *sizes, int64_t index)
{
	int64_t whole = 0, stride = 1;
	for (int i = window->ndim - 1; i >= 0; i--) {
		const struct tcgd_range *range = &window->ranges[i];
		whole += (range->start + index % range->count * range->step) * stride;
		index /= range->count;
		stride *= sizes[i];
	}
	return whole;
}

#endif
