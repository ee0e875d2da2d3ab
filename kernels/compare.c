/* Comparing two tensors in host memory, element by element. */
#include "kernels/fpenv.h"
#include "kernels/isa.h"
#include "kernels/reduce.h"

/* The reduction's own layout is the actual tensor. */
struct standard {
	struct tcgd_layout reference;
	const struct tcgd_tolerance *tolerance;
};

static void scan(const struct tcgd_reduction *reduction, int64_t start, int64_t count, void *result)
{
	const struct standard *standard = reduction->context;
	const struct tcgd_isa *isa = tcgd_isa_current();
	struct tcgd_partial_comparison *comparison = result;
	struct tcgd_packer actual_packer, reference_packer;
	struct tcgd_strip actual, reference;
	*comparison = (struct tcgd_partial_comparison){ .first = -1 };
	tcgd_packer_init(&actual_packer, reduction->layout, start, count);
	tcgd_packer_init(&reference_packer, &standard->reference, start, count);
	while (tcgd_packer_next(&actual_packer, &actual) && tcgd_packer_next(&reference_packer, &reference))
		isa->compare(&actual, &reference, standard->tolerance, comparison);
	tcgd_packer_deinit(&reference_packer);
	tcgd_packer_deinit(&actual_packer);
}

static void merge(const struct tcgd_reduction *reduction, void *into, const void *from)
{
	(void)reduction;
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

void tcgd_compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
		  const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	struct tcgd_layout layout;
	struct standard standard;
	struct tcgd_partial_comparison total;
	standard.tolerance = tolerance;
	tcgd_layout_init(&layout, actual, TCGD_TRAVERSE_LOGICAL);
	tcgd_layout_init(&standard.reference, reference, TCGD_TRAVERSE_LOGICAL);
	tcgd_reduce(&(struct tcgd_reduction){ &layout, &standard, sizeof(total), scan, merge }, &total);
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
