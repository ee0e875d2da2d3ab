/* Simplifying strided views, and packing their elements. */
#include "kernels/layout.h"

#include <string.h>

#include "kernels/element.h"
#include "kernels/isa.h"

/* Make the strides positive and falling. Returns whether they already were. */
static bool sort_by_address(struct tcgd_layout *layout)
{
	bool unchanged = true;
	for (int i = 0; i < layout->ndim; i++) {
		struct tcgd_axis axis = layout->axes[i];
		if (axis.stride < 0) {
			layout->data += (axis.size - 1) * axis.stride;
			axis.stride = -axis.stride;
			unchanged = false;
		}
		int at = i;
		for (; at > 0 && layout->axes[at - 1].stride < axis.stride; at--) {
			layout->axes[at] = layout->axes[at - 1];
			unchanged = false;
		}
		layout->axes[at] = axis;
	}
	return unchanged;
}

static void join_axes(struct tcgd_layout *layout)
{
	int last = 0;
	for (int i = 1; i < layout->ndim; i++) {
		struct tcgd_axis axis = layout->axes[i];
		if (layout->axes[last].stride == axis.size * axis.stride)
			axis.size *= layout->axes[last].size;
		else
			last++;
		layout->axes[last] = axis;
	}
	layout->ndim = last + 1;
}

static void measure_axes(struct tcgd_layout *layout)
{
	int64_t inner_stride = layout->axes[layout->ndim - 1].stride;
	bool scattered = inner_stride != 0 && inner_stride != layout->element_size;
	layout->numel = 1;
	layout->transposed = -1;
	for (int i = layout->ndim - 1; i >= 0; i--) {
		layout->axes[i].span = layout->numel;
		layout->numel *= layout->axes[i].size;
		if (scattered && layout->transposed < 0 && layout->axes[i].stride == layout->element_size)
			layout->transposed = i;
	}
}

static bool is_empty(const struct tcgd_view *view)
{
	for (int i = 0; i < view->ndim; i++)
		if (view->sizes[i] == 0)
			return true;
	return false;
}

bool tcgd_layout_init(struct tcgd_layout *layout, const struct tcgd_view *view, enum tcgd_traversal traversal)
{
	bool empty = is_empty(view);
	layout->data = view->data;
	layout->dtype = view->dtype;
	layout->element_size = tcgd_element_size(view->dtype);
	layout->ndim = 0;
	for (int i = 0; i < view->ndim && !empty; i++) {
		if (view->sizes[i] == 1 || (view->strides[i] == 0 && traversal != TCGD_TRAVERSE_LOGICAL))
			continue;
		layout->axes[layout->ndim++] =
			(struct tcgd_axis){ .size = view->sizes[i], .stride = view->strides[i] * layout->element_size };
	}
	if (layout->ndim == 0)
		layout->axes[layout->ndim++] = (struct tcgd_axis){ .size = !empty, .stride = layout->element_size };
	bool in_order = traversal != TCGD_TRAVERSE_MEMORY || sort_by_address(layout);
	join_axes(layout);
	measure_axes(layout);
	return in_order;
}

const char *tcgd_layout_locate(const struct tcgd_layout *layout, int64_t index, int64_t *adjacent)
{
	const struct tcgd_axis *inner = &layout->axes[layout->ndim - 1];
	const char *at = layout->data;
	for (const struct tcgd_axis *axis = layout->axes; axis < inner; axis++) {
		at += index / axis->span * axis->stride;
		index %= axis->span;
	}
	*adjacent = inner->stride == layout->element_size ? inner->size - index : 1;
	return at + index * inner->stride;
}

/* Fill `out` with copies of its first `filled` bytes. */
static void repeat(char *out, int64_t filled, int64_t total)
{
	for (; filled < total; filled *= 2)
		memcpy(out + filled, out, tcgd_min_count(filled, total - filled));
}

static void gather_run(const char *from, int64_t stride, int64_t count, int size, char *out)
{
	if (stride == size) {
		memcpy(out, from, count * size);
	} else if (stride == 0) {
		memcpy(out, from, size);
		repeat(out, size, count * size);
	} else {
		tcgd_portable_copy_strided(from, stride, count, size, out);
	}
}

/* Copy `rows` whole steps of the transposed axis, which are read together so that each cache line is fetched once. */
static void gather_transposed(const struct tcgd_layout *layout, int dim, const char *from, int64_t rows, int64_t pitch,
			      char *out)
{
	const struct tcgd_axis *axis = &layout->axes[dim];
	if (dim < layout->ndim - 1) {
		for (int64_t i = 0; i < axis->size; i++)
			gather_transposed(layout, dim + 1, from + i * axis->stride, rows, pitch,
					  out + i * axis->span * layout->element_size);
		return;
	}
	struct tcgd_transpose transpose = {
		.from = from,
		.to = out,
		.rows = rows,
		.columns = axis->size,
		.column_stride = axis->stride,
		.row_stride = pitch,
		.element_size = layout->element_size,
	};
	tcgd_isa_current()->transpose(&transpose);
}

/* Pack a range of the sub-tensor at `from` whose outermost axis is `dim`. */
static void gather_axis(const struct tcgd_layout *layout, int dim, const char *from, int64_t start, int64_t count,
			char *out)
{
	const struct tcgd_axis *axis = &layout->axes[dim];
	int size = layout->element_size;
	if (dim == layout->ndim - 1) {
		gather_run(from + start * axis->stride, axis->stride, count, size, out);
		return;
	}
	int64_t step = start / axis->span, within = start % axis->span;
	while (count > 0) {
		const char *at = from + step * axis->stride;
		int64_t steps = 1, done = tcgd_min_count(count, axis->span - within);
		if (done == axis->span && dim == layout->transposed) {
			steps = count / axis->span;
			done = steps * axis->span;
			gather_transposed(layout, dim + 1, at, steps, axis->span * size, out);
		} else {
			gather_axis(layout, dim + 1, at, within, done, out);
			if (done == axis->span && axis->stride == 0) {
				repeat(out, done * size, count * size);
				return;
			}
		}
		step += steps;
		within = 0;
		count -= done;
		out += done * size;
	}
}

void tcgd_layout_gather(const struct tcgd_layout *layout, int64_t start, int64_t count, void *out)
{
	if (count > 0)
		gather_axis(layout, 0, layout->data, start, count, out);
}

void tcgd_layout_gather_steps(const struct tcgd_layout *layout, int64_t first, int64_t steps, int64_t pitch, char *out)
{
	const struct tcgd_axis *axis = &layout->axes[layout->transposed];
	for (int64_t done = 0, rows, adjacent; done < steps; done += rows) {
		const char *from = tcgd_layout_locate(layout, (first + done) * axis->span, &adjacent);
		rows = tcgd_min_count(steps - done, axis->size - (first + done) % axis->size);
		gather_transposed(layout, layout->transposed + 1, from, rows, pitch, out + done * pitch);
	}
}
