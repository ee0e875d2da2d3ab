#include "runtime/cuda/supplies.h"

#include <string.h>

#define FIRST_TRAY_SIZE ((size_t)16 << 20)
/* A cache line, so that the host and the device never write to the same one. */
#define TRAY_ALIGNMENT 128
#define PROBES_PER_BLOCK 256
#define PAST_SIZE ((1 + TCGD_DEVICE_SLICES) * sizeof(struct tcgd_past))

struct tcgd_tray {
	struct tcgd_tray *older;
	struct tcgd_block block;
	uint64_t head, tail;
};

struct tcgd_host_shelf {
	struct tcgd_host_shelf *older;
	struct tcgd_block bytes, header, head;
	uint64_t cleared, end; /* how many bytes have been cleared, and the furthest of them */
};

size_t tcgd_tray_size(const struct tcgd_tray *tray)
{
	return tray ? tray->block.size : 0;
}

bool tcgd_tray_take(struct tcgd_tray *tray, size_t size, struct tcgd_block *room)
{
	size = (size + TRAY_ALIGNMENT - 1) / TRAY_ALIGNMENT * TRAY_ALIGNMENT;
	if (!tray || size > tray->block.size)
		return false;
	uint64_t to_end = tray->block.size - tray->head % tray->block.size;
	uint64_t at = tray->head + (size > to_end ? to_end : 0), offset = at % tray->block.size;
	if (tray->tail == tray->head)
		tray->tail = at;
	if (at + size - tray->tail > tray->block.size)
		return false;
	tray->head = at + size;
	*room = (struct tcgd_block){ tray->block.host + offset, tray->block.device + offset, size };
	return true;
}

uint64_t tcgd_tray_head(const struct tcgd_tray *tray)
{
	return tray->head;
}

void tcgd_tray_clear(struct tcgd_tray *tray, uint64_t end)
{
	tray->tail = end;
}

struct tcgd_error *tcgd_tray_grow(struct tcgd_station *station, size_t least)
{
	size_t size = station->tray ? 2 * station->tray->block.size : FIRST_TRAY_SIZE;
	while (size < least + TRAY_ALIGNMENT)
		size *= 2;
	struct tcgd_tray *tray = calloc(1, sizeof(*tray));
	struct tcgd_error *error = tray ? tcgd_block_pinned_large(station, size, &tray->block) : tcgd_error_memory();
	if (error) {
		free(tray);
		return error;
	}
	tray->older = station->tray;
	station->tray = tray;
	return NULL;
}

const char *tcgd_shelf_at(const struct tcgd_host_shelf *shelf, uint64_t position)
{
	return shelf->bytes.host + position % shelf->bytes.size;
}

void tcgd_shelf_clear(struct tcgd_host_shelf *shelf, uint64_t from, uint64_t end)
{
	shelf->cleared += end - from;
	shelf->end = end > shelf->end ? end : shelf->end;
	if (shelf->cleared == shelf->end)
		__atomic_store_n(&((struct tcgd_shelf *)shelf->header.host)->tail, shelf->end, __ATOMIC_RELEASE);
}

/** It holds one tensor of the limit's size, and smaller ones beside it. */
static struct tcgd_error *provide_shelf(struct tcgd_station *station, size_t limit)
{
	limit = limit < TCGD_MAX_COPY ? limit : TCGD_MAX_COPY;
	limit = (limit + TCGD_DEVICE_TILE - 1) / TCGD_DEVICE_TILE * TCGD_DEVICE_TILE;
	size_t size = limit + limit / 4 + (size_t)16 * TCGD_DEVICE_TILE;
	struct tcgd_host_shelf *shelf = station->shelf;
	if (!shelf || shelf->bytes.size < size) {
		struct tcgd_error *error = (shelf = calloc(1, sizeof(*shelf))) ? NULL : tcgd_error_memory();
		if (error || (error = tcgd_block_pinned_large(station, size, &shelf->bytes)) ||
		    (error = tcgd_block_pinned(station, sizeof(struct tcgd_shelf), &shelf->header)) ||
		    (error = tcgd_block_device(station, sizeof(uint64_t), &shelf->head))) {
			free(shelf);
			return error;
		}
		*(struct tcgd_shelf *)shelf->header.host =
			(struct tcgd_shelf){ shelf->bytes.device, (void *)shelf->head.device, size, limit, 0 };
		shelf->older = station->shelf;
		station->shelf = shelf;
	}
	struct tcgd_shelf *header = (void *)shelf->header.host;
	if (header->limit != limit)
		__atomic_store_n(&header->limit, limit, __ATOMIC_RELAXED);
	return NULL;
}

/** Queued jobs keep the rules that they were given. */
static struct tcgd_error *provide_rules(struct tcgd_station *station, const struct tcgd_request *request)
{
	size_t size = request->rule_count * sizeof(*request->rules);
	if (station->rules_version == request->rules_version || !size)
		return NULL;
	if (!station->first)
		tcgd_block_release(station, &station->rules);
	station->rules = (struct tcgd_block){ 0 };
	station->rules_version = 0;
	struct tcgd_error *error = tcgd_block_device(station, size, &station->rules);
	if (!error && !(error = tcgd_block_upload(station, &station->rules, request->rules, size)))
		station->rules_version = request->rules_version;
	return error;
}

static struct tcgd_error *provide_past(struct tcgd_station *station, size_t number, struct tcgd_past **past)
{
	for (; station->past_count <= number / PROBES_PER_BLOCK; station->past_count++)
		if (!tcgd_array_extend(&station->pasts, station->past_count, sizeof(*station->pasts)))
			return tcgd_error_memory();
	struct tcgd_block *block = &station->pasts[number / PROBES_PER_BLOCK];
	struct tcgd_error *error = block->size ? NULL : tcgd_block_device(station, PROBES_PER_BLOCK * PAST_SIZE, block);
	if (!error)
		*past = (void *)(block->device + number % PROBES_PER_BLOCK * PAST_SIZE);
	return error;
}

struct tcgd_error *tcgd_supplies_provide(struct tcgd_station *station, const struct tcgd_request *request,
					 struct tcgd_order *order)
{
	struct tcgd_error *error;
	if (!order->rules && !order->sliced && !order->flags)
		return NULL;
	if ((error = provide_rules(station, request)) || (error = provide_shelf(station, request->evidence_bytes)))
		return error;
	order->table = (void *)station->rules.device;
	order->latch = (void *)station->latch.device;
	order->shelf = (void *)station->shelf->header.device;
	return request->past < 0 ? NULL : provide_past(station, (size_t)request->past, &order->past);
}
