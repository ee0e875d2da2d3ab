/* The stacks and the events behind the change between two points. */
#include "repl/analysis/memory/parts.h"

void set_attribution(json_t *report, const char *what, bool requested, bool available, bool complete)
{
	put(json_object_get(report, "attribution_status"), what,
	    json_pack("{sb sb sb}", "requested", requested, "available", available, "complete", complete));
}

enum amount {
	AMOUNT_SIZE,
	AMOUNT_REQUESTED,
	AMOUNT_BLOCKS,
	AMOUNT_COUNT
};

struct holding {
	struct holder {
		struct memory_key keys[2];
		struct memory_stack *stack;
	} holder;
	int64_t amounts[2][AMOUNT_COUNT];
};

static int64_t change_of(const struct holding *holding, enum amount amount)
{
	return holding->amounts[1][amount] - holding->amounts[0][amount];
}

static int compare_stacks(struct memory_stack *a, struct memory_stack *b)
{
	return strcmp(memory_stack_text(a, "stack_key"), memory_stack_text(b, "stack_key"))
		       ?: strcmp(memory_stack_text(a, "stack_fingerprint"), memory_stack_text(b, "stack_fingerprint"));
}

static int compare_holdings(const void *a, const void *b)
{
	const struct holding *x = a, *y = b;
	int order = 0;
	for (int amount = 0; !order && amount < AMOUNT_COUNT; amount++)
		order = order_of(llabs(change_of(y, amount)), llabs(change_of(x, amount)));
	return order ?: strcmp(key_label(&x->holder.keys[1]).text, key_label(&y->holder.keys[1]).text) ?: compare_stacks(x->holder.stack, y->holder.stack);
}

static json_t *holding_json(const struct holding *holding)
{
	static const char *const names[AMOUNT_COUNT] = { "size_bytes", "requested_bytes", "count" };
	const struct memory_key *keys = holding->holder.keys, first = key_at(keys[0], LEVEL_POOL),
				second = key_at(keys[1], LEVEL_POOL);
	json_t *row = merged(
		json_pack("{ss ss}", "reference_key", key_label(&first).text, "candidate_key", key_label(&second).text),
		memory_stack_describe(holding->holder.stack));
	for (int amount = 0; amount < AMOUNT_COUNT; amount++) {
		put_integer(row, label_of("reference_%s", names[amount]).text, holding->amounts[0][amount]);
		put_integer(row, label_of("candidate_%s", names[amount]).text, holding->amounts[1][amount]);
		put_integer(row, label_of("delta_%s", names[amount]).text, change_of(holding, amount));
	}
	return merged(row,
		      json_pack("{ss ss ss ss*}", "reference_size", bytes_label(holding->amounts[0][AMOUNT_SIZE]).text,
				"candidate_size", bytes_label(holding->amounts[1][AMOUNT_SIZE]).text, "delta_size",
				change_label(change_of(holding, AMOUNT_SIZE)).text, "stream_id",
				keys->stream < 0 ? NULL : stream_label(keys->stream).text));
}

static void hold_segment(struct rowset *holdings, struct holder holder, const struct memory_segment *segment, int side)
{
	FOR_EACH_BLOCK(block, segment) {
		if (!block_is_active(block))
			continue;
		holder.stack = block->stack;
		struct holding *holding = rowset_get(holdings, &holder, sizeof(holder));
		holding->amounts[side][AMOUNT_SIZE] += block->size;
		holding->amounts[side][AMOUNT_REQUESTED] += block->requested;
		holding->amounts[side][AMOUNT_BLOCKS]++;
	}
}

static void list_holdings(json_t *rows, struct memory_point *const points[2], const struct pairs *pools,
			  enum key_level level)
{
	AUTO_ROWSET holdings = ROWSET_OF(struct holding);
	for (int side = 0; side < 2; side++) {
		FOR_EACH_SEGMENT(segment, points[side]->state) {
			struct memory_key key = key_at(segment->key, segment->key.stream < 0 ? LEVEL_POOL : level);
			const struct pair itself = { { key, key }, NULL },
					  *pair = pools ? pair_find(pools, side, &key) : &itself;
			if (pair && pair->sides[!side].device >= 0)
				hold_segment(&holdings, (struct holder){ { pair->sides[0], pair->sides[1] }, NULL },
					     segment, side);
		}
	}
	rowset_sort(&holdings, compare_holdings);
	FOR_EACH_ROW(struct holding, holding, &holdings)
		if (memcmp(holding->amounts[0], holding->amounts[1], sizeof(holding->amounts[0])) != 0)
			json_array_append_new(rows, holding_json(holding));
}

static json_t *coverage_json(const struct memory_state *state)
{
	json_int_t active = 0, attributed = 0;
	FOR_EACH_SEGMENT(segment, state) {
		FOR_EACH_BLOCK(block, segment) {
			active += block_is_active(block) ? block->size : 0;
			attributed += block_is_active(block) && block->stack ? block->size : 0;
		}
	}
	return json_pack("{sI sI sI sf}", "active_bytes", active, "attributed_bytes", attributed, "unattributed_bytes",
			 active - attributed, "coverage_ratio", active ? (double)attributed / (double)active : 1.0);
}

struct tcgd_error *add_stacks(json_t *report, struct memory_point *const points[2], const struct pairs *pools,
			      bool strict)
{
	bool available = true, complete = true;
	for (int side = 0; side < 2; side++) {
		struct tcgd_error *error = memory_load_state(points[side]);
		if (error)
			return error;
		json_t *coverage = coverage_json(points[side]->state);
		int64_t missing = tcgd_json_get_int(coverage, "unattributed_bytes"),
			active = tcgd_json_get_int(coverage, "active_bytes");
		put(json_object_get(report, "stack_coverage"), side ? "candidate" : "reference", coverage);
		if (missing && missing == active && strict)
			return tcgd_error_new(
				"%s has no stacks at '%s': history was off when its blocks were allocated",
				points[side]->run->path, points[side]->label);
		if (missing)
			warn(report, "some active blocks have no stack: history was off, or backward allocated them");
		available &= !missing || missing < active;
		complete &= !missing;
	}
	set_attribution(report, "stacks", true, available, complete);
	list_holdings(json_object_get(report, "allocation_stack_comparisons"), points, pools, LEVEL_POOL);
	if (!pools)
		list_holdings(json_object_get(report, "allocation_stack_observation_comparisons"), points, NULL,
			      LEVEL_STREAM);
	return NULL;
}

static const char reported[] = "reported", matched[] = "matched", ambiguous[] = "ambiguous", unknown[] = "unknown",
		  not_applicable[] = "not_applicable";

struct activity {
	struct event_group {
		struct memory_key key;
		const char *action, *confidence;
		struct memory_stack *stack;
	} group;
	int64_t bytes, count;
};

static struct event_group group_of(const struct memory_event *event, int64_t device, struct memory_span span)
{
	const struct memory_event_kind *kind = event->kind;
	struct event_group group = {
		{ device, { MEMORY_UNKNOWN, MEMORY_UNKNOWN }, kind->stream }, kind->name, not_applicable, event->stack
	};
	if (kind->action == ACTION_OOM)
		return group;
	const int64_t *pool = kind->pool;
	group.confidence = reported;
	if (pool[0] < 0) {
		const struct memory_segment *before = memory_state_find(span.start->state, device, event->address),
					    *after = memory_state_find(span.end->state, device, event->address);
		bool disputed =
			before && after && memcmp(before->key.pool, after->key.pool, sizeof(after->key.pool)) != 0;
		group.confidence = disputed ? ambiguous : before || after ? matched : unknown;
		pool = disputed ? pool : after ? after->key.pool : before ? before->key.pool : pool;
	}
	memcpy(group.key.pool, pool, sizeof(group.key.pool));
	return group;
}

static int compare_activities(const void *a, const void *b)
{
	const struct activity *first = a, *second = b;
	const struct event_group *x = a, *y = b;
	return order_of(second->bytes, first->bytes) ?: order_of(second->count, first->count) ?: order_of(x->key.device, y->key.device)
		?: order_of(x->key.pool[0] >= 0, y->key.pool[0] >= 0) ?: strcmp(key_label(&x->key).text, key_label(&y->key).text) ?: strcmp(x->action, y->action) ?: compare_stacks(x->stack, y->stack);
}

static json_t *activity_json(const struct activity *activity, struct memory_span span)
{
	const struct event_group *group = &activity->group;
	json_t *row =
		json_pack("{ss ss sI ss ss so}", "reference_label", span.start->label, "candidate_label",
			  span.end->label, "device_index", (json_int_t)group->key.device, "pool_id",
			  group->confidence == not_applicable ? "pool[n/a]" : pool_label(group->key.pool).text,
			  "stream_id", stream_label(group->key.stream).text, "action", tcgd_json_text(group->action));
	return merged(merged(row, memory_stack_describe(group->stack)),
		      json_pack("{sI sI ss}", "size_bytes", (json_int_t)activity->bytes, "count",
				(json_int_t)activity->count, "attribution_confidence", group->confidence));
}

static void count_window(struct rowset *activities, const struct memory_window *window, struct memory_span span)
{
	for (size_t i = 0; i < window->count; i++) {
		if (window->events[i].kind->action == ACTION_SNAPSHOT)
			continue;
		struct event_group group = group_of(&window->events[i], window->device, span);
		struct activity *activity = rowset_get(activities, &group, sizeof(group));
		activity->bytes += window->events[i].size;
		activity->count++;
	}
}

struct tcgd_error *add_events(json_t *report, struct memory_span span, bool strict)
{
	size_t gaps, whole;
	struct tcgd_error *error = span_load_events(span, strict, report, &gaps, &whole);
	if (error)
		return error;
	set_attribution(report, "events", true, whole, !gaps);
	AUTO_ROWSET activities = ROWSET_OF(struct activity);
	for (size_t i = span.start->index + 1; i <= span.end->index; i++) {
		const struct memory_point *point = span.end->run->points[i];
		for (size_t j = 0; j < point->window_count; j++)
			count_window(&activities, &point->windows[j], span);
	}
	rowset_sort(&activities, compare_activities);
	FOR_EACH_ROW(struct activity, activity, &activities)
		put_item(report, "events", activity_json(activity, span));
	return NULL;
}
