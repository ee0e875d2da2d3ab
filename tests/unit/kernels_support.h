/* Seeded tensors and shared checks for the tests of the kernels. */
#ifndef TCGD_TESTS_KERNELS_SUPPORT_H
#define TCGD_TESTS_KERNELS_SUPPORT_H

#include <check.h>

#include "kernels/kernels.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/** ck_assert_msg() for inner loops: Check reports each assertion that passes with a system call. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))

/** Run the tests as a suite and return main()'s status. */
int run_tests(const char *name, TCase *tests);

enum {
	BACK_ENDS = 2 /* portable, and the best that this processor runs */
};
/** Returns its name. */
const char *use_back_end(int back_end, int threads);

struct rng {
	uint64_t state;
};
uint64_t random_bits(struct rng *rng);
int64_t random_below(struct rng *rng, int64_t limit);
double random_normal(struct rng *rng);

/** It owns exactly the bytes that its view spans, so that a sanitizer sees any read beyond them. */
struct tensor {
	struct tcgd_view view;
	char *storage;
	int64_t stored; /* elements, gaps included */
};

/** Zeros, with any strides; NULL means row-major. */
struct tensor tensor_make(int dtype, int ndim, const int64_t *sizes, const int64_t *strides);
struct tensor tensor_vector(int dtype, int64_t numel);
/** Zeros in a random shape of roughly `numel` elements. */
struct tensor tensor_random_shape(struct rng *rng, int dtype, int64_t numel, bool broadcast);
/** Zeros of the sizes of `like`, with dimensions permuted, reversed and spaced at random, and perhaps `broadcast`. */
struct tensor tensor_random_strides(struct rng *rng, const struct tcgd_view *like, bool broadcast);
/** A contiguous copy, made element by element. */
struct tensor tensor_packed(const struct tcgd_view *view);
void tensor_free(struct tensor *tensor);

/** The element at a logical index. */
char *element_at(const struct tcgd_view *view, int64_t index);
/** Store a number near `value` as the element or, if it is complex, as its real half. */
void element_store(int dtype, void *at, double value);

enum values {
	VALUES_NORMAL,
	VALUES_POSITIVE,
	VALUES_NEGATIVE,
	VALUES_SPARSE,   /* zeros of both signs, for the most part */
	VALUES_CONSTANT, /* not a power of two */
	VALUES_OFFSET,   /* a large mean, and a spread of a few units in the last place */
	VALUES_SHIFTED,  /* a mean of some times the spread */
	VALUES_HUGE,     /* next to the dtype's limits */
	VALUES_DENORMAL,
	VALUES_MASKED,  /* half of them -Inf */
	VALUES_FEW_BAD, /* a few NaN and Inf */
	VALUES_ALL_BAD,
	VALUES_ANY_BITS,
	VALUES_PATCHES, /* runs of each of the above */
	VALUES_COUNT
};
void tensor_fill(struct rng *rng, struct tensor *tensor, enum values values);

/** The digest, in a structure that was zeroed first. */
struct tcgd_digest digest_of(const struct tcgd_view *view, unsigned parts);
/** Unlike ==, this tells zeros apart and takes a NaN as equal to itself. */
bool same_bytes(const void *a, const void *b, size_t size);
/** Equal, both NaN, or no further apart than `error` and the rounding of `want` to a double. */
bool is_near(double got, long double want, long double error);

#endif
