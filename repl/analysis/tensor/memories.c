#include "repl/analysis/tensor/memories.h"

#include <float.h>
#include <math.h>

#include "runtime/base/hash.h"

#define LEAST_JUMP 10
/* One tensor alone may be far off, such as a gradient that is all rounding; the median of this many is not. */
#define WINDOW 5

struct probe_memory {
	UT_hash_handle hh;
	struct tcgd_noise noise;
	double allowed, farthest;
	char name[];
};

void memories_clear(struct probe_memory **memories)
{
	TCGD_HASH_RELEASE(*memories, free);
}

/** The memory of a name and a suffix, which is new if need be; or NULL. */
static struct probe_memory *recall(struct probe_memory **memories, const char *name, size_t length, const char *suffix)
{
	struct probe_memory *found, *fresh = calloc(1, sizeof(*fresh) + length + strlen(suffix) + 1);
	if (!fresh)
		return NULL;
	memcpy(mempcpy(fresh->name, name, length), suffix, strlen(suffix) + 1);
	HASH_FIND_STR(*memories, fresh->name, found);
	if (!found)
		HASH_ADD_STR(*memories, name, fresh);
	if (fresh->hh.tbl)
		return fresh;
	free(fresh);
	return found;
}

/** `*usable` is cleared if the entry has neither a sketch nor values. */
static struct tcgd_error *sketch_of(const struct tensor_entry *entry, struct tcgd_observation *observation,
				    bool *usable)
{
	*observation = entry->observation;
	if (observation->digest.summary.parts == TCGD_PART_ALL)
		return NULL;
	*usable &= entry->has_values;
	return *usable ? tensor_values_digest(entry, observation) : NULL;
}

static struct tcgd_error *allow(struct probe_memory **memories, struct tcgd_noise_run *run,
				const struct tensor_entry *other, struct pair *pair)
{
	const char *name = pair->reference->name;
	struct tcgd_observation reference, second;
	struct tcgd_error *error = NULL;
	bool usable = other;
	if (other &&
	    ((error = sketch_of(pair->reference, &reference, &usable)) || (error = sketch_of(other, &second, &usable))))
		return error;
	pair->lacks_noise = !usable;
	if (!usable)
		return NULL;
	size_t length;
	struct probe_memory *own = recall(memories, name, strlen(name), "");
	/* An adaptive optimizer turns the noise in a small gradient into a whole step. */
	const struct probe_memory *gradient =
		tcgd_name_role(name, &length) == TCGD_ROLE_PARAM ? recall(memories, name, length, ":grad") : own;
	if (!own || !gradient)
		return tcgd_error_memory();
	own->allowed = tcgd_noise_allow(run, &own->noise, &reference, &second);
	double allowed = fmax(own->allowed, isfinite(gradient->allowed) ? gradient->allowed : 0);
	if (run->promote)
		allowed = fmax(allowed, tcgd_rounding_allow(pair->candidate->observation.dtype));
	pair->limits.from_noise = allowed > pair->limits.rel_l2;
	pair->limits.rel_l2 = fmax(allowed, pair->limits.rel_l2);
	return NULL;
}

struct tcgd_error *memories_allow_noise(struct probe_memory **memories, struct tcgd_noise_run *run,
					const struct pairs *healthy, struct pairs *pairs)
{
	const struct tensor_entry *base = NULL;
	size_t count = 0;
	for (size_t i = 0; i < healthy->count; i++) {
		const struct tensor_entry *entry = healthy->items[i].reference;
		count += entry != NULL;
		base = entry && (!base || entry < base) ? entry : base;
	}
	TCGD_AUTO_FREE const struct tensor_entry **others = calloc(count + 1, sizeof(const struct tensor_entry *));
	if (!others)
		return tcgd_error_memory();
	for (size_t i = 0; i < healthy->count; i++)
		if (healthy->items[i].reference)
			others[healthy->items[i].reference - base] = healthy->items[i].candidate;
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < pairs->count; i++) {
		struct pair *pair = &pairs->items[i];
		if (pair->reference && pair->candidate)
			error = allow(memories, run, base ? others[pair->reference - base] : NULL, pair);
	}
	return error;
}

/** The lower median of the distances from one pair on, in a direction; 0 if there are none. */
static double level(const double *distances, size_t count, size_t from, int direction)
{
	double window[WINDOW] = { 0 };
	size_t held = 0;
	for (size_t i = from; i < count && held < WINDOW; i += (size_t)direction) {
		size_t place = held++;
		for (; place && window[place - 1] > distances[i]; place--)
			window[place] = window[place - 1];
		window[place] = distances[i];
	}
	return held ? window[(held - 1) / 2] : 0;
}

bool jump_outdoes(const struct jump *jump, double earlier_factor)
{
	return jump->factor >= LEAST_JUMP * fmax(earlier_factor, 1);
}

bool memories_find_jump(struct probe_memory **memories, const struct pairs *pairs, struct jump *jump)
{
	TCGD_AUTO_FREE double *distances = calloc(pairs->count + 1, sizeof(*distances));
	TCGD_AUTO_FREE size_t *indices = calloc(pairs->count + 1, sizeof(*indices));
	size_t count = 0;
	*jump = (struct jump){ 0 };
	if (!distances || !indices)
		return false;
	/* A mask or an index that still agrees says nothing of how far the activations are apart. */
	for (size_t i = 0; i < pairs->count; i++) {
		double distance = pair_distance(&pairs->items[i]);
		if (distance > 0 || (distance == 0 && !tcgd_dtype_is_exact(pairs->items[i].shown->observation.dtype))) {
			indices[count] = i;
			distances[count++] = fmin(distance, 1);
		}
	}
	for (size_t i = 0; i < count; i++) {
		const struct tensor_entry *entry = pairs->items[indices[i]].shown;
		if (distances[i] == 0)
			continue;
		struct probe_memory *memory = recall(memories, entry->name, strlen(entry->name), "");
		if (!memory)
			return false;
		double rounding = fmax(tcgd_dtype_epsilon(entry->observation.dtype) / 8, FLT_EPSILON);
		struct jump here = { .index = indices[i] };
		here.from = fmax(memory->farthest, i ? fmax(distances[i - 1], level(distances, count, i - 1, -1)) : 0);
		here.factor = fmin(distances[i], level(distances, count, i, 1)) / fmax(here.from, rounding);
		if (jump_outdoes(&here, jump->factor))
			*jump = here;
		memory->farthest = fmax(memory->farthest, distances[i]);
	}
	return true;
}
