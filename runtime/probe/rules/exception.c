#include "runtime/probe/rules/exception.h"

#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/culprit.h"

static struct fault {
	const struct probe *reported, *lost; /* the last tensor before the fault and the first after it, or null */
	struct tcgd_sample indices;          /* the last integer input before it that has statistics */
	struct tcgd_blame blame;
	int64_t step;
	int phase, device;
} fault;

void tcgd_exception_note(const struct runtime *runtime, const struct event *event)
{
	const struct probe *probe = event->probe;
	if (fault.lost || !event->on_device)
		return;
	if (event->gap == TCGD_GAP_DEVICE_FAULT) {
		fault.lost = probe;
		fault.step = event->step;
		fault.phase = event->phase;
		fault.device = event->device;
		tcgd_culprit_find(runtime, event, &fault.blame);
	} else if (event->job && event->gap == TCGD_GAP_COUNT) {
		fault.reported = probe;
		if (probe->role == TCGD_ROLE_IN && tcgd_dtype_is_exact(event->view.dtype) &&
		    (probe->last.summary.parts & TCGD_PART_STATS))
			fault.indices = probe->last;
	}
}

bool tcgd_hook_has_faulted(void)
{
	LOCK_RUNTIME(runtime);
	return fault.lost;
}

static void blame_fault(const struct runtime *runtime, struct hit *hit)
{
	json_t *json = json_pack("{so so*}", "before", tcgd_json_text(fault.lost->name), "after",
				 fault.reported ? tcgd_json_text(fault.reported->name) : NULL);
	const struct probe *indices = fault.indices.sequence ? runtime->probes[fault.indices.probe] : NULL;
	if (indices && fault.indices.step == fault.step && indices->site == fault.blame.culprit)
		json_object_set_new(json, "indices",
				    json_pack("{so so}", "probe", tcgd_json_text(indices->name), "stats",
					      tcgd_summary_json(&fault.indices.summary, fault.indices.dtype)));
	tcgd_hit_detail(hit, "device_fault", json);
	hit->blame.culprit = fault.blame.culprit;
	hit->step = fault.step;
	hit->observation.phase = fault.phase;
	hit->device = fault.device;
}

static bool is_declined(const struct runtime *runtime)
{
	for (uint32_t i = 0; i < runtime->config.rule_count; i++)
		if (runtime->config.rules[i].rule.kind == TCGD_RULE_EXCEPTION)
			return !tcgd_rules_of_kind(runtime, TCGD_RULE_EXCEPTION);
	return false;
}

bool tcgd_hook_exception(int site, int phase)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->awake || runtime->debugger_gone || is_declined(runtime) || phase < 0 || phase >= TCGD_PHASE_COUNT)
		return false;
	uint64_t rules = tcgd_rules_of_kind(runtime, TCGD_RULE_EXCEPTION);
	tcgd_rules_count_judged(runtime, rules);
	tcgd_rules_count_hits(runtime, rules);
	struct hit *hit = tcgd_hit_open(runtime, NULL, NULL, rules);
	if (!hit)
		return false;
	if (!rules) {
		hit->rule.id = TCGD_GUARD_ID;
		hit->rule_text = strdup("break exception");
	}
	hit->kind = TCGD_RULE_EXCEPTION;
	hit->halts = true;
	hit->step = runtime->steps.step;
	hit->observation.phase = phase;
	hit->blame.culprit = site < (int)runtime->site_count ? site : TCGD_SITE_UNKNOWN;
	if (fault.lost)
		blame_fault(runtime, hit);
	return true;
}

static void reset(struct runtime *runtime)
{
	(void)runtime;
	fault = (struct fault){ 0 };
}

const struct feature tcgd_exception_feature = { .reset = reset };
