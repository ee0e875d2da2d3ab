/* Decoding several elements at once with AVX2. For x86-64 only. */
#ifndef TCGD_KERNELS_AVX2_ELEMENT_H
#define TCGD_KERNELS_AVX2_ELEMENT_H

#include "kernels/avx2.h"

/** Whether tcgd_avx2_load_doubles() is exact for the strip: it is real, and 64-bit integers are below 2^51. */
TCGD_AVX2_INLINE bool tcgd_avx2_fits_doubles(const struct tcgd_strip *strip)
{
	if (strip->dtype != TCGD_INT64 && strip->dtype != TCGD_UINT64)
		return !tcgd_element_is_complex(strip->dtype);
	bool is_signed = strip->dtype == TCGD_INT64;
	__m256i bias = _mm256_set1_epi64x(is_signed ? 1LL << 51 : 0), bits = _mm256_setzero_si256();
	for (int64_t i = 0; i + 4 <= strip->count; i += 4)
		bits = _mm256_or_si256(bits, _mm256_add_epi64(tcgd_avx2_load(strip->data + i * 8), bias));
	return _mm256_testz_si256(bits, _mm256_set1_epi64x(is_signed ? -(1LL << 52) : -(1LL << 51)));
}

TCGD_AVX2_INLINE __m128i tcgd_avx2_load_4_bytes(const char *at)
{
	return _mm_cvtsi32_si128((int)tcgd_load_bits(at, 4));
}

TCGD_AVX2_INLINE __m128i tcgd_avx2_load_8_bytes(const char *at)
{
	return _mm_cvtsi64_si128((long long)tcgd_load_bits(at, 8));
}

/* Near 1.5 * 2^52, the low bits of a double count in ones. */
TCGD_AVX2_INLINE __m256d tcgd_avx2_doubles_of_int64(__m256i x)
{
	__m256d magic = _mm256_set1_pd(0x1.8p52);
	return _mm256_sub_pd(_mm256_castsi256_pd(_mm256_add_epi64(x, _mm256_castpd_si256(magic))), magic);
}

/* With its fields moved to those of a float16, it is 2^8 times too small, denormals included. */
TCGD_AVX2_INLINE __m256d tcgd_avx2_doubles_of_e4m3fn(__m128i bytes)
{
	__m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(bytes), 7), magnitude = _mm_set1_epi16(0x3f80);
	__m128i nan = _mm_cmpeq_epi16(_mm_and_si128(shifted, magnitude), magnitude);
	__m128i half = _mm_or_si128(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted), nan);
	return _mm256_cvtps_pd(_mm_mul_ps(_mm_cvtph_ps(half), _mm_set1_ps(256)));
}

/** Four elements of a strip that passes tcgd_avx2_fits_doubles(). */
TCGD_AVX2_INLINE __m256d tcgd_avx2_load_doubles(int dtype, const char *at)
{
	__m128i zero = _mm_setzero_si128();
	switch (dtype) {
	case TCGD_BOOL:
		return _mm256_cvtepi32_pd(
			_mm_cvtepu8_epi32(_mm_min_epu8(tcgd_avx2_load_4_bytes(at), _mm_set1_epi8(1))));
	case TCGD_UINT8:
		return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(tcgd_avx2_load_4_bytes(at)));
	case TCGD_INT8:
		return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(tcgd_avx2_load_4_bytes(at)));
	case TCGD_UINT16:
		return _mm256_cvtepi32_pd(_mm_cvtepu16_epi32(tcgd_avx2_load_8_bytes(at)));
	case TCGD_INT16:
		return _mm256_cvtepi32_pd(_mm_cvtepi16_epi32(tcgd_avx2_load_8_bytes(at)));
	case TCGD_UINT32:
		return tcgd_avx2_doubles_of_int64(_mm256_cvtepu32_epi64(_mm_loadu_si128((const void *)at)));
	case TCGD_INT32:
		return _mm256_cvtepi32_pd(_mm_loadu_si128((const void *)at));
	case TCGD_UINT64:
	case TCGD_INT64:
		return tcgd_avx2_doubles_of_int64(tcgd_avx2_load(at));
	case TCGD_FLOAT8_E4M3FN:
		return tcgd_avx2_doubles_of_e4m3fn(tcgd_avx2_load_4_bytes(at));
	case TCGD_FLOAT8_E5M2:
		return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_unpacklo_epi8(zero, tcgd_avx2_load_4_bytes(at))));
	case TCGD_FLOAT16:
		return _mm256_cvtps_pd(_mm_cvtph_ps(tcgd_avx2_load_8_bytes(at)));
	case TCGD_BFLOAT16:
		return _mm256_cvtps_pd(_mm_castsi128_ps(_mm_unpacklo_epi16(zero, tcgd_avx2_load_8_bytes(at))));
	case TCGD_FLOAT32:
		return _mm256_cvtps_pd(_mm_castsi128_ps(_mm_loadu_si128((const void *)at)));
	default:
		return _mm256_castsi256_pd(tcgd_avx2_load(at));
	}
}

#endif
