/* Where in a tensor the bad values are, or those that differ from a reference. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "repl/analysis/tensor/pictures.h"

#define MAX_RUNS 16
#define WORST_LISTED 8

/** For each dimension, which of the selected indices have a marked element. */
struct axes {
	const struct tcgd_window *window;
	unsigned char *marks[TCGD_MAX_DIMS];
	int64_t count;
};

static void axes_clear(struct axes *axes)
{
	for (int i = 0; i < TCGD_MAX_DIMS; i++)
		free(axes->marks[i]);
}

static bool axes_mark(struct axes *axes, int64_t place)
{
	axes->count++;
	for (int i = axes->window->ndim - 1; i >= 0; i--) {
		int64_t count = axes->window->ranges[i].count;
		if (!axes->marks[i] && !(axes->marks[i] = calloc((size_t)count, 1)))
			return false;
		axes->marks[i][place % count] = 1;
		place /= count;
	}
	return true;
}

/** The marked indices of one dimension, as runs of [first, last] in the whole tensor. */
static json_t *axis_json(const struct tcgd_range *range, const unsigned char *marks)
{
	json_t *runs = json_array(), *open = NULL;
	json_int_t count = 0;
	for (int64_t i = 0; marks && i < range->count; i++) {
		json_int_t index = range->start + i * range->step;
		count += marks[i];
		if (!marks[i] || range->step != 1)
			open = NULL;
		if (open)
			json_integer_set(json_array_get(open, 1), index);
		else if (marks[i] && json_array_size(runs) < MAX_RUNS)
			json_array_append_new(runs, open = json_pack("[II]", index, index));
	}
	return json_pack("{sI sI so}", "count", count, "of", (json_int_t)range->count, "runs", runs);
}

static json_t *axes_json(const struct axes *axes)
{
	json_t *json = json_array();
	for (int i = 0; axes->count && i < axes->window->ndim; i++)
		json_array_append_new(json, axis_json(&axes->window->ranges[i], axes->marks[i]));
	return json;
}

struct pair {
	struct tcgd_value now, was;
	bool differs; /* in its bits */
	double error; /* NaN or Inf where it differs and either side is not finite */
};

static const char *bytes_at(const struct evidence *evidence, int64_t index)
{
	return (const char *)evidence->view.data +
	       (size_t)(index - evidence->start) * tcgd_dtype_size(evidence->view.dtype);
}

static bool is_same(double a, double b)
{
	return a == b || (isnan(a) && isnan(b));
}

/** `pair->now` is given. @return False if the reference's element was not kept. */
static bool pair_up(const struct evidence *actual, const struct evidence *reference, int64_t index, struct pair *pair)
{
	int dtype = actual->view.dtype;
	if (!evidence_get(reference, index, &pair->was))
		return false;
	if (dtype == reference->view.dtype)
		pair->differs =
			memcmp(bytes_at(actual, index), bytes_at(reference, index), tcgd_dtype_size(dtype)) != 0;
	else
		pair->differs = !is_same(pair->now.real, pair->was.real) || !is_same(pair->now.imag, pair->was.imag);
	pair->error = pair->differs ? hypot(pair->now.real - pair->was.real, pair->now.imag - pair->was.imag) : 0;
	if (tcgd_dtype_is_exact(dtype) && dtype == reference->view.dtype) {
		uint64_t now = (uint64_t)pair->now.integer, was = (uint64_t)pair->was.integer;
		bool greater = dtype == TCGD_UINT64 ? now > was : pair->now.integer > pair->was.integer;
		pair->error = (double)(greater ? now - was : was - now);
	}
	return true;
}

/** A cell shows NaN before +Inf, that before -Inf, and that before the largest magnitude. */
static int severity(double x)
{
	return isnan(x) ? 3 : x == INFINITY ? 2 : x == -INFINITY;
}

struct cell {
	bool seen;
	double worst;
};

static json_t *grid_json(const struct selection *selection, const struct cell *cells, int64_t rows, int64_t columns,
			 int64_t elements_per_row)
{
	json_t *grid = json_array();
	for (int64_t row = 0; row < rows; row++) {
		json_t *line = json_array();
		for (const struct cell *cell = cells + row * columns; cell < cells + (row + 1) * columns; cell++)
			json_array_append_new(line, cell->seen ? tcgd_json_real(cell->worst) : json_null());
		json_array_append_new(grid, json_pack("{sI so}", "index",
						      (json_int_t)selection_locate(selection, row * elements_per_row),
						      "cells", line));
	}
	return grid;
}

json_t *heatmap_make(const struct selection *selection, const struct evidence *reference, int most_rows,
		     int most_columns)
{
	const struct tcgd_window *window = &selection->window;
	int last = window->ndim - 1;
	while (last >= 0 && window->ranges[last].count == 1)
		last--;
	int64_t width = last >= 0 && selection->count ? window->ranges[last].count : 1,
		height = selection->count / width;
	int64_t cell_rows = height ? howmany(height, most_rows) : 1, cell_columns = howmany(width, most_columns);
	int64_t rows = howmany(height, cell_rows), columns = howmany(width, cell_columns), seen = 0;
	TCGD_AUTO_FREE struct cell *cells = calloc((size_t)(rows * columns) + 1, sizeof(*cells));
	TCGD_CLEANUP(axes_clear) struct axes axes = { .window = window };
	struct pair pair;
	if (!cells)
		return NULL;
	for (int64_t place = -1, index; selection_next(selection, &place, &index, &pair.now);) {
		if (reference && !pair_up(&selection->evidence, reference, index, &pair))
			continue;
		double x = reference ? pair.error : value_as_real(pair.now, selection->evidence.view.dtype);
		x = isfinite(x) ? fabs(x) : x;
		struct cell *cell = &cells[place / width / cell_rows * columns + place % width / cell_columns];
		if (!cell->seen || severity(x) > severity(cell->worst) || (!severity(cell->worst) && x > cell->worst))
			*cell = (struct cell){ true, x };
		seen++;
		if ((reference ? pair.differs : severity(x) > 0) && !axes_mark(&axes, place))
			return NULL;
	}
	json_t *json = selection_describe(selection);
	json_object_update_new(json, json_pack("{sb so so sI sI sI so sI sI}", "diff", reference != NULL, "rows",
					       grid_json(selection, cells, rows, columns, cell_rows * width), "across",
					       tcgd_json_optional(last), "cell_rows", (json_int_t)cell_rows,
					       "cell_columns", (json_int_t)cell_columns, "bad_count",
					       (json_int_t)axes.count, "axes", axes_json(&axes), "seen",
					       (json_int_t)seen, "selected", (json_int_t)selection->count));
	return json;
}

struct worst {
	int64_t index;
	struct pair pair;
};

static bool is_worse(double a, double b)
{
	return isnan(a) ? !isnan(b) : a > b;
}

/** Keep the list in falling order of error. */
static void rank(struct worst *list, int64_t held, const struct worst *entry)
{
	int64_t place = held < WORST_LISTED ? held : WORST_LISTED;
	for (; place > 0 && is_worse(entry->pair.error, list[place - 1].pair.error); place--)
		if (place < WORST_LISTED)
			list[place] = list[place - 1];
	if (place < WORST_LISTED)
		list[place] = *entry;
}

json_t *diff_make(const struct selection *selection, const struct evidence *reference)
{
	TCGD_CLEANUP(axes_clear) struct axes axes = { .window = &selection->window };
	struct worst list[WORST_LISTED], entry;
	long double squared_errors = 0, squares = 0;
	double largest = 0;
	int64_t seen = 0, first = -1;
	for (int64_t place = -1; selection_next(selection, &place, &entry.index, &entry.pair.now);) {
		const struct pair *pair = &entry.pair;
		if (!pair_up(&selection->evidence, reference, entry.index, &entry.pair))
			continue;
		seen++;
		if (isfinite(pair->error) && isfinite(pair->was.real) && isfinite(pair->was.imag)) {
			squared_errors += (long double)pair->error * pair->error;
			squares += (long double)pair->was.real * pair->was.real +
				   (long double)pair->was.imag * pair->was.imag;
			largest = fmax(largest, pair->error);
		}
		if (!pair->differs)
			continue;
		first = first < 0 ? entry.index : first;
		rank(list, axes.count, &entry);
		if (!axes_mark(&axes, place))
			return NULL;
	}
	json_t *worst = json_array(), *json = selection_describe(selection);
	for (int64_t i = 0; i < axes.count && i < WORST_LISTED; i++)
		json_array_append_new(
			worst, json_pack("{sI so so so}", "index", (json_int_t)list[i].index, "value",
					 tcgd_value_json(list[i].pair.now, selection->evidence.view.dtype),
					 "reference_value", tcgd_value_json(list[i].pair.was, reference->view.dtype),
					 "error", tcgd_json_real(list[i].pair.error)));
	json_object_update_new(
		json,
		json_pack("{sb sI so so so so so sI sI}", "estimated", false, "bad_count", (json_int_t)axes.count,
			  "first_index", tcgd_json_optional(first), "max_abs_error", tcgd_json_real(largest), "rel_l2",
			  tcgd_json_real(squared_errors > 0 ? (double)sqrtl(squared_errors / squares) : 0), "worst",
			  worst, "axes", axes_json(&axes), "seen", (json_int_t)seen, "selected",
			  (json_int_t)selection->count));
	return json;
}
