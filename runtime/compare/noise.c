/* Tolerances from a second healthy run. */
#include <math.h>

#include "runtime/base/text.h"
#include "runtime/compare/matcher.h"

double tcgd_noise_of(const struct tcgd_matcher *matcher, const char *name)
{
	int64_t number = tcgd_json_get_int(matcher->noise_numbers, name);
	return number < 0 ? 0 : matcher->noises[number].allowed;
}

/** A probe's noise so far, or NULL if out of memory. */
static struct tcgd_noise *find_or_add(struct tcgd_matcher *matcher, const char *name)
{
	json_t *numbers = matcher->noise_numbers = matcher->noise_numbers ?: json_object();
	size_t count = json_object_size(numbers);
	if (!json_object_get(numbers, name) &&
	    (!tcgd_array_extend(&matcher->noises, count, sizeof(*matcher->noises)) ||
	     json_object_set_new_nocheck(numbers, name, json_integer((json_int_t)count))))
		return NULL;
	return &matcher->noises[tcgd_json_get_int(numbers, name)];
}

/** An adaptive optimizer turns the noise in a small gradient into a whole step, so a parameter gets its gradient's. */
static double gradient_noise(const struct tcgd_matcher *matcher, const char *name)
{
	size_t length;
	if (tcgd_name_role(name, &length) != TCGD_ROLE_PARAM)
		return 0;
	TCGD_AUTO_FREE char *gradient = tcgd_text_format("%.*s:grad", (int)length, name);
	double allowed = gradient ? tcgd_noise_of(matcher, gradient) : 0;
	return isfinite(allowed) ? allowed : 0;
}

void tcgd_noise_widen(struct tcgd_matcher *matcher, struct tcgd_match *match)
{
	struct tcgd_pairing *pairing = match->pairing;
	struct tcgd_cursor *noise = matcher->noise;
	struct tcgd_observation other;
	pairing->noise = TCGD_LOOKUP_AFTER;
	if (!matcher->noise_partners)
		return;
	size_t partner = matcher->noise_partners[pairing->index];
	enum tcgd_lookup lookup = tcgd_cursor_explain(noise, match->name);
	pairing->noise = lookup == TCGD_LOOKUP_ABSENT ? TCGD_LOOKUP_EXCLUDED : lookup;
	if (partner == TCGD_NO_INDEX || !tcgd_matcher_check(matcher, tcgd_cursor_fetch(noise, partner, &other)) ||
	    (pairing->recorded.digest.summary.parts & other.digest.summary.parts) != TCGD_PART_ALL)
		return;
	struct tcgd_noise *probe = find_or_add(matcher, match->name);
	if (!tcgd_matcher_check(matcher, probe ? NULL : tcgd_error_memory()) || !probe)
		return;
	probe->allowed = tcgd_noise_allow(&matcher->noise_run, probe, &pairing->recorded, &other);
	double allowed = fmax(probe->allowed, gradient_noise(matcher, match->name));
	if (matcher->noise_run.promote)
		allowed = fmax(allowed, tcgd_rounding_allow(match->own->dtype));
	pairing->noise = TCGD_LOOKUP_FOUND;
	pairing->limits.from_noise = allowed > pairing->limits.rel_l2;
	pairing->limits.rel_l2 = fmax(allowed, pairing->limits.rel_l2);
}
