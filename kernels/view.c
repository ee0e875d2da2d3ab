/* Reading elements of a view. */
#include "kernels/element.h"
#include "kernels/fpenv.h"
#include "kernels/kernels.h"
#include "kernels/layout.h"

/* Out of line, so that its conversions stay inside the caller's floating-point environment. */
static __attribute__((noinline)) void decode(int dtype, const void *at, struct tcgd_value *out)
{
	struct tcgd_element element = tcgd_element_load(dtype, at);
	*out = (struct tcgd_value){ .real = element.real, .imag = element.imag, .integer = element.integer };
}

struct tcgd_value tcgd_view_get(const struct tcgd_view *view, int64_t index)
{
	int64_t offset = 0;
	for (int i = view->ndim - 1; i >= 0; i--) {
		offset += index % view->sizes[i] * view->strides[i];
		index /= view->sizes[i];
	}
	struct tcgd_value value;
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	decode(view->dtype, (const char *)view->data + offset * tcgd_element_size(view->dtype), &value);
	tcgd_fpenv_leave(&fpenv);
	return value;
}

bool tcgd_view_is_contiguous(const struct tcgd_view *view)
{
	struct tcgd_layout layout;
	tcgd_layout_init(&layout, view, TCGD_TRAVERSE_LOGICAL);
	return layout.ndim == 1 && layout.axes[0].stride == layout.element_size;
}

void tcgd_view_make_contiguous(struct tcgd_view *view)
{
	uint64_t stride = 1; /* unsigned: the other sizes of an empty tensor may have any product */
	for (int i = view->ndim - 1; i >= 0; i--) {
		view->strides[i] = (int64_t)stride;
		stride *= view->sizes[i] ? view->sizes[i] : 1;
	}
}

void tcgd_view_gather(const struct tcgd_view *view, int64_t start, int64_t count, void *out)
{
	struct tcgd_layout layout;
	tcgd_layout_init(&layout, view, TCGD_TRAVERSE_LOGICAL);
	tcgd_layout_gather(&layout, start, count, out);
}
