/* Who made the bad value out of good ones, and how sure that is. */
#include "runtime/probe/hit.h"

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
	const struct probe *probe = tcgd_probe_find(runtime, name);
	if (probe)
		return tcgd_culprit_of(runtime, probe, TCGD_SITE_UNKNOWN);
	return nearest_called(runtime, tcgd_site_find(runtime, name, length));
}

int tcgd_hook_culprit(void)
{
	const struct hit *hit = tcgd_hit_current();
	return hit ? hit->culprit : TCGD_SITE_UNKNOWN;
}

static json_t *name_of(const struct runtime *runtime, int site)
{
	if (is_module(runtime, site))
		return tcgd_json_text(runtime->sites[site].path);
	return site == TCGD_SITE_SCRIPT ? json_string(TCGD_SCRIPT) : json_null();
}

void tcgd_hook_candidates(const int *sites, int count)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (!hit || count < 1 || json_object_get(hit->stop, "recomputation"))
		return;
	if (sites[0] == TCGD_SITE_UNKNOWN) {
		hit->untraced = true;
		return;
	}
	bool listed = false;
	for (int i = 0; i < count; i++)
		listed |= sites[i] == hit->culprit;
	if (!listed)
		hit->culprit = sites[0];
	json_t *others = json_array();
	for (int i = 0; i < count; i++)
		if (sites[i] != hit->culprit)
			json_array_append_new(others, name_of(runtime, sites[i]));
	json_object_set_new(hit->stop, "other_candidates", others);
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
	if (state > hit->inputs)
		hit->inputs = state;
}

void tcgd_culprit_weigh_member(struct hit *hit, const char *name, const struct tcgd_view *view,
			       const struct tcgd_summary *summary)
{
	/* At an update, and later, its bad values may be the result. A buffer's +Inf is most often a bound. */
	bool is_read = hit->kind == TCGD_RULE_NONFINITE && hit->role <= TCGD_ROLE_GRAD_OUT && view->data != hit->data;
	bool is_bad = summary->nan || (summary->pos_inf && tcgd_pattern_names_role(name, TCGD_ROLE_PARAM));
	if (is_read && is_bad && !json_object_get(hit->stop, "brought_by"))
		json_object_set_new(hit->stop, "brought_by", tcgd_json_text(name));
}

void tcgd_culprit_weigh_state(const struct runtime *runtime, struct hit *hit, const struct probe *updated)
{
	size_t length;
	tcgd_name_role(updated->name, &length);
	for (size_t i = 0; i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->role == TCGD_ROLE_STATE && probe->first_sight > SIGHT_FINITE &&
		    strncmp(probe->name, updated->name, length + 1) == 0) {
			json_object_set_new(hit->stop, "brought_by", tcgd_json_text(probe->name));
			return;
		}
	}
}

void tcgd_culprit_weigh_probes(const struct runtime *runtime, struct hit *hit)
{
	bool in_call = hit->role <= TCGD_ROLE_OUT || hit->role == TCGD_ROLE_OP;
	for (size_t i = 0; in_call && hit->culprit >= 0 && i < runtime->probe_count; i++)
		if (runtime->probes[i]->site == hit->culprit && runtime->probes[i]->role == TCGD_ROLE_IN)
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
	static const char *const states[] = { "none", "good", "unchecked", "bad" };
	int culprit = hit->culprit;
	bool compiled = has_hidden_child(runtime, culprit);
	bool contained = hit->role == TCGD_ROLE_OUT && hit->inputs == INPUTS_GOOD;
	/* Who else has used an output can be told only from the autograd graph, which is gone at a late stop. */
	bool vague = hit->untraced || (hit->role == TCGD_ROLE_GRAD_OUT && hit->late);
	/* The script's own use of a parameter, as in a penalty, is not watched. */
	vague |= hit->role == TCGD_ROLE_GRAD && culprit != TCGD_SITE_SCRIPT &&
		 !json_object_get(hit->stop, "other_candidates");
	vague |= json_object_get(hit->stop, "overflow") != NULL;
	bool certain = hit->kind <= TCGD_RULE_DIVERGENCE && !vague && hit->inputs < INPUTS_UNCHECKED &&
		       (hit->all_checked || contained) && !compiled &&
		       (contained || !json_object_get(json_object_get(hit->stop, "reference"), "skipped")) &&
		       !json_array_size(json_object_get(hit->stop, "other_candidates"));
	json_object_set_new(hit->stop, "culprit", hit->inputs == INPUTS_BAD ? json_null() : name_of(runtime, culprit));
	json_object_set_new(hit->stop, "culprit_certain", json_boolean(certain && culprit != TCGD_SITE_UNKNOWN));
	json_object_set_new(hit->stop, "blame",
			    json_pack("{so ss ss sb sb sb}", "site", name_of(runtime, culprit), "role",
				      hit->role < TCGD_ROLE_COUNT ? tcgd_role_names[hit->role] : "", "inputs",
				      states[hit->inputs], "all_checked", hit->all_checked, "compiled", compiled,
				      "vague", vague));
}
