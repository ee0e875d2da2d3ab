/* Comparing elements with AVX2. */
#include "kernels/avx2.h"

#ifdef __x86_64__

#include "kernels/avx2_element.h"

enum {
	GROUP = 32, /* elements that fill whole vectors in every dtype */
};

struct mismatches {
	int64_t count, first; /* `first` is relative to the strip */
};

/* Each element from `index` on has `width` bits in `bits`, which are set if it is a mismatch. */
TCGD_AVX2_INLINE void note(struct mismatches *mismatches, int64_t index, uint32_t bits, int width)
{
	if (mismatches->first < 0 && bits)
		mismatches->first = index + __builtin_ctz(bits) / width;
	mismatches->count += (unsigned)__builtin_popcount(bits) / width;
}

struct findings {
	struct mismatches mismatches;
	int64_t nonfinite_mismatches;
	double max_error, squared_errors, squared_references;
	double max_reference; /* only if `checked` */
};

/* Replace the pairs that have a non-finite side by zeros, and return a bit for each of them that does not match. */
TCGD_AVX2_INLINE uint32_t drop_nonfinite(__m256d *a, __m256d *b)
{
	__m256d finite = _mm256_and_pd(tcgd_avx2_finite(*a), tcgd_avx2_finite(*b));
	__m256d both_nan = _mm256_and_pd(_mm256_cmp_pd(*a, *a, _CMP_UNORD_Q), _mm256_cmp_pd(*b, *b, _CMP_UNORD_Q));
	__m256d alike = _mm256_or_pd(_mm256_cmp_pd(*a, *b, _CMP_EQ_OQ), both_nan);
	*a = _mm256_and_pd(*a, finite);
	*b = _mm256_and_pd(*b, finite);
	return _mm256_movemask_pd(_mm256_or_pd(finite, alike)) ^ 15;
}

TCGD_AVX2_INLINE uint32_t beyond_tolerance(__m256d error, __m256d magnitude, __m256d rtol, __m256d atol)
{
	__m256d relative = _mm256_mul_pd(rtol, magnitude);
	TCGD_AVX2_PIN(relative); /* a fused multiply-add would round the limit unlike the portable loop */
	return _mm256_movemask_pd(_mm256_cmp_pd(error, _mm256_add_pd(atol, relative), _CMP_GT_OQ));
}

/* Unless `checked`, a non-finite element makes the result invalid, and shows in `squared_errors`. */
TCGD_AVX2_INLINE struct findings compare_values(int dtype, bool checked, const struct tcgd_strip *actual,
						const char *reference, const struct tcgd_tolerance *tolerance)
{
	bool exact = tcgd_element_is_exact(dtype);
	__m256d rtol = _mm256_set1_pd(exact ? 0 : tolerance->rtol), atol = _mm256_set1_pd(exact ? 0 : tolerance->atol);
	__m256d max_error = _mm256_setzero_pd(), max_reference = max_error, errors[2] = { 0 }, references[2] = { 0 };
	struct findings findings = { .mismatches.first = -1 };
	int size = tcgd_element_size(dtype);
	for (int64_t i = 0; i < actual->count; i += 8) {
		uint32_t bits = 0;
		tcgd_avx2_read_ahead(actual->data + i * size);
		tcgd_avx2_read_ahead(reference + i * size);
#pragma GCC unroll 2
		for (int j = 0; j < 2; j++) {
			__m256d a = tcgd_avx2_load_doubles(dtype, actual->data + (i + 4 * j) * size);
			__m256d b = tcgd_avx2_load_doubles(dtype, reference + (i + 4 * j) * size);
			uint32_t unlike = checked ? drop_nonfinite(&a, &b) : 0;
			__m256d error = tcgd_avx2_abs(_mm256_sub_pd(a, b)), magnitude = tcgd_avx2_abs(b);
			findings.nonfinite_mismatches += __builtin_popcount(unlike);
			bits |= (unlike | beyond_tolerance(error, magnitude, rtol, atol)) << 4 * j;
			max_error = _mm256_max_pd(max_error, error);
			if (checked)
				max_reference = _mm256_max_pd(max_reference, magnitude);
			errors[j] = _mm256_fmadd_pd(error, error, errors[j]);
			references[j] = _mm256_fmadd_pd(b, b, references[j]);
		}
		note(&findings.mismatches, i, bits, 1);
	}
	findings.max_error = tcgd_avx2_greatest(max_error);
	findings.max_reference = tcgd_avx2_greatest(max_reference);
	findings.squared_errors = tcgd_avx2_sum(_mm256_add_pd(errors[0], errors[1]));
	findings.squared_references = tcgd_avx2_sum(_mm256_add_pd(references[0], references[1]));
	return findings;
}

static TCGD_AVX2 struct findings find(const struct tcgd_strip *actual, const char *reference,
				      const struct tcgd_tolerance *tolerance)
{
	struct findings findings = { .squared_errors = tcgd_quiet_nan() };
	if (actual->dtype == TCGD_FLOAT32)
		findings = compare_values(TCGD_FLOAT32, false, actual, reference, tolerance);
	else if (actual->dtype == TCGD_BFLOAT16)
		findings = compare_values(TCGD_BFLOAT16, false, actual, reference, tolerance);
	else if (actual->dtype == TCGD_FLOAT16)
		findings = compare_values(TCGD_FLOAT16, false, actual, reference, tolerance);
	if (tcgd_kind_of(findings.squared_errors) == TCGD_KIND_FINITE)
		return findings;
	return compare_values(actual->dtype, true, actual, reference, tolerance);
}

TCGD_AVX2_INLINE struct mismatches compare_bits_of(int size, const struct tcgd_strip *actual, const char *reference)
{
	struct mismatches mismatches = { .first = -1 };
	for (int64_t i = 0; i < actual->count; i += 32 / size) {
		__m256i a = tcgd_avx2_load(actual->data + i * size), b = tcgd_avx2_load(reference + i * size);
		note(&mismatches, i, ~_mm256_movemask_epi8(tcgd_avx2_equal(size, a, b)), size);
	}
	return mismatches;
}

static TCGD_AVX2 struct mismatches compare_bits(const struct tcgd_strip *actual, const char *reference)
{
	switch (tcgd_element_size(actual->dtype)) {
	case 1:
		return compare_bits_of(1, actual, reference);
	case 2:
		return compare_bits_of(2, actual, reference);
	case 4:
		return compare_bits_of(4, actual, reference);
	default:
		return compare_bits_of(8, actual, reference);
	}
}

static bool needs_scaling(double absmax)
{
	return absmax != 0 && tcgd_safe_scale(absmax) != 1;
}

static bool is_ordinary(double tolerance)
{
	return tolerance >= 0 && tolerance <= TCGD_DOUBLE_MAX;
}

/* Returns false, having added nothing, if the values or the tolerance need the portable loop. */
static TCGD_AVX2 bool compare_groups(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
				     const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison)
{
	if (!is_ordinary(tolerance->rtol) || !is_ordinary(tolerance->atol) || !tcgd_avx2_fits_doubles(actual) ||
	    !tcgd_avx2_fits_doubles(reference))
		return false;
	struct findings findings = find(actual, reference->data, tolerance);
	if (needs_scaling(findings.max_error) || needs_scaling(findings.max_reference))
		return false;
	struct mismatches mismatches = tolerance->bitwise ? compare_bits(actual, reference->data) : findings.mismatches;
	if (comparison->first < 0 && mismatches.count)
		comparison->first = actual->start + mismatches.first;
	comparison->mismatches += mismatches.count;
	comparison->nonfinite_mismatches += findings.nonfinite_mismatches;
	comparison->max_abs_error = tcgd_greater(comparison->max_abs_error, findings.max_error);
	comparison->distance.ordinary += findings.squared_errors;
	comparison->reference.ordinary += findings.squared_references;
	return true;
}

void tcgd_avx2_compare(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
		       const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison)
{
	int64_t done = actual->count / GROUP * GROUP;
	struct tcgd_strip a = tcgd_strip_part(actual, 0, done), b = tcgd_strip_part(reference, 0, done);
	if (!compare_groups(&a, &b, tolerance, comparison))
		done = 0;
	a = tcgd_strip_part(actual, done, actual->count);
	b = tcgd_strip_part(reference, done, actual->count);
	tcgd_portable_compare(&a, &b, tolerance, comparison);
}

#endif
