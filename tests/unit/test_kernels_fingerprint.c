/* What the fingerprint must see, and the values that it must keep for ever. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/kernels_reference.h"
#include "tests/unit/kernels_support.h"

static uint64_t fingerprint(const struct tensor *tensor)
{
	return digest_of(&tensor->view, TCGD_PART_FINGERPRINT).summary.fingerprint;
}

/* Byte i is i * i modulo 251. docs/digest.md quotes these. */
static const struct {
	int64_t bytes;
	uint64_t want;
} known[] = {
	{ 1, 0xa6c2a2ac0ce3b903 },    { 16, 0x221fc99bfc94cb7c },      { 256, 0x302f771ac4f5f825 },
	{ 1001, 0x2b0d4eec8693b164 }, { 3000000, 0xe5fcd26a76c754dc },
};

START_TEST(known_answers)
{
	struct tensor tensor = tensor_vector(TCGD_UINT8, known[_i].bytes);
	for (int64_t i = 0; i < tensor.stored; i++)
		tensor.storage[i] = (char)(i * i % 251);
	for (int back_end = 0; back_end < BACK_ENDS; back_end++) {
		use_back_end(back_end, 2);
		for (int dtype = 0; dtype < TCGD_DTYPE_COUNT; dtype++) {
			int64_t size = (int64_t)tcgd_dtype_size(dtype);
			struct tcgd_view view = { tensor.storage, dtype, 1, { known[_i].bytes / size }, { 1 } };
			if (known[_i].bytes % size == 0)
				ck_assert_uint_eq(digest_of(&view, TCGD_PART_FINGERPRINT).summary.fingerprint,
						  known[_i].want);
		}
	}
	tensor_free(&tensor);
}
END_TEST

/* The fingerprints of many different tensors. It is stricter to ask that no two agree than that each differs from one.
 */
struct collection {
	uint64_t *items;
	size_t count, capacity;
};

static void collect(struct collection *collection, const struct tensor *tensor)
{
	if (collection->count == collection->capacity) {
		collection->capacity = 2 * collection->capacity + 1024;
		uint64_t *items = realloc(collection->items, collection->capacity * sizeof(uint64_t));
		if (!items)
			abort();
		collection->items = items;
	}
	collection->items[collection->count++] = fingerprint(tensor);
}

static int by_value(const void *a, const void *b)
{
	uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
	return (x > y) - (x < y);
}

/* It frees the collection. */
static void check_distinct(struct collection *collection)
{
	ck_assert_uint_gt(collection->count, 100);
	qsort(collection->items, collection->count, sizeof(uint64_t), by_value);
	for (size_t i = 1; i < collection->count; i++)
		EXPECT(collection->items[i] != collection->items[i - 1], "two tensors give %#lx", collection->items[i]);
	free(collection->items);
}

static void flip(struct tensor *tensor, int64_t bit)
{
	((unsigned char *)tensor->storage)[bit / 8] ^= 1 << bit % 8;
}

/* Returns false if the two ranges are equal, so that nothing changes. */
static bool swap(struct tensor *tensor, int64_t a, int64_t b, int64_t count)
{
	char *x = element_at(&tensor->view, a), *y = element_at(&tensor->view, b);
	bool changed = false;
	for (size_t i = 0; i < count * tcgd_dtype_size(tensor->view.dtype); i++) {
		char byte = x[i];
		changed |= byte != y[i];
		x[i] = y[i];
		y[i] = byte;
	}
	return changed;
}

/* A flip covers -0 against +0, the payload of a NaN, and an int64 beyond 2^53 that is off by one. */
START_TEST(any_flipped_bit_shows)
{
	struct rng rng = { _i };
	struct tensor tensor = tensor_vector(_i % 2 ? TCGD_FLOAT32 : TCGD_INT64, 139);
	struct collection seen = { 0 };
	tensor_fill(&rng, &tensor, _i / 2);
	collect(&seen, &tensor);
	for (int64_t bit = 0; bit < tensor.stored * 8 * (int64_t)tcgd_dtype_size(tensor.view.dtype); bit++) {
		flip(&tensor, bit);
		collect(&seen, &tensor);
		flip(&tensor, bit);
	}
	check_distinct(&seen);
	tensor_free(&tensor);
}
END_TEST

/* A plain product of halves is blind to one of them when the other cancels its salt. */
START_TEST(no_value_hides_its_neighbour)
{
	const uint64_t first_salt = 0xe220a8397b1dcdaf;
	struct collection seen = { 0 };
	struct tensor tensor = tensor_vector(TCGD_UINT32, 2);
	for (uint32_t offset = -2; offset != 3; offset++) {
		for (int bit = 2; bit < 32; bit++) {
			uint32_t halves[] = { -(uint32_t)first_salt + offset, -(uint32_t)(first_salt >> 32) + offset };
			halves[_i] += 1U << bit;
			memcpy(tensor.storage, halves, sizeof(halves));
			collect(&seen, &tensor);
		}
	}
	check_distinct(&seen);
	tensor_free(&tensor);
}
END_TEST

static const int float_dtypes[] = { TCGD_FLOAT8_E5M2, TCGD_BFLOAT16, TCGD_FLOAT32, TCGD_FLOAT64 };

/* Zeros and constants are the hard cases, since they bring no randomness of their own. */
START_TEST(every_pair_of_flipped_signs_shows)
{
	struct rng rng = { _i };
	int dtype = float_dtypes[_i % LENGTH(float_dtypes)], bits = 8 * formats[dtype].size;
	struct tensor tensor = tensor_vector(dtype, 300);
	struct collection seen = { 0 };
	if (_i >= LENGTH(float_dtypes))
		tensor_fill(&rng, &tensor, _i < 2 * LENGTH(float_dtypes) ? VALUES_CONSTANT : VALUES_NORMAL);
	collect(&seen, &tensor);
	for (int64_t a = 0; a < tensor.stored; a++) {
		flip(&tensor, a * bits + bits - 1);
		for (int64_t b = 0; b < a; b++) {
			flip(&tensor, b * bits + bits - 1);
			collect(&seen, &tensor);
			flip(&tensor, b * bits + bits - 1);
		}
		flip(&tensor, a * bits + bits - 1);
	}
	check_distinct(&seen);
	tensor_free(&tensor);
}
END_TEST

/* With keys that are linear in the position, ones at p and q would match ones at p + 1 and q - 1. */
START_TEST(masks_with_two_ones_all_differ)
{
	const int64_t places = 150, spacing = 1 << _i;
	struct tensor tensor = tensor_vector(TCGD_BOOL, places * spacing);
	struct collection seen = { 0 };
	for (int64_t a = 0; a < places; a++) {
		for (int64_t b = 0; b < a; b++) {
			tensor.storage[a * spacing] = tensor.storage[b * spacing] = 1;
			collect(&seen, &tensor);
			tensor.storage[a * spacing] = tensor.storage[b * spacing] = 0;
		}
	}
	check_distinct(&seen);
	tensor_free(&tensor);
}
END_TEST

START_TEST(swapped_elements_and_rows_show_at_every_power_of_two)
{
	struct rng rng = { _i };
	struct tensor tensor = tensor_vector(float_dtypes[_i], 1 << 17);
	tensor_fill(&rng, &tensor, VALUES_NORMAL);
	uint64_t before = fingerprint(&tensor);
	for (int64_t distance = 1; distance < tensor.stored; distance *= 2) {
		for (int64_t length = 1; length <= distance; length *= 2) {
			int64_t at = random_below(&rng, (tensor.stored - distance) / length) * length;
			bool changed = swap(&tensor, at, at + distance, length);
			EXPECT((fingerprint(&tensor) != before) == changed, "%ld elements, %ld apart", length,
			       distance);
			swap(&tensor, at, at + distance, length);
		}
	}
	tensor_free(&tensor);
}
END_TEST

START_TEST(every_swap_of_two_elements_shows)
{
	struct rng rng = { _i };
	struct tensor tensor = tensor_vector(float_dtypes[_i], 300);
	struct collection seen = { 0 };
	tensor_fill(&rng, &tensor, VALUES_NORMAL);
	collect(&seen, &tensor);
	for (int64_t a = 0; a < tensor.stored; a++) {
		for (int64_t b = 0; b < a; b++) {
			if (swap(&tensor, a, b, 1))
				collect(&seen, &tensor);
			swap(&tensor, a, b, 1);
		}
	}
	check_distinct(&seen);
	tensor_free(&tensor);
}
END_TEST

START_TEST(trailing_zeros_show)
{
	struct tensor zeros = tensor_vector(TCGD_UINT8, 1000);
	struct collection seen = { 0 };
	for (; zeros.view.sizes[0] >= 0; zeros.view.sizes[0]--)
		collect(&seen, &zeros);
	check_distinct(&seen);
	tensor_free(&zeros);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("fingerprint");
	tcase_add_loop_test(tests, known_answers, 0, LENGTH(known));
	tcase_add_loop_test(tests, any_flipped_bit_shows, 0, 2 * VALUES_COUNT);
	tcase_add_loop_test(tests, no_value_hides_its_neighbour, 0, 2);
	tcase_add_loop_test(tests, every_pair_of_flipped_signs_shows, 0, 3 * LENGTH(float_dtypes));
	tcase_add_loop_test(tests, masks_with_two_ones_all_differ, 0, 9);
	tcase_add_loop_test(tests, swapped_elements_and_rows_show_at_every_power_of_two, 0, LENGTH(float_dtypes));
	tcase_add_loop_test(tests, every_swap_of_two_elements_shows, 0, LENGTH(float_dtypes));
	tcase_add_test(tests, trailing_zeros_show);
	return run_tests("kernels", tests);
}
