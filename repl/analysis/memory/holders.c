/* Which lines of the program hold the memory. */
#include "repl/analysis/memory/parts.h"

static int compare_sizes(const void *a, const void *b)
{
	return order_of(((const struct holder_site *)b)->bytes, ((const struct holder_site *)a)->bytes);
}

struct site_key site_key_of(const struct memory_segment *segment, const struct memory_block *block)
{
	return (struct site_key){ segment->key.device, memory_stack_site(block->stack),
				  memory_stack_site(block->stack) ? 0 : block->requested };
}

void holders_gather(struct rowset *sites, const struct memory_state *state)
{
	FOR_EACH_SEGMENT(segment, state) {
		FOR_EACH_BLOCK(block, segment) {
			if (block->state != BLOCK_ALLOCATED)
				continue;
			struct site_key key = site_key_of(segment, block);
			struct holder_site *site = rowset_get(sites, &key, sizeof(key));
			site->bytes += block->size;
			site->requested += block->requested;
			site->count++;
			site->stack = block->stack;
		}
	}
	rowset_sort(sites, compare_sizes);
}

void add_holders(json_t *report, const struct memory_state *state, int64_t device)
{
	AUTO_ROWSET sites = ROWSET_OF(struct holder_site);
	AUTO_ROWSET holdings = holdings_of(state);
	holders_gather(&sites, state);
	put(report, "holders", json_array());
	FOR_EACH_ROW(struct holder_site, site, &sites)
		if (device == MEMORY_ANY || site->key.device == device)
			put_item(
				report, "holders",
				merged(json_pack("{sI sI sI so*}", "device", (json_int_t)site->key.device, "size_bytes",
						 (json_int_t)site->bytes, "count", (json_int_t)site->count, "held_by",
						 held_by_json(&holdings, &site->key)),
				       origin_json(site->stack)));
	put(report, "garbage", garbage_json(state, &holdings, device));
}
