/* The ways in which search.c looks for one tensor's partner. Each makes the pair if it finds one. */
#pragma once

#include "runtime/compare/matcher.h"

/** One tensor in search of its partner. */
struct tcgd_seeker {
	struct tcgd_matcher *matcher;
	struct tcgd_match *match;
	struct tcgd_search_step *step;
	struct tcgd_part_log *log; /* of a recorded run, from which its values can be loaded; or null */
	struct tcgd_view loaded;
	enum tcgd_family family;
	struct tcgd_moments moments;
	struct tcgd_listing *named; /* what the reference has under its name, or null */
	double radius;              /* the relative distance up to which two tensors agree */
	bool may_doubt;
	struct tcgd_finding finding;
	double distance; /* from its partner, if they agree */
};

/* Each returns whether it has settled the finding's outcome. */

/** A tensor with the same values in the same order. */
bool tcgd_partner_equal(struct tcgd_seeker *seeker);
/** That of the last fused or transposed tensor, if this is that one again, as the next module's input. */
bool tcgd_partner_again(struct tcgd_seeker *seeker);
/** The same values in another order. */
bool tcgd_partner_transposed(struct tcgd_seeker *seeker);
/** Several tensors side by side. */
bool tcgd_partner_fused(struct tcgd_seeker *seeker);
/** The sum of this tensor and the one before. */
bool tcgd_partner_sum(struct tcgd_seeker *seeker);
/** One that holds this tensor and a few earlier ones side by side. */
bool tcgd_partner_whole(struct tcgd_seeker *seeker);
/** A block of this tensor, or one of which it is a block. */
bool tcgd_partner_block(struct tcgd_seeker *seeker);
/** The partner that this probe had before, whatever its values. */
bool tcgd_partner_remembered(struct tcgd_seeker *seeker, const char *name);
/** A tensor of the same size that has no partner, and is like this one or, if `by_order`, just comes next. */
bool tcgd_partner_by_place(struct tcgd_seeker *seeker, bool by_order);
