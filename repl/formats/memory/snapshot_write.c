/* The model in PyTorch's own words again. */
#include "repl/formats/memory/snapshot.h"

/** NULL, which json_pack() can leave out, for what is unknown. */
static json_t *known(int64_t value)
{
	return value < 0 ? NULL : json_integer(value);
}

static json_t *pool_json(const int64_t pool[2])
{
	return pool[0] < 0 ? NULL : json_pack("[II]", (json_int_t)pool[0], (json_int_t)pool[1]);
}

json_t *snapshot_segment_json(const struct memory_segment *segment)
{
	json_t *blocks = json_array();
	json_int_t requested = 0;
	FOR_EACH_BLOCK(block, segment) {
		requested += block_is_active(block) ? block->requested : 0;
		json_array_append_new(blocks,
				      json_pack("{so* sI sI so so}", "address", known(block->address), "size",
						(json_int_t)block->size, "requested_size", (json_int_t)block->requested,
						"state", tcgd_json_text(block->state_name), "frames",
						memory_stack_json(block->stack)));
	}
	return json_pack("{sI so* sI sI sI sI so* so so sb so so}", "device", (json_int_t)segment->key.device,
			 "address", known(segment->address), "total_size", (json_int_t)segment->size, "allocated_size",
			 (json_int_t)segment->allocated, "active_size", (json_int_t)segment->active, "requested_size",
			 requested, "stream", known(segment->key.stream), "segment_type", tcgd_json_text(segment->type),
			 "segment_pool_id", pool_json(segment->key.pool), "is_expandable", segment->expandable,
			 "frames", memory_stack_json(segment->stack), "blocks", blocks);
}

json_t *snapshot_event_json(const struct memory_event *event)
{
	const struct memory_event_kind *kind = event->kind;
	return json_pack("{so so* so* sI so* so* so* so so* so}", "action", tcgd_json_text(kind->name), "addr",
			 known(event->address), "device_free", known(kind->device_free), "size",
			 (json_int_t)event->size, "stream", known(kind->stream), "time_us", known(event->time_us),
			 "compile_context", kind->compile_context ? tcgd_json_text(kind->compile_context) : NULL,
			 "user_metadata", tcgd_json_text(kind->metadata), "pool_id", pool_json(kind->pool), "frames",
			 memory_stack_json(event->stack));
}

static void put(struct pickler *pickler, json_t *json)
{
	pickler_json(pickler, insist(json));
	json_decref(json);
}

static struct tcgd_error *put_trace(struct pickler *pickler, struct memory_point *point, int64_t device)
{
	struct memory_window history;
	struct tcgd_error *error = memory_history(point, device, &history);
	pickler_open(pickler, false);
	for (size_t i = 0; !error && i < history.count; i++)
		put(pickler, snapshot_event_json(&history.events[i]));
	pickler_close(pickler, false);
	return error;
}

struct tcgd_error *snapshot_write(struct memory_point *point, FILE *file)
{
	struct tcgd_error *error = memory_load_state(point);
	if (error)
		return error;
	const struct memory_state *state = point->state;
	int64_t last = memory_last_device(point);
	struct pickler pickler = pickler_start(file);
	pickler_open(&pickler, true);
	pickler_text(&pickler, "segments");
	pickler_open(&pickler, false);
	FOR_EACH_SEGMENT(segment, state)
		put(&pickler, snapshot_segment_json(segment));
	pickler_close(&pickler, false);
	pickler_text(&pickler, "device_traces");
	pickler_open(&pickler, false);
	for (int64_t device = 0; !error && device <= last; device++)
		error = put_trace(&pickler, point, device);
	pickler_close(&pickler, false);
	FOR_EACH_MEMBER(key, value, state->extras) {
		pickler_text(&pickler, key);
		pickler_json(&pickler, value);
	}
	pickler_close(&pickler, true);
	pickler_finish(&pickler);
	return error;
}
