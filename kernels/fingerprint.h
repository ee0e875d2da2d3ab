/*
 * The fingerprint: a sum, modulo 2^64, of one term for each 8-byte word of the elements packed in logical order.
 * Freestanding. Fingerprints are stored in bundles, so nothing here may change; docs/digest.md is the specification.
 */
#ifndef TCGD_KERNELS_FINGERPRINT_H
#define TCGD_KERNELS_FINGERPRINT_H

#include "kernels/element.h"

/* Odd, so no two positions share a key. */
#define TCGD_FINGERPRINT_KEY_STEP 0x6a09e667f3bcc909ULL
/* Even, so each round is a bijection: bit n of the product depends only on lower bits of the word. */
#define TCGD_FINGERPRINT_FACTOR_1 0xbb67ae86U
#define TCGD_FINGERPRINT_FACTOR_2 0xa54ff53aU
#define TCGD_FINGERPRINT_FACTOR_3 0x9b05688eU

TCGD_SHARED uint64_t tcgd_fingerprint_key(uint64_t position)
{
	return (position + 1) * TCGD_FINGERPRINT_KEY_STEP;
}

/* A 32 by 32 bit product is the widest that both AVX2 and a GPU make in one instruction. */
TCGD_SHARED uint64_t tcgd_fingerprint_round(uint64_t x, uint32_t factor)
{
	return x ^ (x & 0xffffffffU) * factor;
}

/** The term of the word at `position`. It is a bijection of the word, so a change within one word always shows. */
TCGD_SHARED uint64_t tcgd_fingerprint_term(uint64_t word, uint64_t position)
{
	uint64_t x = tcgd_fingerprint_round(word ^ tcgd_fingerprint_key(position), TCGD_FINGERPRINT_FACTOR_1);
	x = tcgd_fingerprint_round(x << 32 | x >> 32, TCGD_FINGERPRINT_FACTOR_2);
	return tcgd_fingerprint_round(x << 32 | x >> 32, TCGD_FINGERPRINT_FACTOR_3);
}

/** The fingerprint, from the sum of all terms. The length tells the zeros that pad the last word from real ones. */
TCGD_SHARED uint64_t tcgd_fingerprint_finish(uint64_t sum, int dtype, int64_t numel)
{
	return sum + (uint64_t)numel * (uint64_t)tcgd_element_size(dtype);
}

#endif
