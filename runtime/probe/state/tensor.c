#include "runtime/probe/state/tensor.h"

#include <string.h>

#include "kernels/rule.h"
#include "runtime/bundle/bundle.h"

int tcgd_hook_dtype(const char *name)
{
	return tcgd_dtype_from_name(name);
}

enum tcgd_gap tcgd_tensor_layout(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view)
{
	if (tensor->dtype < 0)
		return tensor->dtype >= -(int64_t)TCGD_GAP_COUNT ? (enum tcgd_gap)(-1 - tensor->dtype) : TCGD_GAP_DTYPE;
	if (tensor->dtype >= TCGD_DTYPE_COUNT)
		return TCGD_GAP_DTYPE;
	if (tensor->ndim < 0 || tensor->ndim > TCGD_MAX_DIMS)
		return TCGD_GAP_DIMENSIONS;
	view->data = (const void *)(uintptr_t)tensor->data;
	view->dtype = (int32_t)tensor->dtype;
	view->ndim = (int32_t)tensor->ndim;
	memcpy(view->sizes, tensor->dims, (size_t)view->ndim * sizeof(int64_t));
	memcpy(view->strides, tensor->dims + view->ndim, (size_t)view->ndim * sizeof(int64_t));
	int64_t numel = tcgd_shape_numel(view->sizes, view->ndim);
	if (numel <= 0)
		return numel ? TCGD_GAP_STORAGE : TCGD_GAP_COUNT;

	__int128 item = (__int128)tcgd_dtype_size(view->dtype), low = tensor->data, high = low + item;
	for (int i = 0; i < view->ndim; i++) {
		__int128 reach = (__int128)(view->sizes[i] - 1) * view->strides[i] * item;
		*(reach < 0 ? &low : &high) += reach;
	}
	bool inside =
		tensor->storage && low >= tensor->storage && high <= (__int128)tensor->storage + tensor->storage_size;
	return inside ? TCGD_GAP_COUNT : TCGD_GAP_STORAGE;
}

enum tcgd_gap tcgd_tensor_view(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view)
{
	enum tcgd_gap gap = tcgd_tensor_layout(tensor, view);
	return gap == TCGD_GAP_COUNT && tensor->device ? TCGD_GAP_DEVICE : gap;
}

bool tcgd_hook_is_readable(const struct tcgd_hook_tensor *tensor)
{
	struct tcgd_view view;
	return tcgd_tensor_layout(tensor, &view) == TCGD_GAP_COUNT;
}

bool tcgd_hook_is_nonfinite(const struct tcgd_hook_tensor *tensor)
{
	struct tcgd_view view;
	struct tcgd_digest digest;
	if (tcgd_tensor_view(tensor, &view) != TCGD_GAP_COUNT)
		return false;
	tcgd_digest_compute(&view, TCGD_PART_NONFINITE, &digest);
	return tcgd_judge_nonfinite(&digest.summary, TCGD_ALLOW_NOTHING) == TCGD_HIT;
}
