/* One state as a tree of devices, pools, streams and segments. */
#include "repl/analysis/memory/parts.h"

/** Neighbours in the same state are joined. */
static json_t *layout_json(const struct memory_segment *segment)
{
	json_t *layout = json_array();
	json_int_t bytes = 0;
	FOR_EACH_BLOCK(block, segment) {
		bytes += block->size;
		if (block + 1 < segment->blocks + segment->block_count && block[1].state == block->state)
			continue;
		json_array_append_new(layout, json_pack("[sI]", block_state_names[block->state], bytes));
		bytes = 0;
	}
	return layout;
}

static json_t *stream_json(const struct memory_point *point, const struct memory_key *key)
{
	json_t *row = merged(json_pack("{so s[]}", "stream", tcgd_json_optional(key->stream), "segments"),
			     metrics_json(total_of(point, key)));
	for (size_t i = 0; i < point->state->segment_count; i++) {
		const struct memory_segment *segment = point->state->sorted[i];
		if (key_covers(key, &segment->key))
			put_item(row, "segments",
				 json_pack("{so sI sI so sb so}", "address", address_json(segment->address),
					   "reserved_bytes", (json_int_t)segment->size, "active_bytes",
					   (json_int_t)segment->active, "type", tcgd_json_text(segment->type),
					   "expandable", segment->expandable, "layout", layout_json(segment)));
	}
	return row;
}

static json_t *pool_json(const struct memory_point *point, const struct memory_key *key, const struct rowset *streams)
{
	const struct memory_state *state = point->state;
	json_t *graphs = pool_graphs(state, key);
	/* torch.cuda.graph_pool_handle() numbers pools as MemPool does. */
	const char *kind = !key_is_private(key)                      ? "default"
			   : key->pool[0] || json_array_size(graphs) ? "graph"
								     : "mempool";
	json_t *row = merged(json_pack("{sI so ss}", "device", (json_int_t)key->device, "pool_id",
				       pool_id_json(key->pool), "kind", kind),
			     metrics_json(total_of(point, key)));
	put(row, "graphs", noted(state, "graphs") ? json_incref(graphs) : json_null());
	json_decref(graphs);
	put(row, "stack", key_is_private(key) ? pool_capture_stack(state, key) : json_array());
	put(row, "streams", json_array());
	FOR_EACH_ROW(struct memory_key, stream, streams)
		if (key_covers(key, stream))
			put_item(row, "streams", stream_json(point, stream));
	return row;
}

struct tcgd_error *memory_pools(struct memory_point *point, json_t **report)
{
	json_t *oom = NULL;
	struct tcgd_error *error = memory_load_state(point) ?: memory_explain_oom(point, &oom);
	if (error)
		return error;
	json_t *made = json_pack("{s[] s[] so so?}", "pools", "devices", "point", point_json(point), "oom", oom);
	AUTO_KEYS(devices);
	AUTO_KEYS(pools);
	AUTO_KEYS(streams);
	keys_gather(&devices, point, LEVEL_DEVICE);
	keys_gather(&pools, point, LEVEL_POOL);
	keys_gather(&streams, point, LEVEL_STREAM);
	rowset_sort(&pools, compare_key_numbers);
	FOR_EACH_ROW(struct memory_key, key, &devices) {
		const struct memory_sample *sample = sample_of(point, key->device);
		json_t *row = merged(json_pack("{sI}", "device", (json_int_t)key->device),
				     metrics_json(total_of(point, key)));
		merged(row, sample ? sample_memory_json(sample)
				   : json_pack("{sn sn sn}", "free_bytes", "total_bytes", "used_bytes"));
		put(row, "cuda_allocator_residual_bytes", residual_json(point, key->device));
		put_item(made, "devices", row);
	}
	FOR_EACH_ROW(struct memory_key, key, &pools)
		put_item(made, "pools", pool_json(point, key, &streams));
	return conclude(NULL, made, report);
}
