#include "tests/unit/kernels_support.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/isa.h"
#include "tests/unit/kernels_reference.h"

int run_tests(const char *name, TCase *tests)
{
	Suite *suite = suite_create(name);
	tcase_set_timeout(tests, 120);
	suite_add_tcase(suite, tests);
	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const char *use_back_end(int back_end, int threads)
{
	static const struct tcgd_isa *best;
	if (!best)
		best = tcgd_isa_best();
	tcgd_isa_select(back_end ? best : &tcgd_isa_portable);
	tcgd_kernels_set_threads(threads);
	return tcgd_isa_current()->name;
}

/* A generator unrelated to the one in the kernels. */
uint64_t random_bits(struct rng *rng)
{
	rng->state = rng->state * 6364136223846793005ULL + 1442695040888963407ULL;
	uint64_t x = (rng->state ^ rng->state >> 32) * 0xd6e8feb86659fd93ULL;
	return x ^ x >> 32;
}

int64_t random_below(struct rng *rng, int64_t limit)
{
	return (int64_t)(random_bits(rng) % (uint64_t)limit);
}

/* Near enough: the sum of three uniform numbers. */
double random_normal(struct rng *rng)
{
	double sum = 0;
	for (int i = 0; i < 3; i++)
		sum += (double)(int64_t)random_bits(rng) * 0x1p-63;
	return sum;
}

struct tensor tensor_make(int dtype, int ndim, const int64_t *sizes, const int64_t *strides)
{
	struct tensor tensor = { .view = { .dtype = dtype, .ndim = ndim }, .stored = 1 };
	int64_t before = 0, numel = 1, size = (int64_t)tcgd_dtype_size(dtype);
	for (int i = ndim - 1; i >= 0; i--) {
		tensor.view.sizes[i] = sizes[i];
		tensor.view.strides[i] = strides ? strides[i] : numel;
		numel *= sizes[i];
		int64_t reach = (sizes[i] - 1) * tensor.view.strides[i];
		tensor.stored += llabs(reach);
		before += reach < 0 ? -reach : 0;
	}
	tensor.storage = calloc(tensor.stored, size);
	if (!tensor.storage)
		abort();
	tensor.view.data = tensor.storage + before * size;
	return tensor;
}

struct tensor tensor_vector(int dtype, int64_t numel)
{
	return tensor_make(dtype, 1, &numel, NULL);
}

struct tensor tensor_random_strides(struct rng *rng, const struct tcgd_view *like, bool broadcast)
{
	int order[TCGD_MAX_DIMS] = { 0 };
	for (int i = 0; i < like->ndim; i++) {
		int64_t other = random_below(rng, i + 1);
		order[i] = order[other];
		order[other] = i;
	}
	int64_t strides[TCGD_MAX_DIMS] = { 0 }, stride = random_below(rng, 6) ? 1 : 2;
	for (int i = 0; i < like->ndim; i++) {
		if (broadcast && random_below(rng, 8) == 0)
			continue;
		strides[order[i]] = random_below(rng, 8) ? stride : -stride;
		stride = stride * like->sizes[order[i]] + (random_below(rng, 4) ? 0 : 3);
	}
	return tensor_make(like->dtype, like->ndim, like->sizes, strides);
}

struct tensor tensor_random_shape(struct rng *rng, int dtype, int64_t numel, bool broadcast)
{
	struct tcgd_view like = { .dtype = dtype, .ndim = 1 + (int)random_below(rng, 4) };
	for (int i = 0; i < like.ndim; i++) {
		int64_t even_share = (int64_t)pow((double)numel, 1.0 / (like.ndim - i));
		like.sizes[i] = i == like.ndim - 1 ? numel : 1 + random_below(rng, 2 * even_share);
		numel = (numel + like.sizes[i] - 1) / like.sizes[i];
	}
	return tensor_random_strides(rng, &like, broadcast);
}

struct tensor tensor_packed(const struct tcgd_view *view)
{
	struct tensor packed = tensor_make(view->dtype, view->ndim, view->sizes, NULL);
	size_t size = tcgd_dtype_size(view->dtype);
	for (int64_t i = 0; i < packed.stored; i++)
		memcpy(packed.storage + i * size, element_at(view, i), size);
	return packed;
}

void tensor_free(struct tensor *tensor)
{
	free(tensor->storage);
}

char *element_at(const struct tcgd_view *view, int64_t index)
{
	int64_t offset = 0;
	for (int i = view->ndim - 1; i >= 0; i--) {
		offset += index % view->sizes[i] * view->strides[i];
		index /= view->sizes[i];
	}
	return (char *)view->data + offset * (int64_t)tcgd_dtype_size(view->dtype);
}

static uint64_t sign_bit(const struct format *format)
{
	return 1ULL << (8 * format->size - 1);
}

/* The bits of the largest finite value. */
static uint64_t largest(const struct format *format)
{
	if (!format->fraction_bits)
		return format->is_signed ? sign_bit(format) - 1 : UINT64_MAX;
	return format->lacks_inf ? sign_bit(format) - 2 : sign_bit(format) - (1ULL << format->fraction_bits) - 1;
}

/* Rounds towards zero. Integers have no NaN or Inf, and get zero. */
static uint64_t encode(const struct format *format, double value)
{
	if (!format->fraction_bits)
		return isfinite(value) ? (uint64_t)(int64_t)(format->is_signed ? value : fabs(value)) : 0;
	uint64_t sign = signbit(value) ? sign_bit(format) : 0;
	if (!isfinite(value))
		return sign | (isnan(value) ? sign_bit(format) - 1 : largest(format) + 1);
	int exponent = value == 0 ? 1 - format->bias : ilogb(value);
	if (exponent < 1 - format->bias)
		exponent = 1 - format->bias;
	uint64_t bits = ((uint64_t)(exponent + format->bias - 1) << format->fraction_bits) +
			(uint64_t)ldexp(fabs(value), format->fraction_bits - exponent);
	return sign | (bits < largest(format) ? bits : largest(format));
}

void element_store(int dtype, void *at, double value)
{
	uint64_t bits = encode(&formats[dtype], value);
	memcpy(at, &bits, formats[dtype].size);
}

static uint64_t draw_bad(struct rng *rng, const struct format *format)
{
	/* Inf, the signalling NaN next to it, or a quiet one. */
	int64_t kind = random_below(rng, 4);
	uint64_t bits = kind == 3 || format->lacks_inf ? sign_bit(format) - 1 : largest(format) + 1 + (kind == 2);
	return bits | (random_bits(rng) & sign_bit(format));
}

static uint64_t draw(struct rng *rng, const struct format *format, enum values values, int64_t count)
{
	uint64_t sign = random_bits(rng) & sign_bit(format), few = random_bits(rng) % 4;
	double normal = random_normal(rng) * (format->fraction_bits ? 1 : 20);
	switch (values) {
	case VALUES_POSITIVE:
		return encode(format, fabs(normal) + 0.125);
	case VALUES_NEGATIVE:
		return encode(format, -fabs(normal) - 0.125);
	case VALUES_SPARSE:
		return encode(format, few ? normal * 0 : normal);
	case VALUES_CONSTANT:
		return encode(format, -7.3);
	case VALUES_OFFSET:
		return largest(format) / 8 * 5 + few;
	case VALUES_SHIFTED:
		return encode(format, normal + 3.5);
	case VALUES_HUGE:
		return (largest(format) - few) ^ sign;
	case VALUES_DENORMAL:
		return format->fraction_bits ? sign | random_bits(rng) % 8 : few;
	case VALUES_MASKED:
		return encode(format, sign ? -INFINITY : normal);
	case VALUES_FEW_BAD:
		return random_below(rng, count) < 3 ? draw_bad(rng, format) : encode(format, normal);
	case VALUES_ALL_BAD:
		return draw_bad(rng, format);
	case VALUES_ANY_BITS:
		return random_bits(rng);
	default:
		return encode(format, normal);
	}
}

void tensor_fill(struct rng *rng, struct tensor *tensor, enum values values)
{
	const struct format *format = &formats[tensor->view.dtype];
	int64_t count = tensor->stored * (format->is_complex ? 2 : 1), patch_end = 0;
	enum values now = values;
	for (int64_t i = 0; i < count; i++) {
		if (values == VALUES_PATCHES && i == patch_end) {
			now = random_below(rng, VALUES_PATCHES);
			patch_end += 1 + random_below(rng, 1 + count / 2);
		}
		uint64_t bits = draw(rng, format, now, count);
		memcpy(tensor->storage + i * format->size, &bits, format->size);
	}
}

struct tcgd_digest digest_of(const struct tcgd_view *view, unsigned parts)
{
	struct tcgd_digest digest = { 0 };
	tcgd_digest_compute(view, parts, &digest);
	return digest;
}

bool same_bytes(const void *a, const void *b, size_t size)
{
	return memcmp(a, b, size) == 0;
}

bool is_near(double got, long double want, long double error)
{
	if (isnan(got) || isnan(want))
		return isnan(got) && isnan(want);
	return got == (double)want || fabsl(got - want) <= error + fabsl(want) * DBL_EPSILON + DBL_TRUE_MIN;
}
