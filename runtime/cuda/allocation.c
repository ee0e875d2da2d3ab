/*
 * Getting memory from the driver. That may wait for all the work on the device, which in a hung collective is for good.
 * So once a hit may be waiting to be reported, the call is made on a short-lived thread, and waited for with a limit.
 */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "runtime/cuda/job.h"

/* Pinning takes time even on an idle device. */
#define LEAST_BYTES_PER_SECOND (256 << 20)

struct tcgd_allocation {
	const struct tcgd_gpu *gpu;
	bool pinned;
	struct tcgd_block block;
	struct tcgd_error *error;
	atomic_bool done;
};

static void *allocate(void *context)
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
	atomic_store(&allocation->done, true);
	return NULL;
}

/** The thread takes none of the program's signals. */
static bool start_thread(struct tcgd_allocation *allocation)
{
	sigset_t all, before;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	bool started = pthread_create(&thread, NULL, allocate, allocation) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (started)
		pthread_detach(thread);
	return started;
}

/** It calls no function of the driver, whose locks the thread may hold. */
static void await_thread(const struct tcgd_allocation *allocation)
{
	double left = TCGD_STALL_SECONDS + (double)allocation->block.size / LEAST_BYTES_PER_SECOND;
	while (left > 0 && !atomic_load(&allocation->done)) {
		double start = tcgd_now();
		nanosleep(&(struct timespec){ 0, TCGD_SLEEP_NANOSECONDS }, NULL);
		left -= fmin(tcgd_now() - start, TCGD_LONGEST_PAUSE);
	}
}

struct tcgd_error *tcgd_block_allocate(struct tcgd_gpu *gpu, bool pinned, size_t size, struct tcgd_block *block)
{
	/* One that was given up on is taken over if it is what is asked for now. */
	struct tcgd_allocation *allocation = gpu->allocation;
	if (allocation && atomic_load(&allocation->done) &&
	    (allocation->error || allocation->pinned != pinned || allocation->block.size != size)) {
		tcgd_error_free(allocation->error);
		free(allocation);
		allocation = gpu->allocation = NULL;
	}
	if (!allocation) {
		if (!(allocation = gpu->allocation = calloc(1, sizeof(*allocation))))
			return tcgd_error_memory();
		*allocation = (struct tcgd_allocation){ .gpu = gpu, .pinned = pinned, .block.size = size };
		/* The evidence ring comes with the first job that can have a hit. */
		if (gpu->ring && start_thread(allocation))
			await_thread(allocation);
		else
			allocate(allocation);
	}
	struct tcgd_error *error = NULL;
	if (!atomic_load(&allocation->done) || allocation->pinned != pinned || allocation->block.size != size) {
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
