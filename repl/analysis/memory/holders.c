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

json_t *holders_json(const struct rowset *sites, int64_t device)
{
	json_t *rows = json_array();
	FOR_EACH_ROW(struct holder_site, site, sites)
		if (device == MEMORY_ANY || site->key.device == device)
			json_array_append_new(
				rows,
				merged(json_pack("{sI sI sI}", "device", (json_int_t)site->key.device, "size_bytes",
						 (json_int_t)site->bytes, "count", (json_int_t)site->count),
				       origin_json(site->stack)));
	return rows;
}
