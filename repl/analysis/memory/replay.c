#include "repl/analysis/memory/replay.h"

#include <stdio.h>

#define EXAMPLES 3

struct slot {
	int64_t place[2]; /* the device and the address */
	size_t occupant;  /* an instance's index plus 1, or 0 */
};

struct conflict {
	int64_t kind, device;
	int64_t count, addresses[EXAMPLES];
};

void replay_contradict(struct replay *replay, enum contradiction kind, int64_t device, int64_t address)
{
	const int64_t key[2] = { kind, device };
	struct conflict *conflict = rowset_get(&replay->contradictions, key, sizeof(key));
	if (conflict->count++ < EXAMPLES)
		conflict->addresses[conflict->count - 1] = address;
}

static void log_passage(struct replay *replay, const struct instance *instance, enum passage passage)
{
	*APPEND(replay->log, replay->log_count) = (struct log_entry){ instance - replay->instances, passage };
}

/** With no event, a state shows that it has happened. */
static void pass(struct replay *replay, struct instance *instance, enum passage passage, const struct memory_point *end,
		 const struct memory_event *event)
{
	struct memory_stack *stack = event ? event->stack : passage == PASSAGE_BIRTH ? instance->stack : NULL;
	instance->transitions[passage] = (struct transition){ stack, end->index, event ? FROM_EVENT : FROM_STATE };
	if (end != replay->span.start)
		log_passage(replay, instance, passage);
}

static struct instance *add_instance(struct replay *replay, struct slot *slot, struct instance instance)
{
	struct instance *added = APPEND(replay->instances, replay->instance_count);
	*added = instance;
	slot->occupant = replay->instance_count;
	return added;
}

static void lose(struct replay *replay, struct slot *slot)
{
	log_passage(replay, &replay->instances[slot->occupant - 1], PASSAGE_LOSS);
	slot->occupant = 0;
}

static struct slot *slot_at(struct rowset *live, int64_t device, int64_t address)
{
	const int64_t place[2] = { device, address };
	return rowset_get(live, place, sizeof(place));
}

static void play_free(struct replay *replay, struct slot *slot, const struct memory_point *end,
		      const struct memory_event *event)
{
	struct instance *instance = slot->occupant ? &replay->instances[slot->occupant - 1] : NULL;
	int64_t device = slot->place[0];
	if (!instance || (event->size && event->size != instance->size && event->size != instance->requested)) {
		replay_contradict(replay, instance ? CONTRADICTION_FREE_SIZE : CONTRADICTION_UNKNOWN_FREE, device,
				  event->address);
		return;
	}
	bool requested = instance->transitions[PASSAGE_REQUEST].source,
	     completes = event->kind->action == ACTION_FREE_COMPLETED;
	if (requested != completes)
		replay_contradict(replay, completes ? CONTRADICTION_NO_REQUEST : CONTRADICTION_SECOND_REQUEST, device,
				  event->address);
	if (!requested)
		pass(replay, instance, PASSAGE_REQUEST, end, completes ? NULL : event);
	if (completes) {
		pass(replay, instance, PASSAGE_COMPLETION, end, event);
		slot->occupant = 0;
	}
}

static void play(struct replay *replay, const struct memory_point *end, int64_t device,
		 const struct memory_event *event)
{
	const struct memory_event_kind *kind = event->kind;
	if (event->address >= 0 && (kind->action == ACTION_FREE_REQUESTED || kind->action == ACTION_FREE_COMPLETED))
		play_free(replay, slot_at(&replay->live, device, event->address), end, event);
	if (!is_birth(event))
		return;
	struct slot *slot = slot_at(&replay->live, device, event->address);
	if (slot->occupant) {
		replay_contradict(replay, CONTRADICTION_REUSE, device, event->address);
		lose(replay, slot);
	}
	struct instance *instance =
		add_instance(replay, slot,
			     (struct instance){ .key = { device, { kind->pool[0], kind->pool[1] }, kind->stream },
						.size = event->size,
						.requested = event->size,
						.stack = event->stack });
	pass(replay, instance, PASSAGE_BIRTH, end, event);
}

static bool could_be(const struct instance *instance, const struct memory_segment *segment,
		     const struct memory_block *block)
{
	const struct memory_key *key = &instance->key;
	return instance->requested == block->requested &&
	       !(instance->transitions[PASSAGE_REQUEST].source && block->state == BLOCK_ALLOCATED) &&
	       (key->pool[0] < 0 || memcmp(key->pool, segment->key.pool, sizeof(key->pool)) == 0) &&
	       (key->stream < 0 || key->stream == segment->key.stream) &&
	       (!instance->seen ||
		(instance->size == block->size && (!instance->stack || instance->stack == block->stack)));
}

static void meet_block(struct replay *replay, struct rowset *next, const struct memory_point *point,
		       const struct memory_segment *segment, const struct memory_block *block)
{
	int64_t device = segment->key.device;
	bool first = point == replay->span.start, explained = first || has_gap(point, device);
	struct slot *old = slot_at(&replay->live, device, block->address), *new = slot_at(next, device, block->address);
	if (new->occupant || block->address < 0) {
		replay_contradict(replay, CONTRADICTION_BAD_ADDRESS, device, block->address);
		return;
	}
	struct instance *instance = old->occupant ? &replay->instances[old->occupant - 1] : NULL;
	if (instance && could_be(instance, segment, block)) {
		new->occupant = old->occupant;
		old->occupant = 0;
		instance->key = segment->key;
		instance->size = block->size;
		instance->stack = block->stack ?: instance->stack;
	} else {
		if (!explained)
			replay_contradict(replay, instance ? CONTRADICTION_CHANGED : CONTRADICTION_APPEARED, device,
					  block->address);
		explained = true;
		if (instance)
			lose(replay, old);
		instance = add_instance(replay, new,
					(struct instance){ .key = segment->key,
							   .size = block->size,
							   .requested = block->requested,
							   .stack = block->stack });
		if (!first)
			pass(replay, instance, PASSAGE_BIRTH, point, NULL);
	}
	if (!instance->seen++)
		instance->first_seen = point->index;
	if (block->state == BLOCK_AWAITING_FREE && !instance->transitions[PASSAGE_REQUEST].source) {
		if (!explained)
			replay_contradict(replay, CONTRADICTION_NO_REQUEST, device, block->address);
		pass(replay, instance, PASSAGE_REQUEST, point, NULL);
	}
}

static void meet_state(struct replay *replay, const struct memory_point *point)
{
	struct rowset next = ROWSET_OF(struct slot);
	FOR_EACH_SEGMENT(segment, point->state)
		FOR_EACH_BLOCK(block, segment)
			if (block_is_active(block))
				meet_block(replay, &next, point, segment, block);
	FOR_EACH_ROW(struct slot, slot, &replay->live) {
		if (slot->occupant && !has_gap(point, slot->place[0]))
			replay_contradict(replay, CONTRADICTION_VANISHED, slot->place[0], slot->place[1]);
		if (slot->occupant)
			lose(replay, slot);
	}
	rowset_clear(&replay->live);
	replay->live = next;
}

static void play_interval(struct replay *replay, const struct memory_point *end, json_t *report)
{
	size_t firsts[MEMORY_MAX_DEVICE + 1];
	const char *strange = NULL;
	for (size_t i = 0; i < end->window_count; i++) {
		const struct memory_window *window = &end->windows[i];
		firsts[i] = replay->instance_count;
		for (size_t j = 0; j < window->count; j++) {
			const struct memory_event_kind *kind = window->events[j].kind;
			if (kind->action == ACTION_OTHER && kind->name != strange &&
			    json_array_size(json_object_get(report, "warnings")) < 100)
				warn(report, "events with the unknown action '%s' are passed over",
				     strange = kind->name);
			play(replay, end, window->device, &window->events[j]);
		}
	}
	meet_state(replay, end);
	for (size_t i = 0; i < end->window_count; i++)
		replay_place_transients(replay, end, &end->windows[i], firsts[i]);
}

/** The caller frees the text. */
static char *describe_contradictions(const struct replay *replay)
{
	static const char *const phrases[] = { "a free where nothing is allocated",
					       "a free of the wrong size",
					       "a second request to free",
					       "a free that was never requested",
					       "an allocation at an address in use",
					       "a block that appears with no event",
					       "a block that vanishes with no event",
					       "a block whose size, state, pool, stream or stack changes",
					       "a block with no address of its own",
					       "an address in two pools",
					       "an allocation outside every segment" };
	char *text = NULL;
	size_t size;
	FILE *file = insist(open_memstream(&text, &size));
	const char *separator = "the events contradict the states: ";
	FOR_EACH_ROW(struct conflict, conflict, &replay->contradictions) {
		fprintf(file, "%s%s (%jd on device %jd", separator, phrases[conflict->kind], (intmax_t)conflict->count,
			(intmax_t)conflict->device);
		for (int i = 0; i < conflict->count && i < EXAMPLES; i++)
			if (conflict->addresses[i] >= 0)
				fprintf(file, ", 0x%jx", (uintmax_t)conflict->addresses[i]);
		fputc(')', file);
		separator = "; ";
	}
	fclose(file);
	return insist(text);
}

struct tcgd_error *replay_run(struct replay *replay, struct memory_span span, bool needs_history, bool needs_agreement,
			      json_t *report)
{
	*replay = (struct replay){ .span = span,
				   .live = ROWSET_OF(struct slot),
				   .contradictions = ROWSET_OF(struct conflict) };
	struct tcgd_error *error = span_load_events(span, needs_history, report, &replay->gaps, &replay->whole);
	for (size_t i = span.start->index; !error && i <= span.end->index; i++) {
		struct memory_point *point = span.start->run->points[i];
		if ((error = memory_load_state(point)))
			break;
		if (point == span.start)
			meet_state(replay, point);
		else
			play_interval(replay, point, report);
	}
	if (error || !replay->contradictions.count)
		return error;
	TCGD_AUTO_FREE char *text = describe_contradictions(replay);
	if (needs_agreement)
		return tcgd_error_new("%s: %s", span.start->run->path, text);
	warn(report, "%s: %s", span.start->run->path, text);
	return NULL;
}

void replay_clear(struct replay *replay)
{
	free(replay->instances);
	free(replay->log);
	rowset_clear(&replay->live);
	rowset_clear(&replay->contradictions);
}

struct tcgd_error *memory_reconcile(struct memory_run *run)
{
	TCGD_CLEANUP(replay_clear) struct replay replay = { 0 };
	return run->point_count < 2
		       ? NULL
		       : replay_run(&replay, (struct memory_span){ run->points[0], run->points[run->point_count - 1] },
				    false, true, NULL);
}
