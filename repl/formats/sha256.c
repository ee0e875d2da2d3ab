#include "repl/formats/sha256.h"

#include <stdbool.h>
#include <stdio.h>

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

#define WITH_SHA __attribute__((target("sha,sse4.1")))

static const uint32_t constants[64] = {
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
	0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
	0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
	0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
	0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
	0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
	0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2
};

static bool has_instructions;

__attribute__((constructor)) static void find_instructions(void)
{
	unsigned a, b, c, d;
	has_instructions = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_SHA);
}

/** A hash's eight words as the instructions keep them, and the last 16 words of its schedule. */
struct lane {
	__m128i abef, cdgh, words[4];
};

static inline WITH_SHA __attribute__((always_inline)) void four_rounds(struct lane *lane, const uint8_t *block,
								       size_t i)
{
	const __m128i big_endian = _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203);
	__m128i *words = lane->words;
	if (i < 4) {
		words[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)block + i), big_endian);
	} else {
		__m128i last = words[(i + 3) % 4], sum = _mm_sha256msg1_epu32(words[i % 4], words[(i + 1) % 4]);
		sum = _mm_add_epi32(sum, _mm_alignr_epi8(last, words[(i + 2) % 4], 4));
		words[i % 4] = _mm_sha256msg2_epu32(sum, last);
	}
	__m128i input = _mm_add_epi32(words[i % 4], _mm_loadu_si128((const __m128i *)constants + i));
	lane->cdgh = _mm_sha256rnds2_epu32(lane->cdgh, lane->abef, input);
	lane->abef = _mm_sha256rnds2_epu32(lane->abef, lane->cdgh, _mm_shuffle_epi32(input, 0x0e));
}

static WITH_SHA struct lane lane_of(const struct sha256_ctx *hash)
{
	const int *word = (const int *)hash->state;
	return (struct lane){ .abef = _mm_set_epi32(word[0], word[1], word[4], word[5]),
			      .cdgh = _mm_set_epi32(word[2], word[3], word[6], word[7]) };
}

static WITH_SHA void store(struct sha256_ctx *hash, __m128i abef, __m128i cdgh, size_t blocks)
{
	_mm_storeu_si128((__m128i *)hash->state, _mm_shuffle_epi32(_mm_unpackhi_epi64(cdgh, abef), 0x1b));
	_mm_storeu_si128((__m128i *)hash->state + 1, _mm_shuffle_epi32(_mm_unpacklo_epi64(cdgh, abef), 0x1b));
	hash->count += blocks;
}

static WITH_SHA void compress_two(struct sha256_ctx *first, const uint8_t *first_bytes, struct sha256_ctx *second,
				  const uint8_t *second_bytes, size_t blocks)
{
	struct lane a = lane_of(first), b = lane_of(second);
	for (size_t at = 0; at < blocks * SHA256_BLOCK_SIZE; at += SHA256_BLOCK_SIZE) {
		const __m128i before[4] = { a.abef, a.cdgh, b.abef, b.cdgh };
#pragma GCC unroll 16
		for (size_t i = 0; i < 16; i++) {
			four_rounds(&a, first_bytes + at, i);
			four_rounds(&b, second_bytes + at, i);
		}
		a.abef = _mm_add_epi32(a.abef, before[0]);
		a.cdgh = _mm_add_epi32(a.cdgh, before[1]);
		b.abef = _mm_add_epi32(b.abef, before[2]);
		b.cdgh = _mm_add_epi32(b.cdgh, before[3]);
	}
	store(first, a.abef, a.cdgh, blocks);
	store(second, b.abef, b.cdgh, blocks);
}

#endif

void sha256_update_two(struct sha256_ctx *first, const void *first_bytes, struct sha256_ctx *second,
		       const void *second_bytes, size_t size)
{
	size_t done = 0;
#ifdef __x86_64__
	if (has_instructions && !first->index && !second->index) {
		compress_two(first, first_bytes, second, second_bytes, size / SHA256_BLOCK_SIZE);
		done = size - size % SHA256_BLOCK_SIZE;
	}
#endif
	sha256_update(first, size - done, (const uint8_t *)first_bytes + done);
	sha256_update(second, size - done, (const uint8_t *)second_bytes + done);
}

void sha256_finish(struct sha256_ctx *hash, char text[SHA256_TEXT_SIZE])
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	sha256_digest(hash, sizeof(digest), digest);
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(text + 2 * i, 3, "%02x", digest[i]);
}

void sha256_text(const void *bytes, size_t size, char text[SHA256_TEXT_SIZE])
{
	struct sha256_ctx hash;
	sha256_init(&hash);
	sha256_update(&hash, size, bytes);
	sha256_finish(&hash, text);
}
