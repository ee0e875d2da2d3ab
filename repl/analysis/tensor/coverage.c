/* What was probed, and what was not. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "runtime/base/text.h"

static void add_entry(json_t *entries, const char *reason, const char *detail, uint64_t count, json_t *names)
{
	json_auto_t *list = json_array();
	FOR_EACH_MEMBER(name, value, names)
		json_array_append_new(list, json_string(name));
	if (count)
		json_array_append_new(entries, json_pack("{ss ss sI sO}", "reason", reason, "detail", detail, "count",
							 (json_int_t)count, "names", list));
}

static void add_name(json_t *set, const char *name)
{
	TCGD_AUTO_FREE char *clean = tcgd_text_clean(name, false);
	if (clean)
		json_object_set_new(set, clean, json_null());
}

static void add_gaps(json_t *entries, const struct run *run)
{
	for (int gap = 0; gap < TCGD_GAP_COUNT; gap++) {
		json_auto_t *names = json_object();
		uint64_t count = 0;
		for (size_t i = 0; i < run->target_count; i++) {
			const struct snapshot *snapshot = &run->targets[i]->snapshot;
			count += snapshot->gaps[gap];
			for (size_t j = 0; snapshot->gaps[gap] && j < snapshot->probe_count; j++)
				if (snapshot->probes[j].counters.gaps >> gap & 1)
					add_name(names, snapshot->probes[j].name);
		}
		add_entry(entries, gap_kinds[gap].code, gap_kinds[gap].detail, count, names);
	}
}

static bool is_compiled(const struct snapshot *snapshot, int site)
{
	/* A parent comes before its children, so this ends even on damaged numbers. */
	for (int below = (int)snapshot->site_count; site >= 0 && site < below;
	     site = snapshot->sites[below = site].parent)
		if (snapshot->sites[site].flags & (TCGD_SITE_COMPILED | TCGD_SITE_HIDDEN))
			return true;
	return false;
}

bool coverage_has_probed_code(const struct snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->site_count; i++)
		if (snapshot->sites[i].flags & TCGD_SITE_INSIDE)
			return true;
	return false;
}

/** Whether the program stands, or was ended, at a stop in its first step, and so has modules yet to reach. */
static bool has_stopped_early(const struct run *run)
{
	for (size_t i = 0; i < run->target_count; i++)
		if (run->targets[i]->snapshot.steps > 1)
			return false;
	return run->stop_count && (run->state != RUN_ENDED || run->cut_short || run->exit_status || run->signal);
}

/** Modules that no process has called. */
static void add_uncalled(json_t *entries, const struct run *run)
{
	json_auto_t *plain = json_object(), *compiled = json_object(), *called = json_object();
	json_auto_t *hidden = json_object();
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		for (size_t j = 0; j < snapshot->site_count; j++) {
			const struct site_state *site = &snapshot->sites[j];
			if (!(site->flags & TCGD_SITE_CONTAINER) || (site->flags & TCGD_SITE_HIDDEN))
				add_name(site->flags & TCGD_SITE_HIDDEN  ? hidden
					 : site->calls                   ? called
					 : is_compiled(snapshot, (int)j) ? compiled
									 : plain,
					 site->path);
		}
	}
	FOR_EACH_MEMBER(name, value, called) {
		json_object_del(plain, name);
		json_object_del(compiled, name);
	}
	json_object_update(compiled, hidden);
	FOR_EACH_MEMBER(name, value, hidden)
		json_object_del(plain, name);
	add_entry(entries, "compiled", "modules inside compiled code that has no probes for them",
		  json_object_size(compiled), compiled);
	add_entry(entries, "never-called",
		  "modules that were never called: unused, not reached, or fused into their parent",
		  has_stopped_early(run) ? 0 : json_object_size(plain), plain);
}

json_t *coverage_report(const struct run *run)
{
	json_auto_t *probed = json_object();
	json_int_t steps = 0, observations = 0;
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		steps = snapshot->steps > steps ? snapshot->steps : steps;
		observations += (json_int_t)(snapshot->observations & INT64_MAX >> 16);
		for (size_t j = 0; j < snapshot->probe_count; j++) {
			const struct probe_state *probe = &snapshot->probes[j];
			if (probe->counters.observations)
				add_name(probed, probe->name);
		}
	}
	json_t *entries = json_array();
	add_gaps(entries, run);
	add_uncalled(entries, run);
	return json_pack("{sI sI sI sI so}", "operations", (json_int_t)run->operations, "steps", steps, "probes",
			 (json_int_t)json_object_size(probed), "observations", observations, "not_covered", entries);
}

struct ledger coverage_pairs(const struct run *run)
{
	struct ledger ledger = { .rows = NULL };
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		for (size_t j = 0; j < snapshot->pair_count; j++) {
			const struct pair_state *pair = &snapshot->pairs[j];
			if (pair->basis < TCGD_BASIS_COUNT && pair->form < TCGD_FORM_COUNT)
				ledger_add(&ledger, pair->probe, pair->partner,
					   (struct tcgd_link){ pair->basis, pair->form },
					   (json_int_t)(pair->count & INT64_MAX >> 24));
		}
	}
	return ledger;
}

json_t *coverage_let_pass(const struct run *run)
{
	json_auto_t *names = json_object();
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		for (size_t j = 0; j < snapshot->probe_count; j++) {
			/* A loss scaler's overflows have a note of their own. */
			const struct probe_state *probe = &snapshot->probes[j];
			if (probe->counters.suspects && !(snapshot->skipped_updates && strstr(probe->name, ":grad")))
				add_name(names, probe->name);
		}
	}
	size_t count = json_object_size(names);
	if (!count)
		return NULL;
	char more[32] = "";
	if (count > 1)
		snprintf(more, sizeof(more), " and %zu more", count - 1);
	return tcgd_json_format("NaN or Inf was let pass, as a mask, a placeholder or unused memory, in %s%s",
				json_object_iter_key(json_object_iter(names)), more);
}

/** The path of a module that the pattern may be meant for, and that no probe can see; or NULL. */
static const char *find_hidden(const struct snapshot *snapshot, const char *pattern)
{
	char path[TCGD_PATTERN_SIZE];
	snprintf(path, sizeof(path), "%.*s", (int)strcspn(pattern, ":"), pattern);
	for (size_t i = 0; i < snapshot->site_count; i++)
		if (!snapshot->sites[i].calls && !(snapshot->sites[i].flags & TCGD_SITE_INSIDE) &&
		    is_compiled(snapshot, (int)i) && *snapshot->sites[i].path &&
		    fnmatch(path, snapshot->sites[i].path, 0) == 0)
			return snapshot->sites[i].path;
	return NULL;
}

json_t *coverage_out_of_reach(const struct run *run, const char *pattern)
{
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		/* Beside probed code, a module that has had no call is merely unused. */
		bool has_probed_code = coverage_has_probed_code(snapshot);
		for (size_t j = 0; j < snapshot->site_count; j++) {
			const struct site_state *site = &snapshot->sites[j];
			bool is_hidden = (site->flags & TCGD_SITE_HIDDEN) ||
					 (!site->calls && !(site->flags & (TCGD_SITE_INSIDE | TCGD_SITE_CONTAINER)) &&
					  is_compiled(snapshot, (int)j) && !has_probed_code);
			for (int role = TCGD_ROLE_IN; is_hidden && role <= TCGD_ROLE_GRAD_OUT; role++) {
				json_auto_t *name = tcgd_json_format("%s:%s", site->path, tcgd_role_names[role]);
				if (snapshot_matches(snapshot, pattern, json_string_value(name)))
					return tcgd_json_format("it matches %s, in compiled code that has no probes",
								json_string_value(name));
			}
		}
	}
	return NULL;
}

json_t *coverage_unmatched(const struct run *run, const char *pattern)
{
	for (size_t i = 0; i < run->target_count; i++)
		if (snapshot_has_match(&run->targets[i]->snapshot, pattern))
			return NULL;
	if (strcmp(pattern, "loss") == 0 || strcmp(pattern, "loss:out") == 0)
		return tcgd_json_format("no probe matches %s; the loss is " TCGD_SCRIPT ":out", pattern);
	struct tcgd_near near = { .word = pattern };
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		for (size_t j = 0; j < snapshot->probe_count; j++)
			tcgd_near_offer(&near, snapshot->probes[j].name);
		const char *hidden = find_hidden(snapshot, pattern);
		if (hidden)
			return tcgd_json_format(
				"no probe matches %s: %s is inside code that was compiled without probes", pattern,
				hidden);
	}
	return tcgd_json_format("no probe matches %s%s", pattern, tcgd_near_hint(&near));
}

bool coverage_rule_counters(const struct run *run, uint32_t id, struct tcgd_rule_counters *counters)
{
	*counters = (struct tcgd_rule_counters){ 0 };
	for (size_t i = 0; i < run->target_count; i++) {
		for (int j = 0; j < TCGD_MAX_RULES; j++) {
			const struct tcgd_rule_counters *own = &run->targets[i]->snapshot.rules[j];
			if (own->id == id)
				*counters = (struct tcgd_rule_counters){ id, counters->judged + own->judged,
									 counters->hits + own->hits };
		}
	}
	return counters->id;
}
