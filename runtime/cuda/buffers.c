#include "runtime/cuda/buffers.h"

#define FIRST_STAGING_SIZE ((size_t)16 << 20)
/* A cache line, so that the host and the device never write to the same one. */
#define STAGING_ALIGNMENT 128
#define PROBES_PER_BLOCK 256
#define LAST_SEEN_SIZE ((1 + TCGD_DEVICE_SLICES) * sizeof(struct tcgd_last_seen))

struct tcgd_host_ring {
	struct tcgd_host_ring *older;
	struct tcgd_block bytes, header, head;
	uint64_t freed, end; /* how many bytes have been freed, and the furthest of them */
};

bool tcgd_staging_allocate(struct tcgd_staging *staging, size_t size, struct tcgd_block *space)
{
	size = (size + STAGING_ALIGNMENT - 1) / STAGING_ALIGNMENT * STAGING_ALIGNMENT;
	if (!staging || size > staging->block.size)
		return false;
	uint64_t to_end = staging->block.size - staging->head % staging->block.size;
	uint64_t at = staging->head + (size > to_end ? to_end : 0), offset = at % staging->block.size;
	if (staging->tail == staging->head)
		staging->tail = at;
	if (at + size - staging->tail > staging->block.size)
		return false;
	staging->head = at + size;
	*space = (struct tcgd_block){ staging->block.host + offset, staging->block.device + offset, size };
	return true;
}

struct tcgd_error *tcgd_staging_grow(struct tcgd_gpu *gpu, size_t least)
{
	size_t size = gpu->staging ? 2 * gpu->staging->block.size : FIRST_STAGING_SIZE;
	while (size < least + STAGING_ALIGNMENT)
		size *= 2;
	struct tcgd_staging *staging = calloc(1, sizeof(*staging));
	struct tcgd_error *error =
		staging ? tcgd_block_allocate(gpu, true, size, &staging->block) : tcgd_error_memory();
	if (error) {
		free(staging);
		return error;
	}
	staging->older = gpu->staging;
	gpu->staging = staging;
	return NULL;
}

const char *tcgd_ring_at(const struct tcgd_host_ring *ring, uint64_t position)
{
	return ring->bytes.host + position % ring->bytes.size;
}

void tcgd_ring_free(struct tcgd_host_ring *ring, uint64_t from, uint64_t end)
{
	ring->freed += end - from;
	ring->end = end > ring->end ? end : ring->end;
	if (ring->freed == ring->end)
		__atomic_store_n(&((struct tcgd_evidence_ring *)ring->header.host)->tail, ring->end, __ATOMIC_RELEASE);
}

/** It holds one tensor of the limit's size, and smaller ones beside it. */
static struct tcgd_error *provide_ring(struct tcgd_gpu *gpu, size_t limit)
{
	limit = limit < TCGD_MAX_COPY ? limit : TCGD_MAX_COPY;
	limit = (limit + TCGD_DEVICE_TILE - 1) / TCGD_DEVICE_TILE * TCGD_DEVICE_TILE;
	size_t size = limit + limit / 4 + (size_t)16 * TCGD_DEVICE_TILE;
	struct tcgd_host_ring *ring = gpu->ring;
	if (!ring || ring->bytes.size < size) {
		struct tcgd_error *error = (ring = calloc(1, sizeof(*ring))) ? NULL : tcgd_error_memory();
		if (error || (error = tcgd_block_allocate(gpu, true, size, &ring->bytes)) ||
		    (error = tcgd_block_pinned(gpu, sizeof(struct tcgd_evidence_ring), &ring->header)) ||
		    (error = tcgd_block_device(gpu, sizeof(uint64_t), &ring->head))) {
			free(ring);
			return error;
		}
		*(struct tcgd_evidence_ring *)ring->header.host =
			(struct tcgd_evidence_ring){ ring->bytes.device, (void *)ring->head.device, size, limit, 0 };
		ring->older = gpu->ring;
		gpu->ring = ring;
	}
	struct tcgd_evidence_ring *header = (void *)ring->header.host;
	if (header->limit != limit)
		__atomic_store_n(&header->limit, limit, __ATOMIC_RELAXED);
	return NULL;
}

/** Queued jobs keep the rules that they were given. */
static struct tcgd_error *provide_rules(struct tcgd_gpu *gpu, const struct tcgd_request *request)
{
	size_t size = request->rule_count * sizeof(*request->rules);
	if (gpu->rules_version == request->rules_version || !size)
		return NULL;
	if (!gpu->first)
		tcgd_block_release(gpu, &gpu->rules);
	gpu->rules = (struct tcgd_block){ 0 };
	gpu->rules_version = 0;
	struct tcgd_error *error = tcgd_block_device(gpu, size, &gpu->rules);
	if (!error && !(error = tcgd_block_upload(gpu, &gpu->rules, request->rules, size)))
		gpu->rules_version = request->rules_version;
	return error;
}

static struct tcgd_error *provide_last_seen(struct tcgd_gpu *gpu, size_t number, struct tcgd_last_seen **last_seen)
{
	for (; gpu->last_seen_count <= number / PROBES_PER_BLOCK; gpu->last_seen_count++)
		if (!tcgd_array_extend(&gpu->last_seen, gpu->last_seen_count, sizeof(*gpu->last_seen)))
			return tcgd_error_memory();
	struct tcgd_block *block = &gpu->last_seen[number / PROBES_PER_BLOCK];
	struct tcgd_error *error =
		block->size ? NULL : tcgd_block_device(gpu, PROBES_PER_BLOCK * LAST_SEEN_SIZE, block);
	if (!error)
		*last_seen = (void *)(block->device + number % PROBES_PER_BLOCK * LAST_SEEN_SIZE);
	return error;
}

struct tcgd_error *tcgd_buffers_provide(struct tcgd_gpu *gpu, const struct tcgd_request *request,
					struct tcgd_descriptor *desc)
{
	struct tcgd_error *error;
	if (!desc->rules && !desc->sliced && !desc->flags)
		return NULL;
	if ((error = provide_rules(gpu, request)) || (error = provide_ring(gpu, request->evidence_bytes)))
		return error;
	desc->table = (void *)gpu->rules.device;
	desc->keep_state = (void *)gpu->keep_state.device;
	desc->ring = (void *)gpu->ring->header.device;
	return request->last_seen < 0 ? NULL : provide_last_seen(gpu, (size_t)request->last_seen, &desc->last_seen);
}
