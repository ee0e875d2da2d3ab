/* Pairing the items of two sequences, as diff(1) pairs lines. */
#pragma once

#include "runtime/base/base.h"

#define TCGD_UNPAIRED SIZE_MAX
/** Where more items than this would have to be added and removed, the rest are paired in order. */
#define TCGD_PAIRING_MAX_EDITS 2048

struct tcgd_sequence {
	const uint64_t *keys;
	size_t count;
	size_t *partners; /* is given each item's index in the other sequence, or TCGD_UNPAIRED */
};

/**
 * Pair as many equal keys as can be, in order. Between those, runs of equal length are paired too, as items that
 * have changed.
 * @return False if out of memory.
 */
bool tcgd_pair_sequences(const struct tcgd_sequence *was, const struct tcgd_sequence *now);
