/* Getting memory from the driver, with a time limit. */
#include <errno.h>

#include "runtime/cuda/job.h"
#include "runtime/cuda/timed_call.h"

/* Pinning takes time even on an idle device. */
#define LEAST_BYTES_PER_SECOND (256 << 20)

struct tcgd_allocation {
	const struct tcgd_gpu *gpu;
	bool pinned;
	struct tcgd_block block;
	struct tcgd_error *error;
	struct tcgd_timed_call call;
};

static void allocate(void *context)
{
	struct tcgd_allocation *allocation = context;
	void *host = NULL, *device = NULL;
	{
		TCGD_CONTEXT_GUARD(allocation->gpu);
		size_t size = allocation->block.size;
		if (!allocation->pinned)
			allocation->error = TCGD_CU(MemAlloc, &device, size);
		else if (!(allocation->error = TCGD_CU(MemHostAlloc, &host, size, CU_HOST_PORTABLE_MAPPED)))
			allocation->error = TCGD_CU(MemHostGetDevicePointer, &device, host, 0);
	}
	allocation->block.host = host;
	allocation->block.device = device;
}

struct tcgd_error *tcgd_block_allocate(struct tcgd_gpu *gpu, bool pinned, size_t size, struct tcgd_block *block)
{
	/* One that was given up on is taken over if it is what is asked for now. */
	struct tcgd_allocation *allocation = gpu->allocation;
	if (allocation && atomic_load(&allocation->call.is_done) &&
	    (allocation->error || allocation->pinned != pinned || allocation->block.size != size)) {
		tcgd_error_free(allocation->error);
		free(allocation);
		allocation = gpu->allocation = NULL;
	}
	if (!allocation) {
		if (!(allocation = gpu->allocation = calloc(1, sizeof(*allocation))))
			return tcgd_error_memory();
		*allocation = (struct tcgd_allocation){ .gpu = gpu, .pinned = pinned, .block.size = size };
		allocation->call = (struct tcgd_timed_call){ allocate, allocation, false };
		double limit = TCGD_STALL_SECONDS + (double)size / LEAST_BYTES_PER_SECOND;
		tcgd_timed_call_make(&allocation->call, gpu->is_open ? limit : 0);
	}
	struct tcgd_error *error = NULL;
	if (!atomic_load(&allocation->call.is_done) || allocation->pinned != pinned || allocation->block.size != size) {
		error = tcgd_error_numbered(tcgd_error_new("the driver does not answer"), ETIMEDOUT);
	} else {
		if (!(error = allocation->error))
			*block = allocation->block;
		free(allocation);
		gpu->allocation = NULL;
	}
	return error ? tcgd_error_wrap(error, "cannot %s %zu bytes%s", pinned ? "pin" : "allocate", size,
				       pinned ? "" : " on the device")
		     : NULL;
}
