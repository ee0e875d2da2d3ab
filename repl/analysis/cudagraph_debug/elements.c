/* The element test of torch-cudagraph-debug, which is torch.isclose() in the promoted dtype. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/element.h"
#include "kernels/isa.h"
#include "repl/analysis/cudagraph_debug/compare.h"

/* The fast path takes so many elements at a time, or leaves all of them to the plain one. */
#define BLOCK 1024

struct test {
	int reference_dtype, candidate_dtype, common;
	const struct bundle_options *options;
	bool bitwise;
	double rtol, atol; /* as the arithmetic has them */
	double share;      /* of each element */
	struct bundle_tally *tally;
};

/** Among integers it does not matter which one is chosen, since each promotion is exact. */
static int promote(int a, int b)
{
	if (a != b && a >= TCGD_FLOAT16 && a <= TCGD_BFLOAT16 && b >= TCGD_FLOAT16 && b <= TCGD_BFLOAT16)
		return TCGD_FLOAT32;
	return a > b ? a : b;
}

/** To the nearest value with so many bits, and so small a last place among the subnormals. */
static double round_short(float value, int bits, int least_place, double largest)
{
	int exponent;
	if (!isfinite(value))
		return value;
	frexpf(value, &exponent);
	int place = exponent - bits > least_place ? exponent - bits : least_place;
	double rounded = nearbyint(value * tcgd_pow2(-place)) * tcgd_pow2(place);
	return fabs(rounded) > largest ? copysignf(INFINITY, value) : rounded;
}

/** PyTorch reaches the short floats by way of float32. */
static double round_to(int dtype, double value)
{
	if (dtype == TCGD_FLOAT16)
		return round_short((float)value, 11, -24, 0x1.ffcp15);
	if (dtype == TCGD_BFLOAT16)
		return round_short((float)value, 8, -133, 0x1.fep127);
	return dtype == TCGD_FLOAT32 ? (float)value : value;
}

static double cast(const struct test *test, int dtype, const struct tcgd_element *element)
{
	if (!tcgd_element_is_exact(dtype) || test->common == TCGD_FLOAT64)
		return element->real;
	return round_to(test->common, (float)element->integer);
}

static bool is_close(const struct test *test, const struct tcgd_element *reference,
		     const struct tcgd_element *candidate)
{
	if (tcgd_element_is_exact(test->common))
		return reference->integer == candidate->integer;
	double r = cast(test, test->reference_dtype, reference), c = cast(test, test->candidate_dtype, candidate);
	if (r == c || test->options->exact)
		return r == c;
	double error = fabs(round_to(test->common, c - r));
	return isfinite(error) &&
	       error <= round_to(test->common, test->atol + fabs(round_to(test->common, test->rtol * r)));
}

static void add_errors(const struct test *test, const struct tcgd_element *reference,
		       const struct tcgd_element *candidate)
{
	struct bundle_tally *tally = test->tally;
	double error = fabs(candidate->real - reference->real), relative;
	if (tcgd_element_is_exact(test->common)) {
		uint64_t low = (uint64_t)reference->integer, high = (uint64_t)candidate->integer;
		uint64_t gap = reference->integer < candidate->integer ? high - low : low - high;
		tally->largest_integer = gap > tally->largest_integer ? gap : tally->largest_integer;
		tally->sum_integer += gap;
		relative = gap ? (double)((long double)gap / fabsl((long double)reference->integer)) : 0;
	} else {
		tally->not_finite |= !isfinite(error);
		tally->largest = error > tally->largest ? error : tally->largest;
		tally->sum += error;
		relative = reference->real != 0 ? error / fabs(reference->real) : error == 0 ? 0 : INFINITY;
	}
	tally->largest_relative = relative > tally->largest_relative ? relative : tally->largest_relative;
}

static void test_plainly(const struct test *test, const char *first, const char *second, int64_t start, int64_t count)
{
	int first_size = tcgd_element_size(test->reference_dtype),
	    second_size = tcgd_element_size(test->candidate_dtype);
	struct bundle_tally *tally = test->tally;
	for (int64_t i = 0; i < count; i++, first += first_size, second += second_size) {
		struct tcgd_element r = tcgd_element_load(test->reference_dtype, first),
				    c = tcgd_element_load(test->candidate_dtype, second);
		bool passes = test->bitwise ? tcgd_load_bits(first, first_size) == tcgd_load_bits(second, first_size)
					    : is_close(test, &r, &c);
		passes |= test->options->equal_nan && r.kind == TCGD_KIND_NAN && c.kind == TCGD_KIND_NAN;
		if (!passes && !tally->mismatches++) {
			tally->first = start + i;
			tally->reference_value = (struct tcgd_value){ .real = r.real, .integer = r.integer };
			tally->candidate_value = (struct tcgd_value){ .real = c.real, .integer = c.integer };
		}
		add_errors(test, &r, &c);
	}
}

#ifdef __x86_64__

#include <immintrin.h>

/* Without FMA, which would round unlike PyTorch. */
#define VECTORS __attribute__((target("avx2,f16c")))
#define INLINE static inline VECTORS __attribute__((always_inline))

INLINE __m256 load(int dtype, const char *data, int64_t index)
{
	if (dtype == TCGD_FLOAT32)
		return _mm256_loadu_ps((const float *)data + index);
	__m128i shorts = _mm_loadu_si128((const __m128i *)(data + 2 * index));
	return dtype == TCGD_FLOAT16 ? _mm256_cvtph_ps(shorts)
				     : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(shorts), 16));
}

INLINE __m256 rounded(int dtype, __m256 x)
{
	if (dtype != TCGD_BFLOAT16)
		return dtype == TCGD_FLOAT16 ? _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)) : x;
	__m256i bits = _mm256_castps_si256(x),
		odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
	bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
	return _mm256_castsi256_ps(_mm256_and_si256(bits, _mm256_set1_epi32(~0xffff)));
}

INLINE __m256 magnitude(__m256 x)
{
	return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x);
}

/** A bit for each of eight finite pairs that fails. */
INLINE int failures(int dtype, const struct test *test, __m256 r, __m256 c)
{
	if (test->bitwise)
		return 255 ^ _mm256_movemask_ps(_mm256_castsi256_ps(
				     _mm256_cmpeq_epi32(_mm256_castps_si256(r), _mm256_castps_si256(c))));
	__m256 relative = magnitude(rounded(dtype, _mm256_mul_ps(_mm256_set1_ps((float)test->rtol), r)));
	__m256 allowed = rounded(dtype, _mm256_add_ps(_mm256_set1_ps((float)test->atol), relative));
	__m256 error = magnitude(rounded(dtype, _mm256_sub_ps(c, r)));
	return _mm256_movemask_ps(_mm256_cmp_ps(error, _mm256_min_ps(allowed, _mm256_set1_ps(FLT_MAX)), _CMP_GT_OQ));
}

struct errors {
	__m256d largest, sum, relative;
};

/** The maximum passes over the NaN of 0 / 0, since that is its first operand. */
INLINE void add_four(struct errors *errors, __m128 r, __m128 c)
{
	__m256d sign = _mm256_set1_pd(-0.0), reference = _mm256_cvtps_pd(r);
	__m256d error = _mm256_andnot_pd(sign, _mm256_sub_pd(_mm256_cvtps_pd(c), reference));
	errors->largest = _mm256_max_pd(error, errors->largest);
	errors->sum = _mm256_add_pd(error, errors->sum);
	errors->relative = _mm256_max_pd(_mm256_div_pd(error, _mm256_andnot_pd(sign, reference)), errors->relative);
}

/** @return False, having added nothing, for a block with the first failure or with a value that is not finite. */
INLINE bool test_block_of(int dtype, const struct test *test, const char *first, const char *second)
{
	struct errors errors = { _mm256_setzero_pd(), _mm256_setzero_pd(), _mm256_setzero_pd() };
	struct bundle_tally *tally = test->tally;
	int64_t failed = 0;
	for (int64_t i = 0; i < BLOCK; i += 8) {
		__m256 r = load(dtype, first, i), c = load(dtype, second, i);
		failed += __builtin_popcount((unsigned)failures(dtype, test, r, c));
		add_four(&errors, _mm256_castps256_ps128(r), _mm256_castps256_ps128(c));
		add_four(&errors, _mm256_extractf128_ps(r, 1), _mm256_extractf128_ps(c, 1));
	}
	double sum = errors.sum[0] + errors.sum[1] + errors.sum[2] + errors.sum[3];
	if (!isfinite(sum) || (failed && !tally->mismatches))
		return false;
	tally->mismatches += failed;
	tally->sum += sum;
	for (int i = 0; i < 4; i++) {
		tally->largest = tcgd_greater(tally->largest, errors.largest[i]);
		tally->largest_relative = tcgd_greater(tally->largest_relative, errors.relative[i]);
	}
	return true;
}

static VECTORS bool test_block(const struct test *test, const char *first, const char *second)
{
	if (test->common == TCGD_FLOAT32)
		return test_block_of(TCGD_FLOAT32, test, first, second);
	return test->common == TCGD_FLOAT16 ? test_block_of(TCGD_FLOAT16, test, first, second)
					    : test_block_of(TCGD_BFLOAT16, test, first, second);
}

static bool test_quickly(const struct test *test, const char *first, const char *second)
{
	return test->reference_dtype == test->candidate_dtype && test->common >= TCGD_FLOAT16 &&
	       test->common <= TCGD_FLOAT32 && isfinite(test->rtol) && tcgd_isa_current() != &tcgd_isa_portable &&
	       test_block(test, first, second);
}

#else
#define test_quickly(test, first, second) false
#endif

static void test_chunk(void *context, const void *first, const void *second, int64_t start, int64_t count)
{
	const struct test *test = context;
	for (int64_t at = 0; at < count; at += BLOCK) {
		const char *a = (const char *)first + at * tcgd_element_size(test->reference_dtype);
		const char *b = (const char *)second + at * tcgd_element_size(test->candidate_dtype);
		if (count - at < BLOCK || !test_quickly(test, a, b))
			test_plainly(test, a, b, start + at, count - at < BLOCK ? count - at : BLOCK);
	}
	progress_add(test->options->progress, test->share * (double)count);
}

struct tcgd_error *bundle_tally(const struct tensor_entry *reference, const struct tensor_entry *candidate,
				const struct bundle_options *options, double share, struct bundle_tally *tally)
{
	int first = reference->observation.dtype, second = candidate->observation.dtype,
	    common = promote(first, second);
	struct test test = { .reference_dtype = first,
			     .candidate_dtype = second,
			     .common = common,
			     .options = options,
			     .bitwise = options->exact && first == second,
			     .rtol = common == TCGD_FLOAT64 ? options->rtol : (float)options->rtol,
			     .atol = round_to(common, options->atol),
			     .share = share / (double)reference->observation.digest.summary.numel,
			     .tally = tally };
	*tally = (struct bundle_tally){ .first = -1 };
	return tensor_values_walk(reference, candidate, test_chunk, &test);
}
