/* A rank's step on its way through the job's store. */
#pragma once

#include "runtime/compare/pieces.h"
#include "runtime/probe/ranks/round.h"

struct parcel {
	struct parcel *next, *prev;
	int64_t step;
	int attempt;            /* tells a step's parcels apart, if a process group has ended in its middle */
	struct tcgd_step ranks; /* this rank's pieces; and all others', if it came last */
	/* The error that has built up, as JSON: from the rank that judged the step before to the one that judges this.
	 */
	char *history;
};

enum parcel_fate {
	PARCEL_LOST,
	PARCEL_LEFT,    /* for a later rank */
	PARCEL_COMPLETE /* this rank came last, and has all the others' pieces */
};

void tcgd_parcels_free(struct parcel *parcels);
/** Leave a rank's pieces in the store. It takes no lock. */
enum parcel_fate tcgd_parcel_send(tcgd_store *store, int rank, struct parcel *parcel);
/** Whether a step that has been sent may still be in the store. */
bool tcgd_parcel_is_awaited(tcgd_store *store, int64_t step, int attempt);
