#include "runtime/compare/partners.h"

#include <math.h>

#define NONE TCGD_NO_INDEX
/* Beyond this, the nearest tensor is no evidence. The residual stream moves about as far in one layer. */
#define LARGEST_RADIUS 0.25
/* Statistics agree by chance more easily than values do, and those of half precision are computed to about 1e-5. */
#define LEAST_MOMENT_RADIUS 2e-5
#define LARGEST_MOMENT_RADIUS 0.01
/* The cosine of two unrelated sketches has a deviation of 1/8. */
#define ALIKE 0.7
#define FEWEST_FOR_LIKENESS 16
/* How many items behind and ahead of the position may be laid out in another way, and how many of them are tried. */
#define BEHIND 8
#define AHEAD 32
#define MAX_NEARBY 8
#define MAX_BLOCKS 3
#define MAX_OCCURRENCES 8

static struct tcgd_listing *item_at(const struct tcgd_seeker *seeker, size_t index)
{
	return &seeker->step->catalog.items[index];
}

static size_t position_of(const struct tcgd_seeker *seeker)
{
	return seeker->step->positions[seeker->family];
}

static double radius_of(const struct tcgd_seeker *seeker)
{
	return fmin(seeker->radius, LARGEST_RADIUS);
}

static double moment_radius(const struct tcgd_seeker *seeker)
{
	return fmax(LEAST_MOMENT_RADIUS, fmin(seeker->radius, LARGEST_MOMENT_RADIUS));
}

/** The tensor's values, or NULL if they are not at hand. */
static const struct tcgd_view *view_of(struct tcgd_seeker *seeker)
{
	const struct tcgd_observation *own = seeker->match->own;
	if (seeker->match->view || !seeker->log || !own->has_blob)
		return seeker->match->view;
	void *data = NULL;
	size_t size = (size_t)seeker->moments.numel * tcgd_dtype_size(own->dtype);
	if (!seeker->loaded.data &&
	    tcgd_matcher_check(seeker->matcher, tcgd_reader_blob(seeker->log->reader, &own->blob, size, &data)))
		seeker->loaded = tcgd_observation_view(own, data);
	return seeker->loaded.data ? &seeker->loaded : NULL;
}

/** Of an item's entries, the next that has the tensor's role, as the likeliest to be at the same place in the model. */
static size_t choose_entry(const struct tcgd_seeker *seeker, struct tcgd_listing *item)
{
	const struct tcgd_outline *outline = &seeker->matcher->reference->outline;
	size_t entry = item->cursor, length;
	if (item == seeker->named)
		return seeker->match->pairing->index;
	if (item->is_sum)
		return entry;
	if (item->paired_at || item->claimed_in)
		entry = seeker->step->catalog.entries[entry].next;
	for (int i = 0; entry != NONE && i < MAX_OCCURRENCES; i++, entry = seeker->step->catalog.entries[entry].next)
		if (tcgd_name_role(outline->entries[entry].name, &length) == seeker->finding.role)
			return item->cursor = entry;
	return item->cursor;
}

static bool pair_with_entry(struct tcgd_seeker *seeker, size_t entry, enum tcgd_outcome_of_search outcome,
			    enum tcgd_form form)
{
	static const enum tcgd_basis bases[] = { [TCGD_SEARCH_AGREES] = TCGD_BY_VALUE,
						 [TCGD_SEARCH_DOUBTED] = TCGD_BY_PLACE,
						 [TCGD_SEARCH_UNVERIFIED] = TCGD_BY_STATISTICS };
	struct tcgd_matcher *matcher = seeker->matcher;
	struct tcgd_pairing *pairing = seeker->match->pairing;
	bool is_named = seeker->named && entry == pairing->index && outcome != TCGD_SEARCH_UNVERIFIED;
	tcgd_pairing_clear(pairing);
	pairing->index = entry;
	pairing->link = (struct tcgd_link){ is_named ? TCGD_BY_NAME : bases[outcome], form };
	pairing->lookup = outcome == TCGD_SEARCH_UNVERIFIED ? TCGD_LOOKUP_ABSENT : TCGD_LOOKUP_FOUND;
	seeker->finding.outcome = outcome;
	if (is_named || !tcgd_matcher_check(matcher, tcgd_cursor_fetch(matcher->reference, entry, &pairing->recorded)))
		return true;
	pairing->limits = matcher->limits;
	if (matcher->wants_noise && pairing->lookup == TCGD_LOOKUP_FOUND)
		tcgd_noise_widen(matcher, seeker->match);
	return true;
}

/** Pair the tensor with an item whose elements come in the same order. */
static bool pair_with(struct tcgd_seeker *seeker, struct tcgd_listing *item, size_t entry,
		      enum tcgd_outcome_of_search outcome)
{
	struct tcgd_pairing *pairing = seeker->match->pairing;
	enum tcgd_form form = seeker->named == item ? pairing->link.form : TCGD_FORM_SAME;
	seeker->finding.item = item;
	pair_with_entry(seeker, entry, outcome, form);
	if (!tcgd_has_same_shape(seeker->match->own, &pairing->recorded)) {
		tcgd_take_shape(&pairing->recorded, seeker->match->own);
		pairing->link.form = TCGD_FORM_RESHAPED;
	}
	return true;
}

/** No element is at hand for such a pair, so limits on elements become one on the whole. */
static void limit_the_norm(struct tcgd_pairing *pairing)
{
	struct tcgd_limits *limits = &pairing->limits;
	if (limits->rtol < 0 && limits->atol < 0)
		return;
	double allowed = tcgd_search_elementwise_radius(limits, &pairing->recorded.digest.summary);
	limits->rel_l2 = limits->rel_l2 < 0 ? allowed : fmin(limits->rel_l2, allowed);
	limits->rtol = limits->atol = -1;
	limits->from_noise = true;
}

static void keep_for_again(struct tcgd_seeker *seeker, enum tcgd_form form, const struct tcgd_fit *fit,
			   const struct tcgd_moments *moments)
{
	if (form == TCGD_FORM_FUSED || form == TCGD_FORM_TRANSPOSED)
		seeker->step->rearranged =
			(struct tcgd_rearranged){ seeker->finding.item, seeker->match->own->digest.summary.fingerprint,
						  form, *fit, moments ? *moments : seeker->finding.item->moments };
}

/** Pair the tensor with an item that is laid out in another way. `moments` are those of all that it stands for. */
static bool pair_through(struct tcgd_seeker *seeker, struct tcgd_listing *item, enum tcgd_form form,
			 const struct tcgd_fit *fit, const struct tcgd_moments *moments)
{
	struct tcgd_pairing *pairing = seeker->match->pairing;
	struct tcgd_summary *was = &pairing->recorded.digest.summary;
	bool agrees = fit->distance <= radius_of(seeker);
	seeker->finding.item = item;
	seeker->finding.unlikeness = fit->distance * fit->distance / 2;
	seeker->distance = fit->distance;
	pair_with_entry(seeker, choose_entry(seeker, item), agrees ? TCGD_SEARCH_AGREES : TCGD_SEARCH_DOUBTED, form);
	tcgd_fit_express(fit, seeker->match->own, &pairing->recorded);
	if (moments) {
		was->numel = moments->numel;
		was->l2 = moments->l2;
		was->min = moments->min;
		was->max = moments->max;
		was->absmax = fmax(-was->min, was->max);
		was->mean = moments->sum / (double)moments->numel;
		was->std = sqrt(fmax(was->l2 * was->l2 / (double)was->numel - was->mean * was->mean, 0));
	}
	limit_the_norm(pairing);
	if (agrees)
		keep_for_again(seeker, form, fit, moments);
	return true;
}

static bool pair_by_statistics(struct tcgd_seeker *seeker, struct tcgd_listing *item, enum tcgd_form form)
{
	seeker->finding.item = item;
	keep_for_again(seeker, form, &(struct tcgd_fit){ .distance = INFINITY }, NULL);
	return pair_with_entry(seeker, choose_entry(seeker, item), TCGD_SEARCH_UNVERIFIED, form);
}

bool tcgd_partner_again(struct tcgd_seeker *seeker)
{
	struct tcgd_rearranged last = seeker->step->rearranged;
	if (!last.item || last.item->family != seeker->family ||
	    last.fingerprint != seeker->match->own->digest.summary.fingerprint)
		return false;
	return isinf(last.fit.distance) ? pair_by_statistics(seeker, last.item, last.form)
					: pair_through(seeker, last.item, last.form, &last.fit, &last.moments);
}

static bool is_comparable(const struct tcgd_seeker *seeker, const struct tcgd_listing *item)
{
	int dtype = seeker->match->own->dtype;
	return dtype == item->dtype ||
	       (seeker->matcher->limits.promote && tcgd_dtype_is_exact(dtype) == tcgd_dtype_is_exact(item->dtype) &&
		tcgd_dtype_is_complex(dtype) == tcgd_dtype_is_complex(item->dtype));
}

/** The nearest item within the radius, or NULL. */
static struct tcgd_listing *find_nearest(struct tcgd_seeker *seeker, const struct tcgd_digest *digest, bool only_new,
					 struct tcgd_fit *best)
{
	const struct tcgd_catalog *catalog = &seeker->step->catalog;
	int64_t numel = seeker->moments.numel;
	const struct tcgd_neighbours lists[] = { tcgd_catalog_around(catalog, seeker->family, numel,
								     position_of(seeker)),
						 tcgd_catalog_alike(catalog, seeker->family, numel, digest->sketch) };
	struct tcgd_listing *nearest = NULL;
	best->distance = INFINITY;
	for (const struct tcgd_neighbours *list = lists; list < lists + TCGD_LENGTH(lists); list++) {
		for (size_t i = 0; i < list->count; i++) {
			struct tcgd_listing *item = item_at(seeker, list->indices[i]);
			if (!is_comparable(seeker, item) || (only_new && (item->paired_at || item->is_sum)))
				continue;
			struct tcgd_fit fit = tcgd_fit_of(digest, seeker->match->own->dtype, item);
			/* Where the reference has both a sum and its terms, the sum itself is the better partner. */
			if (fit.distance <= radius_of(seeker) &&
			    fit.distance * (item->is_sum ? 2 : 1) < best->distance) {
				*best = fit;
				best->distance *= item->is_sum ? 2 : 1;
				nearest = item;
			}
		}
	}
	best->distance /= nearest && nearest->is_sum ? 2 : 1;
	return nearest;
}

bool tcgd_partner_equal(struct tcgd_seeker *seeker)
{
	const struct tcgd_observation *own = seeker->match->own;
	struct tcgd_listing *item =
		tcgd_catalog_find_bits(&seeker->step->catalog, seeker->family, own->digest.summary.fingerprint);
	struct tcgd_fit fit = { .identical = true };
	if (!item || item->dtype != own->dtype)
		item = seeker->radius > 0 ? find_nearest(seeker, &own->digest, false, &fit) : NULL;
	/* An output that equals an earlier tensor, and not the one of its name, may be of a module that does nothing.
	 */
	if (!item || (seeker->named && item != seeker->named && item->paired_at && seeker->may_doubt))
		return false;
	seeker->distance = fit.distance;
	if (!item->is_sum)
		return pair_with(seeker, item, choose_entry(seeker, item), TCGD_SEARCH_AGREES);
	struct tcgd_moments moments = seeker->moments;
	moments.l2 = item->moments.l2;
	return pair_through(seeker, item, TCGD_FORM_SUM, &fit, &moments);
}

bool tcgd_partner_sum(struct tcgd_seeker *seeker)
{
	const struct tcgd_listing *previous = &seeker->step->previous;
	struct tcgd_digest sum = seeker->match->own->digest;
	struct tcgd_fit fit;
	if (!previous->telling || previous->moments.numel != seeker->moments.numel || !(seeker->radius > 0))
		return false;
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		sum.sketch[i] += previous->sketch[i];
	struct tcgd_listing *item = find_nearest(seeker, &sum, true, &fit);
	seeker->finding.is_from_doubt |= item != NULL;
	return item && pair_through(seeker, item, TCGD_FORM_SUM, &fit, NULL);
}

struct nearby {
	struct tcgd_listing *items[MAX_NEARBY];
	int count;
};

/** The items around the position that have no partner, and from `least` to `most` elements. Those ahead come first. */
static struct nearby find_nearby(const struct tcgd_seeker *seeker, int64_t least, int64_t most)
{
	struct nearby found = { .count = 0 };
	size_t position = position_of(seeker);
	for (size_t i = 0; i < AHEAD + BEHIND && found.count < MAX_NEARBY; i++) {
		size_t index = i < AHEAD ? position + i : position - 1 - (i - AHEAD);
		struct tcgd_listing *item = index < seeker->step->catalog.count ? item_at(seeker, index) : NULL;
		if (item && item->family == seeker->family && !item->paired_at && !item->is_sum &&
		    item->telling == seeker->finding.telling && item->moments.numel >= least &&
		    item->moments.numel <= most && is_comparable(seeker, item))
			found.items[found.count++] = item;
	}
	return found;
}

static bool try_transposed(struct tcgd_seeker *seeker, struct tcgd_listing *item)
{
	double distance = tcgd_moments_distance(&seeker->moments, &item->moments);
	const struct tcgd_view *view =
		distance <= fmax(radius_of(seeker), LEAST_MOMENT_RADIUS) ? view_of(seeker) : NULL;
	if (!view)
		return false;
	struct tcgd_fit fit = tcgd_fit_transposed(view, item, radius_of(seeker));
	return fit.distance <= radius_of(seeker) && pair_through(seeker, item, TCGD_FORM_TRANSPOSED, &fit, NULL);
}

bool tcgd_partner_transposed(struct tcgd_seeker *seeker)
{
	struct nearby nearby = find_nearby(seeker, seeker->moments.numel, seeker->moments.numel);
	if (seeker->named && is_comparable(seeker, seeker->named) && try_transposed(seeker, seeker->named))
		return true;
	for (int i = 0; !seeker->named && i < nearby.count; i++)
		if (try_transposed(seeker, nearby.items[i]))
			return true;
	/* With one name and one shape, the same values in another order are more likely a fault than a layout. */
	for (int i = 0; i < nearby.count; i++) {
		struct tcgd_listing *item = nearby.items[i];
		if (item->telling && tcgd_moments_distance(&seeker->moments, &item->moments) <= moment_radius(seeker) &&
		    !(item == seeker->named &&
		      tcgd_has_same_shape(seeker->match->own, &seeker->match->pairing->recorded)))
			return pair_by_statistics(seeker, item, TCGD_FORM_TRANSPOSED);
	}
	return false;
}

/** Some of a list of tensors, taken as the parts of one. */
struct subset {
	unsigned members;
	struct tcgd_moments moments;
	double distance;
};

/** Among the subsets of `allowed` that include `required`, the one that is nearest to a whole. */
static struct subset best_subset(const struct tcgd_moments *parts, unsigned allowed, unsigned required,
				 const struct tcgd_moments *whole)
{
	struct subset best = { .distance = INFINITY };
	for (unsigned members = allowed; members; members = (members - 1) & allowed) {
		int count = __builtin_popcount(members);
		int64_t numel = 0;
		if (count < 2 || count > TCGD_MAX_PIECES || (members & required) != required)
			continue;
		for (unsigned left = members; left; left &= left - 1)
			numel += parts[__builtin_ctz(left)].numel;
		if (numel != whole->numel)
			continue;
		struct subset subset = { .members = members };
		for (unsigned left = members; left; left &= left - 1)
			tcgd_moments_add(&subset.moments, &parts[__builtin_ctz(left)]);
		subset.distance = tcgd_moments_distance(whole, &subset.moments);
		best = subset.distance <= best.distance ? subset : best;
	}
	return best;
}

static bool follows_paired_input(const struct tcgd_seeker *seeker, const struct tcgd_listing *item)
{
	return item->input != NONE && item_at(seeker, item->input)->paired_at;
}

/** @param may_differ The pieces are known to be what the tensor stands for. */
static bool try_pieces(struct tcgd_seeker *seeker, const struct nearby *nearby, const struct subset *subset,
		       bool may_differ)
{
	struct tcgd_listing *pieces[TCGD_MAX_PIECES];
	int count = 0;
	for (unsigned left = subset->members; left; left &= left - 1)
		pieces[count++] = nearby->items[__builtin_ctz(left)];
	if (!count || (!may_differ && subset->distance > fmax(radius_of(seeker), LEAST_MOMENT_RADIUS)))
		return false;
	const struct tcgd_view *view = view_of(seeker);
	struct tcgd_fit fit = { .distance = INFINITY };
	if (view)
		fit = tcgd_fit_pieces(view, (const struct tcgd_listing *const *)pieces, count, radius_of(seeker));
	bool agrees = fit.distance <= radius_of(seeker), is_alike = subset->distance <= moment_radius(seeker);
	if (!agrees && !is_alike && !may_differ)
		return false;
	for (int i = 1; (agrees || is_alike) && i < count; i++)
		pieces[i]->paired_at = seeker->step->clock;
	if (!agrees && is_alike)
		return pair_by_statistics(seeker, pieces[0], TCGD_FORM_FUSED);
	if (isinf(fit.distance)) {
		fit.distance = fmax(subset->distance, 2 * radius_of(seeker));
		fit.error[0] = subset->distance * subset->moments.l2;
	}
	seeker->finding.grounds = TCGD_GROUNDS_INPUTS;
	return pair_through(seeker, pieces[0], TCGD_FORM_FUSED, &fit, &subset->moments);
}

bool tcgd_partner_fused(struct tcgd_seeker *seeker)
{
	struct nearby nearby = find_nearby(seeker, 1, seeker->moments.numel - 1);
	struct tcgd_moments parts[MAX_NEARBY];
	unsigned siblings = 0; /* the outputs of modules whose inputs agree, as those of q, k and v */
	for (int i = 0; i < nearby.count; i++) {
		parts[i] = nearby.items[i]->moments;
		siblings |= (unsigned)follows_paired_input(seeker, nearby.items[i]) << i;
	}
	struct subset any = best_subset(parts, (1U << nearby.count) - 1, 0, &seeker->moments);
	if (try_pieces(seeker, &nearby, &any, false))
		return true;
	struct subset likely = best_subset(parts, siblings, 0, &seeker->moments);
	bool may_differ = seeker->may_doubt && seeker->finding.is_contained && seeker->matcher->search.foreign;
	return try_pieces(seeker, &nearby, &likely, may_differ);
}

bool tcgd_partner_whole(struct tcgd_seeker *seeker)
{
	const struct tcgd_search_step *step = seeker->step;
	struct nearby nearby = find_nearby(seeker, seeker->moments.numel + 1, INT64_MAX);
	struct tcgd_moments parts[TCGD_RECENT_COUNT + 1];
	size_t count = step->recent_count < TCGD_RECENT_COUNT ? step->recent_count : TCGD_RECENT_COUNT;
	for (size_t i = 0; i < count; i++)
		parts[i] = step->recent[i].moments;
	parts[count] = seeker->moments;
	for (int i = 0; i < nearby.count; i++) {
		struct subset subset = best_subset(parts, (2U << count) - 1, 1U << count, &nearby.items[i]->moments);
		if (subset.distance > moment_radius(seeker))
			continue;
		seeker->finding.since = step->clock;
		for (size_t j = 0; j < count; j++)
			if (subset.members >> j & 1 && step->recent[j].time < seeker->finding.since)
				seeker->finding.since = step->recent[j].time;
		return pair_by_statistics(seeker, nearby.items[i], TCGD_FORM_PART);
	}
	return false;
}

/** Whether to pair the tensor with a block that is at this placement. */
static bool is_accepted(struct tcgd_seeker *seeker, const struct tcgd_listing *item,
			const struct tcgd_placement *placement)
{
	if (placement->fit.distance <= radius_of(seeker))
		return true;
	seeker->finding.grounds = seeker->finding.is_contained ? TCGD_GROUNDS_INPUTS : TCGD_GROUNDS_LIKENESS;
	return seeker->may_doubt && placement->is_known && (item == seeker->named || placement->fit.distance < ALIKE);
}

/** The tensor is a block of the reference's, whose values the recording has. */
static bool try_part(struct tcgd_seeker *seeker, struct tcgd_listing *item, const struct tcgd_observation *recorded)
{
	struct tcgd_matcher *matcher = seeker->matcher;
	struct tcgd_pairing whole = { .lookup = TCGD_LOOKUP_FOUND, .recorded = *recorded };
	if (!tcgd_matcher_check(matcher, tcgd_matcher_load_values(matcher, &whole)) || !whole.values)
		return false;
	TCGD_AUTO_FREE void *values = whole.values;
	struct tcgd_view view = tcgd_observation_view(recorded, values);
	struct tcgd_placement placement = tcgd_fit_block(&view, seeker->match->own, &matcher->search.offsets,
							 radius_of(seeker), item == seeker->named);
	if (!is_accepted(seeker, item, &placement))
		return false;
	struct tcgd_pairing *pairing = seeker->match->pairing;
	pair_through(seeker, item, TCGD_FORM_PART, &placement.fit, NULL);
	tcgd_digest_compute(&placement.block, TCGD_PART_ALL, &pairing->recorded.digest);
	return true;
}

static bool try_block(struct tcgd_seeker *seeker, struct tcgd_listing *item, size_t entry)
{
	struct tcgd_matcher *matcher = seeker->matcher;
	struct tcgd_observation recorded;
	if (!is_comparable(seeker, item) ||
	    !tcgd_matcher_check(matcher, tcgd_cursor_fetch(matcher->reference, entry, &recorded)))
		return false;
	if (tcgd_shape_contains(&recorded, seeker->match->own))
		return try_part(seeker, item, &recorded);
	if (!tcgd_shape_contains(seeker->match->own, &recorded))
		return false;
	const struct tcgd_view *view = view_of(seeker);
	if (!view) {
		/* The live run could have told whether it is padded, and its digest cannot. */
		if (seeker->log && item == seeker->named && !matcher->search.foreign) {
			seeker->match->pairing->lookup = TCGD_LOOKUP_UNPAIRED;
			seeker->match->pairing->link.form = TCGD_FORM_PADDED;
		}
		return seeker->match->pairing->lookup == TCGD_LOOKUP_UNPAIRED;
	}
	struct tcgd_placement placement =
		tcgd_fit_block(view, &recorded, &matcher->search.offsets, radius_of(seeker), item == seeker->named);
	return is_accepted(seeker, item, &placement) &&
	       pair_through(seeker, item, TCGD_FORM_PADDED, &placement.fit, NULL);
}

bool tcgd_partner_block(struct tcgd_seeker *seeker)
{
	if (seeker->named)
		return try_block(seeker, seeker->named, seeker->match->pairing->index);
	/* A few elements, or a constant, would be found in many a tensor. */
	struct nearby nearby = find_nearby(seeker, seeker->finding.telling ? FEWEST_FOR_LIKENESS : 2, INT64_MAX);
	if (seeker->moments.numel < 2 || !(seeker->moments.min < seeker->moments.max))
		return false;
	for (int i = 0; i < nearby.count && i < MAX_BLOCKS; i++) {
		struct tcgd_listing *item = nearby.items[i];
		if (item->moments.min < item->moments.max && try_block(seeker, item, item->first))
			return true;
	}
	return false;
}

/** 0 for tensors that are multiples of each other, and about 1 for unrelated ones. */
static double unlikeness_of(const struct tcgd_seeker *seeker, const struct tcgd_listing *item)
{
	const double *sketch = seeker->match->own->digest.sketch;
	double product = 0, own = 0, other = 0;
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++) {
		product += sketch[i] * item->sketch[i];
		own += sketch[i] * sketch[i];
		other += (double)item->sketch[i] * item->sketch[i];
	}
	double cosine = fabs(product) / sqrt(own * other);
	return seeker->moments.numel >= FEWEST_FOR_LIKENESS && cosine >= 0 ? fmax(1 - cosine, 0) : 1;
}

static bool place_at(struct tcgd_seeker *seeker, struct tcgd_listing *item, size_t entry, enum tcgd_grounds grounds)
{
	bool is_contained = seeker->finding.is_contained && follows_paired_input(seeker, item);
	seeker->finding.grounds = is_contained ? TCGD_GROUNDS_INPUTS : grounds;
	seeker->finding.unlikeness = unlikeness_of(seeker, item);
	return pair_with(seeker, item, entry, TCGD_SEARCH_DOUBTED);
}

bool tcgd_partner_remembered(struct tcgd_seeker *seeker, const char *name)
{
	const struct tcgd_catalog *catalog = &seeker->step->catalog;
	size_t entry = tcgd_catalog_find_name(catalog, name, seeker->match->own->call);
	struct tcgd_listing *item = tcgd_catalog_at(catalog, entry);
	/* A module's output may happen to equal an earlier tensor, which has been paired. */
	bool is_free = item && (!item->paired_at || (item->telling && seeker->finding.is_contained));
	return is_free && item->moments.numel == seeker->moments.numel && is_comparable(seeker, item) &&
	       place_at(seeker, item, entry, TCGD_GROUNDS_LIKENESS);
}

/** Whether an item that is nothing like the tensor may still be its partner. */
static bool is_at_same_place(const struct tcgd_seeker *seeker, const struct tcgd_listing *item)
{
	if (item->role != seeker->finding.role || seeker->family >= TCGD_FAMILY_GRADIENT)
		return false;
	if (item->input == NONE)
		return !seeker->step->call.is_leaf || !seeker->step->call.has_returned;
	return follows_paired_input(seeker, item) ? seeker->finding.is_contained
						  : item_at(seeker, item->input)->claimed_in != 0;
}

bool tcgd_partner_by_place(struct tcgd_seeker *seeker, bool by_order)
{
	const struct tcgd_doubt *doubt = &seeker->step->doubt;
	size_t position = position_of(seeker);
	struct tcgd_neighbours list =
		tcgd_catalog_around(&seeker->step->catalog, seeker->family, seeker->moments.numel, position);
	struct tcgd_listing *likest = NULL, *next = NULL;
	double least = 1 - ALIKE;
	for (size_t i = 0; i < list.count; i++) {
		struct tcgd_listing *item = item_at(seeker, list.indices[i]);
		bool is_claimed = doubt->open && item->claimed_in == doubt->number;
		if (item->paired_at || item->is_sum || !item->telling || !is_comparable(seeker, item))
			continue;
		if (is_claimed && item->claimed_by == seeker->match->own->digest.summary.fingerprint)
			return place_at(seeker, item, choose_entry(seeker, item), TCGD_GROUNDS_ORDER);
		double unlikeness = unlikeness_of(seeker, item);
		if (unlikeness < least) {
			least = unlikeness;
			likest = item;
		}
		if (by_order && !next && !is_claimed && list.indices[i] >= position && is_at_same_place(seeker, item))
			next = item;
	}
	/* A module's input is often like its output, so the output of the module with the same input comes first. */
	struct tcgd_listing *item =
		!likest || (next && seeker->finding.is_contained && !follows_paired_input(seeker, likest)) ? next
													   : likest;
	return item && place_at(seeker, item, choose_entry(seeker, item),
				item == likest ? TCGD_GROUNDS_LIKENESS : TCGD_GROUNDS_ORDER);
}

struct tcgd_error *tcgd_matcher_load_values(const struct tcgd_matcher *matcher, struct tcgd_pairing *pairing)
{
	const struct tcgd_observation *recorded = &pairing->recorded;
	if (pairing->lookup != TCGD_LOOKUP_FOUND || !recorded->has_blob || pairing->values)
		return NULL;
	size_t size = (size_t)recorded->digest.summary.numel * tcgd_dtype_size(recorded->dtype);
	return tcgd_reader_blob(matcher->reference->log->reader, &recorded->blob, size, &pairing->values);
}
