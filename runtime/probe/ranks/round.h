/* One round of `break rank-drift`: what the ranks send each other, and what comes of it. */
#pragma once

#include "runtime/bundle/bundle.h"

enum tcgd_store_op {
	TCGD_STORE_OFFER, /* set the key, unless it is set */
	TCGD_STORE_APPEND,
	TCGD_STORE_READ,  /* as much as fits; the answer is the value's size, or 0 if there is none */
	TCGD_STORE_COUNT, /* add 1; the answer is the sum */
	TCGD_STORE_REMOVE
};

/** The job's key-value store. @return -1 if it has failed. */
typedef int64_t tcgd_store(int op, const char *key, void *data, size_t size);

/** One parameter, as the ranks tell each other of it: hashes of its name and of its fingerprint. */
struct param_hash {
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
	struct param_hash *hashes;
	struct drift_entry *entries; /* one for each of those */
	size_t count;
	uint64_t hash; /* of them all */
	bool sent;

	/* What came of it. */
	bool complete;
	json_t *drift;  /* who disagrees, for the stop; or null */
	size_t drifted; /* about which entry */
	int first_odd;  /* the lowest rank that is outvoted on it */
	bool is_odd;    /* this rank is outvoted on it */
};

/** What one rank has sent in a round. */
struct ballot {
	int rank;
	const struct param_hash *hashes; /* in the order of their names; ranks that agree on everything share them */
	size_t count;
};

/* vote.c */

/** For qsort() and bsearch(). */
int tcgd_param_hash_compare(const void *a, const void *b);
/**
 * Find the first parameter on which rank `own` is outvoted or, if there is none, the first on which any is.
 * @param ballots One for each of the round's ranks, in their order.
 */
void tcgd_round_vote(struct round *round, const struct ballot *ballots, int own);

/* exchange.c */

/** Send the waiting rounds, and move those that need no more waiting to `*settled`. It takes no lock. */
void tcgd_rounds_exchange(tcgd_store *store, int rank, struct round **waiting, struct round **settled);
