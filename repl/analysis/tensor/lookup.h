/* Finding a tensor in a recording or a file, to look at it as at one of a stop's. */
#pragma once

#include "repl/analysis/tensor/values.h"

struct lookup {
	const char *path, *name; /* the second is for messages */
	const char *pattern;
	const char *step;   /* a number or a label; null for the last that has the tensor. A file has none */
	int64_t call, rank; /* -1 for the first */
};

/**
 * Read the one tensor that is meant into a stop of its own, which the selection owns.
 * @param cut Whether the slice becomes the tensor, so that indices count from its start.
 */
struct tcgd_error *lookup_select(const struct lookup *lookup, const struct tcgd_slice *slice, bool cut,
				 struct selection *selection);
/** Add a row of statistics for each tensor that matches. Digests are enough. */
struct tcgd_error *lookup_stats(const struct lookup *lookup, json_t *rows);
