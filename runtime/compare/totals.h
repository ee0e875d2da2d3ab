/* The pieces of one tensor, added up over some ranks; and how far two such totals are apart. */
#pragma once

#include "runtime/compare/placement.h"
#include "runtime/compare/tolerance.h"

/** Start from all zeros. */
struct tcgd_total {
	const struct tcgd_piece *first;
	int count, ranks, last_rank;
	bool lacks_sketch;
	bool has_shards, has_terms; /* as a piece's `is_sharded` and `is_term` */
	bool varies;                /* the pieces are not all identical */
	int64_t distinct;           /* the number of elements, with identical pieces counted once */
	struct tcgd_digest digest;  /* of all pieces together, replicas included */
};

/** Selects the ranks whose leader in `way` is this one; or all. */
#define TCGD_ALL_RANKS (-1)

struct tcgd_total tcgd_total_of(const struct tcgd_step *step, struct tcgd_group group, const struct tcgd_way *way,
				int leader, bool is_reference);

/** How a run's total relates to the reference's. */
struct tcgd_relation {
	double score;         /* the lowest is the likeliest; infinite if the pieces do not make up such a tensor */
	double copies;        /* the run's total is this many times the reference's, for its replicas */
	double scale;         /* and this many for a gradient of another loss */
	bool is_sum;          /* the pieces are terms, so their statistics say nothing */
	double distance, gap; /* relative L2: by sketches, or NaN; and the least that statistics allow */
};

/** @param may_copy Whether the run's pieces may be replicas of each other. */
struct tcgd_relation tcgd_totals_relate(const struct tcgd_total *own, const struct tcgd_total *theirs, bool may_copy);
/** Whether the sketches are near enough to show that the pieces were put in the right places. */
bool tcgd_relation_is_placed(const struct tcgd_relation *relation);
/** Make two observations of one shape, which tcgd_difference_judge() can take. */
void tcgd_totals_observe(const struct tcgd_total *own, const struct tcgd_total *theirs,
			 const struct tcgd_relation *relation, struct tcgd_observation *actual,
			 struct tcgd_observation *reference);
/** The constant by which all statistics of a tensor are a multiple of the reference's, or 0. */
double tcgd_statistics_factor(const struct tcgd_observation *actual, const struct tcgd_observation *reference);
