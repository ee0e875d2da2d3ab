#include "runtime/probe/rules/stale.h"

#include "runtime/probe/state/rules.h"

bool tcgd_stale_is_watched(const struct event *event)
{
	return event->repeats && event->on_device && event->probe->plan.stale &&
	       event->probe->role <= TCGD_ROLE_GRAD_OUT;
}

bool tcgd_stale_may_fire(const struct runtime *runtime, const struct event *event)
{
	FOR_EACH_RULE(i, tcgd_stale_is_watched(event) ? event->probe->plan.stale : 0) {
		const struct repeats *repeats = event->repeats;
		int64_t number = runtime->config.rules[i].rule.number;
		if (repeats->unchanged + 1 < number &&
		    repeats->unchanged + event->replay - repeats->seen_in + 1 >= number &&
		    tcgd_rule_may_stop(runtime, (int)i, event->step))
			return true;
	}
	return false;
}

void tcgd_stale_judge(struct runtime *runtime, struct scan *scan)
{
	const struct event *event = scan->event;
	const struct tcgd_summary *summary = &scan->observation.digest.summary;
	struct repeats *repeats = event->repeats;
	if (!tcgd_stale_is_watched(event) || !(summary->parts & TCGD_PART_FINGERPRINT) || !summary->numel)
		return;
	bool same = repeats->seen_in && repeats->seen_in + 1 == event->replay &&
		    repeats->fingerprint == summary->fingerprint;
	repeats->unchanged = same ? repeats->unchanged + 1 : 0;
	repeats->fingerprint = summary->fingerprint;
	repeats->seen_in = event->replay;
	tcgd_rules_count_judged(runtime, event->probe->plan.stale);
	FOR_EACH_RULE(i, event->probe->plan.stale)
		if (repeats->unchanged + 1 == runtime->config.rules[i].rule.number)
			scan->fired |= tcgd_rules_count_hits(runtime, RULE_BIT(i));
}
