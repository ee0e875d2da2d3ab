#include "runtime/probe/stop/culprit.h"

static struct tcgd_module get_module(const void *context, int number)
{
	const struct runtime *runtime = context;
	const struct site *site = &runtime->sites[number];
	return (struct tcgd_module){ site->path, site->parent, site->flags & TCGD_SITE_CONTAINER, site->calls,
				     tcgd_site_is_hidden(runtime, number) };
}

struct tcgd_tree tcgd_culprit_tree(const struct runtime *runtime)
{
	return (struct tcgd_tree){ (int)runtime->site_count, get_module, runtime };
}

void tcgd_culprit_find(const struct runtime *runtime, const struct event *event, struct tcgd_blame *blame)
{
	struct tcgd_tree tree = tcgd_culprit_tree(runtime);
	tcgd_blame_tensor(blame, &tree, event->probe->site, event->probe->role, event->caller,
			  event->flags & TCGD_HOOK_EXPLICIT);
}

int tcgd_hook_culprit(void)
{
	const struct hit *hit = tcgd_hit_current();
	return hit ? hit->blame.culprit : TCGD_SITE_UNKNOWN;
}

static void choose_among(struct hit *hit, const int *sites, int count)
{
	bool listed = false;
	for (int i = 0; i < count; i++)
		listed |= sites[i] == hit->blame.culprit;
	if (!listed)
		hit->blame.culprit = sites[0];
	free(hit->others);
	hit->others = calloc((size_t)count, sizeof(int));
	hit->other_count = 0;
	for (int i = 0; hit->others && i < count; i++)
		if (sites[i] != hit->blame.culprit)
			hit->others[hit->other_count++] = sites[i];
}

static bool has_scanned_terms(const struct hit *hit)
{
	return hit->device >= 0 && hit->kind == TCGD_RULE_NONFINITE && hit->blame.role == TCGD_ROLE_GRAD;
}

void tcgd_hook_candidates(const int *sites, int count)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_current();
	if (!hit || count < 1 || hit->concluded || hit->recomputation || has_scanned_terms(hit))
		return;
	if (sites[0] == TCGD_SITE_UNKNOWN)
		hit->blame.vague = true;
	else
		choose_among(hit, sites, count);
}

void tcgd_culprit_note_term(const struct event *term)
{
	struct tcgd_summary summary = tcgd_event_summary(term);
	struct bad_term *bad = &term->probe->bad_term;
	if (!bad->is_known && tcgd_judge_nonfinite(&summary, TCGD_ALLOW_NOTHING) == TCGD_HIT)
		*bad = (struct bad_term){ true, term->caller };
}

void tcgd_culprit_weigh_terms(struct hit *hit, const struct event *sum)
{
	if (has_scanned_terms(hit) && sum->probe->bad_term.is_known)
		choose_among(hit, &sum->probe->bad_term.site, 1);
}

static enum tcgd_inputs state_of(const struct hit *hit, const struct tcgd_sample *sample, const struct tcgd_view *view,
				 const struct tcgd_summary *summary)
{
	if (hit->kind == TCGD_RULE_DIVERGENCE) {
		unsigned flags = sample ? sample->flags : 0;
		return flags & TCGD_SAMPLE_DIVERGED  ? TCGD_INPUTS_BAD
		       : flags & TCGD_SAMPLE_MATCHED ? TCGD_INPUTS_GOOD
						     : TCGD_INPUTS_UNCHECKED;
	}
	if (sample && (sample->flags & TCGD_SAMPLE_PADDED) && hit->rule.padding)
		return TCGD_INPUTS_GOOD;
	/* What the probe saw on the way in outranks the tensor now, which the module may have written to. */
	if (sample && (sample->summary.parts & TCGD_PART_NONFINITE))
		summary = &sample->summary;
	else if (!summary || view->data == hit->data)
		return TCGD_INPUTS_UNCHECKED;
	return tcgd_judge_nonfinite(summary, TCGD_ALLOW_NEG_INF) == TCGD_HIT ? TCGD_INPUTS_BAD : TCGD_INPUTS_GOOD;
}

void tcgd_culprit_weigh_input(struct hit *hit, const struct probe *probe, const struct tcgd_view *view,
			      const struct tcgd_summary *summary, const struct tcgd_summary *part)
{
	bool seen = probe && probe->last.sequence && probe->last.step == hit->step;
	if (!tcgd_rule_finds_spreading(hit->kind) || (seen && probe->overwritten == probe->last.sequence))
		return;
	enum tcgd_inputs state = state_of(hit, seen ? &probe->last : NULL, view, summary);
	/* Its bad elements may all lie outside the slice, and only its values can tell. */
	if (state == TCGD_INPUTS_BAD && hit->rule.slice.count && (part || !summary))
		state = state_of(hit, NULL, view, part);
	tcgd_blame_weigh(&hit->blame, state);
}

void tcgd_culprit_weigh_member(struct hit *hit, const char *name, const struct tcgd_view *view,
			       const struct tcgd_summary *summary)
{
	/* At an update, and later, its bad values may be the result. A buffer's +Inf is most often a bound. */
	bool is_read =
		hit->kind == TCGD_RULE_NONFINITE && hit->blame.role <= TCGD_ROLE_GRAD_OUT && view->data != hit->data;
	bool is_bad = summary->nan || (summary->pos_inf && tcgd_pattern_names_role(name, TCGD_ROLE_PARAM));
	if (is_read && is_bad && !hit->source)
		hit->source = strdup(name);
}

void tcgd_culprit_weigh_state(const struct runtime *runtime, struct hit *hit, const struct probe *updated)
{
	size_t length;
	tcgd_name_role(updated->name, &length);
	for (size_t i = 0; i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->role == TCGD_ROLE_STATE && probe->initial > INITIAL_FINITE &&
		    strncmp(probe->name, updated->name, length + 1) == 0) {
			hit->source = strdup(probe->name);
			return;
		}
	}
}

void tcgd_culprit_weigh_probes(const struct runtime *runtime, struct hit *hit)
{
	bool reads = hit->blame.culprit >= 0 && tcgd_blame_reads(&hit->blame, TCGD_ROLE_IN, hit->step);
	for (size_t i = 0; reads && i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->site == hit->blame.culprit && probe->role == TCGD_ROLE_IN && !probe->in_object)
			tcgd_culprit_weigh_input(hit, probe, NULL, NULL, NULL);
	}
}

/** Weights are compared after each update. If the culprit's were not, the difference may have come with them. */
static void weigh_weights(const struct runtime *runtime, struct hit *hit)
{
	for (size_t i = 0; runtime->has_optimizer && i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->site == hit->blame.culprit && probe->role != TCGD_ROLE_IN &&
		    tcgd_blame_reads(&hit->blame, probe->role, hit->step) && !(probe->last.flags & TCGD_SAMPLE_MATCHED))
			tcgd_blame_weigh(&hit->blame, TCGD_INPUTS_UNCHECKED);
	}
}

/** If a global cache was bad before the culprit's call, the cause may be whatever wrote it. */
static void weigh_globals(const struct runtime *runtime, struct hit *hit)
{
	for (size_t i = 0; hit->blame.role <= TCGD_ROLE_OUT && i < runtime->probe_count; i++) {
		const struct probe *probe = runtime->probes[i];
		if (probe->site != hit->blame.culprit || probe->initial <= INITIAL_FINITE ||
		    !strstr(probe->name, TCGD_GLOBAL))
			continue;
		hit->blame.vague = true;
		if (probe->initial == INITIAL_NAN && !hit->source)
			hit->source = strdup(probe->name);
	}
}

void tcgd_culprit_conclude(const struct runtime *runtime, struct hit *hit)
{
	struct tcgd_blame *blame = &hit->blame;
	struct tcgd_tree tree = tcgd_culprit_tree(runtime);
	if (hit->kind == TCGD_RULE_DIVERGENCE)
		weigh_weights(runtime, hit);
	if (hit->kind == TCGD_RULE_NONFINITE)
		weigh_globals(runtime, hit);
	/* The autograd graph is gone at a late stop. It is searched for a parameter only if other modules use that. */
	blame->traced = blame->role == TCGD_ROLE_GRAD ? hit->others != NULL : !hit->later;
	blame->shared = hit->other_count;
	blame->skipped = hit->counterpart.skipped;
	blame->vague |= hit->overflow.sequence != 0;
	hit->compiled = tcgd_blame_is_compiled(blame, &tree);
	hit->certain = tcgd_rule_finds_spreading(hit->kind) && tcgd_blame_is_certain(blame, &tree);
	/* Only float64 starts each module from the same inputs, and only a rerun's forward has every tensor's maker. */
	hit->certain |= hit->kind == TCGD_RULE_AGAINST_FLOAT64 ||
			(hit->kind == TCGD_RULE_AGAINST_RERUN && hit->observation.phase == TCGD_PHASE_FORWARD);
}
