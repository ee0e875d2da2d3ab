/* The parts of a comparison: which points and tensors belong together, and what is found of each pair. */
#ifndef TCGD_ANALYSIS_PAIRS_H
#define TCGD_ANALYSIS_PAIRS_H

#include "repl/analysis/tensor/compare.h"
#include "runtime/bundle/outline.h"

/** It carries on from enum tcgd_agreement. */
enum finding {
	FOUND_MISSING = TCGD_OTHER_DTYPE + 1, /* the candidate would have recorded it, and has not */
	FOUND_EXTRA,                          /* the other way round */
	FOUND_UNPAIRED,                       /* it has no counterpart, which may or may not be a difference */
	FOUND_LEFT_OUT,                       /* the other side does not claim to hold it */
	FINDING_COUNT
};

enum result {
	RESULT_MATCH,
	RESULT_INCONCLUSIVE,
	RESULT_MISMATCH
};

extern const char *const result_names[];

struct pair {
	const struct tensor_entry *reference, *candidate; /* one may be null */
	const struct tensor_entry *shown;                 /* the one whose name, call and phase say most */
	int finding;
	struct tcgd_limits limits;
	bool lacks_noise; /* the second healthy run has no counterpart, so there is no tolerance */
	struct tcgd_difference difference;
	bool nonfinite; /* their NaN and Inf differ */
	struct tcgd_value value, reference_value;
};

/** Start from all zeros. */
struct pairs {
	struct pair *items; /* in the order of execution, if either side has that */
	size_t count;
	bool ordered;
};

/** Two runs' points, by index. */
struct point_pair {
	size_t reference, candidate;
};

/** Two runs, and which of their points are compared. */
struct plan {
	struct tensor_run *reference, *candidate;
	struct point_pair *points;
	size_t count;
	bool doubtful; /* some are left over, or a run was cut off */
};

struct plans {
	struct plan *items;
	size_t count;
};

/* plans.c */

/** Pair ranks and points. What is left without a partner, or was cut off, is described in `doubts`. */
struct tcgd_error *plans_make(const struct compare_request *request, const struct tensor_set *reference,
			      const struct tensor_set *candidate, struct plans *plans, json_t *doubts);
void plans_clear(struct plans *plans);
/** The index of the point in `other` that goes with a run's, or -1. */
int64_t point_partner(const struct tensor_run *run, const struct point_head *head, const struct tensor_run *other);
/** The run whose rank and labels a plan goes by. */
const struct tensor_run *plan_run(const struct plan *plan);
const struct point_head *plan_head(const struct plan *plan, size_t index);

/* evaluations.c */

/**
 * Outline two points and align them, or leave the outlines empty if the runs do not train.
 * @param names The reference's, renamed.
 * @return False if out of memory.
 */
bool evaluations_find(const struct plan *plan, const struct tensor_point *reference, char *const *names,
		      const struct tensor_point *candidate, struct tcgd_outline outlines[2]);
/** Drop each run's last step if it only evaluates, and the other run ends just before it. Its tensors are counted. */
struct tcgd_error *evaluations_drop_last(struct tensor_set *set, const struct tensor_set *other, json_int_t *count);

/* pairs.c */

/** Pair two points' entries by name and call. Those that have a counterpart are still to be judged. */
struct tcgd_error *pairs_make(const struct plan *plan, const struct tensor_point *reference,
			      const struct tensor_point *candidate, json_t *names, const char *pattern,
			      struct pairs *pairs);
void pairs_clear(struct pairs *pairs);
#define AUTO_PAIRS TCGD_CLEANUP(pairs_clear) struct pairs
enum result pair_result(const struct pair *pair);
const char *finding_name(int finding);
/** The relative L2 distance: infinite if their NaN or Inf differ, and NaN if it is not known. */
double pair_distance(const struct pair *pair);

/* judge.c */

/** Judge a pair by its limits, reading values only if digests do not show it identical. It counts `share` as done. */
struct tcgd_error *pair_judge(struct pair *pair, bool promote, struct progress *progress, double share);

/* culprit.c */

/** Whether the first pair that differs does so because one run recomputes what the other does not. */
bool culprit_is_recomputation(const struct pairs *pairs, size_t index);
/** Add "culprit" and "culprit_certain" to the row of the first pair that differs. */
void culprit_describe(const struct pairs *pairs, size_t index, json_t *row);

#endif
