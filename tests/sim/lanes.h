/* Running a natively compiled kernel: block by block, with a fiber for each thread. Shared with the kernels' C++. */
#ifndef SIM_LANES_H
#define SIM_LANES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NATIVE_BLOCK_THREADS 256

struct native_kernel {
	const char *name;
	size_t argument_size;
	void (*run)(const void *argument);
	/* Whether the host polls for its results, so that it must fence all its stores to host memory but one. */
	int polled;
};

/* It ends with a NULL name. */
extern const struct native_kernel native_kernels[];

struct CUctx_st;

/* Gives 0, or the CUresult of the fault that ended the kernel. */
int lanes_run(const struct native_kernel *kernel, const void *argument, unsigned blocks, unsigned threads,
	      struct CUctx_st *context);

/* The rest is for the running thread. */

struct lane_index {
	unsigned x;
};

extern struct lane_index threadIdx, blockIdx, blockDim, gridDim;

/* Wait for the whole block, which must be at the same line. Gives the number of threads whose vote was not 0. */
int lane_barrier(int line, int vote);
/* Wait for the whole warp, which must be in the same kind of operation. Gives each lane's value. */
const uint64_t *lane_exchange(int kind, unsigned mask, uint64_t value);
void lane_fence(int system);
/* Check the address of an atomic operation, which is about to happen. */
void lane_atomic(const void *address, size_t size);
/* End the kernel with a CUresult. */
void lane_fault(int code, const char *format, ...) __attribute__((noreturn, format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
