/* Device memory and pinned memory, in sizes that are powers of two. None comes from PyTorch's allocator. */
#include <string.h>

#include "runtime/cuda/station.h"

#define LEAST_CLASS 8
/* The driver's own granularity. */
#define CHUNK_SIZE ((size_t)2 << 20)

static int class_of(size_t size)
{
	int rank = LEAST_CLASS;
	while (rank + 1 < TCGD_SIZE_CLASSES && (size_t)1 << rank < size)
		rank++;
	return rank;
}

struct tcgd_error *tcgd_block_pinned_large(struct tcgd_station *station, size_t size, struct tcgd_block *block)
{
	TCGD_VISIT(station);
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

static struct tcgd_error *take(struct tcgd_station *station, bool pinned, size_t size, struct tcgd_block *block)
{
	struct tcgd_arena *arena = pinned ? &station->pinned_arena : &station->device_arena;
	struct tcgd_block *rest = &arena->rest;
	int rank = class_of(size);
	size = (size_t)1 << rank;
	if (arena->spare_count[rank]) {
		*block = arena->spare[rank][--arena->spare_count[rank]];
		return NULL;
	}
	if (size >= CHUNK_SIZE)
		return pinned ? tcgd_block_pinned_large(station, size, block) : device_large(size, block);
	struct tcgd_error *error = rest->size >= size ? NULL
				   : pinned           ? tcgd_block_pinned_large(station, CHUNK_SIZE, rest)
						      : device_large(CHUNK_SIZE, rest);
	if (error)
		return error;
	*block = (struct tcgd_block){ rest->host, rest->device, size };
	*rest = (struct tcgd_block){ pinned ? rest->host + size : NULL, rest->device + size, rest->size - size };
	return NULL;
}

struct tcgd_error *tcgd_block_device(struct tcgd_station *station, size_t size, struct tcgd_block *block)
{
	TCGD_VISIT(station);
	struct tcgd_error *error = take(station, false, size, block);
	error = error ? error : TCGD_CU(MemsetD8Async, block->device, 0, block->size, station->stream);
	return error ? error : TCGD_CU(StreamSynchronize, station->stream);
}

struct tcgd_error *tcgd_block_pinned(struct tcgd_station *station, size_t size, struct tcgd_block *block)
{
	struct tcgd_error *error = take(station, true, size, block);
	if (!error && block->host)
		memset(block->host, 0, block->size);
	return error;
}

void tcgd_block_release(struct tcgd_station *station, struct tcgd_block *block)
{
	struct tcgd_arena *arena = block->host ? &station->pinned_arena : &station->device_arena;
	int rank = class_of(block->size);
	struct tcgd_block *slot =
		block->size ? tcgd_array_extend(&arena->spare[rank], arena->spare_count[rank], sizeof(*slot)) : NULL;
	if (slot) {
		*slot = *block;
		arena->spare_count[rank]++;
	}
	*block = (struct tcgd_block){ 0 };
}

struct tcgd_error *tcgd_block_upload(struct tcgd_station *station, const struct tcgd_block *block, const void *data,
				     size_t size)
{
	TCGD_VISIT(station);
	struct tcgd_error *error = TCGD_CU(MemcpyHtoDAsync, block->device, data, size, station->stream);
	return error ? error : TCGD_CU(StreamSynchronize, station->stream);
}
