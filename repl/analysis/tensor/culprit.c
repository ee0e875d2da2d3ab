/* Whose fault a difference is. A recording has no modules in it, but the order of its probes shows who called whom. */
#include <string.h>

#include "repl/analysis/tensor/pairs.h"

#define NONE SIZE_MAX

/** One call of a module. */
struct site {
	const char *path;
	size_t length;
	int32_t call; /* or -1 for any */
};

static enum tcgd_role site_of(const struct pairs *pairs, size_t index, struct site *site)
{
	const struct tensor_entry *entry = pairs->items[index].shown;
	*site = (struct site){ .path = entry->name, .call = entry->observation.call };
	return tcgd_name_role(entry->name, &site->length);
}

/** The first pair in a range that has this role at this site, or NONE. */
static size_t find(const struct pairs *pairs, size_t start, size_t end, const struct site *wanted, enum tcgd_role role)
{
	for (size_t i = start; i < end; i++) {
		const char *name = pairs->items[i].shown->name;
		struct site site;
		if (strncmp(name, wanted->path, wanted->length) == 0 && name[wanted->length] == ':' &&
		    site_of(pairs, i, &site) == role && (wanted->call < 0 || site.call == wanted->call))
			return i;
	}
	return NONE;
}

static bool to_parent(struct site *site)
{
	if (!site->length)
		return false;
	const char *dot = memrchr(site->path, '.', site->length);
	*site = (struct site){ site->path, dot ? (size_t)(dot - site->path) : 0, -1 };
	return true;
}

/** A container has no probes, since it is never called. @return False if no ancestor has any. */
static bool to_called_ancestor(const struct pairs *pairs, struct site *site)
{
	while (to_parent(site))
		if (find(pairs, 0, pairs->count, site, TCGD_ROLE_OUT) != NONE ||
		    find(pairs, 0, pairs->count, site, TCGD_ROLE_IN) != NONE)
			return true;
	return false;
}

/** The innermost other call that has begun before a forward pair, and ends after it. */
static bool to_caller(const struct pairs *pairs, size_t index, struct site *site)
{
	for (size_t i = index; i-- > 0;) {
		struct site other;
		if (site_of(pairs, i, &other) != TCGD_ROLE_IN ||
		    (other.length == site->length && strncmp(other.path, site->path, site->length) == 0))
			continue;
		size_t end = find(pairs, i, pairs->count, &other, TCGD_ROLE_OUT);
		if (end != NONE && end > index) {
			*site = other;
			return true;
		}
	}
	/* A recomputation has no call around it, and a call shows only if both its ends were probed. */
	bool forward = pairs->items[index].shown->observation.phase == TCGD_PHASE_FORWARD;
	while (to_called_ancestor(pairs, site))
		if (!forward || find(pairs, 0, pairs->count, site, TCGD_ROLE_IN) == NONE ||
		    find(pairs, 0, pairs->count, site, TCGD_ROLE_OUT) == NONE)
			return true;
	return false;
}

/** Whether every tensor that could have carried a difference up to this pair was seen to match. */
static bool is_all_checked(const struct pairs *pairs, size_t index)
{
	const struct tensor_run *run = pairs->items[index].shown->run;
	bool checked = run->source == SOURCE_RECORDING && !*tcgd_json_get_text(run->manifest, "pattern") &&
		       !json_object_size(run->left_out) && !json_object_size(run->hidden);
	for (size_t i = 0; i < index; i++)
		checked &= pairs->items[i].finding <= TCGD_CLOSE;
	return checked;
}

static bool is_recomputed(const struct tensor_entry *entry)
{
	return entry && tcgd_is_recomputed(entry->name, &entry->observation);
}

bool culprit_is_recomputation(const struct pairs *pairs, size_t index)
{
	const struct pair *pair = &pairs->items[index];
	if ((pair->reference && pair->reference->run->source != SOURCE_RECORDING) ||
	    (pair->candidate && pair->candidate->run->source != SOURCE_RECORDING))
		return false;
	if (is_recomputed(pair->reference) != is_recomputed(pair->candidate))
		return true;
	if (pair->finding < FOUND_MISSING || pair->shown->observation.phase != TCGD_PHASE_BACKWARD)
		return false;
	/* Under reentrant checkpointing, a gradient has the number of the recomputation. */
	int opposite = pair->finding == FOUND_MISSING ? FOUND_EXTRA : FOUND_MISSING;
	bool renumbered = false, recomputed = false;
	for (size_t i = 0; i < pairs->count; i++) {
		const struct pair *other = &pairs->items[i];
		renumbered |= other->finding == opposite && strcmp(other->shown->name, pair->shown->name) == 0;
		recomputed |= is_recomputed(other->reference) || is_recomputed(other->candidate);
	}
	return renumbered && recomputed;
}

void culprit_describe(const struct pairs *pairs, size_t index, json_t *row)
{
	struct site site;
	enum tcgd_role role = site_of(pairs, index, &site);
	bool known = pairs->ordered && role != TCGD_ROLE_COUNT && !culprit_is_recomputation(pairs, index),
	     inside = true;
	bool absent = pairs->items[index].finding >= FOUND_MISSING;
	if (role == TCGD_ROLE_IN) {
		inside = to_caller(pairs, index, &site);
	} else if (role == TCGD_ROLE_GRAD_OUT) {
		size_t forward = find(pairs, 0, index, &site, TCGD_ROLE_OUT);
		inside = forward == NONE ? to_called_ancestor(pairs, &site) : to_caller(pairs, forward, &site);
	} else if (role == TCGD_ROLE_GRAD) {
		struct site owner = site;
		if (!to_called_ancestor(pairs, &site) && to_parent(&owner))
			site = owner;
	} else if (role >= TCGD_ROLE_PARAM && role <= TCGD_ROLE_ATTR) {
		to_parent(&site);
	}
	/* A gradient goes missing far from whatever was detached or frozen. */
	known &= !(absent && (role == TCGD_ROLE_GRAD_IN || role == TCGD_ROLE_GRAD_OUT || role == TCGD_ROLE_GRAD));
	json_object_set_new(row, "culprit",
			    !known   ? json_null()
			    : inside ? tcgd_json_format("%.*s", (int)site.length, site.path)
				     : json_string(TCGD_SCRIPT));
	/* Any code that used an output or a parameter may have spoilt its gradient. */
	json_object_set_new(row, "culprit_certain",
			    json_boolean(known && role != TCGD_ROLE_GRAD_OUT && role != TCGD_ROLE_GRAD &&
					 is_all_checked(pairs, index)));
}
