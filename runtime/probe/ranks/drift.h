/*
 * `break rank-drift`: comparing the parameters of replicas.
 *
 * The fingerprints that one group of replicas has judged in one step make a round. Each rank leaves its rounds in the
 * job's store and takes whatever the others have left, so none waits; whichever comes last finds the round complete.
 */
#pragma once

#include "runtime/probe/ranks/round.h"
#include "runtime/probe/state/tables.h"

extern const struct feature tcgd_drift_feature;

/** Add a judged parameter to its group's round. */
void tcgd_drift_note(struct runtime *runtime, struct probe *probe, const struct tcgd_sample *sample);

enum tcgd_drift_due {
	TCGD_DRIFT_NOTHING,
	TCGD_DRIFT_TO_READ,
	TCGD_DRIFT_TO_SEND
};

/**
 * Name a group of ranks, in rising order, at each update.
 * @param collectives How many they have made together so far, or -1.
 * @return Its number, or 0 for one that has nothing to compare.
 */
int tcgd_hook_replicas(const int *ranks, int count, int64_t collectives);
/** A parameter is the same on those ranks, or is `assumed` to be if a pattern asks for it. */
void tcgd_hook_replica(int probe, int group, int assumed);
/** @return enum tcgd_drift_due */
int tcgd_hook_drift_due(void);
/** Talk to the store. One thread at a time may, and other hooks can be called meanwhile. */
void tcgd_hook_drift_exchange(tcgd_store *store);
/** Judge what that has brought, up to a hit. @return enum tcgd_outcome, or 1 more than the probe of an open hit. */
int tcgd_hook_drift_judge(void);
