/* Checking each load and store of a running kernel. */
#ifndef SIM_ACCESS_H
#define SIM_ACCESS_H

#include <cuda.h>
#include <stdint.h>

struct span {
	uintptr_t start;
	size_t size;
};

/* The next kernel may touch its stacks, its argument, its own variables, and memory that is mapped for its context. */
void access_begin(CUcontext context, struct span stacks, struct span argument);

#endif
