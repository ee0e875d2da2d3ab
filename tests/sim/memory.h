/* Allocating device memory and pinning host memory. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include <cuda.h>

/* Free what a context owns, as its last release does. */
void memory_free_all(CUcontext context);

#endif
