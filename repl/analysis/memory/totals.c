/* Keys, and sums of metrics over them. */
#include "repl/analysis/memory/parts.h"

const struct scope memory_scopes[SCOPE_COUNT] = {
	{ "all", { MEMORY_ANY, { MEMORY_ANY, MEMORY_ANY }, MEMORY_ANY } },
	{ "default", { MEMORY_ANY, { 0, 0 }, MEMORY_ANY } },
	{ "private", { MEMORY_ANY, { MEMORY_PRIVATE, MEMORY_PRIVATE }, MEMORY_ANY } },
};

struct memory_key key_at(struct memory_key key, enum key_level level)
{
	if (level < LEVEL_STREAM)
		key.stream = MEMORY_ANY;
	if (level < LEVEL_POOL)
		key.pool[0] = key.pool[1] = MEMORY_ANY;
	return key;
}

struct memory_key device_key(int64_t device)
{
	return key_at((struct memory_key){ .device = device }, LEVEL_DEVICE);
}

bool key_covers(const struct memory_key *wide, const struct memory_key *key)
{
	bool has_pool = wide->pool[0] == MEMORY_PRIVATE
				? key_is_private(key)
				: wide->pool[0] == MEMORY_ANY ||
					  (wide->pool[0] == key->pool[0] && wide->pool[1] == key->pool[1]);
	return has_pool && (wide->device == MEMORY_ANY || wide->device == key->device) &&
	       (wide->stream == MEMORY_ANY || wide->stream == key->stream);
}

struct label key_label(const struct memory_key *key)
{
	bool has_pool = key->pool[0] != MEMORY_ANY, has_stream = key->stream != MEMORY_ANY;
	return label_of("device[%jd]%s%s%s%s", (intmax_t)key->device, has_pool ? "/" : "",
			has_pool ? pool_label(key->pool).text : "", has_stream ? "/" : "",
			has_stream ? stream_label(key->stream).text : "");
}

int compare_key_numbers(const void *a, const void *b)
{
	const struct memory_key *x = a, *y = b;
	return order_of(x->device, y->device) ?: order_of(x->pool[0], y->pool[0]) ?: order_of(x->pool[1], y->pool[1]);
}

static int compare_labels(const void *a, const void *b)
{
	return strcmp(key_label(a).text, key_label(b).text);
}

void keys_gather(struct rowset *keys, const struct memory_point *point, enum key_level level)
{
	if (!point)
		return;
	FOR_EACH_ROW(struct memory_observation, observation, &point->observations) {
		struct memory_key key = key_at(observation->key, level);
		rowset_get(keys, &key, sizeof(key));
	}
	for (size_t i = 0; level == LEVEL_DEVICE && i < point->samples.count; i++) {
		struct memory_key key = device_key(((const struct memory_sample *)point->samples.rows[i])->device);
		rowset_get(keys, &key, sizeof(key));
	}
	rowset_sort(keys, level == LEVEL_DEVICE ? compare_key_numbers : compare_labels);
}

struct memory_metrics total_of(const struct memory_point *point, const struct memory_key *key)
{
	struct memory_metrics sum = { 0 };
	if (key && key->stream != MEMORY_ANY) {
		const struct memory_observation *observation = rowset_find(&point->observations, key, sizeof(*key));
		return observation ? observation->metrics : sum;
	}
	FOR_EACH_ROW(struct memory_observation, observation, &point->observations)
		if (key && key_covers(key, &observation->key))
			metrics_add(&sum, &observation->metrics);
	return sum;
}

const struct memory_sample *sample_of(const struct memory_point *point, int64_t device)
{
	return point ? rowset_find(&point->samples, &device, sizeof(device)) : NULL;
}

int64_t step_of(const struct memory_point *point)
{
	int64_t step = tcgd_json_get_int(json_object_get(point->entry, "metadata"), "step");
	return step < 0 ? -1 : step;
}
