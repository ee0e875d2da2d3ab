/* Which tensors of two points belong together. */
#include "repl/analysis/tensor/pairs.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "repl/formats/tensor/renaming.h"
#include "runtime/base/text.h"

#define NONE SIZE_MAX

const char *const result_names[] = { "match", "inconclusive", "mismatch" };

struct side {
	const struct tensor_run *run;
	const struct tensor_point *point;
	size_t *partners;
	size_t paired_end;                  /* no entry from here on has a partner */
	const struct tcgd_outline *outline; /* empty unless both runs train */
};

struct pairing {
	struct side reference, candidate;
	char **names; /* the reference's, renamed */
	const char *pattern;
	struct pairs *pairs;
};

const char *finding_name(int finding)
{
	static const char *const names[] = { "missing", "extra", "unpaired", "left-out" };
	return finding < FOUND_MISSING ? tcgd_agreement_names[finding] : names[finding - FOUND_MISSING];
}

enum result pair_result(const struct pair *pair)
{
	if (pair->finding == TCGD_UNDECIDED || pair->finding == FOUND_UNPAIRED)
		return RESULT_INCONCLUSIVE;
	return pair->finding < TCGD_UNDECIDED || pair->finding == FOUND_LEFT_OUT ? RESULT_MATCH : RESULT_MISMATCH;
}

double pair_distance(const struct pair *pair)
{
	return pair->finding > TCGD_OTHER_VALUES ? NAN : pair->nonfinite ? INFINITY : pair->difference.rel_l2;
}

void pairs_clear(struct pairs *pairs)
{
	free(pairs->items);
	*pairs = (struct pairs){ 0 };
}

static bool has_calls(const struct tensor_run *run)
{
	return run->source == SOURCE_RECORDING || run->source == SOURCE_DUMP;
}

/** The pass of an entry, if that is an evaluation which the other side does not have. */
static const struct tcgd_outline_pass *surplus_of(const struct side *side, size_t index)
{
	return side->outline->count ? side->outline->entries[index].surplus : NULL;
}

/** Only tcgd's own calls mean the same on both sides. Otherwise the Nth of a name goes with the Nth. */
static char *key_of(const struct pairing *pairing, const struct side *side, size_t index, const char *name,
		    const char *role)
{
	bool by_call = has_calls(pairing->reference.run) && has_calls(pairing->candidate.run);
	int32_t call = side->outline->count ? side->outline->entries[index].shared_call
					    : side->point->entries[index].observation.call;
	return tcgd_text_format("%d %s%s", by_call ? call : 0, name, role);
}

static void join(struct pairing *pairing, size_t reference, size_t candidate)
{
	pairing->reference.partners[reference] = candidate;
	pairing->candidate.partners[candidate] = reference;
	if (reference >= pairing->reference.paired_end)
		pairing->reference.paired_end = reference + 1;
	if (candidate >= pairing->candidate.paired_end)
		pairing->candidate.paired_end = candidate + 1;
}

/** The usual case needs no table. */
static bool join_in_order(struct pairing *pairing)
{
	const struct tensor_point *a = pairing->reference.point, *b = pairing->candidate.point;
	bool same = a->count == b->count;
	for (size_t i = 0; same && i < a->count; i++)
		same = strcmp(pairing->names[i], b->entries[i].name) == 0 &&
		       a->entries[i].observation.call == b->entries[i].observation.call &&
		       !surplus_of(&pairing->reference, i);
	for (size_t i = 0; same && i < a->count; i++)
		join(pairing, i, i);
	return same;
}

/** Join what is still single, with a role added to each name of one side that has none, or of neither side. */
static bool join_by_name(struct pairing *pairing, const char *role)
{
	const struct tensor_point *a = pairing->reference.point, *b = pairing->candidate.point;
	json_auto_t *firsts = json_object();
	TCGD_AUTO_FREE int64_t *next = calloc(a->count + 1, sizeof(*next));
	for (size_t i = a->count; next && i-- > 0;) {
		const char *name = pairing->names[i];
		if (pairing->reference.partners[i] != NONE || surplus_of(&pairing->reference, i))
			continue;
		TCGD_AUTO_FREE char *key =
			key_of(pairing, &pairing->reference, i, name, name_has_role(name) ? "" : role);
		next[i] = key ? tcgd_json_get_int(firsts, key) : -1;
		if (json_object_set_new_nocheck(firsts, key, json_integer((json_int_t)i)))
			return false;
	}
	for (size_t j = 0; next && json_object_size(firsts) && j < b->count; j++) {
		const char *name = b->entries[j].name;
		if (pairing->candidate.partners[j] != NONE || surplus_of(&pairing->candidate, j))
			continue;
		TCGD_AUTO_FREE char *key =
			key_of(pairing, &pairing->candidate, j, name, name_has_role(name) ? "" : role);
		if (!key)
			return false;
		int64_t i = tcgd_json_get_int(firsts, key);
		if (i >= 0) {
			join(pairing, (size_t)i, j);
			json_integer_set(json_object_get(firsts, key), next[i]);
		}
	}
	return next;
}

/** A name in a file may have no role, which a probe's pattern expects. */
static bool is_chosen(const struct pairing *pairing, const char *name)
{
	return tcgd_pattern_matches(pairing->pattern, name) ||
	       (!name_has_role(name) && fnmatch(pairing->pattern, name, 0) == 0);
}

static bool is_nameless(const struct side *side, const char *name)
{
	return side->run->source == SOURCE_FILE && side->point->count == 1 && !*name;
}

/** A tensor with no name goes with the only one that the pattern leaves on the other side. */
static struct tcgd_error *join_nameless(struct pairing *pairing, bool is_reference)
{
	const struct tensor_point *other = (is_reference ? &pairing->candidate : &pairing->reference)->point;
	size_t found = NONE;
	for (size_t i = 0; i < other->count; i++) {
		if (!is_chosen(pairing, other->entries[i].name))
			continue;
		if (found != NONE && strcmp(other->entries[found].name, other->entries[i].name) != 0)
			return tcgd_error_new(
				"the tensor in %s has no name: add a pattern that picks its counterpart, such as %s",
				(is_reference ? &pairing->reference : &pairing->candidate)->run->path,
				other->entries[i].name);
		found = found == NONE ? i : found;
	}
	if (found != NONE)
		join(pairing, is_reference ? 0 : found, is_reference ? found : 0);
	return NULL;
}

static struct tcgd_error *join_all(struct pairing *pairing)
{
	const struct tensor_point *a = pairing->reference.point, *b = pairing->candidate.point;
	if (a->count && is_nameless(&pairing->reference, pairing->names[0]))
		return join_nameless(pairing, true);
	if (b->count && is_nameless(&pairing->candidate, b->entries[0].name))
		return join_nameless(pairing, false);
	bool done = join_in_order(pairing), fine = done || join_by_name(pairing, "");
	for (size_t i = 0; fine && !done && implied_roles[i]; i++)
		fine = join_by_name(pairing, implied_roles[i]);
	return fine ? NULL : tcgd_error_memory();
}

/** What it means that `other` lacks an entry of `own`. */
static int explain_absence(const struct side *own, size_t index, const char *name, const struct side *other, int sure)
{
	enum tensor_source ours = own->run->source, theirs = other->run->source;
	if (surplus_of(own, index))
		return surplus_of(own, index)->use == TCGD_PASS_UNTRAINED ? FOUND_LEFT_OUT : FOUND_UNPAIRED;
	enum plain_kind plain = own->point->entries[index].plain;
	if (plain == PLAIN_NOTE || (plain && own->run->file.holds_plain && !other->run->file.holds_plain))
		return FOUND_LEFT_OUT;
	if (tcgd_outline_lacks_model(other->outline, name))
		return FOUND_LEFT_OUT;
	if (ours != theirs) {
		/* The kind that is picked by hand, or by a stop, says what is to be compared. */
		static const int narrowness[] = {
			[SOURCE_RECORDING] = 0, [SOURCE_FOREIGN] = 1, [SOURCE_DUMP] = 2, [SOURCE_FILE] = 3
		};
		return narrowness[ours] > narrowness[theirs] ? FOUND_UNPAIRED : FOUND_LEFT_OUT;
	}
	if (theirs == SOURCE_DUMP)
		return FOUND_UNPAIRED;
	if (theirs == SOURCE_RECORDING && !recording_would_hold(other->run, name))
		return FOUND_LEFT_OUT;
	return other->point->head->whole || index < own->paired_end ? sure : FOUND_UNPAIRED;
}

static void add_pair(const struct pairing *pairing, size_t i, size_t j)
{
	const struct tensor_entry *reference = i == NONE ? NULL : &pairing->reference.point->entries[i];
	const struct tensor_entry *candidate = j == NONE ? NULL : &pairing->candidate.point->entries[j];
	if (!(reference && is_chosen(pairing, pairing->names[i])) &&
	    !(candidate && is_chosen(pairing, candidate->name)))
		return;
	struct pair *pair = &pairing->pairs->items[pairing->pairs->count++];
	*pair = (struct pair){ .reference = reference, .candidate = candidate, .finding = TCGD_UNDECIDED };
	pair->shown =
		!candidate || (reference && reference->run->source < candidate->run->source) ? reference : candidate;
	if (!candidate)
		pair->finding =
			explain_absence(&pairing->reference, i, pairing->names[i], &pairing->candidate, FOUND_MISSING);
	else if (!reference)
		pair->finding =
			explain_absence(&pairing->candidate, j, candidate->name, &pairing->reference, FOUND_EXTRA);
}

/** Follow one side, and put each of the other's single entries before the first pair that comes after it there. */
static void put_in_order(const struct pairing *pairing)
{
	bool by_reference = pairing->candidate.run->source == SOURCE_FILE;
	const struct side *lead = by_reference ? &pairing->reference : &pairing->candidate;
	const struct side *other = by_reference ? &pairing->candidate : &pairing->reference;
	for (size_t i = 0, passed = 0; i <= lead->point->count; i++) {
		size_t partner = i < lead->point->count ? lead->partners[i] : other->point->count;
		for (; partner != NONE && passed < partner; passed++)
			if (other->partners[passed] == NONE)
				add_pair(pairing, by_reference ? NONE : passed, by_reference ? passed : NONE);
		if (i < lead->point->count)
			add_pair(pairing, by_reference ? i : partner, by_reference ? partner : i);
	}
	pairing->pairs->ordered = lead->run->source != SOURCE_FILE;
}

struct tcgd_error *pairs_make(const struct plan *plan, const struct tensor_point *reference,
			      const struct tensor_point *candidate, json_t *names, const char *pattern,
			      struct pairs *pairs)
{
	size_t total = reference->count + candidate->count;
	TCGD_AUTO_FREE size_t *partners = calloc(total + 1, sizeof(*partners));
	TCGD_AUTO_FREE char **renamed = calloc(reference->count + 1, sizeof(*renamed));
	if (!partners || !renamed || !(pairs->items = calloc(total + 1, sizeof(*pairs->items))))
		return tcgd_error_memory();
	memset(partners, 0xff, total * sizeof(*partners));
	struct tcgd_outline outlines[2] = { 0 };
	struct pairing pairing = { { plan->reference, reference, partners, 0, &outlines[0] },
				   { plan->candidate, candidate, partners + reference->count, 0, &outlines[1] },
				   renamed,
				   pattern,
				   pairs };
	size_t named = 0;
	while (named < reference->count && (renamed[named] = renaming_apply(names, reference->entries[named].name)))
		named++;
	bool ready = named == reference->count && evaluations_find(plan, reference, renamed, candidate, outlines);
	struct tcgd_error *error = ready ? join_all(&pairing) : tcgd_error_memory();
	if (!error)
		put_in_order(&pairing);
	tcgd_outline_clear(&outlines[0]);
	tcgd_outline_clear(&outlines[1]);
	for (size_t i = 0; i < named; i++)
		free(renamed[i]);
	return error;
}
