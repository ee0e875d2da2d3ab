/* The source of the pseudo-random constants in fingerprints and sketches. Freestanding. It may never change. */
#ifndef TCGD_KERNELS_SPLITMIX_H
#define TCGD_KERNELS_SPLITMIX_H

#include "kernels/types.h"

#define TCGD_SPLITMIX_STEP 0x9e3779b97f4a7c15ULL

/** Output number `index`, from 0, of the SplitMix64 generator seeded with 0. */
TCGD_SHARED uint64_t tcgd_splitmix(uint64_t index)
{
	uint64_t x = (index + 1) * TCGD_SPLITMIX_STEP;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

#endif
