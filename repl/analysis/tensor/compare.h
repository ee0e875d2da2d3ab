/* Comparing two sets of tensors. docs/formats.md describes the answer. */
#pragma once

#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/progress.h"
#include "runtime/compare/tolerance.h"

/** Takes a row for every tensor, of which an answer holds only a few. */
struct row_sink {
	void (*take)(void *context, const json_t *row); /* may be null */
	void *context;
};

struct compare_request {
	const char *reference, *candidate, *noise; /* paths; `noise` may be null */
	const char *pattern;
	struct tcgd_limits limits;
	bool promote, strict;
	json_t *points, *names; /* from renaming_parse(), or null */
	int64_t first_step, end_step;
	struct row_sink sink;
	struct progress *progress;
};

/** The answer also has a "map" and a "profile", as grid.h and profile.h describe them. */
struct tcgd_error *compare_sets(const struct compare_request *request, json_t **answer);
