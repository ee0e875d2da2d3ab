/* Counting on the board what has been paired with what, and naming the tensors that only one run has. */
#pragma once

#include "runtime/probe/stop/hit.h"

#define LONE_SUSPECTS 3

/** Start from all zeros. It borrows the names. */
struct pair_counts {
	json_t *offsets;       /* of the board's entries, by link and names */
	uint64_t plain_offset; /* of the one for all pairs that have one name and one shape */
	struct count_row {
		const char *probe, *partner; /* either may be "" */
		struct tcgd_link link;
		uint64_t order;              /* among the run's tensors */
	} * tentative, alone[LONE_SUSPECTS]; /* the second has this step's last tensors that lack a partner */
	size_t tentative_count, alone_count;
	uint64_t order;
};

void tcgd_counts_clear(struct pair_counts *counts);
/** Count a pair, or a tensor without a partner. One that `is_tentative` waits for tcgd_counts_settle(). */
void tcgd_counts_add(struct runtime *runtime, struct pair_counts *counts, struct count_row row, bool is_tentative);
void tcgd_counts_settle(struct runtime *runtime, struct pair_counts *counts, const struct tcgd_news *news);
