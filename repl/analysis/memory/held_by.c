/* Which of a probed process's Python objects hold the blocks of each site. */
#include "repl/analysis/memory/parts.h"

#define MAX_HOLDERS 3

struct stored {
	struct stored_key {
		int64_t device, address;
	} key;
	json_t *holder;
};

struct holding {
	struct holding_key {
		struct site_key site;
		json_t *holder;
	} key;
	int64_t bytes, count;
};

static int compare_holdings(const void *a, const void *b)
{
	return order_of(((const struct holding *)b)->bytes, ((const struct holding *)a)->bytes);
}

struct rowset holdings_of(const struct memory_state *state)
{
	AUTO_ROWSET storages = ROWSET_OF(struct stored);
	struct rowset holdings = ROWSET_OF(struct holding);
	FOR_EACH_ITEM(i, holder, noted(state, "holders")) {
		FOR_EACH_ITEM(j, address, json_object_get(holder, "storages")) {
			struct stored_key key = { tcgd_json_get_int(holder, "device"), json_integer_value(address) };
			((struct stored *)rowset_get(&storages, &key, sizeof(key)))->holder = (json_t *)holder;
		}
	}
	FOR_EACH_SEGMENT(segment, state) {
		FOR_EACH_BLOCK(block, segment) {
			struct stored_key place = { segment->key.device, block->address };
			const struct stored *stored = rowset_find(&storages, &place, sizeof(place));
			if (!stored || block->state != BLOCK_ALLOCATED)
				continue;
			struct holding_key key = { site_key_of(segment, block), stored->holder };
			struct holding *holding = rowset_get(&holdings, &key, sizeof(key));
			holding->bytes += block->size;
			holding->count++;
		}
	}
	rowset_sort(&holdings, compare_holdings);
	return holdings;
}

json_t *held_by_json(const struct rowset *holdings, const struct site_key *site)
{
	json_t *rows = NULL;
	FOR_EACH_ROW(struct holding, holding, holdings) {
		if (memcmp(&holding->key.site, site, sizeof(*site)) != 0 || json_array_size(rows) == MAX_HOLDERS)
			continue;
		json_t *row = json_copy(holding->key.holder);
		json_object_del(row, "device");
		json_object_del(row, "storages");
		put_integer(row, "size_bytes", holding->bytes);
		put_integer(row, "count", holding->count);
		json_array_append_new(rows = rows ?: json_array(), row);
	}
	return rows;
}

json_t *garbage_json(const struct memory_state *state, const struct rowset *holdings, int64_t device)
{
	int64_t bytes = 0;
	FOR_EACH_ROW(struct holding, holding, holdings)
		if ((device == MEMORY_ANY || holding->key.site.device == device) &&
		    tcgd_json_is(holding->key.holder, "kind", "garbage"))
			bytes += holding->bytes;
	return bytes ? json_pack("{sI sb}", "size_bytes", (json_int_t)bytes, "collector_enabled",
				 json_is_true(noted(state, "collector_enabled")))
		     : NULL;
}
