#include "runtime/probe/stop/culprit.h"

static bool is_module(const struct runtime *runtime, int site)
{
	return site >= 0 && (size_t)site < runtime->site_count;
}

/** A module that is never called has its parameters used, and its children called, by one further out. */
static int nearest_called(const struct runtime *runtime, int site)
{
	while (is_module(runtime, site) && !runtime->sites[site].calls)
		site = runtime->sites[site].parent;
	return site;
}

int tcgd_culprit_of(const struct runtime *runtime, const struct probe *probe, int caller)
{
	if (probe->role == TCGD_ROLE_GRAD)
		return nearest_called(runtime, probe->site);
	if (probe->role != TCGD_ROLE_IN && probe->role != TCGD_ROLE_GRAD_OUT)
		return probe->site;
	/* A recomputation calls a module with none of its callers on the stack. */
	if (caller == TCGD_SITE_UNKNOWN && is_module(runtime, probe->site))
		return nearest_called(runtime, runtime->sites[probe->site].parent);
	return caller;
}

int tcgd_culprit_of_missing(const struct runtime *runtime, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	/* A gradient goes missing far from whatever was detached or frozen. */
	if (role == TCGD_ROLE_GRAD_IN || role == TCGD_ROLE_GRAD_OUT || role == TCGD_ROLE_GRAD)
		return TCGD_SITE_UNKNOWN;
	const struct probe *probe = tcgd_probe_find(name);
	if (probe)
		return tcgd_culprit_of(runtime, probe, TCGD_SITE_UNKNOWN);
	return nearest_called(runtime, tcgd_site_find(runtime, name, length));
}

int tcgd_hook_culprit(void)
{
	const struct hit *hit = tcgd_hit_current();
	return hit ? hit->blame.site : TCGD_SITE_UNKNOWN;
}

void tcgd_hook_candidates(const int *sites, int count)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (!hit || count < 1 || hit->blame.recomputation)
		return;
	if (sites[0] == TCGD_SITE_UNKNOWN) {
		hit->blame.untraced = true;
		return;
	}
	bool listed = false;
	for (int i = 0; i < count; i++)
		listed |= sites[i] == hit->blame.site;
	if (!listed)
		hit->blame.site = sites[0];
	free(hit->blame.others);
	hit->blame.others = calloc((size_t)count, sizeof(int));
	hit->blame.other_count = 0;
	for (int i = 0; hit->blame.others && i < count; i++)
		if (sites[i] != hit->blame.site)
			hit->blame.others[hit->blame.other_count++] = sites[i];
}

static enum input_state state_of(const struct hit *hit, const struct tcgd_sample *sample, const struct tcgd_view *view,
				 const struct tcgd_summary *summary)
{
	if (hit->kind == TCGD_RULE_DIVERGENCE) {
		unsigned flags = sample ? sample->flags : 0;
		return flags & TCGD_SAMPLE_DIVERGED  ? INPUTS_BAD
		       : flags & TCGD_SAMPLE_MATCHED ? INPUTS_GOOD
						     : INPUTS_UNCHECKED;
	}
	/* What the probe saw on the way in outranks the tensor now, which the module may have written to. */
	if (sample && (sample->summary.parts & TCGD_PART_NONFINITE))
		summary = &sample->summary;
	else if (!summary || view->data == hit->data)
		return INPUTS_UNCHECKED;
	return tcgd_judge_nonfinite(summary, TCGD_ALLOW_NEG_INF) == TCGD_HIT ? INPUTS_BAD : INPUTS_GOOD;
}

void tcgd_culprit_weigh_input(struct hit *hit, const struct probe *probe, const struct tcgd_view *view,
			      const struct tcgd_summary *summary)
{
	bool seen = probe && probe->last.sequence && probe->last.step == hit->step;
	if (hit->kind > TCGD_RULE_DIVERGENCE || (seen && probe->overwritten == probe->last.sequence))
		return;
	enum input_state state = state_of(hit, seen ? &probe->last : NULL, view, summary);
	if (state > hit->blame.inputs)
		hit->blame.inputs = state;
}

void tcgd_culprit_weigh_member(struct hit *hit, const char *name, const struct tcgd_view *view,
			       const struct tcgd_summary *summary)
{
	/* At an update, and later, its bad values may be the result. A buffer's +Inf is most often a bound. */
	bool is_read =
		hit->kind == TCGD_RULE_NONFINITE && hit->blame.role <= TCGD_ROLE_GRAD_OUT && view->data != hit->data;
	bool is_bad = summary->nan || (summary->pos_inf && tcgd_pattern_names_role(name, TCGD_ROLE_PARAM));
	if (is_read && is_bad && !hit->blame.source)
		hit->blame.source = strdup(name);
}

void tcgd_culprit_weigh_state(const struct runtime *runtime, struct hit *hit, const struct probe *updated)
{
	size_t length;
	tcgd_name_role(updated->name, &length);
	for (size_t i = 0; i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->role == TCGD_ROLE_STATE && probe->initial > INITIAL_FINITE &&
		    strncmp(probe->name, updated->name, length + 1) == 0) {
			hit->blame.source = strdup(probe->name);
			return;
		}
	}
}

void tcgd_culprit_weigh_probes(const struct runtime *runtime, struct hit *hit)
{
	bool in_call = hit->blame.role <= TCGD_ROLE_OUT || hit->blame.role == TCGD_ROLE_OP;
	for (size_t i = 0; in_call && hit->blame.site >= 0 && i < runtime->probe_count; i++)
		if (runtime->probes[i]->site == hit->blame.site && runtime->probes[i]->role == TCGD_ROLE_IN)
			tcgd_culprit_weigh_input(hit, runtime->probes[i], NULL, NULL);
}

static bool has_hidden_child(const struct runtime *runtime, int site)
{
	for (size_t i = 0; i < runtime->site_count; i++) {
		int parent = runtime->sites[i].parent;
		while (is_module(runtime, parent) && (runtime->sites[parent].flags & TCGD_SITE_CONTAINER))
			parent = runtime->sites[parent].parent;
		if (parent == site && !(runtime->sites[i].flags & TCGD_SITE_CONTAINER) &&
		    tcgd_site_is_hidden(runtime, (int)i))
			return true;
	}
	return false;
}

void tcgd_culprit_conclude(const struct runtime *runtime, struct hit *hit)
{
	struct blame *blame = &hit->blame;
	bool contained = blame->role == TCGD_ROLE_OUT && blame->inputs == INPUTS_GOOD;
	blame->compiled = has_hidden_child(runtime, blame->site);
	/* Who else has used an output can be told only from the autograd graph, which is gone at a late stop. */
	blame->vague = blame->untraced || (blame->role == TCGD_ROLE_GRAD_OUT && hit->later) || blame->overflow.sequence;
	/* The script's own use of a parameter, as in a penalty, is not watched. */
	blame->vague |= blame->role == TCGD_ROLE_GRAD && blame->site != TCGD_SITE_SCRIPT && !blame->others;
	blame->certain = hit->kind <= TCGD_RULE_DIVERGENCE && blame->site != TCGD_SITE_UNKNOWN && !blame->vague &&
			 blame->inputs < INPUTS_UNCHECKED && !blame->compiled && !blame->other_count &&
			 (contained || (blame->all_checked && !hit->counterpart.skipped));
}
