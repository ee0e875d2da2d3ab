#include "runtime/probe/rules/against.h"

#include <float.h>
#include <math.h>

#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/evidence.h"

/* A GPU may multiply float32 as TF32, so no call is held to a finer epsilon than that. */
#define FINEST_EPSILON 0x1p-10
/* In epsilons. Healthy modules' own errors reach 2, and the error that builds up over a model 13. */
#define OWN_ROUNDING 16
#define BUILT_UP_ROUNDING 32
/* In half precision, a few elements that are each a difference of large terms can be far off by rounding alone. */
#define FEWEST_ELEMENTS 16

uint64_t tcgd_against_rules(const struct runtime *runtime)
{
	return tcgd_rules_of_kind(runtime, TCGD_RULE_AGAINST_EAGER) |
	       tcgd_rules_of_kind(runtime, TCGD_RULE_AGAINST_FLOAT64) |
	       tcgd_rules_of_kind(runtime, TCGD_RULE_AGAINST_RERUN);
}

bool tcgd_hook_against_has_rule(int kind)
{
	LOCK_RUNTIME(runtime);
	return tcgd_rules_of_kind(runtime, kind);
}

bool tcgd_hook_against_is_due(int kind)
{
	LOCK_RUNTIME(runtime);
	FOR_EACH_RULE(i, tcgd_rules_of_kind(runtime, kind)) {
		int64_t period = runtime->config.rules[i].rule.number;
		if (period <= 1 || runtime->steps.step % period == 0)
			return runtime->awake && !tcgd_is_muted();
	}
	return false;
}

static bool view_pair(const struct tcgd_hook_tensor *actual, const struct tcgd_hook_tensor *reference,
		      struct tcgd_view views[2])
{
	return tcgd_tensor_view(actual, &views[0]) == TCGD_GAP_COUNT &&
	       tcgd_tensor_view(reference, &views[1]) == TCGD_GAP_COUNT && views[0].dtype == views[1].dtype &&
	       views[0].ndim == views[1].ndim &&
	       memcmp(views[0].sizes, views[1].sizes, (size_t)views[0].ndim * sizeof(int64_t)) == 0;
}

double tcgd_hook_against_error(int kind, double epsilon, const struct tcgd_hook_tensor *actual,
			       const struct tcgd_hook_tensor *reference)
{
	struct tcgd_view views[2];
	struct tcgd_comparison found;
	bool bitwise = kind == TCGD_RULE_AGAINST_RERUN;
	if (!view_pair(actual, reference, views))
		return -1;
	int64_t numel = tcgd_view_numel(&views[0]);
	tcgd_compare(&views[0], &views[1], &(struct tcgd_tolerance){ .bitwise = bitwise }, &found);
	if (!found.mismatches)
		return 0;
	if (bitwise)
		return fmax(found.distance / fmax(found.reference_l2, DBL_MIN), DBL_MIN);
	if (numel < FEWEST_ELEMENTS && epsilon >= FINEST_EPSILON)
		return -1;
	/* A result that is 0 but for rounding would have any relative error. */
	double error = found.distance / fmax(found.reference_l2, FINEST_EPSILON * sqrt((double)numel));
	return isnan(error) ? -1 : error;
}

double tcgd_hook_against_allowed(int kind, double epsilon)
{
	if (kind == TCGD_RULE_AGAINST_RERUN)
		return 0;
	return fmax(epsilon, FINEST_EPSILON) * (kind == TCGD_RULE_AGAINST_FLOAT64 ? OWN_ROUNDING : BUILT_UP_ROUNDING);
}

/** @return NULL for the script, or if there is no room, which has been reported. */
static struct tcgd_against_entry *entry_of(struct runtime *runtime, int number)
{
	if (number < 0 || (size_t)number >= runtime->site_count)
		return NULL;
	struct site *site = &runtime->sites[number];
	if (!site->against_offset) {
		uint64_t offset;
		if (tcgd_runtime_fail(runtime, tcgd_board_append(&runtime->board, TCGD_ENTRY_AGAINST,
								 sizeof(struct tcgd_against_entry), &offset)))
			return NULL;
		site->against_offset = offset;
		((struct tcgd_against_entry *)tcgd_board_at(&runtime->board, offset))->site = number;
		tcgd_board_publish(&runtime->board);
	}
	return tcgd_board_at(&runtime->board, site->against_offset);
}

static uint64_t rules_for(struct runtime *runtime, int kind, struct probe *probe)
{
	if (!runtime->awake || !probe || !tcgd_rule_traits[kind].against)
		return 0;
	return tcgd_plan_get(runtime, probe)->against & tcgd_rules_of_kind(runtime, kind);
}

bool tcgd_hook_against_note(int kind, int probe, int culprit, double error)
{
	LOCK_RUNTIME(runtime);
	uint64_t rules = rules_for(runtime, kind, tcgd_probe_get(runtime, probe));
	tcgd_rules_count_judged(runtime, rules);
	struct tcgd_against_entry *entry =
		rules && kind == TCGD_RULE_AGAINST_FLOAT64 ? entry_of(runtime, culprit) : NULL;
	if (entry)
		entry->error = fmax(entry->error, error);
	return rules;
}

void tcgd_hook_against_gap(int probe, const char *reason)
{
	LOCK_RUNTIME(runtime);
	struct probe *output = runtime->awake ? tcgd_probe_get(runtime, probe) : NULL;
	if (!output || tcgd_plan_get(runtime, output)->ignored)
		return;
	tcgd_gap_note(runtime, output, TCGD_GAP_NOT_REPEATED);
	struct tcgd_against_entry *entry = entry_of(runtime, output->site);
	if (entry && !entry->obstacle[0])
		snprintf(entry->obstacle, sizeof(entry->obstacle), "%s", reason);
}

static struct tcgd_observation observation_of(const struct tcgd_view *view)
{
	struct tcgd_observation observation = { .dtype = view->dtype, .ndim = view->ndim };
	memcpy(observation.shape, view->sizes, (size_t)view->ndim * sizeof(int64_t));
	tcgd_digest_compute(view, TCGD_PART_ALL, &observation.digest);
	return observation;
}

/** An element counts as different if the whole tensor would be too far off with every element like it. */
static void explain(struct hit *hit, const struct tcgd_view views[2], double error, double allowed)
{
	struct counterpart *other = &hit->counterpart;
	*other = (struct counterpart){
		.kind = COUNTERPART_RECORDED,
		.step = hit->step,
		.pairing = { .lookup = TCGD_LOOKUP_FOUND,
			     .recorded = observation_of(&views[1]),
			     .judged = true,
			     .limits = { .rel_l2 = allowed > 0 ? allowed : -1, .rtol = -1, .atol = -1 },
			     .difference = { .agreement = TCGD_OTHER_VALUES, .measured = true, .rel_l2 = error } },
	};
	struct tcgd_comparison *found = &other->pairing.difference.comparison;
	struct tcgd_tolerance tolerance = { .bitwise = allowed <= 0 };
	tcgd_compare(&views[0], &views[1], &tolerance, found);
	tolerance.atol = allowed * found->reference_l2 / sqrt((double)tcgd_view_numel(&views[0]));
	tcgd_compare(&views[0], &views[1], &tolerance, found);
	hit->has_digest = true;
	hit->has_value = other->has_value = found->first >= 0;
	if (hit->has_value) {
		hit->first_index = found->first;
		hit->bad_count = found->mismatches;
		hit->value = tcgd_view_get(&views[0], found->first);
		other->value = tcgd_view_get(&views[1], found->first);
	}
	tcgd_evidence_add(hit, hit->probe, TCGD_EVIDENCE_VALUE, &views[0], NULL, &hit->observation.digest.summary,
			  found->first, 0.5);
	tcgd_evidence_add(hit, hit->probe, TCGD_EVIDENCE_REFERENCE, &views[1], NULL,
			  &other->pairing.recorded.digest.summary, found->first, 1);
}

bool tcgd_hook_against_hit(int kind, int probe, int culprit, const int64_t *moment, double error, double allowed,
			   const struct tcgd_hook_tensor *actual, const struct tcgd_hook_tensor *reference)
{
	LOCK_RUNTIME(runtime);
	struct probe *at = tcgd_probe_get(runtime, probe);
	struct tcgd_view views[2];
	uint64_t rules = view_pair(actual, reference, views) ? rules_for(runtime, kind, at) : 0;
	/* A device may hold the judged step back behind the program's. */
	FOR_EACH_RULE(i, rules) {
		runtime->rules[i].counters.hits++;
		tcgd_rule_publish(runtime, (int)i);
		rules &= tcgd_rule_may_stop(runtime, (int)i, runtime->steps.step) ? UINT64_MAX : ~RULE_BIT(i);
	}
	if (!rules)
		return false;
	struct tcgd_observation observation = observation_of(&views[0]);
	observation.phase =
		at->role == TCGD_ROLE_IN || at->role == TCGD_ROLE_OUT ? TCGD_PHASE_FORWARD : TCGD_PHASE_BACKWARD;
	observation.call = (int32_t)moment[0];
	observation.replay = moment[2];
	struct hit *hit = tcgd_hit_open(runtime, at->name, &observation, rules);
	if (!hit)
		return false;
	hit->step = runtime->steps.step;
	hit->graph = (uint32_t)moment[1];
	hit->blame.culprit = culprit < (int)runtime->site_count ? culprit : TCGD_SITE_UNKNOWN;
	hit->blame.role = at->role;
	tcgd_hit_detail(hit, "against", json_string(tcgd_rule_traits[kind].against));
	explain(hit, views, error, allowed);
	return true;
}

static void reset(struct runtime *runtime)
{
	for (size_t i = 0; i < runtime->site_count; i++) {
		struct site *site = &runtime->sites[i];
		if (!runtime->board.header)
			site->against_offset = 0;
		struct tcgd_against_entry *entry = site->against_offset ? entry_of(runtime, (int)i) : NULL;
		if (entry)
			*entry = (struct tcgd_against_entry){ .entry = entry->entry, .site = entry->site };
	}
}

const struct feature tcgd_against_feature = { .reset = reset };
