/* Which devices and pools of one run are which of another. */
#include "repl/analysis/memory/parts.h"

static const char *const side_names[2] = { "reference", "candidate" };
static const char *const alone[2] = { "reference_only", "candidate_only" };

struct pairer {
	struct pairing *pairing;
	struct rowset devices[2], pools[2];
};

void pairing_clear(struct pairing *pairing)
{
	free(pairing->devices.items);
	free(pairing->pools.items);
}

const struct pair *pair_find(const struct pairs *pairs, int side, const struct memory_key *key)
{
	for (size_t i = 0; i < pairs->count; i++)
		if (memcmp(&pairs->items[i].sides[side], key, sizeof(*key)) == 0)
			return &pairs->items[i];
	return NULL;
}

static void add(struct pairs *pairs, struct pair pair)
{
	*APPEND(pairs->items, pairs->count) = pair;
}

static bool is_free(const struct pairs *pairs, const struct pair *pair)
{
	return !pair_find(pairs, 0, &pair->sides[0]) && !pair_find(pairs, 1, &pair->sides[1]);
}

/** Add a pair that the user has asked for. It may repeat one that is there, unless `once`. */
static struct tcgd_error *add_requested(struct pairs *pairs, const struct rowset known[2], struct pair pair, bool once)
{
	for (int side = 0; side < 2; side++) {
		const struct memory_key *key = &pair.sides[side];
		const struct pair *other = pair_find(pairs, side, key);
		if (!rowset_find(&known[side], key, sizeof(*key)))
			return tcgd_error_new("a map names %s, which the %s does not have", key_label(key).text,
					      side_names[side]);
		if (other && (once || memcmp(other->sides, pair.sides, sizeof(pair.sides)) != 0))
			return tcgd_error_new("the %s's %s is paired more than once", side_names[side],
					      key_label(key).text);
	}
	if (is_free(pairs, &pair))
		add(pairs, pair);
	return NULL;
}

static void add_leftovers(struct pairs *pairs, const struct rowset keys[2])
{
	for (int side = 0; side < 2; side++) {
		FOR_EACH_ROW(struct memory_key, key, &keys[side]) {
			struct pair pair = { { device_key(MEMORY_UNKNOWN), device_key(MEMORY_UNKNOWN) }, alone[side] };
			pair.sides[side] = *key;
			if (!pair_find(pairs, side, key))
				add(pairs, pair);
		}
	}
}

static void pair_equal_devices(struct pairer *pairer, const char *match)
{
	struct pairs *devices = &pairer->pairing->devices;
	FOR_EACH_ROW(struct memory_key, key, &pairer->devices[0]) {
		struct pair pair = { { *key, *key }, match };
		if (rowset_find(&pairer->devices[1], key, sizeof(*key)) && is_free(devices, &pair))
			add(devices, pair);
	}
	if (devices->count)
		qsort(devices->items, devices->count, sizeof(*devices->items), compare_key_numbers);
	add_leftovers(devices, pairer->devices);
}

static bool applies(const struct memory_mapping *map, int64_t rank, bool to_pools)
{
	return (map->rank == MEMORY_ANY || map->rank == rank) && (map->from.pool[0] != MEMORY_ANY) == to_pools;
}

static struct tcgd_error *pair_devices(struct pairer *pairer, const struct memory_options *options, int64_t rank)
{
	for (int by_pools = 0; by_pools < 2; by_pools++) {
		for (size_t i = 0; i < options->map_count; i++) {
			const struct memory_mapping *map = &options->maps[i];
			struct pair pair = { { device_key(map->from.device), device_key(map->to.device) },
					     by_pools ? "pool_mapping" : "mapped" };
			if (!applies(map, rank, by_pools) || (by_pools && map->from.device == map->to.device))
				continue;
			struct tcgd_error *error =
				add_requested(&pairer->pairing->devices, pairer->devices, pair, !by_pools);
			if (error)
				return error;
		}
	}
	pair_equal_devices(pairer, "same_index");
	return NULL;
}

static bool devices_agree(const struct pairer *pairer, const struct pair *pools)
{
	struct memory_key device = device_key(pools->sides[0].device);
	const struct pair *pair = pair_find(&pairer->pairing->devices, 0, &device);
	return pair && pair->sides[1].device == pools->sides[1].device;
}

static struct tcgd_error *pair_pools(struct pairer *pairer, const struct memory_options *options, int64_t rank)
{
	struct pairing *pairing = pairer->pairing;
	for (size_t i = 0; i < pairing->devices.count; i++) {
		struct pair pair = pairing->devices.items[i];
		bool both = true;
		for (int side = 0; side < 2; side++) {
			pair.sides[side].pool[0] = pair.sides[side].pool[1] = 0;
			both &= rowset_find(&pairer->pools[side], &pair.sides[side], sizeof(struct memory_key)) != NULL;
		}
		pair.match = "default";
		if (both)
			add(&pairing->pools, pair);
	}
	for (size_t i = 0; i < options->map_count; i++) {
		const struct memory_mapping *map = &options->maps[i];
		struct pair pair = { { map->from, map->to }, "mapped" };
		if (!applies(map, rank, true))
			continue;
		if (key_is_private(&map->from) != key_is_private(&map->to))
			return tcgd_error_new("a default pool can only be mapped to another");
		struct tcgd_error *error =
			add_requested(&pairing->pools, pairer->pools, pair, key_is_private(&map->from));
		if (error)
			return error;
		if (!devices_agree(pairer, &pair))
			return tcgd_error_new("%s cannot be mapped to %s, since their devices are not paired",
					      key_label(&map->from).text, key_label(&map->to).text);
	}
	return NULL;
}

struct captured_pool {
	struct memory_key key;
	json_t *stack;
};

/** Folders do not count, since two runs may come from two checkouts. */
static bool is_same_site(const json_t *a, const json_t *b, bool with_lines)
{
	bool same = json_array_size(a) && json_array_size(a) == json_array_size(b);
	for (size_t i = 0; same && i < json_array_size(a); i++) {
		const json_t *x = json_array_get(a, i), *y = json_array_get(b, i);
		same = strcmp(basename(tcgd_json_get_text(x, "filename")),
			      basename(tcgd_json_get_text(y, "filename"))) == 0 &&
		       strcmp(tcgd_json_get_text(x, "name"), tcgd_json_get_text(y, "name")) == 0 &&
		       (!with_lines || tcgd_json_get_int(x, "line") == tcgd_json_get_int(y, "line"));
	}
	return same;
}

/** Pools of one site pair in the order of their making. Lines move as code is edited, so they only settle it first. */
static void pair_captured(struct pairer *pairer, const struct rowset pools[2])
{
	for (int with_lines = 1; with_lines >= 0; with_lines--) {
		FOR_EACH_ROW(struct captured_pool, first, &pools[0]) {
			FOR_EACH_ROW(struct captured_pool, second, &pools[1]) {
				struct pair pair = { { first->key, second->key }, "capture_site" };
				if (is_same_site(first->stack, second->stack, with_lines) &&
				    devices_agree(pairer, &pair) && is_free(&pairer->pairing->pools, &pair))
					add(&pairer->pairing->pools, pair);
			}
		}
	}
}

static struct tcgd_error *pair_by_site(struct pairer *pairer, const struct memory_span spans[2])
{
	struct rowset pools[2] = { ROWSET_OF(struct captured_pool), ROWSET_OF(struct captured_pool) };
	struct tcgd_error *error = NULL;
	for (int side = 0; side < 2; side++) {
		FOR_EACH_ROW(struct memory_key, key, &pairer->pools[side]) {
			struct memory_point *point = total_of(spans[side].end, key).of[METRIC_SEGMENTS]
							     ? spans[side].end
							     : spans[side].start;
			if (error || !key_is_private(key) || (error = memory_load_state(point)))
				continue;
			struct captured_pool *captured = rowset_get(&pools[side], key, sizeof(*key));
			captured->stack = pool_capture_stack(point->state, key);
		}
		rowset_sort(&pools[side], compare_key_numbers);
	}
	pair_captured(pairer, pools);
	for (int side = 0; side < 2; side++) {
		FOR_EACH_ROW(struct captured_pool, captured, &pools[side])
			json_decref(captured->stack);
		rowset_clear(&pools[side]);
	}
	return error;
}

static int compare_pools(const void *a, const void *b)
{
	const struct pair *x = a, *y = b;
	return order_of(key_is_private(x->sides), key_is_private(y->sides))
		       ?: strcmp(key_label(x->sides).text, key_label(y->sides).text);
}

static struct pairer pairer_start(struct memory_point *const points[2], struct pairing *pairing)
{
	struct pairer pairer = { .pairing = pairing };
	for (int side = 0; side < 2; side++) {
		pairer.devices[side] = pairer.pools[side] = ROWSET_OF(struct memory_key);
		keys_gather(&pairer.devices[side], points[side], LEVEL_DEVICE);
	}
	return pairer;
}

static void pairer_clear(struct pairer *pairer)
{
	for (int side = 0; side < 2; side++) {
		rowset_clear(&pairer->devices[side]);
		rowset_clear(&pairer->pools[side]);
	}
}

struct tcgd_error *pairing_make(struct memory_point *const points[2], const struct memory_span spans[2],
				const struct memory_options *options, struct pairing *pairing)
{
	struct pairer pairer = pairer_start(points, pairing);
	for (int side = 0; side < 2; side++) {
		keys_gather(&pairer.pools[side], spans[side].start, LEVEL_POOL);
		keys_gather(&pairer.pools[side], spans[side].end, LEVEL_POOL);
		FOR_EACH_ROW(struct memory_key, key, &pairer.pools[side]) {
			struct memory_key device = device_key(key->device);
			rowset_get(&pairer.devices[side], &device, sizeof(device));
		}
		keys_gather(&pairer.devices[side], points[side], LEVEL_DEVICE);
	}
	int64_t rank = tcgd_json_get_int(points[0]->run->header, "rank");
	struct tcgd_error *error = pair_devices(&pairer, options, rank) ?: pair_pools(&pairer, options, rank) ?: options->strict ? NULL : pair_by_site(&pairer, spans);
	if (pairing->pools.count)
		qsort(pairing->pools.items, pairing->pools.count, sizeof(struct pair), compare_pools);
	for (int side = 0; side < 2; side++) {
		rowset_clear(&pairer.pools[side]);
		keys_gather(&pairer.pools[side], points[side], LEVEL_POOL);
	}
	add_leftovers(&pairing->pools, pairer.pools);
	pairer_clear(&pairer);
	return error;
}

void pairing_within_run(struct memory_point *const points[2], struct pairing *pairing)
{
	struct pairer pairer = pairer_start(points, pairing);
	pair_equal_devices(&pairer, "same_run");
	pairer_clear(&pairer);
}
