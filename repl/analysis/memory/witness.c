/*
 * The pool of an allocation that no state shows. The state at either end of its interval tells the pool of its address,
 * unless the segment there was released or made in between: the driver may give the same address to another pool.
 */
#include "repl/analysis/memory/ranges.h"
#include "repl/analysis/memory/replay.h"

/** The mapped parts of one expandable segment. Once none is left, its addresses may go to another. */
struct mapping {
	struct mapping_key {
		struct memory_key key;
		const char *type;
	} key;
	struct ranges original, mapped;
	bool ended;
};

/** One end's state, and what the events from there up to the one at hand have done. */
struct witness {
	const struct memory_state *state;
	int64_t device;
	bool backwards;
	struct ranges replaced, remapped, added;
	struct rowset mappings;
};

static void gather_mappings(struct witness *witness)
{
	FOR_EACH_SEGMENT(segment, witness->state) {
		struct mapping_key key = { segment->key, segment->type };
		if (!segment->expandable || segment->key.device != witness->device || segment->address < 0)
			continue;
		struct mapping *mapping = rowset_get(&witness->mappings, &key, sizeof(key));
		ranges_add(&mapping->original, segment->address, segment->address + segment->size);
		ranges_add(&mapping->mapped, segment->address, segment->address + segment->size);
	}
}

static void remap(struct mapping *mapping, int64_t low, int64_t high, bool adds)
{
	if (!adds)
		ranges_remove(&mapping->mapped, low, high);
	for (size_t i = 0; adds && i < mapping->original.count; i++) {
		const struct range *range = &mapping->original.items[i];
		ranges_add(&mapping->mapped, range->low > low ? range->low : low,
			   range->high < high ? range->high : high);
	}
	mapping->ended |= !mapping->mapped.count;
}

static void apply_event(struct witness *witness, const struct memory_event *event)
{
	enum memory_action action = event->kind->action;
	if (action < ACTION_SEGMENT_ALLOC || action > ACTION_SEGMENT_UNMAP)
		return;
	bool anywhere = event->address < 0 || !event->size, whole = action <= ACTION_SEGMENT_FREE;
	bool adds = (action == ACTION_SEGMENT_ALLOC || action == ACTION_SEGMENT_MAP) != witness->backwards;
	int64_t low = anywhere ? 0 : event->address, high = anywhere ? INT64_MAX : event->address + event->size;
	ranges_add(whole ? &witness->replaced : &witness->remapped, low, high);
	if (adds)
		ranges_add(&witness->added, low, high);
	for (size_t i = 0; !whole && i < witness->mappings.count; i++)
		remap(witness->mappings.rows[i], low, high, adds && !anywhere);
}

static void infer_pool(struct replay *replay, const struct witness *witness, struct instance *instance, int64_t address)
{
	const struct memory_segment *segment = memory_state_find(witness->state, witness->device, address);
	if (!segment && !ranges_hold(&witness->added, address))
		replay_contradict(replay, CONTRADICTION_NO_SEGMENT, witness->device, address);
	if (!segment || ranges_hold(&witness->replaced, address))
		return;
	struct mapping_key key = { segment->key, segment->type };
	const struct mapping *mapping = segment->expandable ? rowset_find(&witness->mappings, &key, sizeof(key)) : NULL;
	if (mapping ? mapping->ended : ranges_hold(&witness->remapped, address))
		return;
	int64_t *pool = instance->key.pool;
	bool disputed = pool[0] >= 0 && memcmp(pool, segment->key.pool, sizeof(segment->key.pool)) != 0;
	if (disputed)
		replay_contradict(replay, CONTRADICTION_TWO_POOLS, witness->device, address);
	for (int i = 0; i < 2; i++)
		pool[i] = disputed ? MEMORY_UNKNOWN : segment->key.pool[i];
}

static void witness_clear(struct witness *witness)
{
	FOR_EACH_ROW(struct mapping, mapping, &witness->mappings) {
		ranges_clear(&mapping->original);
		ranges_clear(&mapping->mapped);
	}
	rowset_clear(&witness->mappings);
	ranges_clear(&witness->replaced);
	ranges_clear(&witness->remapped);
	ranges_clear(&witness->added);
}

void replay_place_transients(struct replay *replay, const struct memory_point *end, const struct memory_window *window,
			     size_t first)
{
	size_t next = first;
	for (int backwards = 0; backwards < 2; backwards++) {
		struct witness witness = { .state = end->run->points[end->index - !backwards]->state,
					   .device = window->device,
					   .backwards = backwards,
					   .mappings = ROWSET_OF(struct mapping) };
		gather_mappings(&witness);
		for (size_t i = 0; i < window->count; i++) {
			const struct memory_event *event = &window->events[backwards ? window->count - 1 - i : i];
			apply_event(&witness, event);
			struct instance *instance =
				is_birth(event) ? &replay->instances[backwards ? --next : next++] : NULL;
			if (instance && !instance->seen && event->kind->pool[0] < 0)
				infer_pool(replay, &witness, instance, event->address);
		}
		witness_clear(&witness);
	}
}
