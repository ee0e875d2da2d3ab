/* Comparing .tcgd-tensor bundles by torch-cudagraph-debug's rules. The answers are its JSON reports. */
#pragma once

#include "repl/formats/cudagraph_debug/tensor_bundle.h"

struct bundle_options {
	bool exact, equal_nan, promote, ignore_layout;
	double rtol, atol;
	int64_t limit;
	json_t *point_map; /* candidate labels, by reference label */
	struct progress *progress;
};

/* elements.c */

/** What the elements of two tensors show. The errors cover those that match too. */
struct bundle_tally {
	int64_t mismatches, first;
	struct tcgd_value reference_value, candidate_value; /* at `first` */
	double largest, sum, largest_relative;
	bool not_finite;          /* some difference is */
	uint64_t largest_integer; /* these two replace `largest` and `sum` if neither side is floating */
	unsigned __int128 sum_integer;
};

/** Test each element with PyTorch's arithmetic, which rounds to the tensors' dtype. It counts `share` as done. */
struct tcgd_error *bundle_tally(const struct tensor_entry *reference, const struct tensor_entry *candidate,
				const struct bundle_options *options, double share, struct bundle_tally *tally);

/* point.c */

/** A report with its "schema" and "kind". It takes over `members`. */
json_t *bundle_report(const char *kind, json_t *members);
/** A status's place among "match", "inconclusive" and "mismatch". */
int bundle_severity(const json_t *report);
json_t *bundle_point_descriptor(const struct tensor_run *run, size_t index);
/** It counts as 1 done. */
struct tcgd_error *bundle_compare_points(struct tensor_run *reference, size_t reference_index,
					 struct tensor_run *candidate, size_t candidate_index,
					 const struct bundle_options *options, json_t **report);

/* runs.c */

struct tcgd_error *bundle_find_point(const struct tensor_run *run, const char *label, size_t *index);
struct tcgd_error *bundle_compare_runs(struct tensor_run *reference, struct tensor_run *candidate,
				       const struct bundle_options *options, json_t **report);
struct tcgd_error *bundle_compare_series(struct tensor_run *reference, size_t index, struct tensor_run *candidate,
					 const struct bundle_options *options, json_t **report);

/* groups.c */

/** The rows of "rank_points" for one run. */
json_t *bundle_inventory(const struct tensor_run *run);
json_t *bundle_summarise_group(const struct tensor_set *group);
struct tcgd_error *bundle_compare_groups(const struct tensor_set *reference, const struct tensor_set *candidate,
					 const struct bundle_options *options, json_t **report);
