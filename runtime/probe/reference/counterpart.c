/* What a stop says of the reference, and the tensors that only the reference has. */
#include "runtime/probe/reference/reference.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/culprit.h"

/** Whether this run may have had such a tensor without probing it. */
static bool is_optional(const struct runtime *runtime, const char *name)
{
	size_t length, model = tcgd_reference->matcher.evaluation.active ? tcgd_weight_prefix(name) : 0;
	enum tcgd_role role = tcgd_name_role(name, &length);
	return (role >= TCGD_ROLE_ATTR && role < TCGD_ROLE_COUNT) ||
	       tcgd_site_is_hidden(runtime, tcgd_site_find(runtime, name, length)) ||
	       (model && tcgd_site_find(runtime, name, model) == TCGD_SITE_UNKNOWN);
}

/** Whether all that the program did in this step has been paired. */
static bool is_step_seen(const struct runtime *runtime)
{
	return runtime->step >= tcgd_reference->matcher.first_step && runtime->step != runtime->last_step.bare_replay;
}

static void add_suspect(json_t *suspects, const char *probe, const char *side)
{
	json_array_insert_new(suspects, 0, json_pack("{so ss}", "probe", tcgd_json_text(probe), "only_in", side));
}

/** The last tensors before a pair that only one of the runs has. @return The earliest of the reference's, or NULL. */
static const char *list_suspects(const struct runtime *runtime, size_t entry, json_t *suspects)
{
	const struct tcgd_matcher *matcher = &tcgd_reference->matcher;
	const struct tcgd_outline *outline = &tcgd_reference->cursor.outline;
	const struct pair_counts *counts = &tcgd_reference->counts;
	size_t reach = tcgd_search_suspect_reach(&matcher->search);
	size_t end = matcher->search.foreign || entry > outline->reached ? entry : outline->reached;
	const char *skipped = NULL;
	for (size_t i = end;
	     is_step_seen(runtime) && i-- && end - i <= reach && json_array_size(suspects) < LONE_SUSPECTS;)
		if (tcgd_matcher_explain(matcher, i, TCGD_EXTENT_WHOLE) == TCGD_LOOKUP_ABSENT &&
		    !is_optional(runtime, outline->entries[i].name))
			add_suspect(suspects, skipped = outline->entries[i].label, "reference");
	for (size_t age = 1; age <= counts->alone_count && age <= LONE_SUSPECTS; age++) {
		const struct count_row *row = &counts->alone[(counts->alone_count - age) % LONE_SUSPECTS];
		if (counts->order - row->order <= reach)
			add_suspect(suspects, row->probe, "run");
	}
	return skipped;
}

static void explain_pair(const struct runtime *runtime, struct hit *hit, const struct tcgd_pairing *pairing)
{
	const char *partner = tcgd_reference->cursor.outline.entries[pairing->index].label;
	hit->counterpart.probe = strcmp(partner, hit->probe) == 0 ? NULL : strdup(partner);
	hit->counterpart.held = tcgd_reference->matcher.search.step.is_doubted;
	hit->blame.by_place = pairing->link.basis == TCGD_BY_PLACE;
	if (hit->kind != TCGD_RULE_DIVERGENCE || tcgd_reference->cursor.partial)
		return;
	json_auto_t *suspects = json_array();
	const char *skipped = list_suspects(runtime, pairing->index, suspects);
	hit->counterpart.skipped = skipped ? strdup(skipped) : NULL;
	if (json_array_size(suspects))
		tcgd_hit_detail(hit, "suspects", json_incref(suspects));
}

void tcgd_reference_explain(const struct runtime *runtime, struct hit *hit, const struct tcgd_pairing *pairing,
			    bool missing)
{
	if (!tcgd_reference || pairing->lookup > TCGD_LOOKUP_ABSENT)
		return;
	const struct tcgd_cursor *cursor = &tcgd_reference->cursor;
	struct counterpart *counterpart = &hit->counterpart;
	*counterpart = (struct counterpart){ .kind = missing ? COUNTERPART_MISSING : COUNTERPART_RECORDED,
					     .pairing = *pairing,
					     .step = cursor->step };
	counterpart->pairing.values = NULL;
	bool is_paired = !missing && pairing->lookup == TCGD_LOOKUP_FOUND;
	if (is_paired)
		explain_pair(runtime, hit, pairing);
	if (runtime->step <= tcgd_reference->matcher.first_step ||
	    cursor->step == tcgd_json_get_int(cursor->log->manifest, "first_step"))
		counterpart->changed_settings = tcgd_changed_settings(runtime->environment, cursor->log->manifest);
	hit->recomputation =
		hit->kind == TCGD_RULE_DIVERGENCE && !cursor->partial &&
		tcgd_blame_is_recomputation(hit->probe, hit->observation.phase, is_paired ? &pairing->recorded : NULL,
					    missing ? NULL : &cursor->outline);
	if (hit->recomputation)
		hit->blame = (struct tcgd_blame){ .culprit = TCGD_SITE_UNKNOWN, .role = hit->blame.role };
}

static bool open_missing(struct runtime *runtime, size_t index, uint64_t rules)
{
	struct tcgd_cursor *cursor = &tcgd_reference->cursor;
	const char *name = cursor->outline.entries[index].name;
	struct tcgd_pairing pairing = { .lookup = TCGD_LOOKUP_FOUND, .limits = TCGD_BITWISE };
	tcgd_matcher_check(&tcgd_reference->matcher, tcgd_cursor_fetch(cursor, index, &pairing.recorded));
	struct hit *hit =
		tcgd_reference_update(runtime) ? tcgd_hit_open(runtime, name, &pairing.recorded, rules) : NULL;
	if (!hit)
		return false;
	struct tcgd_tree tree = tcgd_culprit_tree(runtime);
	hit->observation.replay = 0;
	tcgd_blame_missing(&hit->blame, &tree, name, &pairing.recorded, cursor->log);
	tcgd_reference_explain(runtime, hit, &pairing, true);
	return true;
}

bool tcgd_reference_find_missing(struct runtime *runtime, enum tcgd_extent extent)
{
	if (tcgd_reference)
		tcgd_matcher_begin(&tcgd_reference->matcher, runtime->step);
	uint64_t divergence = tcgd_rules_of_kind(runtime, TCGD_RULE_DIVERGENCE);
	if (!tcgd_reference_update(runtime) || !divergence || tcgd_reference->has_flipped || !is_step_seen(runtime) ||
	    tcgd_reference_is_tentative())
		return false;
	/* A program that tcgd has ended does not lack what it had yet to reach. */
	if (!tcgd_reference->matcher.strict && tcgd_board_is_exit_requested(&runtime->board))
		return false;
	struct tcgd_outline *outline = &tcgd_reference->cursor.outline;
	if (extent == TCGD_EXTENT_PASSED && !(tcgd_reference->matcher.strict && tcgd_outline_passed_over(outline)))
		return false;
	for (size_t i = 0; i < outline->count; i++) {
		struct tcgd_outline_entry *entry = &outline->entries[i];
		if (entry->state != TCGD_UNTAKEN)
			continue;
		enum tcgd_lookup lookup = tcgd_matcher_explain(&tcgd_reference->matcher, i, extent);
		if (lookup == TCGD_LOOKUP_AFTER && (extent == TCGD_EXTENT_PASSED || !is_optional(runtime, entry->name)))
			return false;
		if (lookup == TCGD_LOOKUP_EXCLUDED && extent == TCGD_EXTENT_PASSED)
			continue;
		entry->state = TCGD_SKIPPED;
		if (lookup != TCGD_LOOKUP_ABSENT || is_optional(runtime, entry->name))
			continue;
		uint64_t rules = tcgd_plan_make(runtime, entry->name).rules & divergence;
		if (rules)
			tcgd_counts_add(runtime, &tcgd_reference->counts,
					(struct count_row){ "", entry->label, { .basis = TCGD_ONLY_IN_REFERENCE }, 0 },
					false);
		bool diverges = tcgd_reference->matcher.strict || tcgd_needs_partner(entry->name);
		uint64_t fired = diverges ? tcgd_rules_count_hits(runtime, rules) : 0;
		if (fired)
			return open_missing(runtime, i, fired);
	}
	return false;
}
