/* The fixed-size record of an observation that rings and probe tables hold. Freestanding. */
#ifndef TCGD_KERNELS_SAMPLE_H
#define TCGD_KERNELS_SAMPLE_H

#include "kernels/digest.h"

#define TCGD_SAMPLE_DIMS 8

/** One observation, without its sketch. Dimensions beyond TCGD_SAMPLE_DIMS are merged into the last. */
struct tcgd_sample {
	uint64_t sequence; /* from 1, in the order of observation; 0 for none */
	int64_t step;
	int64_t replay; /* 0 outside a graph */
	uint32_t probe;
	int32_t call;
	uint16_t phase, dtype, ndim, flags;
	int64_t shape[TCGD_SAMPLE_DIMS];
	struct tcgd_summary summary;
};

#endif
