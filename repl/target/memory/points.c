#include "repl/target/memory/points.h"

#include <string.h>

void stored_points_clear(struct stored_points *points)
{
	for (size_t i = 0; i < points->count; i++)
		free(points->items[i].bytes);
	free(points->items);
	free(points->bundle);
	free(points->part);
	*points = (struct stored_points){ 0 };
}

/** @return The bytes, from the earlier copy if there is one; or NULL if the slot is empty or is being written. */
static char *read_slot(struct stored_points *old, const struct tcgd_board *board, const struct tcgd_memory_slot *slot,
		       struct stored_point *point)
{
	*point = (struct stored_point){ .serial = atomic_load(&slot->serial), .size = slot->size };
	for (size_t i = 0; i < old->count; i++) {
		if (old->items[i].serial == point->serial) {
			*point = old->items[i];
			old->items[i].bytes = NULL;
			return point->bytes;
		}
	}
	const void *shared = point->serial ? tcgd_board_span(board, slot->offset, point->size) : NULL;
	char *bytes = shared ? malloc(point->size + 1) : NULL;
	if (bytes)
		memcpy(bytes, shared, point->size);
	atomic_thread_fence(memory_order_acquire);
	if (atomic_load(&slot->serial) == point->serial)
		return point->bytes = bytes;
	free(bytes);
	return NULL;
}

static int compare_serials(const void *a, const void *b)
{
	uint64_t first = ((const struct stored_point *)a)->serial, second = ((const struct stored_point *)b)->serial;
	return (first > second) - (first < second);
}

struct tcgd_error *stored_points_read_board(struct stored_points *points, const struct tcgd_board *board)
{
	struct stored_points read = { .items = calloc(TCGD_MEMORY_SLOTS, sizeof(*read.items)) };
	if (!read.items)
		return tcgd_error_memory();
	/* The first slot's point is of use only until the next one. */
	for (size_t i = TCGD_MEMORY_SLOTS, newest = 0; i--;) {
		const struct tcgd_memory_slot *slot = &board->header->memory[i];
		if ((i || slot->serial > newest) && read_slot(points, board, slot, &read.items[read.count])) {
			newest = read.items[read.count].serial > newest ? read.items[read.count].serial : newest;
			read.count++;
		}
	}
	qsort(read.items, read.count, sizeof(*read.items), compare_serials);
	stored_points_clear(points);
	*points = read;
	return NULL;
}

struct tcgd_error *stored_points_add(struct stored_points *points, const char *bundle, const char *part,
				     const json_t *record)
{
	if (!points->bundle && (!(points->bundle = realpath(bundle, NULL)) || !(points->part = strdup(part))))
		return tcgd_error_os("cannot open %s", bundle);
	struct stored_point *point = tcgd_array_extend(&points->items, points->count, sizeof(*point));
	if (!point)
		return tcgd_error_memory();
	if (tcgd_json_get_int(record, "bytes") < 0 ||
	    !tcgd_blob_parse(tcgd_json_get_text(record, "blob"), &point->blob))
		return tcgd_error_new("%s: the record of a memory point names no blob", bundle);
	point->size = (size_t)tcgd_json_get_int(record, "bytes");
	points->count++;
	return NULL;
}

struct tcgd_error *stored_points_load(const struct stored_points *points, size_t index, char **bytes)
{
	const struct stored_point *point = &points->items[index];
	if (point->bytes) {
		if (!(*bytes = malloc(point->size + 1)))
			return tcgd_error_memory();
		memcpy(*bytes, point->bytes, point->size);
		return NULL;
	}
	struct tcgd_reader *reader = NULL;
	void *blob = NULL;
	struct tcgd_error *error = tcgd_reader_open(points->bundle, points->part, &reader)
					   ?: tcgd_reader_blob(reader, &point->blob, point->size, &blob);
	tcgd_reader_close(reader);
	*bytes = blob;
	return error;
}

struct tcgd_error *stored_points_write(const struct stored_points *points, struct tcgd_writer *writer)
{
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < points->count; i++) {
		TCGD_AUTO_FREE char *bytes = NULL;
		error = stored_points_load(points, i, &bytes)
				?: tcgd_writer_memory(writer, bytes, points->items[i].size);
	}
	return error;
}
