/* The host's entry points to the kernels. None can fail, and each may be called from any thread. */
#ifndef TCGD_KERNELS_KERNELS_H
#define TCGD_KERNELS_KERNELS_H

#include <stddef.h>

#include "kernels/digest.h"
#include "kernels/view.h"

/** PyTorch's name for a valid dtype, such as "bfloat16". */
const char *tcgd_dtype_name(int dtype);
/** The dtype of that name, or -1. */
int tcgd_dtype_from_name(const char *name);
size_t tcgd_dtype_size(int dtype);
/** True for the integers and bool. */
bool tcgd_dtype_is_exact(int dtype);
bool tcgd_dtype_is_complex(int dtype);
/** The gap between 1 and the next value; 0 for exact dtypes. */
double tcgd_dtype_epsilon(int dtype);

/** One element. `integer` is set for exact dtypes (for uint64, the same bits), `real` always, `imag` if complex. */
struct tcgd_value {
	double real, imag;
	int64_t integer;
};

/** The element at a row-major logical index, which must be in range. */
struct tcgd_value tcgd_view_get(const struct tcgd_view *view, int64_t index);
/** Whether memory order is logical order, with no gaps. */
bool tcgd_view_is_contiguous(const struct tcgd_view *view);
/** Set row-major strides from the sizes. */
void tcgd_view_make_contiguous(struct tcgd_view *view);
/** Copy `count` elements, from logical index `start` on, to `out` in logical order. */
void tcgd_view_gather(const struct tcgd_view *view, int64_t start, int64_t count, void *out);

/**
 * Compute `parts` of the digest. The result does not depend on strides or on the number of threads.
 * `sketch` is left untouched unless it is asked for.
 */
void tcgd_digest_compute(const struct tcgd_view *view, unsigned parts, struct tcgd_digest *out);
/** Estimate the L2 distance between two tensors of one shape from their sketches. */
double tcgd_sketch_distance(const double a[TCGD_SKETCH_SIZE], const double b[TCGD_SKETCH_SIZE]);

/**
 * With `bitwise`, elements match if their bits do. Otherwise they match if they are equal, or both NaN, or both
 * finite with |actual - reference| <= atol + rtol * |reference| in float64; exact dtypes must be equal.
 */
struct tcgd_tolerance {
	bool bitwise;
	double rtol, atol;
};

struct tcgd_comparison {
	int64_t mismatches;
	int64_t first; /* logical index of the first mismatch, or -1 */
	/* Pairs where a side is not finite and the two are neither equal nor both NaN. The fields below skip every
	 * pair with a non-finite side, and cover matching pairs too. */
	int64_t nonfinite_mismatches;
	double max_abs_error;
	double distance;     /* L2 norm of actual - reference */
	double reference_l2; /* L2 norm of reference */
};

/** Compare two tensors of the same dtype and sizes, element by element. Their strides may differ. */
void tcgd_compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
		  const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out);

/** Use at most `threads` threads, the caller's included, for a large tensor. The default is 1. */
void tcgd_kernels_set_threads(int threads);

#endif
