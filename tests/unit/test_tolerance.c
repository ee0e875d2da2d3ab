/* Judging a tensor against a recorded one, from values and from digests alone. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/compare/tolerance.h"
#include "tests/unit/support.h"

#define NUMEL 1024
#define NONE (-1)

static const struct tcgd_limits bit_exact = { NONE, NONE, NONE, .from_noise = false };

static struct tcgd_difference judge(struct tcgd_view actual, struct tcgd_view reference, bool with_values,
				    const struct tcgd_limits *limits)
{
	struct tcgd_observation seen = observation_of(&actual), recorded = observation_of(&reference);
	struct tcgd_difference difference =
		tcgd_difference_judge(&seen, &actual, &recorded, with_values ? reference.data : NULL, limits);
	EXPECT(tcgd_is_identical(&seen, &recorded) == (difference.agreement == TCGD_IDENTICAL), "the two disagree");
	return difference;
}

static struct tcgd_view view_of(const double *values)
{
	return vector_view(TCGD_FLOAT64, values, NUMEL);
}

/** Elements of +-2, and the same with +-`error` added to each: the relative L2 distance is half of `error`. */
static void fill(uint64_t seed, double error, double *reference, double *actual)
{
	uint64_t state = seed << 32;
	for (int i = 0; i < NUMEL; i++) {
		reference[i] = draw(&state) & 1 ? 2 : -2;
		actual[i] = reference[i] + (draw(&state) & 1 ? error : -error);
	}
}

static const struct {
	const char *why;
	double error;
	struct tcgd_limits limits;
	enum tcgd_agreement from_values, from_digests;
} errors[] = {
	{ "no error", 0, { NONE, NONE, NONE, .from_noise = false }, TCGD_IDENTICAL, TCGD_IDENTICAL },
	{ "no error, with limits", 0, { 0, 0, 0, .from_noise = false }, TCGD_IDENTICAL, TCGD_IDENTICAL },
	{ "the last bit", 0x1p-51, { NONE, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_OTHER_VALUES },
	{ "far within rel-l2", 2e-4, { 1e-3, NONE, NONE, .from_noise = false }, TCGD_CLOSE, TCGD_CLOSE },
	{ "just within rel-l2", 1.99e-3, { 1e-3, NONE, NONE, .from_noise = false }, TCGD_CLOSE, TCGD_UNDECIDED },
	{ "just beyond rel-l2", 2.01e-3, { 1e-3, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_UNDECIDED },
	{ "far beyond rel-l2", 2e-2, { 1e-3, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_OTHER_VALUES },
	{ "finer than a stored sketch",
	  2e-10,
	  { 1e-12, NONE, NONE, .from_noise = false },
	  TCGD_OTHER_VALUES,
	  TCGD_UNDECIDED },
	{ "all errors together within atol", 1e-5, { NONE, NONE, 1e-3, .from_noise = false }, TCGD_CLOSE, TCGD_CLOSE },
	{ "each error within atol", 9e-4, { NONE, NONE, 1e-3, .from_noise = false }, TCGD_CLOSE, TCGD_UNDECIDED },
	{ "just beyond atol", 1.01e-3, { NONE, NONE, 1e-3, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_UNDECIDED },
	{ "far beyond atol", 1e-2, { NONE, NONE, 1e-3, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_OTHER_VALUES },
	{ "within rtol", 1.9e-3, { NONE, 1e-3, NONE, .from_noise = false }, TCGD_CLOSE, TCGD_UNDECIDED },
	{ "far beyond rtol", 2e-2, { NONE, 1e-3, NONE, .from_noise = false }, TCGD_OTHER_VALUES, TCGD_OTHER_VALUES },
	{ "rtol and atol add up", 2.9e-3, { NONE, 1e-3, 1e-3, .from_noise = false }, TCGD_CLOSE, TCGD_UNDECIDED },
	{ "within atol, beyond rel-l2",
	  1e-3,
	  { 1e-5, NONE, 1, .from_noise = false },
	  TCGD_OTHER_VALUES,
	  TCGD_OTHER_VALUES },
	{ "within rel-l2, beyond atol",
	  1e-3,
	  { 1, NONE, 1e-5, .from_noise = false },
	  TCGD_OTHER_VALUES,
	  TCGD_OTHER_VALUES },
	{ "within the noise", 1.45e-3, { 1e-3, NONE, NONE, .from_noise = true }, TCGD_CLOSE, TCGD_CLOSE },
	{ "beyond the noise", 2.8e-3, { 1e-3, NONE, NONE, .from_noise = true }, TCGD_OTHER_VALUES, TCGD_OTHER_VALUES },
};

START_TEST(errors_are_held_against_each_kind_of_limit)
{
	double reference[NUMEL], actual[NUMEL], rel_l2 = errors[_i].error / 2;
	fill(1, errors[_i].error, reference, actual);
	struct tcgd_difference measured = judge(view_of(actual), view_of(reference), true, &errors[_i].limits);
	ck_assert_msg(measured.agreement == errors[_i].from_values, "%s: %d", errors[_i].why, measured.agreement);
	ck_assert(measured.measured == (rel_l2 > 0) && fabs(measured.rel_l2 - rel_l2) <= 1e-5 * rel_l2);

	struct tcgd_difference estimated = judge(view_of(actual), view_of(reference), false, &errors[_i].limits);
	ck_assert_msg(estimated.agreement == errors[_i].from_digests, "%s: %d", errors[_i].why, estimated.agreement);
	ck_assert(!estimated.measured && fabs(estimated.rel_l2 - rel_l2) <= 0.3 * rel_l2 + FLT_EPSILON);
}
END_TEST

/* One element is replaced on each side. */
static const struct {
	const char *why;
	double actual, reference;
	struct tcgd_limits limits;
	enum tcgd_agreement agreement;
} elements[] = {
	{ "the sign of a zero", -0.0, 0, { NONE, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES },
	{ "the sign of a zero, with a limit", -0.0, 0, { 1e-3, NONE, NONE, .from_noise = false }, TCGD_CLOSE },
	{ "the same NaN", NAN, NAN, { NONE, NONE, NONE, .from_noise = false }, TCGD_IDENTICAL },
	{ "another NaN", -NAN, NAN, { NONE, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES },
	{ "another NaN, with a limit", -NAN, NAN, { NONE, NONE, 1, .from_noise = false }, TCGD_CLOSE },
	{ "a new NaN", NAN, 0, { 1e9, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES },
	{ "a new NaN, with noise", NAN, 0, { 1e9, NONE, NONE, .from_noise = true }, TCGD_OTHER_VALUES },
	{ "a lost Inf", 0, -INFINITY, { NONE, 1e9, 1e9, .from_noise = false }, TCGD_OTHER_VALUES },
	{ "the other Inf", INFINITY, -INFINITY, { 1e9, NONE, NONE, .from_noise = false }, TCGD_OTHER_VALUES },
	{ "one wild element", 1e6, 1, { NONE, 1e-3, 1e-3, .from_noise = false }, TCGD_OTHER_VALUES },
};

START_TEST(single_elements_are_judged_alike_from_values_and_digests)
{
	double reference[NUMEL], actual[NUMEL];
	fill(2, 0, reference, actual);
	actual[700] = elements[_i].actual;
	reference[700] = elements[_i].reference;
	for (int with_values = 0; with_values < 2; with_values++) {
		struct tcgd_difference got =
			judge(view_of(actual), view_of(reference), with_values, &elements[_i].limits);
		ck_assert_msg(got.agreement == elements[_i].agreement, "%s: %d", elements[_i].why, got.agreement);
		if (with_values && got.agreement == TCGD_OTHER_VALUES)
			ck_assert(got.comparison.mismatches == 1 && got.comparison.first == 700);
	}
}
END_TEST

static const int32_t integers[] = { 1000, 2000, 3000, 4000 };

/* Each is judged against `integers` as a 2 by 2 matrix, within any tolerance. */
static const struct {
	struct tcgd_view view;
	enum tcgd_agreement agreement;
} forms[] = {
	{ { (const int32_t[]){ 1000, 3000, 2000, 4000 }, TCGD_INT32, 2, { 2, 2 }, { 1, 2 } }, TCGD_IDENTICAL },
	{ { (const int32_t[]){ 1000, 2000, 3000, 4001 }, TCGD_INT32, 2, { 2, 2 }, { 2, 1 } }, TCGD_OTHER_VALUES },
	{ { integers, TCGD_INT32, 2, { 4, 1 }, { 1, 1 } }, TCGD_OTHER_SHAPE },
	{ { integers, TCGD_INT32, 3, { 2, 2, 1 }, { 2, 1, 1 } }, TCGD_OTHER_SHAPE },
	{ { integers, TCGD_UINT32, 2, { 2, 2 }, { 2, 1 } }, TCGD_OTHER_DTYPE },
	{ { integers, TCGD_UINT32, 1, { 2 }, { 1 } }, TCGD_OTHER_SHAPE },
};

START_TEST(no_tolerance_excuses_shapes_dtypes_or_integers)
{
	const struct tcgd_view reference = { integers, TCGD_INT32, 2, { 2, 2 }, { 2, 1 } };
	const struct tcgd_limits limits = { NONE, 1e9, 1e9, .from_noise = false };
	for (int with_values = 0; with_values < 2; with_values++) {
		struct tcgd_difference difference = judge(forms[_i].view, reference, with_values, &limits);
		ck_assert_int_eq(difference.agreement, forms[_i].agreement);
		ck_assert((isnan(difference.rel_l2) != 0) == (difference.agreement > TCGD_OTHER_VALUES));
	}
}
END_TEST

START_TEST(any_error_is_infinitely_far_from_zeros)
{
	const double zeros[NUMEL] = { 0 }, actual[NUMEL] = { 1e-30 };
	const struct tcgd_limits relative = { 1e9, NONE, NONE, .from_noise = false },
				 absolute = { NONE, NONE, 1e-20, .from_noise = false };
	for (int with_values = 0; with_values < 2; with_values++) {
		struct tcgd_difference difference = judge(view_of(actual), view_of(zeros), with_values, &relative);
		ck_assert(difference.agreement == TCGD_OTHER_VALUES && difference.rel_l2 == INFINITY);
		ck_assert_int_eq(judge(view_of(actual), view_of(zeros), with_values, &absolute).agreement, TCGD_CLOSE);
		ck_assert(judge(view_of(zeros), view_of(zeros), with_values, &bit_exact).rel_l2 == 0);
	}
}
END_TEST

START_TEST(digests_never_contradict_values)
{
	const struct tcgd_limits limits[] = { { 1e-3, NONE, NONE, .from_noise = false },
					      { NONE, 1e-3, NONE, .from_noise = false },
					      { NONE, NONE, 1e-3, .from_noise = false } };
	int decided = 0;
	for (int seed = 0; seed < 300; seed++) {
		double reference[NUMEL], actual[NUMEL];
		fill(seed, pow(10, -5 + seed / 75.0), reference, actual);
		const struct tcgd_limits *limit = &limits[seed % LENGTH(limits)];
		enum tcgd_agreement estimated = judge(view_of(actual), view_of(reference), false, limit).agreement;
		enum tcgd_agreement measured = judge(view_of(actual), view_of(reference), true, limit).agreement;
		EXPECT(estimated == TCGD_UNDECIDED || estimated == measured, "seed %d", seed);
		decided += estimated != TCGD_UNDECIDED;
	}
	ck_assert_int_gt(decided, 150);
}
END_TEST

static double allow(struct tcgd_noise *noise, struct tcgd_view reference, struct tcgd_view other)
{
	struct tcgd_observation first = observation_of(&reference), second = observation_of(&other);
	return tcgd_noise_allow(&(struct tcgd_noise_run){ 0 }, noise, &first, &second);
}

START_TEST(without_noise_a_few_roundings_are_allowed)
{
	const float one = 1, two[] = { 5, 6 };
	struct tcgd_noise noise = { 0 };
	struct tcgd_view real = vector_view(TCGD_FLOAT32, &one, 1), exact = vector_view(TCGD_INT32, integers, 4);
	ck_assert(allow(&noise, real, real) == 4 * FLT_EPSILON);
	ck_assert(allow(&noise, real, vector_view(TCGD_FLOAT32, two, 2)) == 4 * FLT_EPSILON);
	ck_assert(allow(&noise, exact, exact) == 0);
}
END_TEST

START_TEST(a_probe_that_has_shown_rounding_may_show_far_more)
{
	const float one = 1, next = 1 + FLT_EPSILON;
	struct tcgd_noise noise = { .evidence = 1000 };
	double allowed = allow(&noise, vector_view(TCGD_FLOAT32, &one, 1), vector_view(TCGD_FLOAT32, &next, 1));
	ck_assert(allowed > 8e-5 && allowed < 9e-5);
}
END_TEST

START_TEST(the_margin_narrows_to_four_times_the_largest_noise)
{
	const double one = 1, noisy = 1.001, calm = 1.000001;
	struct tcgd_noise noise = { 0 };
	struct tcgd_view reference = vector_view(TCGD_FLOAT64, &one, 1);
	double allowed = allow(&noise, reference, vector_view(TCGD_FLOAT64, &noisy, 1));
	ck_assert_double_gt(allowed, 100 * 1e-3);
	for (int i = 0; i < 1000; i++) {
		double next = allow(&noise, reference, vector_view(TCGD_FLOAT64, &calm, 1));
		EXPECT(next < allowed, "pair %d", i);
		allowed = next;
	}
	ck_assert(allowed > 4e-3 && allowed < 4.1e-3);
}
END_TEST

START_TEST(noise_excuses_its_like_but_not_a_fault)
{
	struct tcgd_noise noise = { 0 };
	for (int step = 0; step < 20; step++) {
		double reference[NUMEL], healthy[NUMEL], noisier[NUMEL], faulty[NUMEL];
		fill(step, 1e-5, reference, healthy);
		fill(step, -3e-5, reference, noisier);
		fill(step, 1e-3, reference, faulty);
		struct tcgd_limits limits = { allow(&noise, view_of(reference), view_of(healthy)), NONE, NONE,
					      .from_noise = true };
		for (int with_values = 0; with_values < 2; with_values++) {
			EXPECT(judge(view_of(noisier), view_of(reference), with_values, &limits).agreement ==
				       TCGD_CLOSE,
			       "step %d", step);
			EXPECT(judge(view_of(faulty), view_of(reference), with_values, &limits).agreement ==
				       TCGD_OTHER_VALUES,
			       "step %d", step);
		}
	}
}
END_TEST

/* A gradient that is zero in theory can be exactly zero in one healthy run, and rounding error in the other. */
START_TEST(a_healthy_run_is_within_its_own_noise_about_zeros)
{
	const double zeros[NUMEL] = { 0 }, healthy[NUMEL] = { 1e-12 };
	struct tcgd_noise noise = { 0 };
	struct tcgd_limits limits = { allow(&noise, view_of(zeros), view_of(healthy)), NONE, NONE, .from_noise = true };
	ck_assert_int_eq(judge(view_of(healthy), view_of(zeros), true, &limits).agreement, TCGD_CLOSE);
	ck_assert_int_eq(judge(view_of(healthy), view_of(zeros), false, &limits).agreement, TCGD_CLOSE);
}
END_TEST

START_TEST(noise_about_zeros_does_not_excuse_later_faults)
{
	const double zeros[NUMEL] = { 0 }, rounding[NUMEL] = { 1e-12 };
	double reference[NUMEL], healthy[NUMEL], faulty[NUMEL];
	fill(3, 1e-5, reference, healthy);
	fill(3, 1e6, reference, faulty);
	struct tcgd_noise noise = { 0 };
	allow(&noise, view_of(zeros), view_of(rounding));
	struct tcgd_limits limits = { allow(&noise, view_of(reference), view_of(healthy)), NONE, NONE,
				      .from_noise = true };
	ck_assert_int_eq(judge(view_of(faulty), view_of(reference), true, &limits).agreement, TCGD_OTHER_VALUES);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("divergence");
	tcase_add_loop_test(tests, errors_are_held_against_each_kind_of_limit, 0, LENGTH(errors));
	tcase_add_loop_test(tests, single_elements_are_judged_alike_from_values_and_digests, 0, LENGTH(elements));
	tcase_add_loop_test(tests, no_tolerance_excuses_shapes_dtypes_or_integers, 0, LENGTH(forms));
	tcase_add_test(tests, any_error_is_infinitely_far_from_zeros);
	tcase_add_test(tests, digests_never_contradict_values);
	tcase_add_test(tests, without_noise_a_few_roundings_are_allowed);
	tcase_add_test(tests, a_probe_that_has_shown_rounding_may_show_far_more);
	tcase_add_test(tests, the_margin_narrows_to_four_times_the_largest_noise);
	tcase_add_test(tests, noise_excuses_its_like_but_not_a_fault);
	tcase_add_test(tests, a_healthy_run_is_within_its_own_noise_about_zeros);
	tcase_add_test(tests, noise_about_zeros_does_not_excuse_later_faults);
	return run_suite("probe", tests);
}
