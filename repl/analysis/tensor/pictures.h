/* The data behind hist, heatmap, diff and trend. A heatmap or a diff is NULL if memory runs out. */
#pragma once

#include "repl/analysis/tensor/values.h"

#define MAX_BINS 1000
/* The cells of a heatmap that fits a terminal. */
#define MAP_ROWS 24
#define MAP_COLUMNS 64

/* histogram.c */

/** With `logarithmic`, the bins are of magnitudes, and zeros are counted apart. */
json_t *histogram_make(const struct selection *selection, int bins, bool logarithmic);

/* places.c */

/**
 * The last dimension across and all the others down, in cells that each hold their worst element.
 * @param reference If not null, the cells hold the errors against it.
 */
json_t *heatmap_make(const struct selection *selection, const struct evidence *reference, int rows, int columns);
/** Element by element against a reference of the same shape. */
json_t *diff_make(const struct selection *selection, const struct evidence *reference);

/* trend.c */

/** The names of the statistics that have a trend. It ends with NULL. */
extern const char *const trend_fields[];
/** A statistic of each chosen probe, step by step. `chosen` has an entry for each probe of the snapshot. */
json_t *trend_make(const struct snapshot *snapshot, const bool *chosen, int field, size_t steps);
