#include "runtime/probe/rules/leniency.h"

#include "runtime/probe/rules/scaler.h"
#include "runtime/probe/state/rules.h"

void tcgd_leniency_learn(const struct event *event, const struct tcgd_summary *summary)
{
	struct probe *probe = event->probe;
	bool is_first = (probe->initial == INITIAL_UNKNOWN && probe->role == TCGD_ROLE_BUFFER) ||
			(event->flags & TCGD_HOOK_FIRST_SIGHT);
	if (is_first && (summary->parts & (TCGD_PART_NONFINITE | TCGD_PART_STATS))) {
		probe->initial = summary->nan ? INITIAL_NAN : summary->pos_inf ? INITIAL_POS_INF : INITIAL_FINITE;
		probe->initial_nan = summary->nan;
	}
}

/** A buffer may go back to what it started with, as a running minimum does when it is reset. */
static enum tcgd_leniency of_buffer(const struct probe *probe, const struct tcgd_summary *summary)
{
	bool is_worse =
		probe->initial == INITIAL_FINITE || (probe->initial == INITIAL_POS_INF && summary && summary->nan);
	/* A cache's unused slots may hold NaN, which writing good values only lessens. */
	is_worse |= probe->role == TCGD_ROLE_ATTR && probe->initial == INITIAL_NAN && summary &&
		    summary->nan > probe->initial_nan;
	return is_worse ? TCGD_ALLOW_NEG_INF : TCGD_ALLOW_ALL;
}

bool tcgd_is_escape(const struct event *event)
{
	return event->probe->site == TCGD_SITE_SCRIPT && (event->flags & TCGD_HOOK_GUARD_ONLY);
}

/** What leaves the script's own code, such as the loss. A scaler of its own has multiplied that one already. */
static enum tcgd_leniency of_script(const struct event *event, bool scaled, const struct tcgd_summary *summary)
{
	bool is_scaled_loss = scaled && tcgd_scaler_is_by_hand() && event->phase == TCGD_PHASE_BACKWARD;
	if (is_scaled_loss && summary && !summary->nan)
		return TCGD_ALLOW_SCALED;
	/* A device need not keep evidence of masked logits. */
	return tcgd_is_escape(event) && !summary ? TCGD_ALLOW_NEG_INF : TCGD_ALLOW_NOTHING;
}

enum tcgd_leniency tcgd_leniency_of(const struct runtime *runtime, const struct event *event, int rule, bool scaled,
				    const struct tcgd_summary *summary)
{
	const struct probe *probe = event->probe;
	const struct tcgd_board_rule *entry = &runtime->config.rules[rule];
	/* A check lets pass whatever the guard does, however narrow its pattern is. */
	bool is_guard = entry->rule.kind == TCGD_RULE_NONFINITE;
	bool singled_out = is_guard && (probe->plan.specific & RULE_BIT(rule));
	if (entry->rule.strict)
		return TCGD_ALLOW_NOTHING;
	if (event->flags & TCGD_HOOK_EXCUSED)
		return TCGD_ALLOW_ALL;
	switch (probe->role) {
	case TCGD_ROLE_IN:
	case TCGD_ROLE_OUT:
		return probe->site == TCGD_SITE_SCRIPT ? of_script(event, scaled, summary) : TCGD_ALLOW_NEG_INF;
	case TCGD_ROLE_GRAD_IN:
	case TCGD_ROLE_GRAD_OUT:
	case TCGD_ROLE_GRAD:
		return scaled ? TCGD_ALLOW_SCALED : TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_PARAM:
		if (singled_out)
			return TCGD_ALLOW_NOTHING;
		return event->flags & TCGD_HOOK_FROZEN ? TCGD_ALLOW_ALL
		       : probe->starts_masked          ? TCGD_ALLOW_NEG_INF
						       : TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_STATE:
		return event->flags & TCGD_HOOK_FIRST_SIGHT ? TCGD_ALLOW_ALL : TCGD_ALLOW_NOTHING;
	case TCGD_ROLE_BUFFER:
		return singled_out                            ? TCGD_ALLOW_NOTHING
		       : event->flags & TCGD_HOOK_FIRST_SIGHT ? TCGD_ALLOW_ALL
							      : of_buffer(probe, summary);
	case TCGD_ROLE_OP:
	case TCGD_ROLE_GRAD_OP:
		/* Healthy code makes NaN on the way, and masks it. */
		return is_guard && tcgd_pattern_names_role(entry->pattern, probe->role) ? TCGD_ALLOW_NEG_INF
											: TCGD_ALLOW_ALL;
	default:
		if (event->flags & TCGD_HOOK_STORED)
			return TCGD_ALLOW_NEG_INF;
		/* The guard is shown an attribute that its call writes in place, as it would a cache. */
		if (event->flags & TCGD_HOOK_GUARD_ONLY)
			return event->flags & TCGD_HOOK_FIRST_SIGHT ? TCGD_ALLOW_ALL : of_buffer(probe, summary);
		return singled_out ? TCGD_ALLOW_NOTHING : TCGD_ALLOW_ALL;
	}
}

bool tcgd_nonfinite_is_expected(const struct runtime *runtime, int64_t step)
{
	return tcgd_scaler_holds() || runtime->nonfinite_until > step;
}

bool tcgd_hook_expects_nonfinite(void)
{
	LOCK_RUNTIME(runtime);
	return tcgd_nonfinite_is_expected(runtime, runtime->steps.step);
}
