/* Comparing two tensors in host memory, element by element. */
#include "kernels/fpenv.h"
#include "kernels/isa.h"
#include "kernels/reduce.h"

static void init(void *result)
{
	*(struct tcgd_partial_comparison *)result = (struct tcgd_partial_comparison){ .first = -1 };
}

static bool add(const void *tolerance, const struct tcgd_strip *strips, void *result)
{
	tcgd_isa_current()->compare(&strips[0], &strips[1], tolerance, result);
	return true;
}

static void merge(void *into, const void *from)
{
	struct tcgd_partial_comparison *total = into;
	const struct tcgd_partial_comparison *next = from;
	if (total->first < 0)
		total->first = next->first;
	total->mismatches += next->mismatches;
	total->nonfinite_mismatches += next->nonfinite_mismatches;
	total->max_abs_error = tcgd_greater(total->max_abs_error, next->max_abs_error);
	tcgd_norm_merge(&total->distance, &next->distance);
	tcgd_norm_merge(&total->reference, &next->reference);
}

static const struct tcgd_reducer reducer = { sizeof(struct tcgd_partial_comparison), 512 << 10, init, add, merge };

void tcgd_compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
		  const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	struct tcgd_layout actual_layout, reference_layout;
	struct tcgd_partial_comparison total;
	tcgd_layout_init(&actual_layout, actual, TCGD_TRAVERSE_LOGICAL);
	tcgd_layout_init(&reference_layout, reference, TCGD_TRAVERSE_LOGICAL);
	tcgd_reduce(&reducer, tolerance, &actual_layout, &reference_layout, &total);
	*out = (struct tcgd_comparison){
		.mismatches = total.mismatches,
		.first = total.first,
		.nonfinite_mismatches = total.nonfinite_mismatches,
		.max_abs_error = total.max_abs_error,
		.distance = tcgd_norm_value(&total.distance),
		.reference_l2 = tcgd_norm_value(&total.reference),
	};
	tcgd_fpenv_leave(&fpenv);
}
