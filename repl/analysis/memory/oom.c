/* Why a request failed. */
#include "repl/analysis/memory/parts.h"

/* The caching allocator's constants. */
#define MIB ((int64_t)1 << 20)
#define SMALL_REQUEST MIB
#define SEGMENT_ROUNDING (2 * MIB)
#define SHARED_REQUEST (10 * MIB)
#define SHARED_SEGMENT (20 * MIB)

struct request {
	struct memory_key key;
	int64_t size, free, total; /* the last two are the device's, and may be unknown */
	json_t *origin;
	bool is_bound; /* the size is only the most that can have been asked for */
};

enum cause {
	CAUSE_FRAGMENTATION,
	CAUSE_PRIVATE_POOLS,
	CAUSE_PENDING_FREES,
	CAUSE_OTHER_PROCESSES,
	CAUSE_LIVE_TENSORS,
	CAUSE_COUNT
};

static const char *const cause_names[CAUSE_COUNT] = { "fragmentation", "private_pools", "pending_frees",
						      "other_processes", "live_tensors" };

/** What the allocator asks of the device when no block that it has will do. */
static int64_t segment_for(int64_t size)
{
	if (size < SHARED_REQUEST)
		return size <= SMALL_REQUEST ? SEGMENT_ROUNDING : SHARED_SEGMENT;
	return (size + SEGMENT_ROUNDING - 1) / SEGMENT_ROUNDING * SEGMENT_ROUNDING;
}

/**
 * Every full device has some slack that would have let one more small request through. So waste is blamed only if it
 * covers the shortfall and is also a real share of the device; more so outside, which includes the CUDA context.
 */
static const char *blame(const struct request *request, const int64_t bytes[CAUSE_COUNT], int64_t shortfall)
{
	int64_t device = request->free > 0 ? request->free : 0, waste = 0;
	for (int cause = 0; cause < CAUSE_COUNT; cause++)
		device += bytes[cause] > 0 ? bytes[cause] : 0;
	if (shortfall <= 0)
		return "limit";
	if (request->size > device)
		return "request";
	enum cause worst = CAUSE_FRAGMENTATION;
	for (int cause = 0; cause < CAUSE_LIVE_TENSORS; cause++) {
		if (cause == CAUSE_OTHER_PROCESSES && bytes[cause] < device / 8)
			continue;
		waste += bytes[cause] > 0 ? bytes[cause] : 0;
		worst = bytes[cause] > bytes[worst] ? (enum cause)cause : worst;
	}
	bool suffices = waste && (waste >= shortfall || waste >= request->size || waste > bytes[CAUSE_LIVE_TENSORS]);
	return cause_names[suffices && waste >= device / 20 ? worst : CAUSE_LIVE_TENSORS];
}

struct place {
	struct memory_key key;
	int64_t inactive, usable;
};

/** Small requests are served from small segments alone, and others from large ones. */
static json_t *places_json(const struct memory_state *state, const struct request *request)
{
	AUTO_ROWSET places = ROWSET_OF(struct place);
	FOR_EACH_SEGMENT(segment, state) {
		if (segment->key.device != request->key.device)
			continue;
		struct place *place = rowset_get(&places, &segment->key, sizeof(segment->key));
		bool suits = strcmp(segment->type, request->size <= SMALL_REQUEST ? "large" : "small") != 0;
		place->inactive += segment->size - segment->active;
		FOR_EACH_BLOCK(block, segment)
			if (suits && block->state == BLOCK_INACTIVE && block->size > place->usable)
				place->usable = block->size;
	}
	json_t *rows = json_array();
	FOR_EACH_ROW(struct place, place, &places)
		json_array_append_new(rows, json_pack("{so so sI sI sb}", "pool_id", pool_id_json(place->key.pool),
						      "stream", tcgd_json_optional(place->key.stream), "inactive_bytes",
						      (json_int_t)place->inactive, "largest_usable_block_bytes",
						      (json_int_t)place->usable, "serves_request",
						      key_covers(&request->key, &place->key)));
	return rows;
}

static int compare_idleness(const void *a, const void *b)
{
	const struct memory_segment *x = *(const struct memory_segment *const *)a,
				    *y = *(const struct memory_segment *const *)b;
	return order_of(y->size - y->active, x->size - x->active);
}

/** The segments that are at least half idle, each with the blocks that keep it from being released. */
static json_t *pinned_json(const struct memory_state *state, const struct memory_key *pool)
{
	AUTO_ROWSET pinned = { 0 };
	FOR_EACH_SEGMENT(segment, state)
		if (key_covers(pool, &segment->key) && segment->active && segment->active <= segment->size / 2)
			rowset_get(&pinned, &segment, sizeof(void *));
	rowset_sort(&pinned, compare_idleness);
	json_auto_t *tensors = tensors_by_block(state);
	json_t *rows = json_array();
	for (size_t i = 0; i < pinned.count; i++) {
		const struct memory_segment *segment = *(const struct memory_segment **)pinned.rows[i];
		json_t *row =
			json_pack("{so sI sI s[]}", "address", address_json(segment->address), "reserved_bytes",
				  (json_int_t)segment->size, "active_bytes", (json_int_t)segment->active, "blocks");
		const struct memory_block *smallest = NULL;
		FOR_EACH_BLOCK(block, segment) {
			if (!block_is_active(block))
				continue;
			put_item(row, "blocks", block_json(segment, block, tensors));
			smallest = smallest && smallest->size <= block->size ? smallest : block;
		}
		put_integer(row, "block_count", (int64_t)json_array_size(json_object_get(row, "blocks")));
		put(row, "smallest_block", smallest ? block_json(segment, smallest, tensors) : json_null());
		json_array_append_new(rows, row);
	}
	return rows;
}

static struct tcgd_error *explain(const struct memory_state *state, const struct request *request, json_t **report)
{
	const struct memory_key pool = key_at(request->key, LEVEL_POOL);
	int64_t bytes[CAUSE_COUNT] = { 0 }, reserved = 0;
	FOR_EACH_SEGMENT(segment, state) {
		if (segment->key.device != pool.device)
			continue;
		bool elsewhere = key_is_private(&segment->key) && !key_covers(&pool, &segment->key);
		bytes[elsewhere ? CAUSE_PRIVATE_POOLS : CAUSE_FRAGMENTATION] += segment->size - segment->active;
		bytes[CAUSE_PENDING_FREES] += segment->active - segment->allocated;
		bytes[CAUSE_LIVE_TENSORS] += segment->allocated;
		reserved += segment->size;
	}
	bytes[CAUSE_OTHER_PROCESSES] =
		request->total < 0 || request->free < 0 ? MEMORY_UNKNOWN : request->total - request->free - reserved;
	int64_t shortfall = segment_for(request->size) - (request->free > 0 ? request->free : 0);
	json_t *causes = json_object();
	for (int cause = 0; cause < CAUSE_COUNT; cause++)
		put(causes, cause_names[cause], tcgd_json_optional(bytes[cause]));
	json_t *made = json_pack("{ss sI so so sI sI so so so so so}", "cause", blame(request, bytes, shortfall),
				 "device", (json_int_t)pool.device, "pool_id", pool_id_json(pool.pool), "stream",
				 tcgd_json_optional(request->key.stream), "request_bytes", (json_int_t)request->size,
				 "segment_bytes", (json_int_t)segment_for(request->size), "free_bytes",
				 tcgd_json_optional(request->free), "total_bytes", tcgd_json_optional(request->total),
				 "bytes_by_cause", causes, "places", places_json(state, request), "pinned_segments",
				 pinned_json(state, &pool));
	add_holders(made, state, pool.device);
	put(made, "request_is_exact", json_boolean(!request->is_bound));
	return conclude(NULL, merged(made, request->origin), report);
}

/** A probed process notes the request with the state, so that needs no history. */
static struct tcgd_error *explain_noted(const struct memory_point *point, const json_t *note, json_t **report)
{
	const json_t *pool = json_object_get(note, "pool_id"),
		     *frame = json_array_get(json_object_get(note, "stack"), 0);
	struct request request = { { tcgd_json_get_int(note, "device"),
				     { json_integer_value(json_array_get(pool, 0)),
				       json_integer_value(json_array_get(pool, 1)) },
				     tcgd_json_get_int(note, "stream") },
				   tcgd_json_get_int(note, "size"),
				   tcgd_json_get_int(note, "free"),
				   MEMORY_UNKNOWN,
				   NULL,
				   false };
	const struct memory_sample *sample = sample_of(point, request.key.device);
	int64_t segment = tcgd_json_get_int(note, "segment");
	request.total = sample ? sample->total : MEMORY_UNKNOWN;
	if ((request.is_bound = request.size < 0))
		request.size = segment == SEGMENT_ROUNDING ? SMALL_REQUEST : segment;
	if (request.size < 0 || request.size > MEMORY_MAX_BYTES || request.free > MEMORY_MAX_BYTES)
		return tcgd_error_new("%s: its note of a failed request is damaged", point->run->path);
	request.origin = json_pack("{so? sO? sO?}", "site",
				   frame ? tcgd_json_format("%s:%jd", tcgd_json_get_text(frame, "filename"),
							    (intmax_t)tcgd_json_get_int(frame, "line"))
					 : NULL,
				   "function", json_object_get(frame, "name"), "stack", json_object_get(note, "stack"));
	/* Under set_per_process_memory_fraction(), the limit takes the place of the device. */
	struct memory_key device = device_key(request.key.device);
	int64_t limit = tcgd_json_get_int(note, "limit"), reserved = total_of(point, &device).of[METRIC_RESERVED];
	if (limit >= 0 && limit < request.total && limit - reserved < request.free) {
		request.free = limit > reserved ? limit - reserved : 0;
		request.total = reserved + request.free;
		put_integer(request.origin, "limit_bytes", limit);
	}
	return explain(point->state, &request, report);
}

struct tcgd_error *memory_explain_oom(struct memory_point *point, json_t **report)
{
	*report = NULL;
	if (noted(point->state, "oom"))
		return explain_noted(point, noted(point->state, "oom"), report);
	const struct memory_event *last = NULL;
	struct memory_window since = { 0 };
	for (int64_t device = 0, end = memory_last_device(point); device <= end; device++) {
		struct memory_window history;
		struct tcgd_error *error = memory_history(point, device, &history);
		if (error)
			return error;
		size_t count = history.count;
		while (count && history.events[count - 1].kind->action != ACTION_OOM)
			count--;
		if (!count || (last && last->time_us > history.events[count - 1].time_us))
			continue;
		last = &history.events[count - 1];
		since = (struct memory_window){ device, (int64_t)count, WINDOW_COMPLETE, history.events + count,
						history.count - count };
	}
	if (!last)
		return NULL;
	/* The program may have gone on, or unwound, before the snapshot. */
	TCGD_CLEANUP(memory_state_drop)
	struct memory_state *then = since.count ? memory_rewind(point->state, &since, 1) : NULL;
	const struct memory_event_kind *kind = last->kind;
	const struct memory_sample *sample = sample_of(point, since.device);
	struct request request = { { since.device,
				     { kind->pool[0] < 0 ? 0 : kind->pool[0], kind->pool[1] < 0 ? 0 : kind->pool[1] },
				     kind->stream },
				   last->size,
				   kind->device_free,
				   sample ? sample->total : MEMORY_UNKNOWN,
				   origin_json(last->stack),
				   false };
	return explain(then ?: point->state, &request, report);
}
