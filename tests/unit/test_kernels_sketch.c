/* How well the sketch estimates a distance, and the values that it must keep for ever. */
#include <string.h>

#include "tests/unit/kernels_reference.h"
#include "tests/unit/kernels_support.h"

enum {
	TRIALS = 200
};

/* Of 100,000 values, where value i is i * i modulo 251, less 125. docs/digest.md quotes it. */
static const double known[TCGD_SKETCH_SIZE] = {
	-530,  -2594, -1272, 336,   5310,  1584,  1577,  179,   -5011, -1647, 2220,  4102,  -1969, 5520,  -2994, 39,
	-385,  3609,  3074,  -6058, -2829, 2814,  2300,  2545,  -805,  -1193, -2348, 3333,  -918,  -2621, -1048, -950,
	-2234, 1385,  4898,  438,   624,   -3690, -3238, 1300,  2147,  1145,  -4019, -4035, -3748, 2298,  -5752, 26,
	-713,  4380,  392,   -2657, 1935,  -360,  6539,  -4199, 940,   -2267, -4335, -1731, 3756,  -3134, -3625, 1530,
};

static const int known_dtypes[] = { TCGD_INT8,    TCGD_INT64,   TCGD_FLOAT16,  TCGD_BFLOAT16,
				    TCGD_FLOAT32, TCGD_FLOAT64, TCGD_COMPLEX64 };

START_TEST(known_answer)
{
	const struct format *format = &formats[known_dtypes[_i]];
	struct tensor tensor = tensor_vector(known_dtypes[_i], format->is_complex ? 50000 : 100000);
	for (int64_t i = 0; i < 100000; i++)
		element_store(known_dtypes[_i], tensor.storage + i * format->size, (double)(i * i % 251 - 125));
	for (int back_end = 0; back_end < BACK_ENDS; back_end++) {
		use_back_end(back_end, 2);
		struct tcgd_digest digest = digest_of(&tensor.view, TCGD_PART_SKETCH);
		ck_assert_mem_eq(digest.sketch, known, sizeof(known));
	}
	tensor_free(&tensor);
}
END_TEST

enum fault {
	NOISE,
	SCALE,
	OFFSET,
	ONE_ELEMENT,
	ONE_COLUMN,
	ONE_ROW,
	SWAPPED_ROWS
};

static const struct {
	const char *name;
	enum fault fault;
	int dtype;
	double size;
} faults[] = {
	{ "noise of 1e-2", NOISE, TCGD_FLOAT32, 1e-2 },
	{ "noise of 1e-6", NOISE, TCGD_FLOAT32, 1e-6 },
	{ "noise in bfloat16", NOISE, TCGD_BFLOAT16, 1e-2 },
	{ "noise in float16", NOISE, TCGD_FLOAT16, 1e-3 },
	{ "a scale", SCALE, TCGD_FLOAT32, 1e-6 },
	{ "an offset", OFFSET, TCGD_FLOAT32, 1e-3 },
	{ "one element, slightly", ONE_ELEMENT, TCGD_FLOAT32, 1e-6 },
	{ "one element in bfloat16", ONE_ELEMENT, TCGD_BFLOAT16, 0.05 },
	{ "one column", ONE_COLUMN, TCGD_FLOAT32, 1e-3 },
	{ "one column in bfloat16", ONE_COLUMN, TCGD_BFLOAT16, 0.5 },
	{ "one row", ONE_ROW, TCGD_FLOAT32, 1e-3 },
	{ "swapped rows", SWAPPED_ROWS, TCGD_FLOAT32, 0 },
	{ "swapped rows in float16", SWAPPED_ROWS, TCGD_FLOAT16, 0 },
};

static void add(const struct tensor *tensor, int64_t index, double relative, double absolute)
{
	char *at = tensor->storage + index * formats[tensor->view.dtype].size;
	double value = (double)reference_decode(tensor->view.dtype, at);
	element_store(tensor->view.dtype, at, value + value * relative + absolute);
}

static void plant(struct rng *rng, enum fault fault, double size, const struct tensor *good, const struct tensor *bad)
{
	int64_t rows = good->view.sizes[0], columns = good->view.sizes[1],
		bytes = columns * formats[good->view.dtype].size;
	int64_t row = random_below(rng, rows), column = random_below(rng, columns);
	int64_t other = (row + 1 + random_below(rng, rows - 1)) % rows;
	switch (fault) {
	case NOISE:
	case SCALE:
	case OFFSET:
		for (int64_t i = 0; i < rows * columns; i++)
			add(bad, i, fault == NOISE ? size * random_normal(rng) : size * (fault == SCALE),
			    size * (fault == OFFSET));
		break;
	case ONE_ELEMENT:
		add(bad, row * columns + column, 0, size);
		break;
	case ONE_COLUMN:
		for (int64_t i = 0; i < rows; i++)
			add(bad, i * columns + column, 0, size);
		break;
	case ONE_ROW:
		for (int64_t i = 0; i < columns; i++)
			add(bad, row * columns + i, 0, size);
		break;
	case SWAPPED_ROWS:
		memcpy(bad->storage + row * bytes, good->storage + other * bytes, bytes);
		memcpy(bad->storage + other * bytes, good->storage + row * bytes, bytes);
		break;
	}
}

/* The good tensor is sketched by the portable loops, as if it had been recorded on another machine. */
START_TEST(estimates_are_close)
{
	static const int64_t widths[] = { 16, 50, 64, 96, 128, 256 };
	struct rng rng = { _i };
	struct tensor good = tensor_vector(faults[_i].dtype, 8192), bad = tensor_vector(faults[_i].dtype, 8192);
	int close = 0;
	for (int trial = 0; trial < TRIALS; trial++) {
		int64_t columns = widths[trial % LENGTH(widths)],
			rows = 8 + random_below(&rng, good.stored / columns - 7);
		good.view = (struct tcgd_view){ good.storage, faults[_i].dtype, 2, { rows, columns }, { columns, 1 } };
		bad.view = good.view;
		bad.view.data = bad.storage;
		if (trial % 10 == 0)
			tensor_fill(&rng, &good, VALUES_NORMAL);
		memcpy(bad.storage, good.storage, good.stored * formats[faults[_i].dtype].size);
		plant(&rng, faults[_i].fault, faults[_i].size, &good, &bad);
		use_back_end(0, 1);
		struct tcgd_digest before = digest_of(&good.view, TCGD_PART_SKETCH);
		use_back_end(1, 1);
		struct tcgd_digest after = digest_of(&bad.view, TCGD_PART_SKETCH);
		struct tcgd_comparison truth;
		tcgd_compare(&bad.view, &good.view, &(struct tcgd_tolerance){ 0 }, &truth);
		double ratio = tcgd_sketch_distance(before.sketch, after.sketch) / truth.distance;
		close += ratio >= 0.6 && ratio <= 1.6;
	}
	ck_assert_msg(close >= TRIALS * 98 / 100, "%s: %d of %d are close", faults[_i].name, close, TRIALS);
	tensor_free(&bad);
	tensor_free(&good);
}
END_TEST

/* Rows repeat their signs and shuffle after a while, which must not add up over many of them. */
START_TEST(faults_in_every_row_of_a_tall_tensor)
{
	const int64_t rows = 20000;
	const double zeros[TCGD_SKETCH_SIZE] = { 0 };
	for (int column = 0; column <= 64; column++) {
		float row[64];
		for (int i = 0; i < 64; i++)
			row[i] = i == column || column == 64 ? 1 : 0;
		struct tcgd_view view = { row, TCGD_FLOAT32, 2, { rows, 64 }, { 0, 1 } };
		struct tcgd_digest digest = digest_of(&view, TCGD_PART_ALL);
		double ratio = tcgd_sketch_distance(digest.sketch, zeros) / digest.summary.l2;
		ck_assert_msg(ratio >= 0.6 && ratio <= 1.6, "column %d: %g", column, ratio);
	}
}
END_TEST

START_TEST(a_swap_can_cancel_and_then_the_fingerprint_sees_it)
{
	float values[4096] = { 1 };
	struct tcgd_view view = { values, TCGD_FLOAT32, 1, { LENGTH(values) }, { 1 } };
	struct tcgd_digest before = digest_of(&view, TCGD_PART_ALL);
	int cancelled = 0;
	for (int i = 1; i < LENGTH(values); i++) {
		values[i - 1] = 0;
		values[i] = 1;
		struct tcgd_digest after = digest_of(&view, TCGD_PART_ALL);
		cancelled += tcgd_sketch_distance(before.sketch, after.sketch) == 0;
		EXPECT(after.summary.fingerprint != before.summary.fingerprint, "the swap of 0 and %d is unseen", i);
	}
	/* One in 128 is 32. */
	ck_assert_int_ge(cancelled, 16);
	ck_assert_int_le(cancelled, 48);
}
END_TEST

START_TEST(distances_neither_overflow_nor_vanish)
{
	const double scales[] = { 0x1p-1070, 0x1p-301, 1, 0x1p299, 0x1p1000 };
	double a[TCGD_SKETCH_SIZE] = { 0 }, b[TCGD_SKETCH_SIZE] = { 0 };
	for (int i = 0; i < LENGTH(scales); i++) {
		a[0] = 3 * scales[i];
		b[63] = 4 * scales[i];
		ck_assert(tcgd_sketch_distance(a, b) == 5 * scales[i]);
		ck_assert(tcgd_sketch_distance(a, a) == 0);
	}
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("sketch");
	tcase_add_loop_test(tests, known_answer, 0, LENGTH(known_dtypes));
	tcase_add_loop_test(tests, estimates_are_close, 0, LENGTH(faults));
	tcase_add_test(tests, faults_in_every_row_of_a_tall_tensor);
	tcase_add_test(tests, a_swap_can_cancel_and_then_the_fingerprint_sees_it);
	tcase_add_test(tests, distances_neither_overflow_nor_vanish);
	return run_tests("kernels", tests);
}
