/* -Inf is let pass, since masks hold it. One that came of an overflow is to blame for the NaN that follows. */
#include "runtime/probe/hit.h"

/** The square root of the largest finite value: a product of two that are larger overflows. */
static double large_for(int dtype)
{
	return dtype <= TCGD_FLOAT16 ? 0x1p8 : dtype == TCGD_FLOAT64 ? 0x1p512 : 0x1p64;
}

/** A mask leaves the other values as they were, or sets them to the dtype's minimum. An overflow has large ones. */
static bool has_large_values(const struct sighting *sighting)
{
	struct tcgd_digest digest = sighting->observation.digest;
	if (!(digest.summary.parts & TCGD_PART_STATS) && sighting->readable)
		tcgd_digest_compute(&sighting->view, TCGD_PART_STATS, &digest);
	double large = large_for(sighting->view.dtype), lowest = -digest.summary.min;
	return (digest.summary.parts & TCGD_PART_STATS) &&
	       (digest.summary.max >= large || (lowest >= large && lowest / large < 0.99 * large));
}

static bool was_given(const struct runtime *runtime, int site)
{
	return site >= 0 && runtime->sites[site].given_neg_inf == runtime->step + 1;
}

static bool has_overflow(const struct runtime *runtime)
{
	return runtime->overflow.sample.sequence && runtime->overflow.sample.step == runtime->step;
}

void tcgd_overflow_note(struct runtime *runtime, const struct sighting *sighting, const struct tcgd_sample *sample)
{
	const struct probe *probe = sighting->probe;
	const struct event *event = sighting->event;
	if (probe->role > TCGD_ROLE_OUT || !sample->summary.neg_inf || probe->site < 0 ||
	    (event->flags & TCGD_HOOK_EXPLICIT))
		return;
	int maker = probe->role == TCGD_ROLE_OUT ? probe->site : event->caller;
	int taker = probe->role == TCGD_ROLE_OUT ? event->caller : probe->site;
	if (!has_overflow(runtime) && maker >= 0 && !was_given(runtime, maker) &&
	    ((runtime->sites[maker].flags & TCGD_SITE_LAYER) || has_large_values(sighting)))
		runtime->overflow = (struct overflow){ *sample, maker, false };
	if (taker >= 0)
		runtime->sites[taker].given_neg_inf = runtime->step + 1;
	else
		runtime->overflow.in_script |= has_overflow(runtime);
}

void tcgd_overflow_blame(const struct runtime *runtime, struct hit *hit)
{
	const struct overflow *overflow = &runtime->overflow;
	bool is_reached = hit->culprit == TCGD_SITE_SCRIPT ? overflow->in_script : was_given(runtime, hit->culprit);
	if (!has_overflow(runtime) || !is_reached || hit->culprit == overflow->maker)
		return;
	hit->culprit = overflow->maker;
	json_object_set_new(hit->stop, "overflow",
			    json_pack("{so so}", "probe", tcgd_json_text(runtime->probes[overflow->sample.probe]->name),
				      "stats", tcgd_summary_json(&overflow->sample.summary, overflow->sample.dtype)));
}
