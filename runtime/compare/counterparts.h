/* For assembly.c: finding each tensor's counterpart in another layout, and the way in which its pieces add up to that.
 */
#pragma once

#include "runtime/compare/totals.h"

/* Two tensors with other names are one if they are this near. */
#define TCGD_SAME_VALUE 0.1

/** The best match of one tensor: which ranks' pieces, put together in which way, against which of the reference's. */
struct tcgd_finding {
	const struct tcgd_piece *piece;
	struct tcgd_group group, theirs;
	struct tcgd_way way;
	int leader, their_rank; /* as tcgd_total_of() takes them */
	struct tcgd_relation relation;
	bool is_guess; /* its counterpart may be another layer's */
	int64_t order[3];
};

/** Set the two steps, which must be sorted, and zero the rest. */
struct tcgd_assembler {
	const struct tcgd_step *run, *reference;
	bool in_stages, reference_in_stages;
	bool renamed; /* one name may stand for other modules in the two runs, as where each stage counts from 0 */
	bool trains;
	struct tcgd_finding *findings; /* in the order of execution */
	size_t count;
	json_t *numbers;  /* of the stages' layers in the reference; null unless those are renamed */
	void *spare;      /* holds the findings' groups, where stages divide them */
	int64_t patience; /* how many more tensors may be tried by value */
};

/** @return False if out of memory. */
bool tcgd_counterparts_find(struct tcgd_assembler *assembler);
void tcgd_counterparts_clear(struct tcgd_assembler *assembler);
