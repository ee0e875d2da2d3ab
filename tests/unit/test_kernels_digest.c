/* The digest on every back end, against the reference and against itself. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/partial.h"
#include "kernels/sketch.h"
#include "tests/unit/kernels_reference.h"
#include "tests/unit/kernels_support.h"

#define EXPECT_SAME(field)                                                                                             \
	EXPECT(got->field == want->field, "%s: " #field " is %ld, not %ld", what, (long)got->field, (long)want->field)
#define EXPECT_NEAR(field, error)                                                                                      \
	EXPECT(is_near(got->field, want->field, error), "%s: " #field " is %.17g, not %.17g", what, got->field,        \
	       want->field)

/* The bounds that docs/digest.md gives. */
static long double precision(int dtype)
{
	return dtype == TCGD_FLOAT16 || dtype == TCGD_BFLOAT16 ? 1e-5 : 1e-10;
}

static void check_statistics(const char *what, int dtype, const struct tcgd_summary *got,
			     const struct tcgd_summary *want)
{
	/* A modulus is rounded, perhaps to a denormal, before anything else is done with it. */
	long double rounding = formats[dtype].is_complex && !isnan(want->absmax)
				       ? 2.0L * DBL_EPSILON * want->absmax + DBL_TRUE_MIN
				       : 0;
	EXPECT_SAME(zeros);
	EXPECT_SAME(int_min);
	EXPECT_SAME(int_max);
	EXPECT(formats[dtype].is_complex || isnan(want->min) || (got->min == want->min && got->max == want->max),
	       "%s: the extremes are inexact", what);
	EXPECT_NEAR(min, rounding);
	EXPECT_NEAR(max, rounding);
	EXPECT_NEAR(absmax, rounding);
	EXPECT_NEAR(mean, precision(dtype) * want->std + rounding);
	EXPECT_NEAR(std, precision(dtype) * want->std + rounding);
	EXPECT_NEAR(l2, precision(dtype) * fmin(want->l2, DBL_MAX) + rounding * sqrtl(want->numel));
}

static void check_digest(const char *what, int dtype, unsigned parts, const struct tcgd_digest *digest,
			 const struct tcgd_digest *reference)
{
	const struct tcgd_summary *got = &digest->summary, *want = &reference->summary;
	if (parts & TCGD_PART_STATS)
		parts |= TCGD_PART_NONFINITE;
	EXPECT(got->parts == parts, "%s: parts are %lu", what, got->parts);
	EXPECT_SAME(numel);
	if (parts & TCGD_PART_NONFINITE) {
		EXPECT_SAME(nan);
		EXPECT_SAME(pos_inf);
		EXPECT_SAME(neg_inf);
		EXPECT_SAME(first_nan);
		EXPECT_SAME(first_pos_inf);
		EXPECT_SAME(first_neg_inf);
	}
	if (parts & TCGD_PART_STATS)
		check_statistics(what, dtype, got, want);
	if (parts & TCGD_PART_FINGERPRINT)
		EXPECT_SAME(fingerprint);
	/* Values saturate, so no bucket comes near the norm of a tensor that is huge. */
	long double error = fminl(want->l2, 0x1p970L) * (precision(dtype) > 1e-6 ? 1e-7 : 1e-14);
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++) {
		double bucket = parts & TCGD_PART_SKETCH ? reference->sketch[i] : 0;
		EXPECT(is_near(digest->sketch[i], bucket, error), "%s: bucket %d is %.17g, not %.17g", what, i,
		       digest->sketch[i], bucket);
	}
}

static void check_everywhere(const char *case_name, const struct tcgd_view *view, unsigned some_parts)
{
	const unsigned choices[] = { TCGD_PART_ALL, TCGD_PART_NONFINITE, some_parts };
	struct tensor packed = tensor_packed(view);
	struct tcgd_digest want = reference_digest(&packed.view);
	for (int back_end = 0; back_end < BACK_ENDS; back_end++) {
		for (int i = 0; i < LENGTH(choices); i++) {
			char what[200];
			snprintf(what, sizeof(what), "%s, %s, parts %u, %s", tcgd_dtype_name(view->dtype), case_name,
				 choices[i], use_back_end(back_end, 1));
			struct tcgd_digest got = digest_of(&packed.view, choices[i]),
					   strided = digest_of(view, choices[i]);
			check_digest(what, view->dtype, choices[i], &got, &want);
			EXPECT(same_bytes(&got, &strided, sizeof(got)), "%s: the strides matter", what);
		}
	}
	tensor_free(&packed);
}

START_TEST(random_tensors_match_the_reference)
{
	struct rng rng = { _i };
	for (int values = 0; values < VALUES_COUNT; values++) {
		const int64_t limits[] = { 8, 300, 1500, 50000 / (int64_t)tcgd_dtype_size(_i) };
		for (int trial = 0; trial < LENGTH(limits); trial++) {
			char name[100];
			struct tensor tensor = tensor_random_shape(
				&rng, _i, limits[trial] - random_below(&rng, limits[trial] * 3 / 4), true);
			tensor_fill(&rng, &tensor, values);
			snprintf(name, sizeof(name), "values %d, trial %d", values, trial);
			check_everywhere(name, &tensor.view, random_below(&rng, TCGD_PART_ALL));
			tensor_free(&tensor);
		}
	}
}
END_TEST

static const struct {
	const char *name;
	int dtype, ndim;
	int64_t sizes[4], strides[4];
	enum values values;
} large[] = {
	{ "contiguous", TCGD_FLOAT32, 1, { 700001 }, { 1 }, VALUES_NORMAL },
	{ "large mean", TCGD_FLOAT32, 1, { 600000 }, { 1 }, VALUES_OFFSET },
	{ "contiguous", TCGD_BFLOAT16, 1, { 2100003 }, { 1 }, VALUES_SHIFTED },
	{ "transposed", TCGD_FLOAT32, 2, { 601, 1031 }, { 1, 601 }, VALUES_FEW_BAD },
	{ "transposed, with long rows", TCGD_FLOAT64, 2, { 70, 4099 }, { 1, 70 }, VALUES_PATCHES },
	{ "transposed, with rows too long for a panel", TCGD_COMPLEX128, 2, { 2, 270000 }, { 1, 2 }, VALUES_FEW_BAD },
	{ "transposed, with padded panels", TCGD_FLOAT32, 3, { 3, 300, 1280 }, { 384000, 1, 300 }, VALUES_FEW_BAD },
	{ "channels_last", TCGD_FLOAT16, 4, { 5, 70, 57, 55 }, { 219450, 1, 3850, 70 }, VALUES_MASKED },
	{ "heads", TCGD_FLOAT32, 4, { 4, 12, 200, 64 }, { 153600, 64, 768, 1 }, VALUES_FEW_BAD },
	{ "overlapping windows", TCGD_FLOAT64, 2, { 3000, 100 }, { 3, 1 }, VALUES_FEW_BAD },
	{ "broadcast", TCGD_INT64, 3, { 30, 100, 100 }, { 1, 0, 30 }, VALUES_HUGE },
};

START_TEST(large_tensors_are_the_same_on_any_number_of_threads)
{
	struct rng rng = { _i };
	struct tensor tensor = tensor_make(large[_i].dtype, large[_i].ndim, large[_i].sizes, large[_i].strides);
	tensor_fill(&rng, &tensor, large[_i].values);
	struct tensor packed = tensor_packed(&tensor.view);
	struct tcgd_digest want = reference_digest(&packed.view);
	for (int i = 0; i < 2 * BACK_ENDS; i++) {
		unsigned parts = i % 2 ? TCGD_PART_ALL : TCGD_PART_NONFINITE;
		use_back_end(i / 2, 1);
		struct tcgd_digest alone = digest_of(&packed.view, parts);
		check_digest(large[_i].name, large[_i].dtype, parts, &alone, &want);
		for (int threads = i / 2 ? 1 : 4; threads <= 4; threads++) {
			const char *name = use_back_end(i / 2, threads);
			struct tcgd_digest got = digest_of(&tensor.view, parts);
			ck_assert_msg(same_bytes(&got, &alone, sizeof(got)), "%s, %d threads, parts %u", name, threads,
				      parts);
		}
	}
	tensor_free(&packed);
	tensor_free(&tensor);
}
END_TEST

START_TEST(scalars_and_misaligned_data)
{
	struct rng rng = { _i };
	struct tensor tensor = tensor_vector(_i, 1000);
	tensor_fill(&rng, &tensor, VALUES_ANY_BITS);
	struct tcgd_view scalar = { .data = tensor.storage, .dtype = _i };
	struct tcgd_view misaligned = { tensor.storage + 1, _i, 1, { 999 }, { 1 } };
	check_everywhere("scalar", &scalar, TCGD_PART_STATS);
	check_everywhere("misaligned", &misaligned, TCGD_PART_FINGERPRINT);
	tensor_free(&tensor);
}
END_TEST

START_TEST(empty_tensors)
{
	struct tcgd_view empty = { NULL, _i, 3, { INT64_MAX, INT64_MAX, 0 }, { 5, -1, 1 } };
	struct tcgd_digest want = reference_digest(&empty);
	for (unsigned parts = 0; parts <= TCGD_PART_ALL; parts++) {
		struct tcgd_digest got = digest_of(&empty, parts);
		check_digest("empty", _i, parts, &got, &want);
		ck_assert(got.summary.numel == 0 && got.summary.l2 == 0 && isnan(got.summary.mean));
	}
}
END_TEST

START_TEST(one_bad_element_is_found_at_every_index)
{
	const double bad[] = { NAN, INFINITY, -INFINITY };
	struct tensor tensor = tensor_vector(_i, 1100);
	for (int64_t i = 0; i < tensor.stored; i++) {
		element_store(_i, element_at(&tensor.view, i), bad[i % 3]);
		int kind = formats[_i].lacks_inf ? 0 : (int)(i % 3);
		kind = formats[_i].is_complex && kind == 2 ? 1 : kind;
		for (int j = 0; j < 2 * BACK_ENDS; j++) {
			const char *name = use_back_end(j / 2, 1);
			struct tcgd_summary s =
				digest_of(&tensor.view, j % 2 ? TCGD_PART_ALL : TCGD_PART_NONFINITE).summary;
			int64_t firsts[] = { s.first_nan, s.first_pos_inf, s.first_neg_inf };
			EXPECT(s.nan + s.pos_inf + s.neg_inf == 1 && firsts[kind] == i, "%s misses index %ld", name, i);
		}
		element_store(_i, element_at(&tensor.view, i), 0);
	}
	tensor_free(&tensor);
}
END_TEST

START_TEST(indices_and_counts_have_64_bits)
{
	const float values[] = { 1, 2, NAN };
	struct tcgd_view view = { values, TCGD_FLOAT32, 2, { 3, 5000000000 }, { 1, 0 } };
	struct tcgd_summary summary = digest_of(&view, TCGD_PART_NONFINITE).summary;
	ck_assert_int_eq(summary.numel, 15000000000);
	ck_assert_int_eq(summary.nan, 5000000000);
	ck_assert_int_eq(summary.first_nan, 10000000000);
}
END_TEST

/* The vector loops take 64-bit integers only as far as a shortcut to double holds. */
START_TEST(integers_are_exact_around_every_power_of_two)
{
	struct tensor tensor = tensor_vector(_i, 128);
	for (int power = 30; power < 64; power++) {
		for (int i = 0; i < 6; i++) {
			uint64_t value = (i < 3 ? 1ULL << power : -(1ULL << power)) + i % 3 - 1;
			memcpy(element_at(&tensor.view, 77), &value, sizeof(value));
			check_everywhere("a power of two", &tensor.view, TCGD_PART_STATS);
		}
	}
	tensor_free(&tensor);
}
END_TEST

/* As a device would use them: elements dealt to lanes in no order, and the lanes merged. */
START_TEST(shared_definitions_merge_in_any_order)
{
	struct rng rng = { _i };
	for (int values = 0; values < VALUES_COUNT; values++) {
		struct tensor tensor = tensor_vector(_i, 512);
		tensor_fill(&rng, &tensor, values);
		struct tcgd_digest got = { 0 }, want = reference_digest(&tensor.view);
		struct tcgd_partial lanes[8];
		for (int lane = 0; lane < LENGTH(lanes); lane++)
			tcgd_partial_init(&lanes[lane]);
		for (int64_t turn = 0; turn < tensor.stored; turn++) {
			int64_t index = turn * 137 % tensor.stored;
			struct tcgd_element element = tcgd_element_load(_i, element_at(&tensor.view, index));
			uint64_t position = tcgd_sketch_position(_i, index);
			tcgd_partial_add(&lanes[random_below(&rng, LENGTH(lanes) - 1)], _i, &element, index);
			tcgd_sketch_add(got.sketch, tcgd_sketch_row_at(position / 64), position % 64, _i, &element);
		}
		for (int block = 0; block < 2 * tcgd_element_size(_i); block++)
			lanes[block % LENGTH(lanes)].fingerprint +=
				tcgd_fingerprint_block(tensor.storage + block * 256, block);
		for (int lane = LENGTH(lanes) - 1; lane > 0; lane--)
			tcgd_partial_merge(&lanes[lane - 1], &lanes[lane]);
		tcgd_partial_finish(&lanes[0], _i, tensor.stored, TCGD_PART_ALL, &got.summary);
		check_digest("merged lanes", _i, TCGD_PART_ALL, &got, &want);
		tensor_free(&tensor);
	}
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("digest");
	tcase_add_loop_test(tests, random_tensors_match_the_reference, 0, TCGD_DTYPE_COUNT);
	tcase_add_loop_test(tests, large_tensors_are_the_same_on_any_number_of_threads, 0, LENGTH(large));
	tcase_add_loop_test(tests, scalars_and_misaligned_data, 0, TCGD_DTYPE_COUNT);
	tcase_add_loop_test(tests, empty_tensors, 0, TCGD_DTYPE_COUNT);
	tcase_add_loop_test(tests, one_bad_element_is_found_at_every_index, TCGD_FLOAT8_E4M3FN, TCGD_DTYPE_COUNT);
	tcase_add_test(tests, indices_and_counts_have_64_bits);
	tcase_add_loop_test(tests, integers_are_exact_around_every_power_of_two, TCGD_UINT64, TCGD_INT64 + 1);
	tcase_add_loop_test(tests, shared_definitions_merge_in_any_order, 0, TCGD_DTYPE_COUNT);
	return run_tests("kernels", tests);
}
