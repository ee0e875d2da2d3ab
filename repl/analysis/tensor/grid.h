/* A number for each probe and step, in memory that does not grow with the steps: the data of a layers-by-steps map. */
#pragma once

#include "repl/formats/tensor/tensor_set.h"

#define GRID_COLUMNS 100
/** The rows of a map that fits on one screen. */
#define GRID_ROWS 40

/** A cell keeps the last of these that it has been given. Each is one character in JSON. */
enum mark {
	MARK_EMPTY,
	MARK_SAME,
	MARK_FINE,
	MARK_UNSURE,
	MARK_BAD,
	MARK_BROKEN /* not finite, or without a size: of another shape, say */
};

#define MARK_CHARACTERS " =~?x!"

struct grid_row;

/** Start from all zeros, add every point, and then put values. */
struct grid {
	json_t *points; /* their places, by label */
	struct grid_point {
		const struct point_head *head;
		size_t arrival;
	} * order;
	size_t point_count, width;
	struct grid_row *rows, *by_key, *last, *start;
	size_t row_count, start_column;
	/* The pass that is being put: a forward call, a backward or an update. */
	uint64_t pass;
	const struct grid_row *pass_start;
	const struct tensor_run *run;
	size_t place;
};

/** A label that it has already is passed over. */
void grid_add_point(struct grid *grid, const struct point_head *head);
/** A point's place among all of them, by step. No point may be added afterwards. */
size_t grid_place(struct grid *grid, const struct point_head *head);
/** `value` may be NaN for none. Tensors come in the order of execution, which the rows keep. */
void grid_put(struct grid *grid, const struct tensor_entry *entry, size_t place, double value, enum mark mark);
/** Say that the last put is where it all started. */
void grid_mark_start(struct grid *grid, size_t place);
void grid_clear(struct grid *grid);

/**
 * At most `limit` (up to GRID_ROWS) "rows", each for neighbouring probes, with "layer", maybe "through", "phase",
 * "cells" and "marks"; "columns", each with its "first" and "last" label; and "start", with a "row" and a "column", if
 * that was marked.
 */
json_t *grid_map(const struct grid *grid, size_t limit);
/** For each column: "first", "last", the worst "mark", the "median" and "largest" value, and the latter's "probe". */
json_t *grid_columns(const struct grid *grid);
