/* Where the distance between two runs jumps. */
#include <float.h>
#include <math.h>

#include "repl/analysis/tensor/pairs.h"
#include "repl/formats/insist.h"
#include "runtime/base/text.h"

#define LEAST_JUMP 10
/* One tensor alone may be far off, such as a gradient that is all rounding; the median of this many is not. */
#define WINDOW 5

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

/** The largest distance so far of the weight of the module whose output this is, or 0. */
static double weight_distance(const json_t *farthest, const char *name)
{
	size_t length;
	if (tcgd_name_role(name, &length) != TCGD_ROLE_OUT)
		return 0;
	TCGD_AUTO_FREE char *weight = tcgd_text_format("%.*s.weight:param", (int)length, name);
	return json_real_value(json_object_get(farthest, weight));
}

struct jump jump_find(json_t *farthest, const struct pairs *pairs)
{
	TCGD_AUTO_FREE double *distances = new_array(pairs->count, sizeof(*distances));
	TCGD_AUTO_FREE size_t *indices = new_array(pairs->count, sizeof(*indices));
	size_t count = 0, length;
	double weights = 0, gradients = 0; /* the largest distances so far, of those that were used and of theirs */
	struct jump jump = { 0 };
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
		double past = json_real_value(json_object_get(farthest, entry->name));
		double rounding = fmax(tcgd_dtype_epsilon(entry->observation.dtype) / 8, FLT_EPSILON);
		struct jump here = { .index = indices[i] };
		here.from = fmax(past, i ? fmax(distances[i - 1], level(distances, count, i - 1, -1)) : 0);
		weights = fmax(weights, weight_distance(farthest, entry->name));
		here.from = fmax(here.from, weights);
		/* Weights and their state are not computed from each other, but from those gradients. */
		if (entry->observation.phase == TCGD_PHASE_OPTIMIZER)
			here.from = fmax(here.from, gradients);
		if (tcgd_name_role(entry->name, &length) == TCGD_ROLE_GRAD)
			gradients = fmax(gradients, distances[i]);
		here.factor = fmin(distances[i], level(distances, count, i, 1)) / fmax(here.from, rounding);
		if (jump_outdoes(&here, jump.factor))
			jump = here;
		if (distances[i] > past)
			json_object_set_new_nocheck(farthest, entry->name, json_real(distances[i]));
	}
	return jump;
}
