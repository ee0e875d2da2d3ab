#include "runtime/compare/outline.h"

#include <string.h>
#include <xxhash.h>

#include "runtime/base/text.h"

#define AUTO_KEYS TCGD_CLEANUP(tcgd_keys_clear) struct tcgd_keys

bool tcgd_keys_add(struct tcgd_keys *keys, uint64_t hash, size_t number)
{
	struct tcgd_key *slot = tcgd_array_extend(&keys->items, keys->count, sizeof(*slot));
	if (slot)
		keys->items[keys->count++] = (struct tcgd_key){ .hash = hash, .number = number };
	return slot;
}

static int compare_keys(const void *a, const void *b)
{
	const struct tcgd_key *first = a, *second = b;
	if (first->hash != second->hash)
		return first->hash < second->hash ? -1 : 1;
	return (first->number > second->number) - (first->number < second->number);
}

void tcgd_keys_sort(struct tcgd_keys *keys)
{
	if (keys->count)
		qsort(keys->items, keys->count, sizeof(*keys->items), compare_keys);
}

size_t tcgd_keys_find(const struct tcgd_keys *keys, uint64_t hash, size_t number)
{
	size_t low = 0;
	for (size_t high = keys->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (compare_keys(&keys->items[middle], &(struct tcgd_key){ .hash = hash, .number = number }) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void tcgd_keys_clear(struct tcgd_keys *keys)
{
	free(keys->items);
	*keys = (struct tcgd_keys){ 0 };
}

static bool keys_have(const struct tcgd_keys *keys, uint64_t hash)
{
	size_t index = tcgd_keys_find(keys, hash, 0);
	return index < keys->count && keys->items[index].hash == hash;
}

void tcgd_outline_clear(struct tcgd_outline *outline)
{
	free(outline->entries);
	free(outline->passes);
	tcgd_keys_clear(&outline->index);
	*outline = (struct tcgd_outline){ 0 };
}

bool tcgd_outline_add(struct tcgd_outline *outline, const char *name, const struct tcgd_observation *observation,
		      uint64_t location)
{
	if (!tcgd_array_extend(&outline->entries, outline->count, sizeof(*outline->entries)))
		return false;
	outline->entries[outline->count++] =
		(struct tcgd_outline_entry){ .sequence = observation->sequence,
					     .fingerprint = observation->digest.summary.fingerprint,
					     .location = location,
					     .name = name,
					     .label = name,
					     .call = observation->call,
					     .phase = observation->phase };
	outline->recomputes |= tcgd_is_recomputed(name, observation->phase);
	return true;
}

static uint64_t hash_of(const char *text, size_t length, int32_t call)
{
	return XXH3_64bits_withSeed(text, length, (uint64_t)call);
}

/** Each entry is listed under its own call, and under TCGD_ANY_CALL. */
static bool make_index(struct tcgd_outline *outline)
{
	for (size_t i = 0; i < outline->count; i++) {
		const char *name = outline->entries[i].name;
		if (!tcgd_keys_add(&outline->index, hash_of(name, strlen(name), outline->entries[i].call), i) ||
		    !tcgd_keys_add(&outline->index, hash_of(name, strlen(name), TCGD_ANY_CALL), i))
			return false;
	}
	tcgd_keys_sort(&outline->index);
	return true;
}

static bool is_available(const struct tcgd_outline_entry *entry, const char *name, int32_t call)
{
	return entry->state == TCGD_UNTAKEN && (call == TCGD_ANY_CALL || entry->call == call) &&
	       strcmp(entry->name, name) == 0;
}

bool tcgd_outline_take(struct tcgd_outline *outline, const char *name, int32_t call, size_t *found)
{
	const struct tcgd_keys *index = &outline->index;
	*found = TCGD_NO_INDEX;
	if (outline->next == outline->count)
		return true;
	size_t at = outline->next;
	if (!is_available(&outline->entries[at], name, call)) {
		if (!index->count && !make_index(outline))
			return false;
		uint64_t hash = hash_of(name, strlen(name), call);
		struct tcgd_key *first = &index->items[tcgd_keys_find(index, hash, at)],
				*end = &index->items[index->count];
		if (first == end || first->hash != hash)
			return true;
		/* One entry that is never taken holds `next` back, and a recurrent cell can have 100,000 calls after
		 * it. */
		first->taken = first->seeks == outline->seeks ? first->taken : 0;
		first->seeks = outline->seeks;
		do {
			if (first + first->taken == end || first[first->taken].hash != hash)
				return true;
			at = first[first->taken++].number;
		} while (!is_available(&outline->entries[at], name, call));
	}
	*found = at;
	outline->entries[at].state = TCGD_TAKEN;
	outline->reached = at < outline->reached ? outline->reached : at + 1;
	while (outline->next < outline->count && outline->entries[outline->next].state != TCGD_UNTAKEN)
		outline->next++;
	return true;
}

void tcgd_outline_seek(struct tcgd_outline *outline, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++)
		outline->entries[i].state = TCGD_SKIPPED;
	for (size_t i = to; i < outline->reached; i++)
		outline->entries[i].state = TCGD_UNTAKEN;
	outline->next = outline->reached = to;
	outline->seeks++;
}

const char *tcgd_outline_passed_over(const struct tcgd_outline *outline)
{
	for (size_t i = outline->next; i < outline->reached; i++)
		if (outline->entries[i].state == TCGD_UNTAKEN)
			return outline->entries[i].name;
	return NULL;
}

/** The role of an entry, and hashes of its module and of that module's call. */
struct call {
	enum tcgd_role role;
	uint64_t module, hash;
};

static struct call call_of(const struct tcgd_outline_entry *entry)
{
	size_t length = 0;
	enum tcgd_role role = tcgd_name_role(entry->name, &length);
	return (struct call){ role, hash_of(entry->name, length, TCGD_ANY_CALL),
			      hash_of(entry->name, length, entry->call) };
}

/** Start a pass, as one that no gradient has reached so far. */
static struct tcgd_outline_pass *add_pass(struct tcgd_outline *outline, size_t first, const struct tcgd_part_log *log)
{
	const char *name = outline->entries[first].name;
	size_t length = 0;
	tcgd_name_role(name, &length);
	TCGD_AUTO_FREE char *gradient = tcgd_text_format("%.*s:grad_out", (int)length, name);
	struct tcgd_outline_pass *pass =
		gradient ? tcgd_array_extend(&outline->passes, outline->pass_count, sizeof(*pass)) : NULL;
	if (!pass)
		return NULL;
	pass->first = first;
	pass->use = tcgd_part_log_would_hold(log, gradient) ? TCGD_PASS_UNTRAINED : TCGD_PASS_UNKNOWN;
	outline->pass_count++;
	return pass;
}

/** A pass goes on through a backward of its own, as for the forces of a potential, if it is seen to return. */
static bool split_passes(struct tcgd_outline *outline, const struct tcgd_part_log *log, struct tcgd_keys *trained)
{
	AUTO_KEYS returning = { 0 };
	struct call call, outermost = { 0 };
	for (size_t i = 0; i < outline->count; i++)
		if ((call = call_of(&outline->entries[i])).role == TCGD_ROLE_OUT &&
		    !tcgd_keys_add(&returning, call.hash, i))
			return false;
	tcgd_keys_sort(&returning);
	struct tcgd_outline_pass *pass = NULL;
	for (size_t i = 0; i < outline->count; i++) {
		call = call_of(&outline->entries[i]);
		bool is_forward = outline->entries[i].phase == TCGD_PHASE_FORWARD;
		if (pass && !is_forward && (pass->returned || !keys_have(&returning, outermost.hash)))
			pass = NULL;
		/* A module that returns no tensor shows its end only by its next call. */
		if (is_forward && call.role <= TCGD_ROLE_OUT &&
		    (!pass || (call.hash != outermost.hash && (pass->returned || call.module == outermost.module)))) {
			if (!(pass = add_pass(outline, i, log)))
				return false;
			outermost = call;
		}
		bool is_gradient = call.role == TCGD_ROLE_GRAD_IN || call.role == TCGD_ROLE_GRAD_OUT ||
				   call.role == TCGD_ROLE_GRAD_OP;
		if (pass) {
			pass->end = i + 1;
			pass->returned |= call.role == TCGD_ROLE_OUT && call.hash == outermost.hash;
		} else if (is_gradient && !tcgd_keys_add(trained, call.hash, i)) {
			return false;
		}
	}
	return true;
}

bool tcgd_outline_find_passes(struct tcgd_outline *outline, const struct tcgd_part_log *log)
{
	AUTO_KEYS trained = { 0 };
	if (outline->pass_count)
		return true;
	if (!split_passes(outline, log, &trained))
		return false;
	tcgd_keys_sort(&trained);
	for (size_t i = 0; i < outline->pass_count; i++) {
		struct tcgd_outline_pass *pass = &outline->passes[i];
		for (size_t j = pass->first; pass->use != TCGD_PASS_TRAINED && j < pass->end; j++) {
			struct call call = call_of(&outline->entries[j]);
			if (call.role <= TCGD_ROLE_OUT && keys_have(&trained, call.hash))
				pass->use = TCGD_PASS_TRAINED;
		}
	}
	return true;
}

const struct tcgd_outline_pass *tcgd_outline_pass_of(const struct tcgd_outline *outline, size_t index)
{
	size_t after = TCGD_LOWER_BOUND(outline->passes, outline->pass_count, index + 1);
	return after && index < outline->passes[after - 1].end ? &outline->passes[after - 1] : NULL;
}

bool tcgd_outline_only_evaluates(const struct tcgd_outline *outline)
{
	size_t in_passes = 0;
	for (size_t i = 0; i < outline->pass_count; i++)
		in_passes += outline->passes[i].end - outline->passes[i].first;
	return in_passes == outline->count;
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

bool tcgd_is_recomputed(const char *name, int phase)
{
	size_t length;
	/* The loss is seen after its backward pass. */
	if (phase != TCGD_PHASE_BACKWARD || strcmp(name, TCGD_SCRIPT ":out") == 0)
		return false;
	enum tcgd_role role = tcgd_name_role(name, &length);
	return role <= TCGD_ROLE_OUT || role == TCGD_ROLE_OP;
}

bool tcgd_outline_has_recomputed(const struct tcgd_outline *outline, const char *gradient)
{
	size_t at = outline->recomputes ? outline->next : outline->count;
	while (at < outline->count && !is_available(&outline->entries[at], gradient, TCGD_ANY_CALL))
		at++;
	for (size_t i = at; at < outline->count && i-- > outline->next;) {
		const struct tcgd_outline_entry *entry = &outline->entries[i];
		if (entry->call == outline->entries[at].call && tcgd_is_recomputed(entry->name, entry->phase) &&
		    call_of(entry).hash == call_of(&outline->entries[at]).hash)
			return true;
	}
	return false;
}
