/* Dtypes, and reading elements through any strides. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/kernels_reference.h"
#include "tests/unit/kernels_support.h"

START_TEST(dtypes_describe_themselves)
{
	const struct format *format = &formats[_i];
	ck_assert_int_eq(tcgd_dtype_from_name(tcgd_dtype_name(_i)), _i);
	ck_assert_int_eq(tcgd_dtype_size(_i), format->size * (format->is_complex ? 2 : 1));
	ck_assert(tcgd_dtype_is_complex(_i) == format->is_complex);
	ck_assert(tcgd_dtype_is_exact(_i) == !format->fraction_bits);
	ck_assert(tcgd_dtype_epsilon(_i) == (format->fraction_bits ? ldexp(1, -format->fraction_bits) : 0));
}
END_TEST

START_TEST(unknown_names_are_refused)
{
	ck_assert_int_eq(tcgd_dtype_from_name("float"), -1);
	ck_assert_int_eq(tcgd_dtype_from_name(""), -1);
}
END_TEST

static const struct {
	int dtype;
	uint64_t bits;
	double real, imag;
	int64_t integer;
} encodings[] = {
	{ TCGD_BOOL, 2, 1, 0, 1 },
	{ TCGD_INT8, 0x80, -128, 0, -128 },
	{ TCGD_UINT32, 0xffffffff, 4294967295.0, 0, 4294967295 },
	{ TCGD_INT64, (1ULL << 53) + 1, 0x1p53, 0, (1LL << 53) + 1 },
	{ TCGD_UINT64, UINT64_MAX, 0x1p64, 0, -1 },
	{ TCGD_FLOAT8_E4M3FN, 0x7e, 448, 0, 0 },
	{ TCGD_FLOAT8_E4M3FN, 0x81, -0x1p-9, 0, 0 },
	{ TCGD_FLOAT8_E4M3FN, 0xff, NAN, 0, 0 },
	{ TCGD_FLOAT8_E5M2, 0x7b, 57344, 0, 0 },
	{ TCGD_FLOAT8_E5M2, 0xfc, -INFINITY, 0, 0 },
	{ TCGD_FLOAT16, 0x7bff, 65504, 0, 0 },
	{ TCGD_FLOAT16, 0x0001, 0x1p-24, 0, 0 },
	{ TCGD_BFLOAT16, 0xc049, -3.140625, 0, 0 },
	{ TCGD_FLOAT32, 1, 0x1p-149, 0, 0 },
	{ TCGD_COMPLEX32, 0xc0003c00, 1, -2, 0 },
	{ TCGD_COMPLEX64, 0x7f8000003f000000, 0.5, INFINITY, 0 },
};

START_TEST(scalars_decode_to_known_values)
{
	struct tcgd_view scalar = { .data = &encodings[_i].bits, .dtype = encodings[_i].dtype };
	struct tcgd_value value = tcgd_view_get(&scalar, 0);
	ck_assert(is_near(value.real, encodings[_i].real, 0));
	ck_assert(value.imag == encodings[_i].imag);
	ck_assert_int_eq(value.integer, encodings[_i].integer);
}
END_TEST

static const int small_dtypes[] = { TCGD_BOOL,        TCGD_UINT8,   TCGD_INT8,    TCGD_FLOAT8_E4M3FN,
				    TCGD_FLOAT8_E5M2, TCGD_FLOAT16, TCGD_BFLOAT16 };

/* Each pattern fills a tensor long enough for the vector loops, whose decoders are separate. */
START_TEST(every_small_pattern_decodes_alike_everywhere)
{
	int dtype = small_dtypes[_i], size = formats[dtype].size;
	struct tensor tensor = tensor_vector(dtype, 256 / size);
	use_back_end(1, 1);
	for (uint32_t bits = 0; bits < 1U << 8 * size; bits++) {
		for (int i = 0; i < 256; i++)
			tensor.storage[i] = (char)(bits >> 8 * (i % size));
		double want = (double)reference_decode(dtype, tensor.storage),
		       got = tcgd_view_get(&tensor.view, 1).real;
		EXPECT(isnan(want) ? isnan(got) : same_bytes(&got, &want, sizeof(got)), "%#x is %g, not %g", bits, got,
		       want);
		struct tcgd_summary summary = digest_of(&tensor.view, TCGD_PART_STATS).summary;
		EXPECT(isfinite(want) ? summary.mean == want : isnan(summary.mean), "%#x has mean %g", bits,
		       summary.mean);
		EXPECT((summary.nan > 0) == !!isnan(want) && (summary.pos_inf > 0) == (want == INFINITY) &&
			       (summary.neg_inf > 0) == (want == -INFINITY),
		       "%#x is miscounted", bits);
	}
	tensor_free(&tensor);
}
END_TEST

static const struct {
	const char *why;
	int64_t sizes[2], strides[2];
	bool want;
} layouts[] = {
	{ "row-major", { 2, 3 }, { 3, 1 }, true },
	{ "transposed", { 3, 2 }, { 1, 3 }, false },
	{ "the stride of a size-1 dimension is ignored", { 1, 4 }, { 99, 1 }, true },
	{ "gaps between rows", { 2, 3 }, { 4, 1 }, false },
	{ "broadcast", { 2, 3 }, { 0, 1 }, false },
	{ "reversed", { 1, 3 }, { 3, -1 }, false },
	{ "empty", { 0, 3 }, { 7, 7 }, true },
};

START_TEST(contiguity)
{
	struct tcgd_view view = { .dtype = TCGD_FLOAT32, .ndim = 2 };
	memcpy(view.sizes, layouts[_i].sizes, sizeof(layouts[_i].sizes));
	memcpy(view.strides, layouts[_i].strides, sizeof(layouts[_i].strides));
	ck_assert_msg(tcgd_view_is_contiguous(&view) == layouts[_i].want, "%s", layouts[_i].why);
	tcgd_view_make_contiguous(&view);
	ck_assert(tcgd_view_is_contiguous(&view));
}
END_TEST

static void check_gather(const struct tcgd_view *view, const struct tensor *packed, int64_t start, int64_t count)
{
	size_t size = tcgd_dtype_size(view->dtype);
	for (int back_end = 0; back_end < BACK_ENDS; back_end++) {
		const char *name = use_back_end(back_end, 1);
		struct tensor out = tensor_vector(view->dtype, count);
		tcgd_view_gather(view, start, count, out.storage);
		EXPECT(same_bytes(out.storage, packed->storage + start * size, count * size), "%s: %ld from %ld", name,
		       count, start);
		tensor_free(&out);
	}
}

static const int one_of_each_size[] = { TCGD_UINT8, TCGD_FLOAT16, TCGD_FLOAT32, TCGD_INT64, TCGD_COMPLEX128 };

START_TEST(gathering_follows_logical_order)
{
	struct rng rng = { _i };
	for (int trial = 0; trial < 150; trial++) {
		struct tensor tensor =
			tensor_random_shape(&rng, one_of_each_size[_i], 1 + random_below(&rng, 6000), true);
		tensor_fill(&rng, &tensor, VALUES_ANY_BITS);
		struct tensor packed = tensor_packed(&tensor.view);
		int64_t start = random_below(&rng, packed.stored);
		check_gather(&tensor.view, &packed, 0, packed.stored);
		check_gather(&tensor.view, &packed, start, 1 + random_below(&rng, packed.stored - start));
		EXPECT(is_near(tcgd_view_get(&tensor.view, start).real, tcgd_view_get(&packed.view, start).real, 0),
		       "element %ld", start);
		tensor_free(&packed);
		tensor_free(&tensor);
	}
}
END_TEST

START_TEST(transposing_covers_the_edges_of_tiles)
{
	static const int64_t sides[] = { 2, 3, 4, 7, 8, 15, 16, 17, 33, 63, 64, 65, 130, 259 };
	struct rng rng = { _i };
	for (int i = 0; i < LENGTH(sides) * LENGTH(sides); i++) {
		int64_t sizes[] = { sides[i / LENGTH(sides)], sides[i % LENGTH(sides)] }, strides[] = { 1, sizes[0] };
		struct tensor tensor = tensor_make(one_of_each_size[_i], 2, sizes, strides);
		tensor_fill(&rng, &tensor, VALUES_ANY_BITS);
		struct tensor packed = tensor_packed(&tensor.view);
		check_gather(&tensor.view, &packed, 0, packed.stored);
		tensor_free(&packed);
		tensor_free(&tensor);
	}
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("view");
	tcase_add_loop_test(tests, dtypes_describe_themselves, 0, TCGD_DTYPE_COUNT);
	tcase_add_test(tests, unknown_names_are_refused);
	tcase_add_loop_test(tests, scalars_decode_to_known_values, 0, LENGTH(encodings));
	tcase_add_loop_test(tests, every_small_pattern_decodes_alike_everywhere, 0, LENGTH(small_dtypes));
	tcase_add_loop_test(tests, contiguity, 0, LENGTH(layouts));
	tcase_add_loop_test(tests, gathering_follows_logical_order, 0, LENGTH(one_of_each_size));
	tcase_add_loop_test(tests, transposing_covers_the_edges_of_tiles, 0, LENGTH(one_of_each_size));
	return run_tests("kernels", tests);
}
