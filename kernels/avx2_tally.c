/* Counting NaN and Inf with AVX2. */
#include "kernels/avx2.h"

#ifdef __x86_64__

enum {
	BLOCK_BYTES = 512, /* tested at once */
};

struct masks {
	__m256i exponent, carry, sign;
};

TCGD_AVX2_INLINE __m256i carries_of(const char *at, const struct masks *masks)
{
	return _mm256_add_epi64(_mm256_and_si256(tcgd_avx2_load(at), masks->exponent), masks->carry);
}

/* On AMD's processors, a loop as light as this loses a tenth of the bandwidth if it prefetches every line. */
TCGD_AVX2_INLINE bool all_finite(const char *block, const struct masks *masks, bool on_amd)
{
	__m256i carries = _mm256_setzero_si256();
	if (on_amd) {
		tcgd_avx2_read_ahead(block);
		TCGD_UNROLLED
		for (int at = 0; at < BLOCK_BYTES; at += 32)
			carries = _mm256_or_si256(carries, carries_of(block + at, masks));
	} else {
#pragma GCC unroll 2
		for (int at = 0; at < BLOCK_BYTES; at += 32) {
			if (at % 64 == 0)
				tcgd_avx2_read_ahead(block + at);
			carries = _mm256_or_si256(carries, carries_of(block + at, masks));
		}
	}
	return _mm256_testz_si256(carries, masks->sign);
}

/* How many elements of the block equal `pattern` in the bits of `mask`. */
TCGD_AVX2_INLINE int64_t count_matches(int size, const char *block, __m256i mask, __m256i pattern)
{
	__m256i bytes = _mm256_setzero_si256();
	TCGD_UNROLLED
	for (int at = 0; at < BLOCK_BYTES; at += 32)
		bytes = _mm256_sub_epi8(
			bytes, tcgd_avx2_equal(size, _mm256_and_si256(tcgd_avx2_load(block + at), mask), pattern));
	return (int64_t)(tcgd_avx2_sum_words(_mm256_sad_epu8(bytes, _mm256_setzero_si256())) / size);
}

/*
 * Masks put -Inf in half of the elements on every step, so this has to be fast too.
 * Returns false, having added nothing, if the block holds the first of some kind, whose index is needed.
 */
TCGD_AVX2_INLINE bool add_counts(int size, int dtype, const char *block, const struct masks *masks,
				 struct tcgd_tally *tally)
{
	__m256i all = _mm256_set1_epi8(-1), inf = masks->exponent;
	int64_t counts[TCGD_KIND_FINITE] = { [TCGD_KIND_NAN] = count_matches(size, block, inf, inf) };
	if (dtype != TCGD_FLOAT8_E4M3FN) {
		counts[TCGD_KIND_NEG_INF] = count_matches(size, block, all, _mm256_or_si256(inf, masks->sign));
		if (counts[TCGD_KIND_NEG_INF] < counts[TCGD_KIND_NAN])
			counts[TCGD_KIND_POS_INF] = count_matches(size, block, all, inf);
		counts[TCGD_KIND_NAN] -= counts[TCGD_KIND_NEG_INF] + counts[TCGD_KIND_POS_INF];
	}
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		if (counts[kind] && !tally->count[kind])
			return false;
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		tally->count[kind] += counts[kind];
	return true;
}

static TCGD_AVX2 __attribute__((noinline)) bool count_block(int dtype, const char *block, const struct masks *masks,
							    struct tcgd_tally *tally)
{
	if (tcgd_element_is_complex(dtype))
		return false;
	switch (tcgd_element_size(dtype)) {
	case 1:
		return add_counts(1, dtype, block, masks, tally);
	case 2:
		return add_counts(2, dtype, block, masks, tally);
	case 4:
		return add_counts(4, dtype, block, masks, tally);
	default:
		return add_counts(8, dtype, block, masks, tally);
	}
}

static void tally_slowly(const struct tcgd_strip *strip, int64_t at, struct tcgd_tally *tally)
{
	int size = tcgd_element_size(strip->dtype);
	struct tcgd_strip block = tcgd_strip_part(strip, at / size, BLOCK_BYTES / size);
	tcgd_portable_tally(&block, tally);
}

TCGD_AVX2 void tcgd_avx2_tally(const struct tcgd_strip *strip, struct tcgd_tally *tally)
{
	struct tcgd_float_masks words = tcgd_float_masks_of(strip->dtype);
	const struct masks masks = { _mm256_set1_epi64x(words.exponent), _mm256_set1_epi64x(words.carry),
				     _mm256_set1_epi64x(words.sign) };
	int64_t bytes = strip->count * tcgd_element_size(strip->dtype), at = 0;
	bool on_amd = __builtin_cpu_is("amd");
	for (; at + BLOCK_BYTES <= bytes; at += BLOCK_BYTES)
		if (!all_finite(strip->data + at, &masks, on_amd) &&
		    !count_block(strip->dtype, strip->data + at, &masks, tally))
			tally_slowly(strip, at, tally);
	if (at < bytes)
		tally_slowly(strip, at, tally);
}

#endif
