#include "repl/analysis/tensor/grid.h"

#include <math.h>
#include <string.h>

#include "repl/formats/insist.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

#define MAX_DEPTH 12
#define START_WEIGHT 12
#define OPTIMIZER_WEIGHT 0.25

struct grid_row {
	UT_hash_handle hh;
	struct grid_row *next;
	struct grid_row *next_call; /* for the probe's next call within one pass */
	struct grid_row *latest;    /* in the probe's first row: the one that was last put, in the pass `pass` */
	uint64_t pass;
	const char *layer; /* the name by which it is grouped and shown; it follows the key */
	float values[GRID_COLUMNS];
	unsigned char marks[GRID_COLUMNS];
	char key[]; /* the phase's number and 1, or the next if that is not known; then the probe's name */
};

void grid_add_point(struct grid *grid, const struct point_head *head)
{
	grid->points = grid->points ?: json_object();
	if (json_object_get(grid->points, head->label))
		return;
	struct grid_point point = { head, grid->point_count };
	*APPEND(grid->order, grid->point_count) = point;
	json_object_set_new_nocheck(grid->points, head->label, json_integer(0));
}

static int by_step(const void *a, const void *b)
{
	const struct grid_point *first = a, *second = b;
	if (first->head->step != second->head->step)
		return first->head->step < second->head->step ? -1 : 1;
	return first->arrival < second->arrival ? -1 : 1;
}

size_t grid_place(struct grid *grid, const struct point_head *head)
{
	if (!grid->width) {
		grid->width = (grid->point_count + GRID_COLUMNS - 1) / GRID_COLUMNS;
		qsort(grid->order, grid->point_count, sizeof(*grid->order), by_step);
		for (size_t i = 0; i < grid->point_count; i++)
			json_integer_set(json_object_get(grid->points, grid->order[i].head->label), (json_int_t)i);
	}
	return (size_t)tcgd_json_get_int(grid->points, head->label);
}

static size_t column_count(const struct grid *grid)
{
	return grid->width ? (grid->point_count + grid->width - 1) / grid->width : 0;
}

/** A module that its caller does not own is shown under that caller, where it runs. */
static char *make_layer_name(const struct tensor_entry *entry)
{
	const struct tcgd_part_log *log = entry->observation.flags & TCGD_OBSERVED_IN_CONTEXT ? entry->run->log : NULL;
	const json_t *module = log ? json_array_get(log->modules, (size_t)entry->observation.caller) : NULL;
	const char *caller = tcgd_json_get_text(module, "path");
	size_t length;
	tcgd_name_role(entry->name, &length);
	if (!*caller || tcgd_name_within(entry->name, caller))
		return strdup(entry->name);
	const char *dot = memrchr(entry->name, '.', length);
	return tcgd_text_format("%s.%s", caller, dot ? dot + 1 : entry->name);
}

/** Add a row after the last that was put: for the call after that of `previous`, or else for the first. */
static struct grid_row *add_row(struct grid *grid, const char *key, const struct tensor_entry *entry,
				struct grid_row *previous)
{
	TCGD_AUTO_FREE char *layer = make_layer_name(entry);
	struct grid_row *row = insist(calloc(1, sizeof(*row) + strlen(key) + strlen(layer) + 2));
	row->layer = memcpy(stpcpy(row->key, key) + 1, layer, strlen(layer) + 1);
	if (previous)
		previous->next_call = row;
	else
		HASH_ADD_STR(grid->by_key, key, row);
	if (!previous && !row->hh.tbl)
		end_for_lack_of_memory();
	for (size_t i = 0; i < GRID_COLUMNS; i++)
		row->values[i] = NAN;
	struct grid_row **link = grid->last ? &grid->last->next : &grid->rows;
	row->next = *link;
	grid->row_count++;
	return *link = row;
}

/** A probe has a row for each of its calls within a pass, and later passes go through the same rows again. */
static struct grid_row *find_row(struct grid *grid, const struct tensor_entry *entry, size_t place)
{
	const struct tcgd_observation *observation = &entry->observation;
	int phase = entry->run->source <= SOURCE_DUMP ? observation->phase : TCGD_PHASE_COUNT;
	TCGD_AUTO_FREE char *key = tcgd_text_format("%c%s", 1 + phase, entry->name);
	struct grid_row *first = NULL;
	HASH_FIND_STR(grid->by_key, key, first);
	bool repeats = first && first->pass == grid->pass;
	if (!grid->last || grid->last->key[0] != key[0] || place != grid->place || entry->run != grid->run ||
	    (repeats && (first == grid->pass_start || observation->caller == TCGD_SITE_SCRIPT))) {
		grid->pass++;
		grid->pass_start = NULL;
		repeats = false;
	}
	struct grid_row *previous = repeats ? first->latest : NULL, *row = previous ? previous->next_call : first;
	row = row ? row : add_row(grid, key, entry, previous);
	first = first ? first : row;
	first->pass = grid->pass;
	grid->pass_start = grid->pass_start ? grid->pass_start : row;
	grid->place = place;
	grid->run = entry->run;
	return first->latest = row;
}

void grid_put(struct grid *grid, const struct tensor_entry *entry, size_t place, double value, enum mark mark)
{
	struct grid_row *row = grid->last = find_row(grid, entry, place);
	size_t column = place / grid->width;
	row->values[column] = fmaxf(row->values[column], (float)value);
	row->marks[column] = mark > row->marks[column] ? mark : row->marks[column];
}

void grid_mark_start(struct grid *grid, size_t place)
{
	grid->start = grid->last;
	grid->start_column = place / grid->width;
}

void grid_clear(struct grid *grid)
{
	HASH_CLEAR(hh, grid->by_key);
	for (struct grid_row *row = grid->rows, *next; row; row = next) {
		next = row->next;
		free(row);
	}
	json_decref(grid->points);
	free(grid->order);
}

/** How much of a probe's name its layer takes: so many parts of its path, or at MAX_DEPTH all of the name. */
static size_t layer_length(const struct grid_row *row, int depth)
{
	size_t length;
	if (depth == MAX_DEPTH)
		return strlen(row->layer);
	tcgd_name_role(row->layer, &length);
	for (size_t i = 0; i < length; i++)
		if (row->layer[i] == '.' && !--depth)
			return i;
	return length;
}

/** The least depth at which two probes' layers differ, or 0 if their phases do. */
static int parting_depth(const struct grid_row *a, const struct grid_row *b)
{
	int depth = a->key[0] == b->key[0];
	while (depth && depth < MAX_DEPTH && layer_length(a, depth) == layer_length(b, depth) &&
	       memcmp(a->layer, b->layer, layer_length(a, depth)) == 0)
		depth++;
	return depth;
}

/** Neighbouring probes that share a row of the map. */
struct band {
	const struct grid_row *first, *last;
	size_t count;
	int depths[2];         /* at which it parts from the bands before and after it */
	bool has_start, mixed; /* the latter if it has several phases */
};

static struct band band_of(const struct grid *grid, const struct grid_row *first, size_t count, int before, int after)
{
	struct band band = { .first = first, .last = first, .count = count, .depths = { before, after } };
	for (const struct grid_row *row = first; count--; row = row->next) {
		band.has_start |= row == grid->start;
		band.mixed |= row->key[0] != first->key[0];
		band.last = row;
	}
	return band;
}

/** The start deserves the finest rows, and an optimizer's many states the coarsest. */
static double urgency(const struct band *band)
{
	double weight = band->has_start                                   ? START_WEIGHT
			: band->first->key[0] == 1 + TCGD_PHASE_OPTIMIZER ? OPTIMIZER_WEIGHT
									  : 1;
	return band->mixed ? INFINITY : weight * (double)(band->count - 1);
}

/** Cut a band in two: between phases, or else between the largest modules that meet near its middle. */
static void split(const struct grid *grid, struct band *halves)
{
	struct band band = halves[0];
	const struct grid_row *row = band.first, *second = row->next;
	size_t place = 1, least_offset = SIZE_MAX;
	int least_depth = MAX_DEPTH;
	for (size_t i = 1; i < band.count; i++, row = row->next) {
		size_t offset = 2 * i > band.count ? 2 * i - band.count : band.count - 2 * i;
		int depth = parting_depth(row, row->next);
		if ((depth && 3 * offset > 2 * band.count) || depth > least_depth ||
		    (depth == least_depth && offset >= least_offset))
			continue;
		place = i;
		second = row->next;
		least_depth = depth;
		least_offset = offset;
	}
	halves[0] = band_of(grid, band.first, place, band.depths[0], least_depth);
	halves[1] = band_of(grid, second, band.count - place, least_depth, band.depths[1]);
}

static size_t make_bands(const struct grid *grid, struct band *bands, size_t limit)
{
	if (!grid->rows)
		return 0;
	bands[0] = band_of(grid, grid->rows, grid->row_count, 0, 0);
	size_t count = 1;
	for (; count < limit; count++) {
		size_t chosen = 0;
		for (size_t i = 1; i < count; i++)
			chosen = urgency(&bands[i]) > urgency(&bands[chosen]) ? i : chosen;
		if (bands[chosen].count == 1)
			break;
		memmove(&bands[chosen + 1], &bands[chosen], (count - chosen) * sizeof(*bands));
		split(grid, &bands[chosen]);
	}
	return count;
}

static json_t *number_json(float value)
{
	return isnan(value) ? json_null() : tcgd_json_real(value);
}

static json_t *layer_name(const struct grid_row *row, int depth)
{
	size_t length = layer_length(row, depth);
	return length ? tcgd_json_format("%.*s", (int)length, row->layer)
		      : json_string(depth < MAX_DEPTH ? "(root)" : "(tensor)");
}

static json_t *band_json(const struct grid *grid, const struct band *band)
{
	const struct grid_row *first = band->first, *last = band->last;
	int depth = band->count == 1 ? MAX_DEPTH : (int)fmax(1, fmax(band->depths[0], band->depths[1]));
	char marks[GRID_COLUMNS + 1] = "";
	json_t *cells = json_array();
	for (size_t column = 0; column < column_count(grid); column++) {
		float value = NAN;
		int mark = MARK_EMPTY;
		for (const struct grid_row *row = first; row != last->next; row = row->next) {
			value = fmaxf(value, row->values[column]);
			mark = row->marks[column] > mark ? row->marks[column] : mark;
		}
		marks[column] = MARK_CHARACTERS[mark];
		json_array_append_new(cells, number_json(value));
	}
	json_auto_t *from = layer_name(first, depth), *to = layer_name(last, depth);
	return json_pack("{sO sO* ss? so ss}", "layer", from, "through", json_equal(from, to) ? NULL : to, "phase",
			 band->mixed || first->key[0] > TCGD_PHASE_COUNT ? NULL : tcgd_phase_names[first->key[0] - 1],
			 "cells", cells, "marks", marks);
}

static json_t *column_json(const struct grid *grid, size_t column)
{
	size_t end = (column + 1) * grid->width < grid->point_count ? (column + 1) * grid->width : grid->point_count;
	return json_pack("{so so}", "first", tcgd_json_text(grid->order[column * grid->width].head->label), "last",
			 tcgd_json_text(grid->order[end - 1].head->label));
}

json_t *grid_map(const struct grid *grid, size_t limit)
{
	struct band bands[GRID_ROWS];
	size_t count = make_bands(grid, bands, limit);
	json_t *rows = json_array(), *columns = json_array(), *start = NULL;
	for (size_t i = 0; i < count; i++) {
		json_array_append_new(rows, band_json(grid, &bands[i]));
		if (bands[i].has_start)
			start = json_pack("{sI sI}", "row", (json_int_t)i, "column", (json_int_t)grid->start_column);
	}
	for (size_t column = 0; column < column_count(grid); column++)
		json_array_append_new(columns, column_json(grid, column));
	return json_pack("{so so so*}", "rows", rows, "columns", columns, "start", start);
}

static int by_value(const void *a, const void *b)
{
	return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

json_t *grid_columns(const struct grid *grid)
{
	TCGD_AUTO_FREE float *values = new_array(grid->row_count, sizeof(*values));
	json_t *columns = json_array();
	for (size_t column = 0; column < column_count(grid); column++) {
		const struct grid_row *largest = NULL;
		size_t count = 0;
		int mark = MARK_EMPTY;
		for (const struct grid_row *row = grid->rows; row; row = row->next) {
			mark = row->marks[column] > mark ? row->marks[column] : mark;
			if (!isnan(row->values[column]))
				values[count++] = row->values[column];
			if (row->values[column] > (largest ? largest->values[column] : 0))
				largest = row;
		}
		qsort(values, count, sizeof(*values), by_value);
		json_t *json = column_json(grid, column);
		json_object_update_new(json, json_pack("{si so so so}", "mark", mark, "median",
						       number_json(count ? values[count / 2] : NAN), "largest",
						       number_json(count ? values[count - 1] : NAN), "probe",
						       largest ? tcgd_json_text(largest->key + 1) : json_null()));
		json_array_append_new(columns, json);
	}
	return columns;
}
