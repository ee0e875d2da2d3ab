/* What the AVX2 loops share. On other processors this header, and so each avx2*.c, declares nothing. */
#ifndef TCGD_KERNELS_AVX2_H
#define TCGD_KERNELS_AVX2_H

#include "kernels/isa.h"

#ifdef __x86_64__

#include <immintrin.h>

/** Marks a function that may run only once tcgd_isa_avx2() has returned a set. */
#define TCGD_AVX2 __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt")))
#define TCGD_AVX2_INLINE TCGD_SPECIALISED TCGD_AVX2

/** Make the compiler form this value here. Else it regroups the terms of an unrolled loop's sums, and spills them. */
#define TCGD_AVX2_PIN(vector) __asm__("" : "+x"(vector))

/** The AVX2 set, ready for use, or NULL if this processor cannot run it. */
const struct tcgd_isa *tcgd_isa_avx2(void);

/* Its members. */
void tcgd_avx2_tally(const struct tcgd_strip *strip, struct tcgd_tally *tally);
void tcgd_avx2_digest(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest);
void tcgd_avx2_compare(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
		       const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison);
void tcgd_avx2_transpose(const struct tcgd_transpose *transpose);

/** Like tcgd_portable_values(), for whole sketch rows of any dtype and any values. */
void tcgd_avx2_values(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest);

TCGD_AVX2_INLINE __m256i tcgd_avx2_load(const void *at)
{
	return _mm256_loadu_si256(at);
}

TCGD_AVX2_INLINE void tcgd_avx2_prefetch(const char *at, int64_t ahead)
{
	/* The address may be outside the tensor, which is harmless here but undefined for a pointer. */
	__builtin_prefetch((const void *)((uintptr_t)at + ahead));
}

/** For each cache line of a sequential pass. The processor's own prefetcher stops at every page boundary. */
TCGD_AVX2_INLINE void tcgd_avx2_read_ahead(const char *at)
{
	tcgd_avx2_prefetch(at, 4096);
}

/** All ones in the elements of `size` bytes (up to 8) that have equal bits. */
TCGD_AVX2_INLINE __m256i tcgd_avx2_equal(int size, __m256i a, __m256i b)
{
	if (size == 1)
		return _mm256_cmpeq_epi8(a, b);
	if (size == 2)
		return _mm256_cmpeq_epi16(a, b);
	return size == 4 ? _mm256_cmpeq_epi32(a, b) : _mm256_cmpeq_epi64(a, b);
}

TCGD_AVX2_INLINE __m256d tcgd_avx2_abs(__m256d x)
{
	return _mm256_andnot_pd(_mm256_set1_pd(-0.0), x);
}

/** All ones in the finite lanes. */
TCGD_AVX2_INLINE __m256d tcgd_avx2_finite(__m256d x)
{
	return _mm256_cmp_pd(tcgd_avx2_abs(x), _mm256_set1_pd(TCGD_DOUBLE_MAX), _CMP_LE_OQ);
}

TCGD_AVX2_INLINE __m256d tcgd_avx2_low_doubles(__m256 x)
{
	return _mm256_cvtps_pd(_mm256_castps256_ps128(x));
}

TCGD_AVX2_INLINE __m256d tcgd_avx2_high_doubles(__m256 x)
{
	return _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
}

TCGD_AVX2_INLINE double tcgd_avx2_sum(__m256d x)
{
	return (x[0] + x[2]) + (x[1] + x[3]);
}

TCGD_AVX2_INLINE double tcgd_avx2_least(__m256d x)
{
	return tcgd_lesser(tcgd_lesser(x[0], x[2]), tcgd_lesser(x[1], x[3]));
}

TCGD_AVX2_INLINE double tcgd_avx2_greatest(__m256d x)
{
	return tcgd_greater(tcgd_greater(x[0], x[2]), tcgd_greater(x[1], x[3]));
}

TCGD_AVX2_INLINE uint64_t tcgd_avx2_sum_words(__m256i x)
{
	return (uint64_t)x[0] + (uint64_t)x[1] + (uint64_t)x[2] + (uint64_t)x[3];
}

#endif
#endif
