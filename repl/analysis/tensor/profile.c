#include "repl/analysis/tensor/profile.h"

#include <math.h>
#include <string.h>

#include "repl/analysis/tensor/rows.h"
#include "repl/formats/insist.h"

struct profile_point {
	char *name;
	const char *phase;
	double distance, own, band;
	int call;
	const char *mark; /* or null */
};

static void drop_points(struct profile *profile)
{
	for (size_t i = 0; i < profile->count; i++)
		free(profile->points[i].name);
	free(profile->points);
	json_decref(profile->place);
	profile->points = NULL;
	profile->count = 0;
}

/** The pair's difference, with its own error and its band if its digests allow. */
static struct tcgd_difference weigh(struct profile *profile, const struct pairs *pairs, const struct pair *pair)
{
	struct tcgd_difference difference = pair->difference;
	if (pair->limits.rounding || !pairs->ordered || !pair->reference || !pair->candidate ||
	    pair->finding > TCGD_OTHER_VALUES)
		return difference;
	const struct tcgd_observation *was = pair->recorded ?: &pair->reference->observation,
				      *now = &pair->candidate->observation;
	difference.agreement = pair->finding == TCGD_IDENTICAL ? TCGD_IDENTICAL : TCGD_OTHER_VALUES;
	difference.nonfinite = pair->nonfinite;
	if (was->digest.summary.parts == TCGD_PART_ALL && now->digest.summary.parts == TCGD_PART_ALL)
		tcgd_rounding_judge(&profile->rounding, pair->shown->name, now, was, &difference);
	return difference;
}

/** Integers and a file's settings have no error to speak of. */
static bool has_error(const struct pair *pair)
{
	return pair->reference && pair->candidate && !pair->shown->plain && !isnan(pair_distance(pair)) &&
	       !tcgd_dtype_is_exact(pair->candidate->observation.dtype);
}

/** Most inputs are an earlier output, and some, such as a rotary table, go to every layer. Each is drawn once. */
static bool is_repeat(json_t *seen, const struct pair *pair)
{
	const struct tcgd_summary *summary = &pair->candidate->observation.digest.summary;
	const struct {
		uint64_t fingerprint;
		double distance;
	} key = { summary->fingerprint, pair_distance(pair) };
	if (!(summary->parts & TCGD_PART_FINGERPRINT))
		return false;
	bool is_known = json_object_getn(seen, (const char *)&key, sizeof(key));
	json_object_setn_new_nocheck(seen, (const char *)&key, sizeof(key), json_null());
	return is_known;
}

void profile_add(struct profile *profile, const struct plan *plan, const struct pairs *pairs, bool keep, size_t start)
{
	json_auto_t *seen = json_object();
	keep &= start != TCGD_NO_INDEX || !profile->has_undecided;
	if (keep && pairs->count) {
		drop_points(profile);
		profile->place = row_of_pair(plan, pairs->point, pairs->items);
	}
	for (size_t i = 0; i < pairs->count; i++) {
		const struct pair *pair = &pairs->items[i];
		struct tcgd_difference difference = weigh(profile, pairs, pair);
		bool is_doubt = keep && start == TCGD_NO_INDEX && !profile->has_undecided &&
				pair->finding == TCGD_UNDECIDED && has_error(pair);
		const char *mark = i == start ? "first divergence" : is_doubt ? "undecided" : NULL;
		profile->has_undecided |= is_doubt;
		if (!keep || ((!has_error(pair) || is_repeat(seen, pair)) && !mark))
			continue;
		bool is_weighed = difference.band > 0 && has_error(pair);
		*APPEND(profile->points, profile->count) =
			(struct profile_point){ .name = strdup(pair->shown->name),
						.phase = pair->shown->run->source <= SOURCE_DUMP
								 ? tcgd_phase_names[pair->shown->observation.phase]
								 : "",
						.distance = has_error(pair) ? pair_distance(pair) : NAN,
						.own = is_weighed ? difference.own : NAN,
						.band = is_weighed ? difference.band : NAN,
						.call = pair->shown->observation.call,
						.mark = mark };
	}
}

void profile_end_rank(struct profile *profile)
{
	tcgd_rounding_clear(&profile->rounding);
	profile->rounding = (struct tcgd_rounding){ 0 };
}

json_t *profile_json(const struct profile *profile)
{
	json_t *points = json_array();
	for (size_t i = 0; i < profile->count; i++) {
		const struct profile_point *point = &profile->points[i];
		json_array_append_new(points,
				      json_pack("{so ss so so so si ss*}", "probe", tcgd_json_text(point->name),
						"phase", point->phase, "rel_l2", tcgd_json_real(point->distance),
						"own_rel_l2", tcgd_json_real(point->own), "rounding_rel_l2",
						tcgd_json_real(point->band), "call", point->call, "mark", point->mark));
	}
	return json_pack("{sO? so}", "place", profile->place, "points", points);
}

void profile_clear(struct profile *profile)
{
	drop_points(profile);
	profile_end_rank(profile);
}
