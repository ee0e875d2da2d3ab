/* A tensor as the kernels see it: dtype, sizes and strides over memory that someone else owns. Freestanding. */
#ifndef TCGD_KERNELS_VIEW_H
#define TCGD_KERNELS_VIEW_H

#include "kernels/types.h"

/** The numbers are stored in bundles: add at the end. */
enum tcgd_dtype {
	TCGD_BOOL,
	TCGD_UINT8,
	TCGD_INT8,
	TCGD_UINT16,
	TCGD_INT16,
	TCGD_UINT32,
	TCGD_INT32,
	TCGD_UINT64,
	TCGD_INT64,
	TCGD_FLOAT8_E4M3FN,
	TCGD_FLOAT8_E5M2,
	TCGD_FLOAT16,
	TCGD_BFLOAT16,
	TCGD_FLOAT32,
	TCGD_FLOAT64,
	TCGD_COMPLEX32,
	TCGD_COMPLEX64,
	TCGD_COMPLEX128,
	TCGD_DTYPE_COUNT
};

#define TCGD_MAX_DIMS 32

struct tcgd_view {
	const void *data; /* the element at index [0, ..., 0]; may be NULL if there is no element */
	int32_t dtype;
	int32_t ndim; /* 0 for a scalar */
	int64_t sizes[TCGD_MAX_DIMS];
	int64_t strides[TCGD_MAX_DIMS]; /* in elements; zero and negative strides are allowed */
};

TCGD_SHARED int64_t tcgd_view_numel(const struct tcgd_view *view)
{
	uint64_t numel = 1; /* unsigned: the other sizes of an empty tensor may have any product */
	for (int i = 0; i < view->ndim; i++)
		numel *= (uint64_t)view->sizes[i];
	return (int64_t)numel;
}

#endif
