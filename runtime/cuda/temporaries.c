/* Device memory for the hooks' temporary tensors. Stream order makes a freed block safe to reuse on its stream. */
#include <errno.h>

#include "runtime/cuda/gpu.h"

/* Nothing is returned to the driver, so the total is limited to leave the memory to the program. */
#define MAX_TOTAL ((size_t)512 << 20)

struct tcgd_temporary {
	struct tcgd_block block;
	void *stream;
	uint64_t capture;
	bool in_use;
};

struct tcgd_error *tcgd_temporary_allocate(struct tcgd_gpu *gpu, void *stream, uint64_t capture, size_t size,
					   void **address)
{
	struct tcgd_temporary *best = NULL;
	*address = NULL;
	for (size_t i = 0; i < gpu->temporary_count; i++) {
		struct tcgd_temporary *temporary = &gpu->temporaries[i];
		if (!temporary->in_use && temporary->stream == stream && temporary->capture == capture &&
		    temporary->block.size >= size && (!best || temporary->block.size < best->block.size))
			best = temporary;
	}
	if (!best) {
		size_t cost = tcgd_block_cost(gpu, size);
		if (gpu->temporary_bytes + cost > MAX_TOTAL)
			return NULL;
		best = tcgd_array_extend(&gpu->temporaries, gpu->temporary_count, sizeof(*best));
		if (!best)
			return tcgd_error_memory();
		struct tcgd_error *error = tcgd_block_device_uninitialized(gpu, size, &best->block);
		if (error && tcgd_error_number(error) != ENOSPC)
			return error;
		if (error) {
			tcgd_error_free(error);
			return NULL;
		}
		gpu->temporary_bytes += cost;
		gpu->temporary_count++;
	}
	*best = (struct tcgd_temporary){ best->block, stream, capture, true };
	*address = best->block.device;
	return NULL;
}

void tcgd_temporary_free(struct tcgd_gpu *gpu, const void *address)
{
	for (size_t i = 0; i < gpu->temporary_count; i++)
		gpu->temporaries[i].in_use &= gpu->temporaries[i].block.device != address;
}

void tcgd_temporaries_clear(struct tcgd_gpu *gpu, uint64_t capture)
{
	size_t kept = 0;
	for (size_t i = 0; i < gpu->temporary_count; i++) {
		if (gpu->temporaries[i].capture == capture && !gpu->temporaries[i].in_use)
			tcgd_block_release(gpu, &gpu->temporaries[i].block);
		else
			gpu->temporaries[kept++] = gpu->temporaries[i];
	}
	gpu->temporary_count = kept;
}
