/* Comparing the values of two tensors whose dtypes may differ. */
#include <math.h>

#include "kernels/element.h"
#include "runtime/compare/tolerance.h"

/* Elements of two dtypes are widened this many at a time. */
#define PIECE 1024

static struct tcgd_element element_at(const struct tcgd_view *row, int64_t index)
{
	return tcgd_element_load(row->dtype, (const char *)row->data + index * tcgd_element_size(row->dtype));
}

void tcgd_comparison_add(struct tcgd_comparison *total, const struct tcgd_comparison *part, int64_t start)
{
	if (total->first < 0 && part->first >= 0)
		total->first = start + part->first;
	total->mismatches += part->mismatches;
	total->nonfinite_mismatches += part->nonfinite_mismatches;
	total->max_abs_error = fmax(total->max_abs_error, part->max_abs_error);
	total->distance = hypot(total->distance, part->distance);
	total->reference_l2 = hypot(total->reference_l2, part->reference_l2);
}

static __int128 integer_at(const struct tcgd_view *row, int64_t index)
{
	int64_t bits = element_at(row, index).integer;
	return row->dtype == TCGD_UINT64 ? (__int128)(uint64_t)bits : bits;
}

/** No dtype holds both int64 and uint64. */
static void compare_integers(const struct tcgd_view *actual, const struct tcgd_view *reference,
			     struct tcgd_comparison *out)
{
	*out = (struct tcgd_comparison){ .first = -1 };
	for (int64_t i = 0; i < actual->sizes[0]; i++) {
		double expected = (double)integer_at(reference, i);
		double error = fabs((double)(integer_at(actual, i) - integer_at(reference, i)));
		if (error != 0 && !out->mismatches++)
			out->first = i;
		out->max_abs_error = fmax(out->max_abs_error, error);
		out->distance += error * error;
		out->reference_l2 += expected * expected;
	}
	out->distance = sqrt(out->distance);
	out->reference_l2 = sqrt(out->reference_l2);
}

static struct tcgd_view widen(const struct tcgd_view *row, int64_t start, bool as_complex, double *out)
{
	int64_t count = row->sizes[0] - start < PIECE ? row->sizes[0] - start : PIECE;
	for (int64_t i = 0; i < count; i++) {
		struct tcgd_element element = element_at(row, start + i);
		out[i << as_complex] = element.real;
		if (as_complex)
			out[2 * i + 1] = element.imag;
	}
	return (struct tcgd_view){ out, as_complex ? TCGD_COMPLEX128 : TCGD_FLOAT64, 1, { count }, { 1 } };
}

void tcgd_widen(const struct tcgd_view *row, double *out)
{
	for (int64_t start = 0; start < row->sizes[0]; start += PIECE)
		widen(row, start, false, out + start);
}

static void compare_widened(const struct tcgd_view *actual, const struct tcgd_view *reference,
			    const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	bool as_complex = tcgd_dtype_is_complex(actual->dtype) || tcgd_dtype_is_complex(reference->dtype);
	*out = (struct tcgd_comparison){ .first = -1 };
	for (int64_t start = 0; start < actual->sizes[0]; start += PIECE) {
		double first[2 * PIECE], second[2 * PIECE];
		struct tcgd_view a = widen(actual, start, as_complex, first),
				 b = widen(reference, start, as_complex, second);
		struct tcgd_comparison part;
		tcgd_compare(&a, &b, tolerance, &part);
		tcgd_comparison_add(out, &part, start);
	}
}

void tcgd_compare_promoted(const struct tcgd_view *actual, const struct tcgd_view *reference,
			   const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	if (actual->dtype == reference->dtype)
		tcgd_compare(actual, reference, tolerance, out);
	else if (tcgd_dtype_is_exact(actual->dtype) && tcgd_dtype_is_exact(reference->dtype))
		compare_integers(actual, reference, out);
	else
		compare_widened(actual, reference, tolerance, out);
}

void tcgd_compare_recorded(const struct tcgd_view *actual, const void *values, int dtype,
			   const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	int64_t numel = tcgd_view_numel(actual);
	*out = (struct tcgd_comparison){ .first = -1 };
	for (int64_t start = 0; start < numel; start += PIECE) {
		double gathered[2 * PIECE];
		int64_t count = numel - start < PIECE ? numel - start : PIECE;
		const char *recorded = (const char *)values + start * tcgd_element_size(dtype);
		struct tcgd_view a = { gathered, actual->dtype, 1, { count }, { 1 } },
				 b = { recorded, dtype, 1, { count }, { 1 } };
		struct tcgd_comparison part;
		tcgd_view_gather(actual, start, count, gathered);
		tcgd_compare_promoted(&a, &b, tolerance, &part);
		tcgd_comparison_add(out, &part, start);
	}
}
