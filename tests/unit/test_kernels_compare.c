/* The element-wise comparison on every back end. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/unit/kernels_reference.h"
#include "tests/unit/kernels_support.h"

static const struct tcgd_tolerance tolerances[] = {
	{ .bitwise = true }, { .rtol = 0 },        { .rtol = 0.013, .atol = 1e-5 },
	{ .atol = 0.3 },     { .rtol = INFINITY }, { .atol = -1 },
};

static struct tcgd_comparison compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
				      const struct tcgd_tolerance *tolerance)
{
	struct tcgd_comparison comparison;
	tcgd_compare(actual, reference, tolerance, &comparison);
	return comparison;
}

static void check_figure(const char *back_end, const char *name, double got, double want, int64_t numel)
{
	/* Each modulus may be rounded to a denormal. */
	long double error = 1e-12L * fmin(want, DBL_MAX) + (long double)DBL_TRUE_MIN * numel;
	EXPECT(is_near(got, want, error), "%s: %s is %.17g, not %.17g", back_end, name, got, want);
}

static void check_everywhere(const struct tcgd_view *actual, const struct tcgd_view *reference,
			     const struct tcgd_tolerance *tolerance)
{
	struct tensor a = tensor_packed(actual), b = tensor_packed(reference);
	struct tcgd_comparison want = reference_compare(&a.view, &b.view, tolerance);
	for (int back_end = 0; back_end < BACK_ENDS; back_end++) {
		const char *name = use_back_end(back_end, 1);
		struct tcgd_comparison got = compare(&a.view, &b.view, tolerance);
		EXPECT(got.mismatches == want.mismatches && got.first == want.first,
		       "%s: %ld mismatches from %ld on, not %ld from %ld", name, got.mismatches, got.first,
		       want.mismatches, want.first);
		EXPECT(got.nonfinite_mismatches == want.nonfinite_mismatches, "%s: non-finite mismatches", name);
		check_figure(name, "max_abs_error", got.max_abs_error, want.max_abs_error, 1);
		check_figure(name, "distance", got.distance, want.distance, a.stored);
		check_figure(name, "reference_l2", got.reference_l2, want.reference_l2, a.stored);
		use_back_end(back_end, 3);
		struct tcgd_comparison strided = compare(actual, reference, tolerance);
		EXPECT(same_bytes(&got, &strided, sizeof(got)), "%s: strides or threads matter", name);
	}
	tensor_free(&b);
	tensor_free(&a);
}

/* Compare random values with a copy in other strides, in which one element in `rarity` has a flipped bit. */
static void check_random(struct rng *rng, int dtype, int64_t numel, enum values values, int64_t rarity,
			 const struct tcgd_tolerance *tolerance)
{
	int64_t size = (int64_t)tcgd_dtype_size(dtype);
	struct tensor reference = tensor_random_shape(rng, dtype, numel, true);
	struct tensor actual = tensor_random_strides(rng, &reference.view, false);
	tensor_fill(rng, &reference, values);
	for (int64_t i = 0; i < tcgd_view_numel(&actual.view); i++) {
		unsigned char *at = memcpy(element_at(&actual.view, i), element_at(&reference.view, i), size);
		if (random_below(rng, rarity) == 0)
			at[random_below(rng, size)] ^= 1 << random_below(rng, 8);
	}
	check_everywhere(&actual.view, &reference.view, tolerance);
	tensor_free(&actual);
	tensor_free(&reference);
}

START_TEST(random_tensors_match_the_reference)
{
	struct rng rng = { _i };
	for (int values = 0; values < VALUES_COUNT; values++) {
		for (int i = 0; i < LENGTH(tolerances); i++) {
			int64_t numel =
				1 +
				random_below(&rng, random_below(&rng, 6) ? 700 : 40000 / (int64_t)tcgd_dtype_size(_i));
			check_random(&rng, _i, numel, values, 1 + random_below(&rng, 2) * numel / 3, &tolerances[i]);
		}
	}
}
END_TEST

/* With no errors, only the reference can show that its norm needs scaling. */
START_TEST(equal_tensors_have_a_norm_at_any_scale)
{
	struct rng rng = { _i };
	check_random(&rng, TCGD_FLOAT64, 500, _i, INT64_MAX, &tolerances[0]);
}
END_TEST

START_TEST(large_tensors_match_the_reference)
{
	struct rng rng = { _i };
	if (_i % 2)
		check_random(&rng, TCGD_FLOAT32, 600000, VALUES_NORMAL, 100000, &tolerances[_i]);
	else
		check_random(&rng, TCGD_FLOAT64, 300000, VALUES_FEW_BAD, 50000, &tolerances[_i]);
}
END_TEST

static const struct {
	const char *why;
	double actual, reference;
	struct tcgd_tolerance tolerance;
	bool match, nonfinite;
} pairs[] = {
	{ "the zeros are equal", -0.0, 0.0, { .rtol = 0 }, true, false },
	{ "the zeros differ in bits", -0.0, 0.0, { .bitwise = true }, false, false },
	{ "any two NaN match", NAN, -NAN, { .rtol = 0 }, true, false },
	{ "two NaN may differ in bits", NAN, -NAN, { .bitwise = true }, false, false },
	{ "equal infinities match", -INFINITY, -INFINITY, { .rtol = 1 }, true, false },
	{ "opposite infinities do not", INFINITY, -INFINITY, { .rtol = 1 }, false, true },
	{ "no tolerance reaches infinity", 1, INFINITY, { .rtol = 1, .atol = 1e300 }, false, true },
	{ "NaN matches no number", NAN, 1, { .atol = 1e300 }, false, true },
	{ "the limit itself is allowed", 5.5, 4, { .rtol = 0.25, .atol = 0.5 }, true, false },
	{ "rtol scales the reference", 4, 2, { .rtol = 0.5 }, false, false },
	/* 3 * rtol rounds up to 1, and 1 + atol up to 2. A fused multiply-add would give less than 2. */
	{ "the limit is rounded twice", 5, 3, { .rtol = 1.0 / 3, .atol = 1 - 0x1p-53 }, true, false },
};

START_TEST(special_pairs)
{
	const int dtypes[] = { TCGD_FLOAT16, TCGD_BFLOAT16, TCGD_FLOAT32, TCGD_FLOAT64, TCGD_COMPLEX64 };
	for (int i = 0; i < LENGTH(dtypes) * BACK_ENDS; i++) {
		int dtype = dtypes[i / BACK_ENDS];
		const char *name = use_back_end(i % BACK_ENDS, 1);
		struct tensor actual = tensor_vector(dtype, 100), reference = tensor_vector(dtype, 100);
		element_store(dtype, element_at(&actual.view, 45), pairs[_i].actual);
		element_store(dtype, element_at(&reference.view, 45), pairs[_i].reference);
		struct tcgd_comparison got = compare(&actual.view, &reference.view, &pairs[_i].tolerance);
		ck_assert_msg(got.mismatches == !pairs[_i].match && got.first == (pairs[_i].match ? -1 : 45) &&
				      got.nonfinite_mismatches == pairs[_i].nonfinite,
			      "%s, %s: %s", name, tcgd_dtype_name(dtype), pairs[_i].why);
		tensor_free(&reference);
		tensor_free(&actual);
	}
}
END_TEST

START_TEST(large_integers_differ_by_one)
{
	int64_t a = (1LL << 62) + 1, b = 1LL << 62;
	struct tcgd_view actual = { &a, TCGD_INT64, 1, { 64 }, { 0 } },
			 reference = { &b, TCGD_INT64, 1, { 64 }, { 0 } };
	struct tcgd_comparison got = compare(&actual, &reference, &(struct tcgd_tolerance){ .rtol = 1, .atol = 5 });
	ck_assert_int_eq(got.mismatches, 64);
	ck_assert(got.max_abs_error == 1 && got.distance == 8);
}
END_TEST

START_TEST(scalars_and_empty_tensors)
{
	float a = 1, b = -3;
	struct tcgd_view actual = { .data = &a, .dtype = TCGD_FLOAT32 },
			 reference = { .data = &b, .dtype = TCGD_FLOAT32 };
	struct tcgd_comparison got = compare(&actual, &reference, &tolerances[0]);
	ck_assert(got.mismatches == 1 && got.first == 0 && got.distance == 4 && got.reference_l2 == 3);
	struct tcgd_view empty = { NULL, TCGD_FLOAT32, 2, { 4, 0 }, { 1, 1 } };
	got = compare(&empty, &empty, &tolerances[0]);
	ck_assert(got.mismatches == 0 && got.first == -1 && got.distance == 0 && got.max_abs_error == 0);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("compare");
	tcase_add_loop_test(tests, random_tensors_match_the_reference, 0, TCGD_DTYPE_COUNT);
	tcase_add_loop_test(tests, equal_tensors_have_a_norm_at_any_scale, 0, VALUES_COUNT);
	tcase_add_loop_test(tests, large_tensors_match_the_reference, 0, 3);
	tcase_add_loop_test(tests, special_pairs, 0, LENGTH(pairs));
	tcase_add_test(tests, large_integers_differ_by_one);
	tcase_add_test(tests, scalars_and_empty_tensors);
	return run_tests("kernels", tests);
}
