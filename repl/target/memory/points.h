/* A process's points of the allocator's state, as the bytes that it wrote. repl/formats reads them. */
#pragma once

#include "runtime/board/board.h"
#include "runtime/bundle/bundle.h"

struct stored_point {
	uint64_t serial; /* on the board */
	size_t size;
	char *bytes; /* null if they are still in a bundle, as: */
	struct tcgd_blob_id blob;
};

/** Start from all zeros. */
struct stored_points {
	struct stored_point *items; /* oldest first */
	size_t count;
	char *bundle, *part; /* that has the blobs */
};

void stored_points_clear(struct stored_points *points);
/** Make them the ones that are on a board now. */
struct tcgd_error *stored_points_read_board(struct stored_points *points, const struct tcgd_board *board);
/** Add one from the value of a state record's key "memory". */
struct tcgd_error *stored_points_add(struct stored_points *points, const char *bundle, const char *part,
				     const json_t *record);
/** A copy of one's bytes. The caller frees it. */
struct tcgd_error *stored_points_load(const struct stored_points *points, size_t index, char **bytes);
struct tcgd_error *stored_points_write(const struct stored_points *points, struct tcgd_writer *writer);
