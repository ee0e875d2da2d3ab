/*
 * Catching missing fences. Threads take turns here, so every store is seen at once; instead, each block's stores are
 * noted, and those that no fence has covered by its end may not be relied on.
 */
#ifndef SIM_ORDERING_H
#define SIM_ORDERING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void ordering_begin_kernel(void);
/* Gives the number of the block's stores to host memory that no system fence has covered. */
size_t ordering_end_block(void);

/* These are for device and pinned memory, and concern the running thread. */
void ordering_store(uintptr_t address, size_t size, bool to_host);
/* Whether another block of this launch wrote there, and did not follow that with a fence and then an atomic. */
bool ordering_is_unpublished(uintptr_t address, size_t size);
void ordering_atomic(void);
/* The whole block has passed a barrier. */
void ordering_barrier(void);

#endif
