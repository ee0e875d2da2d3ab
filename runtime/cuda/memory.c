/* Device memory and pinned memory, in sizes that are powers of two. None comes from PyTorch's allocator. */
#include <string.h>

#include "runtime/cuda/gpu.h"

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

struct tcgd_error *tcgd_block_pinned_large(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *block)
{
	TCGD_CONTEXT_GUARD(gpu);
	void *host, *device;
	struct tcgd_error *error;
	if ((error = TCGD_CU(MemHostAlloc, &host, size, CU_HOST_PORTABLE_MAPPED)) ||
	    (error = TCGD_CU(MemHostGetDevicePointer, &device, host, 0)))
		return tcgd_error_wrap(error, "cannot pin %zu bytes", size);
	*block = (struct tcgd_block){ host, device, size };
	return NULL;
}

static struct tcgd_error *device_large(size_t size, struct tcgd_block *block)
{
	void *device;
	struct tcgd_error *error = TCGD_CU(MemAlloc, &device, size);
	if (error)
		return tcgd_error_wrap(error, "cannot allocate %zu bytes on the device", size);
	*block = (struct tcgd_block){ NULL, device, size };
	return NULL;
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
		return pinned ? tcgd_block_pinned_large(gpu, size, block) : device_large(size, block);
	struct tcgd_error *error = rest->size >= size ? NULL
				   : pinned           ? tcgd_block_pinned_large(gpu, CHUNK_SIZE, rest)
						      : device_large(CHUNK_SIZE, rest);
	if (error)
		return error;
	*block = (struct tcgd_block){ rest->host, rest->device, size };
	*rest = (struct tcgd_block){ pinned ? rest->host + size : NULL, rest->device + size, rest->size - size };
	return NULL;
}

struct tcgd_error *tcgd_block_device(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *block)
{
	TCGD_CONTEXT_GUARD(gpu);
	struct tcgd_error *error = take(gpu, false, size, block);
	error = error ? error : TCGD_CU(MemsetD8Async, block->device, 0, block->size, gpu->stream);
	return error ? error : TCGD_CU(StreamSynchronize, gpu->stream);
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
	return error ? error : TCGD_CU(StreamSynchronize, gpu->stream);
}
