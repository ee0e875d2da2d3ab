/* Which tensors from the hooks may be read. */
#include <string.h>

#include "runtime/probe/state/tensor.h"
#include "tests/unit/support.h"

#define READABLE TCGD_GAP_COUNT
#define BASE 0x10000 /* an address that is never read */
#define POWER(exponent) ((int64_t)1 << (exponent))

struct description {
	int64_t dtype;
	uint64_t data, storage, storage_size;
	int64_t ndim, sizes[TCGD_MAX_DIMS], strides[TCGD_MAX_DIMS];
};

/** The tensor gets no more memory than it needs, so that a sanitizer sees any read beyond its dimensions. */
static enum tcgd_gap make_view(const struct description *from, struct tcgd_view *view)
{
	size_t size = from->ndim >= 0 && from->ndim <= TCGD_MAX_DIMS ? (size_t)from->ndim * sizeof(int64_t) : 0;
	struct tcgd_hook_tensor *tensor = malloc(sizeof(*tensor) + 2 * size);
	EXPECT(tensor, "out of memory");
	*tensor = (struct tcgd_hook_tensor){ from->dtype, from->data, from->storage, from->storage_size, from->ndim, 0,
					     0,           0 };
	memcpy(mempcpy(tensor->dims, from->sizes, size), from->strides, size);
	enum tcgd_gap gap = tcgd_tensor_view(tensor, view);
	free(tensor);
	if (gap == READABLE)
		EXPECT((uintptr_t)view->data == from->data && view->dtype == from->dtype && view->ndim == from->ndim &&
			       bytes_equal(view->sizes, from->sizes, size) &&
			       bytes_equal(view->strides, from->strides, size),
		       "the view is of another tensor");
	return gap;
}

#define F32 TCGD_FLOAT32

static const struct {
	const char *why;
	enum tcgd_gap gap;
	struct description tensor;
} tensors[] = {
	{ "an exact fit", READABLE, { F32, BASE, BASE, 24, 2, { 2, 3 }, { 3, 1 } } },
	{ "a byte short", TCGD_GAP_STORAGE, { F32, BASE, BASE, 23, 2, { 2, 3 }, { 3, 1 } } },
	{ "pushed out by its offset", TCGD_GAP_STORAGE, { F32, BASE + 4, BASE, 24, 2, { 2, 3 }, { 3, 1 } } },
	{ "before its storage", TCGD_GAP_STORAGE, { F32, BASE - 4, BASE, 99, 1, { 2 }, { 1 } } },
	{ "no gap after the last element", READABLE, { F32, BASE, BASE, 84, 1, { 3 }, { 10 } } },
	{ "reversed", READABLE, { F32, BASE + 8, BASE, 12, 1, { 3 }, { -1 } } },
	{ "reversed out of its storage", TCGD_GAP_STORAGE, { F32, BASE + 4, BASE, 99, 1, { 3 }, { -1 } } },
	{ "strides that cancel", TCGD_GAP_STORAGE, { F32, BASE, BASE, 24, 2, { 2, 2 }, { 100, -100 } } },
	{ "expanded", READABLE, { F32, BASE, BASE, 4, 2, { POWER(20), POWER(20) }, { 0, 0 } } },
	{ "any stride for a size of 1", READABLE, { F32, BASE, BASE, 4, 2, { 1, 1 }, { INT64_MAX, INT64_MIN } } },
	{ "a scalar", READABLE, { TCGD_COMPLEX128, BASE, BASE, 16, 0, { 0 }, { 0 } } },
	{ "half a scalar", TCGD_GAP_STORAGE, { TCGD_COMPLEX128, BASE, BASE, 8, 0, { 0 }, { 0 } } },
	{ "beyond 4 GiB", READABLE, { F32, BASE, BASE, POWER(35), 1, { POWER(33) }, { 1 } } },
	{ "freed storage", TCGD_GAP_STORAGE, { F32, 0, 0, 0, 1, { 3 }, { 1 } } },
	{ "storage with a size but no memory", TCGD_GAP_STORAGE, { F32, 8, 0, 99, 1, { 3 }, { 1 } } },
	{ "empty, without storage", READABLE, { F32, 0, 0, 0, 2, { 3, 0 }, { 1, 1 } } },
	{ "empty, and otherwise huge", READABLE, { F32, 0, 0, 0, 2, { INT64_MAX, 0 }, { INT64_MAX, 1 } } },
	{ "a negative size", TCGD_GAP_STORAGE, { F32, BASE, BASE, 99, 2, { -1, -1 }, { 0, 0 } } },
	{ "empty, with a negative size", TCGD_GAP_STORAGE, { F32, BASE, BASE, 99, 2, { 0, -1 }, { 0, 0 } } },
	{ "a count that wraps to 0", TCGD_GAP_STORAGE, { F32, BASE, BASE, 4, 2, { POWER(32), POWER(32) }, { 0, 0 } } },
	{ "too many bytes to count", TCGD_GAP_STORAGE, { F32, BASE, BASE, 4, 1, { POWER(62) }, { 0 } } },
	{ "a reach that wraps to 0", TCGD_GAP_STORAGE, { F32, BASE, BASE, 99, 1, { 2 }, { POWER(62) } } },
	{ "the longest reach",
	  TCGD_GAP_STORAGE,
	  { TCGD_COMPLEX128, BASE, BASE, 99, 1, { POWER(59) - 1 }, { INT64_MIN } } },
	{ "an end that wraps", TCGD_GAP_STORAGE, { F32, UINT64_MAX - 3, BASE, 99, 1, { 2 }, { 1 } } },
	{ "the most dimensions", READABLE, { F32, 0, 0, 0, TCGD_MAX_DIMS, { [31] = 7 }, { [31] = 9 } } },
	{ "too many dimensions", TCGD_GAP_DIMENSIONS, { .dtype = F32, .ndim = TCGD_MAX_DIMS + 1 } },
	{ "negative dimensions", TCGD_GAP_DIMENSIONS, { .dtype = F32, .ndim = -1 } },
	{ "dimensions that wrap to 0", TCGD_GAP_DIMENSIONS, { .dtype = F32, .ndim = POWER(32) } },
	{ "no such dtype", TCGD_GAP_DTYPE, { .dtype = TCGD_DTYPE_COUNT } },
	{ "no such gap", TCGD_GAP_DTYPE, { .dtype = -1 - TCGD_GAP_COUNT } },
	{ "the lowest dtype", TCGD_GAP_DTYPE, { .dtype = INT64_MIN } },
};

START_TEST(tensors_are_checked_against_their_storage)
{
	struct tcgd_view view;
	enum tcgd_gap gap = make_view(&tensors[_i].tensor, &view);
	ck_assert_msg(gap == tensors[_i].gap, "%s: %d", tensors[_i].why, gap);
}
END_TEST

START_TEST(a_gap_from_the_hooks_is_passed_on)
{
	struct tcgd_view view;
	for (int gap = 0; gap < TCGD_GAP_COUNT; gap++)
		ck_assert_int_eq(make_view(&(struct description){ .dtype = -1 - gap, .ndim = 1000 }, &view), gap);
}
END_TEST

static bool is_every_element_inside(const struct description *tensor)
{
	int64_t numel = 1, item = (int64_t)tcgd_dtype_size((int)tensor->dtype);
	for (int i = 0; i < tensor->ndim; i++)
		numel *= tensor->sizes[i];
	for (int64_t index = 0; index < numel; index++) {
		int64_t at = (int64_t)(tensor->data - tensor->storage), rest = index;
		for (int i = 0; i < tensor->ndim; rest /= tensor->sizes[i++])
			at += rest % tensor->sizes[i] * tensor->strides[i] * item;
		if (at < 0 || at + item > (int64_t)tensor->storage_size)
			return false;
	}
	return true;
}

START_TEST(a_tensor_is_readable_exactly_if_every_element_is_inside)
{
	enum {
		TRIALS = 20000
	};
	uint64_t state = 0;
	int readable = 0;
	for (int trial = 0; trial < TRIALS; trial++) {
		struct description tensor = { .dtype = trial % TCGD_DTYPE_COUNT, .storage = BASE };
		uint64_t item = tcgd_dtype_size((int)tensor.dtype);
		tensor.data = BASE + (draw(&state) % 24 - 2) * item;
		tensor.storage_size = draw(&state) % (40 * item);
		tensor.ndim = (int64_t)(draw(&state) % 5);
		for (int i = 0; i < tensor.ndim; i++) {
			tensor.sizes[i] = (int64_t)(draw(&state) % 5);
			tensor.strides[i] = (int64_t)(draw(&state) % 11) - 5;
		}
		struct tcgd_view view;
		bool inside = is_every_element_inside(&tensor);
		EXPECT(make_view(&tensor, &view) == (inside ? READABLE : TCGD_GAP_STORAGE), "trial %d", trial);
		readable += inside;
	}
	ck_assert(readable > TRIALS / 4 && readable < TRIALS * 3 / 4);
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("tensor_view");
	tcase_add_loop_test(tests, tensors_are_checked_against_their_storage, 0, LENGTH(tensors));
	tcase_add_test(tests, a_gap_from_the_hooks_is_passed_on);
	tcase_add_test(tests, a_tensor_is_readable_exactly_if_every_element_is_inside);
	return run_suite("probe", tests);
}
