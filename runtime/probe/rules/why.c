#include "runtime/probe/rules/why.h"

#include "runtime/probe/device/fetch.h"
#include "runtime/probe/rules/origin.h"

/* A copy, since a rerun that was given up may outlast the hit. What its pointers point to is not read. */
static struct hit subject;
static _Thread_local char *origin_text;

const char *tcgd_hook_why_open(void)
{
	LOCK_RUNTIME(runtime);
	const struct hit *hit = tcgd_hit_current();
	if (!hit || !hit->probe || hit->observation.dtype < 0)
		return "";
	subject = *hit;
	return hit->probe;
}

int64_t tcgd_hook_why_step(void)
{
	return subject.step;
}

void tcgd_hook_why_follow(int is_on)
{
	LOCK_RUNTIME(runtime);
	tcgd_origin_follow(is_on ? &subject : NULL);
	free(origin_text);
	origin_text = NULL;
}

/** Whether two digests have their non-finite elements in the same places, as far as they tell. */
static bool has_same_fault(const struct tcgd_summary *a, const struct tcgd_summary *b)
{
	return tcgd_judge_nonfinite(a, TCGD_ALLOW_NOTHING) == TCGD_HIT && a->numel == b->numel &&
	       tcgd_has_same_nonfinite(a, b);
}

/** After a late stop, the program may have spoiled a weight or a cache that was good at the time. */
static bool is_of_later_fault(int key)
{
	json_auto_t *origin = tcgd_origin_describe(key, true);
	return subject.kind == TCGD_RULE_NONFINITE && subject.late && !subject.source &&
	       subject.blame.role != TCGD_ROLE_IN && tcgd_json_get_bool(origin, "inherited");
}

int tcgd_hook_why_compare(int key, const struct tcgd_hook_tensor *tensor)
{
	LOCK_RUNTIME(runtime);
	TCGD_CLEANUP(tcgd_fetched_clear) struct fetched fetched = { .job = NULL };
	if (!tcgd_tensor_fetch(runtime, tensor, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, 0, &fetched) ||
	    is_of_later_fault(key))
		return TCGD_LIKENESS_NONE;
	const struct tcgd_observation *first = &subject.observation;
	struct tcgd_observation again = { .dtype = fetched.view.dtype, .ndim = fetched.view.ndim };
	again.digest = fetched.digest;
	memcpy(again.shape, fetched.view.sizes, sizeof(int64_t) * (size_t)again.ndim);
	if ((first->digest.summary.parts & TCGD_PART_FINGERPRINT) && tcgd_is_identical(&again, first))
		return TCGD_LIKENESS_IDENTICAL;
	return has_same_fault(&again.digest.summary, &first->digest.summary) ? TCGD_LIKENESS_SIMILAR
									     : TCGD_LIKENESS_NONE;
}

const char *tcgd_hook_why_origin(int key)
{
	LOCK_RUNTIME(runtime);
	/* If the last operation left it good, code that has no operations has spoiled it since. */
	json_auto_t *origin = tcgd_origin_describe(key, subject.kind == TCGD_RULE_NONFINITE);
	free(origin_text);
	origin_text = origin ? tcgd_json_dump(origin, JSON_COMPACT) : NULL;
	return origin_text ? origin_text : "null";
}
