/* Each device's primary context, and each thread's stack of current ones. There are no other contexts. */
#ifndef SIM_CONTEXT_H
#define SIM_CONTEXT_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

struct CUctx_st {
	int device;
	unsigned references;
	bool held_by_runtime;
	/* A fault on the device. Every later call gives it, and queued work is dropped. */
	CUresult error;
	CUstream legacy;
	size_t memory_used;
};

/* The calling thread's, or NULL. */
CUcontext context_current(void);
/* Insist on a usable current context. The runtime API makes one current if need be. */
CUresult context_require(void);
/* Make a device current, as the runtime API does. */
CUresult context_select(int device);
/* NULL unless it is active. */
CUcontext context_of(int device);
CUresult device_check(int device);

#endif
