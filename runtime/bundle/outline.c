#include "runtime/bundle/outline.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/base/text.h"

/** A module's call, or a pass's place among those of its kind. */
struct key {
	uint64_t hash;
	int64_t number;
};

/** Start from all zeros. */
struct keys {
	struct key *items;
	size_t count;
};

static void keys_clear(struct keys *keys)
{
	free(keys->items);
}

#define AUTO_KEYS TCGD_CLEANUP(keys_clear) struct keys

static bool keys_add(struct keys *keys, struct key key)
{
	struct key *slot = tcgd_array_extend(&keys->items, keys->count, sizeof(*slot));
	if (slot) {
		*slot = key;
		keys->count++;
	}
	return slot;
}

static int compare_keys(const void *a, const void *b)
{
	const struct key *first = a, *second = b;
	if (first->hash != second->hash)
		return first->hash < second->hash ? -1 : 1;
	return (first->number > second->number) - (first->number < second->number);
}

/** Sort them, and drop repeats. */
static void keys_sort(struct keys *keys)
{
	size_t kept = 0;
	if (keys->count)
		qsort(keys->items, keys->count, sizeof(*keys->items), compare_keys);
	for (size_t i = 0; i < keys->count; i++)
		if (!kept || compare_keys(&keys->items[kept - 1], &keys->items[i]))
			keys->items[kept++] = keys->items[i];
	keys->count = kept;
}

static size_t keys_below(const struct keys *keys, struct key key)
{
	size_t low = 0;
	for (size_t high = keys->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (compare_keys(&keys->items[middle], &key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool keys_have(const struct keys *keys, struct key key)
{
	size_t index = keys_below(keys, key);
	return index < keys->count && !compare_keys(&keys->items[index], &key);
}

static enum tcgd_role call_of(const struct tcgd_outline_entry *entry, struct key *call)
{
	size_t length = 0;
	enum tcgd_role role = tcgd_name_role(entry->name, &length);
	*call = (struct key){ XXH3_64bits(entry->name, length), entry->call };
	return role;
}

static bool is_gradient(enum tcgd_role role)
{
	return role == TCGD_ROLE_GRAD_IN || role == TCGD_ROLE_GRAD_OUT || role == TCGD_ROLE_GRAD_OP;
}

void tcgd_outline_clear(struct tcgd_outline *outline)
{
	free(outline->entries);
	free(outline->passes);
	*outline = (struct tcgd_outline){ 0 };
}

bool tcgd_outline_add(struct tcgd_outline *outline, const char *name, const struct tcgd_observation *observation,
		      uint64_t offset)
{
	struct tcgd_outline_entry *entry = tcgd_array_extend(&outline->entries, outline->count, sizeof(*entry));
	if (!entry)
		return false;
	*entry = (struct tcgd_outline_entry){ .name = name,
					      .sequence = observation->sequence,
					      .fingerprint = observation->digest.summary.fingerprint,
					      .offset = offset,
					      .call = observation->call,
					      .phase = observation->phase,
					      .shared_call = observation->call };
	outline->count++;
	return true;
}

/** Start a pass, as one that no gradient has reached so far. */
static struct tcgd_outline_pass *add_pass(struct tcgd_outline *outline, size_t first, const char *pattern,
					  const json_t *left_out)
{
	const char *name = outline->entries[first].name;
	size_t length = 0;
	tcgd_name_role(name, &length);
	TCGD_AUTO_FREE char *gradient = tcgd_text_format("%.*s:grad_out", (int)length, name);
	struct tcgd_outline_pass *pass =
		gradient ? tcgd_array_extend(&outline->passes, outline->pass_count, sizeof(*pass)) : NULL;
	if (!pass)
		return NULL;
	bool would_hold = tcgd_pattern_matches(pattern, gradient) && !json_object_get(left_out, gradient);
	*pass = (struct tcgd_outline_pass){ .first = first,
					    .use = would_hold ? TCGD_PASS_UNTRAINED : TCGD_PASS_UNKNOWN };
	outline->pass_count++;
	return pass;
}

/** A pass goes on through a backward of its own, as for the forces of a potential, if it is seen to return. */
static bool find_passes(struct tcgd_outline *outline, const char *pattern, const json_t *left_out, struct keys *trained)
{
	AUTO_KEYS returning = { 0 };
	struct key call, outermost = { 0 };
	for (size_t i = 0; i < outline->count; i++)
		if (call_of(&outline->entries[i], &call) == TCGD_ROLE_OUT && !keys_add(&returning, call))
			return false;
	keys_sort(&returning);
	struct tcgd_outline_pass *pass = NULL;
	for (size_t i = 0; i < outline->count; i++) {
		enum tcgd_role role = call_of(&outline->entries[i], &call);
		bool is_forward = outline->entries[i].phase == TCGD_PHASE_FORWARD;
		bool is_outermost = !compare_keys(&call, &outermost);
		if (pass && !is_forward && (pass->returned || !keys_have(&returning, outermost)))
			pass = NULL;
		/* A module that returns no tensor shows its end only by its next call. */
		if (is_forward && role <= TCGD_ROLE_OUT &&
		    (!pass || (!is_outermost && (pass->returned || call.hash == outermost.hash)))) {
			if (!(pass = add_pass(outline, i, pattern, left_out)))
				return false;
			outermost = call;
			is_outermost = true;
		}
		if (pass) {
			pass->end = i + 1;
			pass->returned |= role == TCGD_ROLE_OUT && is_outermost;
		} else if (is_gradient(role) && !keys_add(trained, call)) {
			return false;
		}
	}
	return true;
}

bool tcgd_outline_finish(struct tcgd_outline *outline, const char *pattern, const json_t *left_out)
{
	AUTO_KEYS trained = { 0 };
	if (!find_passes(outline, pattern, left_out, &trained))
		return false;
	keys_sort(&trained);
	for (size_t i = 0; i < outline->pass_count; i++) {
		struct tcgd_outline_pass *pass = &outline->passes[i];
		struct key call;
		for (size_t j = pass->first; pass->use != TCGD_PASS_TRAINED && j < pass->end; j++)
			if (call_of(&outline->entries[j], &call) <= TCGD_ROLE_OUT && keys_have(&trained, call))
				pass->use = TCGD_PASS_TRAINED;
	}
	return true;
}

size_t tcgd_weight_prefix(const char *name)
{
	size_t length = 0, prefix = strcspn(name, ".");
	enum tcgd_role role = tcgd_name_role(name, &length);
	return (role == TCGD_ROLE_PARAM || role == TCGD_ROLE_BUFFER) && prefix < length ? prefix : 0;
}

bool tcgd_outline_lacks_model(const struct tcgd_outline *outline, const char *name)
{
	size_t prefix = tcgd_weight_prefix(name);
	for (size_t i = 0; prefix && i < outline->count; i++) {
		const char *other = outline->entries[i].name;
		if (strncmp(other, name, prefix) == 0 && (other[prefix] == '.' || other[prefix] == ':'))
			return false;
	}
	return prefix && outline->count;
}

/** One run's step, with its untrained passes grouped by their first probe and by the trained passes before them. */
struct side {
	struct tcgd_outline *outline;
	struct keys groups; /* the numbers are indices of passes */
	size_t trained;
};

static void side_clear(struct side *side)
{
	keys_clear(&side->groups);
}

static bool group_passes(struct side *side)
{
	const struct tcgd_outline *outline = side->outline;
	for (size_t i = 0; i < outline->pass_count; i++) {
		const char *name = outline->entries[outline->passes[i].first].name;
		if (outline->passes[i].use == TCGD_PASS_TRAINED)
			side->trained++;
		else if (!keys_add(&side->groups,
				   (struct key){ XXH3_64bits_withSeed(name, strlen(name), side->trained), (int64_t)i }))
			return false;
	}
	keys_sort(&side->groups);
	return true;
}

bool tcgd_outline_only_evaluates(const struct tcgd_outline *outline)
{
	size_t in_passes = 0;
	for (size_t i = 0; i < outline->pass_count; i++)
		in_passes += outline->passes[i].end - outline->passes[i].first;
	return in_passes == outline->count;
}

static const struct tcgd_outline_pass *pass_at(const struct side *side, size_t index)
{
	return &side->outline->passes[side->groups.items[index].number];
}

static uint64_t input_at(const struct side *side, size_t index)
{
	return side->outline->entries[pass_at(side, index)->first].fingerprint;
}

/** Where `own` has more passes in a group, those with the other's input keep their partner, and else the last do. */
static void mark_surplus(const struct side *own, const struct side *other)
{
	for (size_t i = 0; i < own->groups.count;) {
		struct key first = { own->groups.items[i].hash, 0 }, last = { first.hash, INT64_MAX };
		size_t end = keys_below(&own->groups, last), j = keys_below(&other->groups, first),
		       other_end = keys_below(&other->groups, last);
		for (; end - i > other_end - j; i++) {
			if (j < other_end && input_at(own, i) == input_at(other, j)) {
				j++;
				continue;
			}
			const struct tcgd_outline_pass *pass = pass_at(own, i);
			for (size_t k = pass->first; k < pass->end; k++)
				own->outline->entries[k].surplus = pass;
		}
		i = end;
	}
}

static bool renumber(struct tcgd_outline *outline)
{
	AUTO_KEYS surplus = { 0 };
	struct key call;
	for (size_t i = 0; i < outline->count; i++)
		if (outline->entries[i].surplus && call_of(&outline->entries[i], &call) <= TCGD_ROLE_OUT &&
		    !keys_add(&surplus, call))
			return false;
	keys_sort(&surplus);
	for (size_t i = 0; surplus.count && i < outline->count; i++) {
		call_of(&outline->entries[i], &call);
		size_t before = keys_below(&surplus, call) - keys_below(&surplus, (struct key){ call.hash, 0 });
		outline->entries[i].shared_call = outline->entries[i].call - (int32_t)before;
	}
	return true;
}

static struct key input_of(const struct tcgd_outline *outline, const struct tcgd_outline_pass *pass)
{
	const struct tcgd_outline_entry *first = &outline->entries[pass->first];
	return (struct key){ XXH3_64bits_withSeed(first->name, strlen(first->name), first->fingerprint), 0 };
}

/** A run that ended before its backward would have trained on a pass that was cut off, or that `other` trained on. */
static bool guess_uses(struct tcgd_outline *outline, const struct tcgd_outline *other)
{
	AUTO_KEYS inputs = { 0 };
	for (size_t i = 0; i < other->pass_count; i++)
		if (other->passes[i].use == TCGD_PASS_TRAINED && !keys_add(&inputs, input_of(other, &other->passes[i])))
			return false;
	keys_sort(&inputs);
	for (size_t i = 0; inputs.count && i < outline->pass_count; i++) {
		struct tcgd_outline_pass *pass = &outline->passes[i];
		bool would_train = keys_have(&inputs, input_of(outline, pass)) ||
				   (i + 1 == outline->pass_count && !pass->returned);
		pass->use = would_train ? TCGD_PASS_TRAINED : TCGD_PASS_UNKNOWN;
	}
	return true;
}

bool tcgd_outlines_align(struct tcgd_outline *a, struct tcgd_outline *b)
{
	TCGD_CLEANUP(side_clear) struct side first = { .outline = a };
	TCGD_CLEANUP(side_clear) struct side second = { .outline = b };
	bool a_ends = tcgd_outline_only_evaluates(a), b_ends = tcgd_outline_only_evaluates(b);
	if ((a_ends != b_ends && !guess_uses(a_ends ? a : b, a_ends ? b : a)) || !group_passes(&first) ||
	    !group_passes(&second))
		return false;
	/* A pass that has lost its gradient is no evaluation, and must keep its partner for that to be found. */
	if (first.trained != second.trained && !a_ends && !b_ends)
		return true;
	mark_surplus(&first, &second);
	mark_surplus(&second, &first);
	return renumber(a) && renumber(b);
}
