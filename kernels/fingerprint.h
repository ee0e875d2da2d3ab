/*
 * The fingerprint. The elements, packed in logical order, are cut into blocks of 32 words of 8 bytes, and zeros fill
 * the last block. Every fourth word of a block belongs to one lane. Each lane is condensed by a cheap hash, then mixed
 * thoroughly with its position; the fingerprint is the sum of those terms, modulo 2^64.
 *
 * Freestanding. Fingerprints are stored in bundles, so nothing here may change; docs/digest.md is the specification.
 */
#ifndef TCGD_KERNELS_FINGERPRINT_H
#define TCGD_KERNELS_FINGERPRINT_H

#include "kernels/element.h"
#include "kernels/splitmix.h"

#define TCGD_FINGERPRINT_BLOCK_BYTES 256
#define TCGD_FINGERPRINT_LANES 4

/* Odd, so no two positions share a key. */
#define TCGD_FINGERPRINT_KEY_STEP 0x6a09e667f3bcc909ULL
/* Even, so each round is a bijection: bit n of the product depends only on lower bits of the word. */
#define TCGD_FINGERPRINT_FACTOR_1 0xbb67ae86U
#define TCGD_FINGERPRINT_FACTOR_2 0xa54ff53aU
#define TCGD_FINGERPRINT_FACTOR_3 0x9b05688eU

/**
 * What a word adds to its lane's sum. This is the NH hash plus the salted word,
 * which makes it (high + 1) * (low + 2^32) - 2^32: a change to one half always shows, whatever the other holds.
 * A 32 by 32 bit product is the widest that both AVX2 and a GPU make in one instruction.
 */
TCGD_SHARED uint64_t tcgd_fingerprint_salted(uint64_t word, uint64_t salt)
{
	uint64_t low = (uint32_t)(word + salt), high = (uint32_t)((word >> 32) + (salt >> 32));
	return low * high + (high << 32 | low);
}

/** `slot` is the word's place in the block. */
TCGD_SHARED uint64_t tcgd_fingerprint_condense(uint64_t word, unsigned slot)
{
	return tcgd_fingerprint_salted(word, tcgd_splitmix(slot));
}

TCGD_SHARED uint64_t tcgd_fingerprint_key(uint64_t position)
{
	return (position + 1) * TCGD_FINGERPRINT_KEY_STEP;
}

TCGD_SHARED uint64_t tcgd_fingerprint_round(uint64_t x, uint32_t factor)
{
	return x ^ (x & 0xffffffffU) * factor;
}

/** A bijection of a lane's sum. `position` counts the lanes of all blocks. */
TCGD_SHARED uint64_t tcgd_fingerprint_term(uint64_t lane_sum, uint64_t position)
{
	uint64_t x = tcgd_fingerprint_round(lane_sum ^ tcgd_fingerprint_key(position), TCGD_FINGERPRINT_FACTOR_1);
	x = tcgd_fingerprint_round(x << 32 | x >> 32, TCGD_FINGERPRINT_FACTOR_2);
	return tcgd_fingerprint_round(x << 32 | x >> 32, TCGD_FINGERPRINT_FACTOR_3);
}

/** The sum of the terms of block number `index`, whose bytes are all at `block`. */
TCGD_SHARED uint64_t tcgd_fingerprint_block(const void *block, uint64_t index)
{
	uint64_t lane_sums[TCGD_FINGERPRINT_LANES] = { 0 }, sum = 0;
	TCGD_UNROLLED
	for (unsigned slot = 0; slot < TCGD_FINGERPRINT_BLOCK_BYTES / 8; slot++)
		lane_sums[slot % TCGD_FINGERPRINT_LANES] +=
			tcgd_fingerprint_condense(tcgd_load_bits((const char *)block + slot * 8, 8), slot);
	for (unsigned lane = 0; lane < TCGD_FINGERPRINT_LANES; lane++)
		sum += tcgd_fingerprint_term(lane_sums[lane], index * TCGD_FINGERPRINT_LANES + lane);
	return sum;
}

/** The fingerprint, from the sum of all terms. The length tells the zeros that fill the last block from real ones. */
TCGD_SHARED uint64_t tcgd_fingerprint_finish(uint64_t sum, int dtype, int64_t numel)
{
	return sum + (uint64_t)numel * (uint64_t)tcgd_element_size(dtype);
}

#endif
