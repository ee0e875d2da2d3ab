/*
 *   layout/STEP.ATTEMPT           how many ranks have sent the step; the last removes its keys
 *   layout/STEP.ATTEMPT/RANK      the size of that rank's pieces
 *   layout/STEP.ATTEMPT/RANK/N    their Nth slice
 *
 * The history is stored as the pieces of one more rank would be.
 */
#include "runtime/probe/ranks/parcel.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A TCPStore refuses a value of more than 8 MiB. */
#define SLICE ((size_t)4 << 20)

struct key {
	char text[96];
};

/** A rank or slice of -1 ends the key before it. */
static struct key key_of(int64_t step, int attempt, int rank, int64_t slice)
{
	struct key key;
	int length = snprintf(key.text, sizeof(key.text), "layout/%" PRId64 ".%d", step, attempt);
	if (rank >= 0)
		length += snprintf(key.text + length, sizeof(key.text) - (size_t)length, "/%d", rank);
	if (slice >= 0)
		snprintf(key.text + length, sizeof(key.text) - (size_t)length, "/%" PRId64, slice);
	return key;
}

void tcgd_parcels_free(struct parcel *parcels)
{
	for (struct parcel *parcel; (parcel = parcels);) {
		parcels = parcel->next;
		tcgd_step_clear(&parcel->ranks);
		free(parcel->history);
		free(parcel);
	}
}

/** Write, read or remove one value. */
static bool move(tcgd_store *store, enum tcgd_store_op op, struct key key, void *data, size_t size)
{
	int64_t answer = store(op, key.text, data, op == TCGD_STORE_REMOVE ? 0 : size);
	return op == TCGD_STORE_READ ? answer == (int64_t)size : answer >= 0;
}

static bool move_block(tcgd_store *store, enum tcgd_store_op op, const struct parcel *parcel, int rank, char *block,
		       size_t size)
{
	bool moved = true;
	for (size_t at = 0; moved && at < size; at += SLICE)
		moved = move(store, op, key_of(parcel->step, parcel->attempt, rank, (int64_t)(at / SLICE)), block + at,
			     size - at < SLICE ? size - at : SLICE);
	return moved && move(store, op, key_of(parcel->step, parcel->attempt, rank, -1), &size, sizeof(size));
}

/** Take a block out of the store, with a null byte after it. @return NULL if there is none. */
static char *take_block(tcgd_store *store, const struct parcel *parcel, int rank, size_t *size)
{
	bool exists =
		move(store, TCGD_STORE_READ, key_of(parcel->step, parcel->attempt, rank, -1), size, sizeof(*size));
	char *block = exists && *size < SIZE_MAX ? calloc(*size + 1, 1) : NULL;
	if (block && move_block(store, TCGD_STORE_READ, parcel, rank, block, *size) &&
	    move_block(store, TCGD_STORE_REMOVE, parcel, rank, block, *size))
		return block;
	free(block);
	return NULL;
}

static bool collect(tcgd_store *store, struct parcel *parcel, int rank)
{
	size_t size = 0;
	TCGD_AUTO_FREE char *block = take_block(store, parcel, rank, &size);
	return block && tcgd_pieces_unpack(&parcel->ranks.ranks[rank], block, size);
}

enum parcel_fate tcgd_parcel_send(tcgd_store *store, int rank, struct parcel *parcel)
{
	struct key count = key_of(parcel->step, parcel->attempt, -1, -1);
	int world = parcel->ranks.world;
	size_t size;
	TCGD_AUTO_FREE char *block = tcgd_pieces_pack(&parcel->ranks.ranks[rank], &size);
	bool sent = block && move_block(store, TCGD_STORE_OFFER, parcel, rank, block, size) &&
		    (!parcel->history ||
		     move_block(store, TCGD_STORE_OFFER, parcel, world, parcel->history, strlen(parcel->history)));
	int64_t place = sent ? store(TCGD_STORE_COUNT, count.text, NULL, 0) : -1;
	if (place != world)
		return place < 0 ? PARCEL_LOST : PARCEL_LEFT;
	bool whole = true;
	for (int other = 0; whole && other < world; other++)
		whole = other == rank ? move_block(store, TCGD_STORE_REMOVE, parcel, rank, block, size)
				      : collect(store, parcel, other);
	free(parcel->history);
	parcel->history = take_block(store, parcel, world, &size);
	store(TCGD_STORE_REMOVE, count.text, NULL, 0);
	return whole ? PARCEL_COMPLETE : PARCEL_LOST;
}

bool tcgd_parcel_is_awaited(tcgd_store *store, int64_t step, int attempt)
{
	char digit;
	return store(TCGD_STORE_READ, key_of(step, attempt, -1, -1).text, &digit, 1) != 0;
}
