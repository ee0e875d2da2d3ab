/*
 * `break rank-drift`: comparing the parameters of replicas.
 *
 * The fingerprints that one group of replicas has judged in one step make a round. Each rank leaves its rounds in the
 * job's store and takes whatever the others have left, so none waits; whichever comes last finds the round complete.
 */
#ifndef TCGD_PROBE_DRIFT_H
#define TCGD_PROBE_DRIFT_H

#include "runtime/probe/hit.h"

/** One parameter, as the ranks tell each other of it. */
struct print {
	uint64_t name, value;
};

struct drift_entry {
	struct tcgd_sample sample;
	int64_t order; /* within its step */
};

struct round {
	struct round *next, *prev;
	char key[80]; /* the same on each rank, for the same update of the same group */
	int64_t step;
	int *ranks; /* of the group, rising */
	int rank_count;
	struct print *prints;
	struct drift_entry *entries; /* one for each print */
	size_t count;
	uint64_t hash; /* of the prints */
	bool sent;

	/* What came of it. */
	bool complete;
	json_t *drift;  /* who disagrees, or null */
	size_t drifted; /* about which entry */
};

/** What one rank has sent in a round. */
struct ballot {
	int rank;
	const struct print *prints; /* in the order of their names; ranks that agree on everything share them */
	size_t count;
};

/* drift.c */

/** Add a judged parameter to its group's round. */
void tcgd_drift_note(struct runtime *runtime, struct probe *probe, const struct tcgd_sample *sample);
void tcgd_drift_end_step(struct runtime *runtime);
void tcgd_drift_clear(struct runtime *runtime);
void tcgd_rounds_free(struct round *rounds);

/* vote.c */

/** For qsort() and bsearch(). */
int tcgd_print_compare(const void *a, const void *b);
/**
 * Find the first parameter on which rank `own` is outvoted or, if there is none, the first on which any is.
 * @param ballots One for each of the round's ranks, in their order.
 */
void tcgd_round_vote(struct round *round, const struct ballot *ballots, int own);

#endif
