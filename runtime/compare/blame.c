#include "runtime/compare/blame.h"

#include <string.h>

static bool is_module(const struct tcgd_tree *tree, int module)
{
	return module >= 0 && module < tree->count;
}

static int find(const struct tcgd_tree *tree, const char *path, size_t length)
{
	for (int i = 0; i < tree->count; i++) {
		const char *other = tree->get(tree->context, i).path;
		if (strncmp(other, path, length) == 0 && !other[length])
			return i;
	}
	return length == strlen(TCGD_SCRIPT) && strncmp(path, TCGD_SCRIPT, length) == 0 ? TCGD_SITE_SCRIPT
											: TCGD_SITE_UNKNOWN;
}

int tcgd_tree_owner(const struct tcgd_tree *tree, const char *probe)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(probe, &length);
	/* A member's own name ends its path. */
	if (role >= TCGD_ROLE_PARAM && role <= TCGD_ROLE_ATTR) {
		const char *dot = memrchr(probe, '.', length);
		length = dot ? (size_t)(dot - probe) : 0;
	}
	return role == TCGD_ROLE_COUNT ? TCGD_SITE_UNKNOWN : find(tree, probe, length);
}

const char *tcgd_tree_path(const struct tcgd_tree *tree, int module)
{
	if (is_module(tree, module))
		return tree->get(tree->context, module).path;
	return module == TCGD_SITE_SCRIPT ? TCGD_SCRIPT : NULL;
}

/** A module that is never called has its parameters used, and its children called, by one further out. */
static int nearest_called(const struct tcgd_tree *tree, int module)
{
	while (is_module(tree, module) && !tree->get(tree->context, module).called)
		module = tree->get(tree->context, module).parent;
	return module;
}

int tcgd_tree_user(const struct tcgd_tree *tree, const char *probe)
{
	return nearest_called(tree, tcgd_tree_owner(tree, probe));
}

void tcgd_blame_tensor(struct tcgd_blame *blame, const struct tcgd_tree *tree, int owner, int role, int caller,
		       bool is_explicit)
{
	blame->role = is_explicit && role == TCGD_ROLE_OUT ? TCGD_ROLE_IN : role;
	bool is_callers = role == TCGD_ROLE_IN || role == TCGD_ROLE_GRAD_OUT;
	blame->culprit = is_explicit || is_callers ? caller : owner;
	if (role == TCGD_ROLE_GRAD)
		blame->culprit = nearest_called(tree, owner);
	/* A recomputation calls a module with none of its callers on the stack. */
	if (is_callers && !is_explicit && caller == TCGD_SITE_UNKNOWN && is_module(tree, owner))
		blame->culprit = nearest_called(tree, tree->get(tree->context, owner).parent);
}

void tcgd_blame_missing(struct tcgd_blame *blame, const struct tcgd_tree *tree, const char *probe,
			const struct tcgd_observation *recorded, const struct tcgd_part_log *reference)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(probe, &length);
	int owner = tcgd_tree_owner(tree, probe), caller = TCGD_SITE_UNKNOWN;
	if (reference && (recorded->flags & TCGD_OBSERVED_IN_CONTEXT)) {
		const json_t *module = json_array_get(reference->modules, (size_t)recorded->caller);
		const char *path = tcgd_json_get_text(module, "path");
		caller = module ? find(tree, path, strlen(path)) : recorded->caller < 0 ? recorded->caller : caller;
	}
	tcgd_blame_tensor(blame, tree, owner, role, caller, recorded->flags & TCGD_OBSERVED_EXPLICIT);
	if (role == TCGD_ROLE_OUT)
		blame->culprit = nearest_called(tree, blame->culprit);
	/* A gradient goes missing far from whatever was detached or frozen. */
	if (role == TCGD_ROLE_GRAD_IN || role == TCGD_ROLE_GRAD_OUT || role == TCGD_ROLE_GRAD)
		blame->culprit = TCGD_SITE_UNKNOWN;
	blame->role = TCGD_ROLE_COUNT;
}

bool tcgd_blame_reads(const struct tcgd_blame *blame, int role, int64_t step)
{
	bool in_forward = blame->role <= TCGD_ROLE_OUT || blame->role == TCGD_ROLE_OP;
	bool in_backward = blame->role == TCGD_ROLE_GRAD_IN || blame->role == TCGD_ROLE_GRAD_OP;
	if (role == TCGD_ROLE_PARAM || role == TCGD_ROLE_BUFFER)
		return step > 0 && (in_forward || in_backward);
	return role == TCGD_ROLE_IN && in_forward;
}

void tcgd_blame_weigh(struct tcgd_blame *blame, enum tcgd_inputs input)
{
	blame->inputs = input > blame->inputs ? input : blame->inputs;
}

bool tcgd_blame_is_compiled(const struct tcgd_blame *blame, const struct tcgd_tree *tree)
{
	for (int i = 0; i < tree->count; i++) {
		struct tcgd_module module = tree->get(tree->context, i);
		int parent = module.parent;
		while (is_module(tree, parent) && tree->get(tree->context, parent).container)
			parent = tree->get(tree->context, parent).parent;
		if (parent == blame->culprit && !module.container && module.hidden)
			return true;
	}
	return false;
}

bool tcgd_blame_is_vague(const struct tcgd_blame *blame)
{
	/* Any code may have used an output, or a parameter as in a penalty. Only the autograd graph tells. */
	return blame->vague ||
	       (!blame->traced && (blame->role == TCGD_ROLE_GRAD_OUT ||
				   (blame->role == TCGD_ROLE_GRAD && blame->culprit != TCGD_SITE_SCRIPT)));
}

bool tcgd_blame_is_certain(const struct tcgd_blame *blame, const struct tcgd_tree *tree)
{
	/* An output that differs though the inputs agree is the module's doing, whatever went unchecked before. */
	bool contained = blame->role == TCGD_ROLE_OUT && blame->inputs == TCGD_INPUTS_GOOD;
	return blame->culprit != TCGD_SITE_UNKNOWN && blame->inputs < TCGD_INPUTS_UNCHECKED &&
	       (contained || (blame->all_checked && !blame->skipped)) && !blame->shared && !blame->by_place &&
	       !tcgd_blame_is_vague(blame) && !tcgd_blame_is_compiled(blame, tree);
}

bool tcgd_blame_is_recomputation(const char *probe, int phase, const struct tcgd_observation *partner,
				 const struct tcgd_outline *other)
{
	bool recomputed = tcgd_is_recomputed(probe, phase);
	if (partner)
		return recomputed != tcgd_is_recomputed(probe, partner->phase);
	/* Under reentrant checkpointing, a gradient has the number of the recomputation. */
	return recomputed || (other && phase == TCGD_PHASE_BACKWARD && tcgd_outline_has_recomputed(other, probe));
}
