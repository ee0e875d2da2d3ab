/* Device memory and pinned memory, in sizes that are powers of two. None comes from PyTorch's allocator. */
#include <errno.h>
#include <string.h>

#include "runtime/cuda/job.h"

#define LEAST_CLASS 8
/* The driver's own granularity. */
#define CHUNK_SIZE ((size_t)2 << 20)

static int class_of(size_t size)
{
	int size_class = LEAST_CLASS;
	while (size_class + 1 < TCGD_SIZE_CLASSES && (size_t)1 << size_class < size)
		size_class++;
	return size_class;
}

size_t tcgd_block_cost(const struct tcgd_gpu *gpu, size_t size)
{
	return gpu->device_arena.free_count[class_of(size)] ? 0 : (size_t)1 << class_of(size);
}

static struct tcgd_error *take(struct tcgd_gpu *gpu, bool pinned, size_t size, struct tcgd_block *block)
{
	struct tcgd_arena *arena = pinned ? &gpu->pinned_arena : &gpu->device_arena;
	struct tcgd_block *rest = &arena->rest;
	int size_class = class_of(size);
	size = (size_t)1 << size_class;
	if (arena->free_count[size_class]) {
		*block = arena->free_list[size_class][--arena->free_count[size_class]];
		return NULL;
	}
	if (size >= CHUNK_SIZE)
		return tcgd_block_allocate(gpu, pinned, size, block);
	struct tcgd_error *error = rest->size >= size ? NULL : tcgd_block_allocate(gpu, pinned, CHUNK_SIZE, rest);
	if (error)
		return error;
	*block = (struct tcgd_block){ rest->host, rest->device, size };
	*rest = (struct tcgd_block){ pinned ? rest->host + size : NULL, rest->device + size, rest->size - size };
	return NULL;
}

/** Streams may share a queue in the hardware, so even this one can be behind a hung collective. */
static struct tcgd_error *await_own_stream(struct tcgd_gpu *gpu)
{
	if (!gpu->is_open)
		return TCGD_CU(StreamSynchronize, gpu->stream);
	return tcgd_stream_await(gpu, gpu->stream)
		       ? NULL
		       : tcgd_error_numbered(tcgd_error_new("the device does not answer"), ETIMEDOUT);
}

struct tcgd_error *tcgd_block_device_uninitialized(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *block)
{
	/* A released block may still have its zeros to come, and no more calls may pile up behind those. */
	struct tcgd_error *error = gpu->stalled ? await_own_stream(gpu) : NULL;
	return error ? error : take(gpu, false, size, block);
}

struct tcgd_error *tcgd_block_device(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *block)
{
	TCGD_CONTEXT_GUARD(gpu);
	struct tcgd_error *error = tcgd_block_device_uninitialized(gpu, size, block);
	if (error)
		return error;
	if ((error = TCGD_CU(MemsetD8Async, block->device, 0, block->size, gpu->stream)) ||
	    (error = await_own_stream(gpu)))
		tcgd_block_release(gpu, block);
	return error;
}

struct tcgd_error *tcgd_block_pinned(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *block)
{
	struct tcgd_error *error = take(gpu, true, size, block);
	if (!error && block->host)
		memset(block->host, 0, block->size);
	return error;
}

void tcgd_block_release(struct tcgd_gpu *gpu, struct tcgd_block *block)
{
	struct tcgd_arena *arena = block->host ? &gpu->pinned_arena : &gpu->device_arena;
	int size_class = class_of(block->size);
	struct tcgd_block *slot = block->size ? tcgd_array_extend(&arena->free_list[size_class],
								  arena->free_count[size_class], sizeof(*slot))
					      : NULL;
	if (slot) {
		*slot = *block;
		arena->free_count[size_class]++;
	}
	*block = (struct tcgd_block){ 0 };
}

struct tcgd_error *tcgd_block_upload(struct tcgd_gpu *gpu, const struct tcgd_block *block, const void *data,
				     size_t size)
{
	TCGD_CONTEXT_GUARD(gpu);
	struct tcgd_error *error = TCGD_CU(MemcpyHtoDAsync, block->device, data, size, gpu->stream);
	return error ? error : await_own_stream(gpu);
}
