/* The buffers that jobs use: for reports, for copied values, for the rules, and for probes' previous observations. */
#pragma once

#include "runtime/cuda/job.h"

/** A ring of pinned memory that the host allocates and frees in order. A null one has no space. */
struct tcgd_staging {
	struct tcgd_staging *older;
	struct tcgd_block block;
	uint64_t head, tail; /* the positions after the last allocation, and after the last that was freed */
};

bool tcgd_staging_allocate(struct tcgd_staging *staging, size_t size, struct tcgd_block *space);
/** Replace it by a larger one. The old one stays valid for the jobs that use it. */
struct tcgd_error *tcgd_staging_grow(struct tcgd_gpu *gpu, size_t least);

/* The evidence ring is pinned memory that kernels reserve, and that the host frees in any order. */

const char *tcgd_ring_at(const struct tcgd_host_ring *ring, uint64_t position);
void tcgd_ring_free(struct tcgd_host_ring *ring, uint64_t from, uint64_t end);

/** Fill in a descriptor's `table`, `keep_state`, `ring` and `last_seen`, as far as the request needs them. */
struct tcgd_error *tcgd_buffers_provide(struct tcgd_gpu *gpu, const struct tcgd_request *request,
					struct tcgd_descriptor *desc);
