#include "runtime/probe/stop/carry.h"

#include <string.h>

/** List the sizes of the dimensions that a window narrows. @return How many there are. */
static size_t list_narrowed(const struct tcgd_window *window, const int64_t *sizes, int64_t *narrowed)
{
	size_t count = 0;
	for (int i = 0; i < window->ndim; i++)
		if (window->ranges[i].count != sizes[i])
			narrowed[count++] = sizes[i];
	return count;
}

static bool find_window(const struct hit *hit, const struct tcgd_view *view, struct tcgd_window *window)
{
	const int64_t *shape = hit->observation.shape;
	struct tcgd_window own;
	int64_t wanted[TCGD_MAX_DIMS], found[TCGD_MAX_DIMS];
	if (!tcgd_slice_resolve(&hit->rule.slice, shape, hit->observation.ndim, &own))
		return false;
	size_t count = list_narrowed(&own, shape, wanted);
	if (count && tcgd_slice_resolve(&hit->rule.slice, view->sizes, view->ndim, window) &&
	    list_narrowed(window, view->sizes, found) == count && memcmp(wanted, found, count * sizeof(*found)) == 0)
		return true;

	const struct tcgd_range *rows = &own.ranges[0];
	if (count != 1 || rows->count == shape[0] || rows->step != 1 || view->ndim < 2 || view->sizes[0] % shape[0])
		return false;
	int64_t merged = view->sizes[0] / shape[0];
	tcgd_slice_resolve(&(struct tcgd_slice){ 0 }, view->sizes, view->ndim, window);
	window->ranges[0] = (struct tcgd_range){ rows->start * merged, 1, rows->count * merged, false };
	return true;
}

bool tcgd_slice_carry(struct runtime *runtime, const struct hit *hit, const struct tcgd_hook_tensor *tensor,
		      struct tcgd_window *window, struct fetched *part)
{
	struct tcgd_view view;
	if (!hit || !hit->rule.slice.count || tcgd_tensor_layout(tensor, &view) != TCGD_GAP_COUNT ||
	    !find_window(hit, &view, window))
		return false;
	tcgd_window_apply(window, (int64_t)tcgd_dtype_size(view.dtype), &view);
	size_t size = (size_t)view.ndim * sizeof(int64_t);
	TCGD_AUTO_FREE struct tcgd_hook_tensor *narrow = malloc(sizeof(*narrow) + 2 * size);
	if (!narrow) {
		tcgd_runtime_fail(runtime, tcgd_error_memory());
		return false;
	}
	*narrow = *tensor;
	narrow->data = (uintptr_t)view.data;
	memcpy(narrow->dims, view.sizes, size);
	memcpy(narrow->dims + view.ndim, view.strides, size);
	return tcgd_tensor_fetch(runtime, narrow, TCGD_PART_STATS, 0, part);
}
