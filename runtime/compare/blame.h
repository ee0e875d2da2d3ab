/* Which module made a bad or different tensor out of good ones, and whether that is certain. */
#pragma once

#include "runtime/compare/outline.h"

struct tcgd_module {
	const char *path;
	int parent;     /* a lower number, or TCGD_SITE_SCRIPT */
	bool container; /* it has no forward */
	bool called;
	bool hidden; /* it runs in compiled code that has no probes for it */
};

/** A run's modules, numbered from 0. */
struct tcgd_tree {
	int count;
	struct tcgd_module (*get)(const void *context, int module);
	const void *context;
};

/** What is known of the tensors that the culprit read. The worst of them counts. */
enum tcgd_inputs {
	TCGD_INPUTS_NONE,
	TCGD_INPUTS_GOOD,
	TCGD_INPUTS_UNCHECKED,
	TCGD_INPUTS_BAD
};

/** The facts that decide how certain a culprit is. */
struct tcgd_blame {
	int culprit; /* a module, TCGD_SITE_SCRIPT or TCGD_SITE_UNKNOWN */
	int role;    /* of the tensor; TCGD_ROLE_COUNT if the run lacks it */
	enum tcgd_inputs inputs;
	bool all_checked; /* every earlier tensor of the step was held to the same rule */
	bool skipped;     /* the reference has an earlier tensor that this run has not made */
	bool by_place;    /* the tensor's partner is only the likeliest */
	bool traced;      /* the autograd graph has told whose code lies behind the gradient */
	bool shared;      /* that is the code of other modules too */
	bool vague;       /* something else leaves the culprit open */
};

/** The module that owns a probe, or TCGD_SITE_UNKNOWN. */
int tcgd_tree_owner(const struct tcgd_tree *tree, const char *probe);
/** The module whose call reads a weight: its owner or, if that is never called, one further out. */
int tcgd_tree_user(const struct tcgd_tree *tree, const char *probe);
/** A module's path, TCGD_SCRIPT, or NULL. */
const char *tcgd_tree_path(const struct tcgd_tree *tree, int module);

/** Set the culprit and the role for a tensor of the module `owner`. An explicit probe sits in its caller's code. */
void tcgd_blame_tensor(struct tcgd_blame *blame, const struct tcgd_tree *tree, int owner, int role, int caller,
		       bool is_explicit);
/** The same for a tensor that only the reference has. Its caller is a number in that one's log, which may be null. */
void tcgd_blame_missing(struct tcgd_blame *blame, const struct tcgd_tree *tree, const char *probe,
			const struct tcgd_observation *recorded, const struct tcgd_part_log *reference);
/** Whether the culprit has read its tensors of this role to make the bad one. Weights are first seen as step 0 ends. */
bool tcgd_blame_reads(const struct tcgd_blame *blame, int role, int64_t step);
void tcgd_blame_weigh(struct tcgd_blame *blame, enum tcgd_inputs input);
/** Whether a part of the culprit ran in compiled code without probes. */
bool tcgd_blame_is_compiled(const struct tcgd_blame *blame, const struct tcgd_tree *tree);
/** Whether code that tcgd does not follow may be the cause. */
bool tcgd_blame_is_vague(const struct tcgd_blame *blame);
bool tcgd_blame_is_certain(const struct tcgd_blame *blame, const struct tcgd_tree *tree);

/**
 * Whether a difference comes of one run recomputing what the other does not. That shifts the numbers of its calls, and
 * says nothing about any module.
 * @param phase Of the tensor in one run.
 * @param partner, other Its counterpart in the other run, or NULL; and that run's step, or NULL if that is not known.
 */
bool tcgd_blame_is_recomputation(const char *probe, int phase, const struct tcgd_observation *partner,
				 const struct tcgd_outline *other);
