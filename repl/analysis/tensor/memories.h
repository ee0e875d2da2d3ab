/* What a comparison remembers of each probe from one step to the next. */
#ifndef TCGD_ANALYSIS_MEMORIES_H
#define TCGD_ANALYSIS_MEMORIES_H

#include "repl/analysis/tensor/pairs.h"

struct probe_memory;

void memories_clear(struct probe_memory **memories);
/**
 * Widen each pair's limits by how far a second healthy run is from the reference, as a live run does.
 * @param healthy The reference's point, paired with that run's.
 */
struct tcgd_error *memories_allow_noise(struct probe_memory **memories, struct tcgd_noise_run *run,
					const struct pairs *healthy, struct pairs *pairs);

/** A lasting rise in the distance, from one tensor to the next and against the same probe's past. */
struct jump {
	size_t index;        /* of the pair */
	double from, factor; /* the factor is 0 if there is none */
};

/** The first of a point's steepest jumps. @return False if out of memory. */
bool memories_find_jump(struct probe_memory **memories, const struct pairs *pairs, struct jump *jump);
/** Whether a jump outdoes an earlier one by enough to be more than its echo. */
bool jump_outdoes(const struct jump *jump, double earlier_factor);

#endif
