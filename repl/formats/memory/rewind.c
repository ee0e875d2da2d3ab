/* An earlier state, from a later one and the events between them. */
#include <string.h>

#include "repl/formats/memory/memory.h"

/* The caching allocator's constants. */
#define ROUNDING 512
#define SMALL_SIZE (1 << 20)
#define SMALL_SEGMENT (2 << 20)

struct place {
	int64_t device, address;
};

struct held {
	struct place place;
	struct memory_block block; /* inactive while nothing is there */
	bool guessed;              /* its size is a guess, since only an event tells of the block */
};

struct rewinder {
	struct memory_state *state; /* with segments, but no blocks until the end */
	struct rowset held;
};

static void add_segment(struct memory_state *state, struct memory_segment segment)
{
	segment.blocks = NULL;
	segment.block_count = segment.allocated = segment.active = 0;
	*APPEND(state->segments, state->segment_count) = segment;
}

static void cut_range(struct memory_state *state, int64_t device, int64_t low, int64_t high)
{
	for (size_t i = state->segment_count; i--;) {
		struct memory_segment whole = state->segments[i], *segment = &state->segments[i];
		int64_t end = whole.address + whole.size;
		if (whole.key.device != device || whole.address < 0 || end <= low || whole.address >= high)
			continue;
		if (whole.address < low)
			segment->size = low - whole.address;
		else
			*segment = state->segments[--state->segment_count];
		whole.address = high;
		whole.size = end - high;
		if (whole.size > 0)
			add_segment(state, whole);
	}
}

static void restore_range(struct memory_state *state, int64_t device, const struct memory_event *event)
{
	const struct memory_event_kind *kind = event->kind;
	struct memory_segment made = { .key = { device, { 0, 0 }, kind->stream },
				       .address = event->address,
				       .size = event->size,
				       .type = event->size <= SMALL_SEGMENT ? "small" : "large",
				       .expandable = kind->action == ACTION_SEGMENT_UNMAP };
	if (kind->pool[0] >= 0)
		memcpy(made.key.pool, kind->pool, sizeof(kind->pool));
	cut_range(state, device, made.address, made.address + made.size);
	for (size_t i = state->segment_count; made.expandable && i--;) {
		const struct memory_segment other = state->segments[i];
		if (other.key.device != device || !other.expandable || other.address < 0 ||
		    (other.address + other.size != made.address && made.address + made.size != other.address))
			continue;
		made.address = other.address < made.address ? other.address : made.address;
		made.size += other.size;
		made.key = other.key;
		made.type = other.type;
		state->segments[i] = state->segments[--state->segment_count];
	}
	add_segment(state, made);
}

static void undo_block(struct rewinder *rewinder, int64_t device, const struct memory_event *event)
{
	enum memory_action action = event->kind->action;
	struct place place = { device, event->address };
	struct held *held = rowset_get(&rewinder->held, &place, sizeof(place));
	if (action == ACTION_FREE_COMPLETED || !held->block.size) {
		held->block = (struct memory_block){ .address = event->address,
						     .size = (event->size + ROUNDING - 1) / ROUNDING * ROUNDING,
						     .requested = event->size };
		held->guessed = true;
	}
	held->block.state = action == ACTION_ALLOC            ? BLOCK_INACTIVE
			    : action == ACTION_FREE_REQUESTED ? BLOCK_ALLOCATED
							      : BLOCK_AWAITING_FREE;
}

static void undo(struct rewinder *rewinder, int64_t device, const struct memory_event *event)
{
	enum memory_action action = event->kind->action;
	if (event->address < 0 || action > ACTION_SEGMENT_UNMAP)
		return;
	if (action == ACTION_SEGMENT_ALLOC || action == ACTION_SEGMENT_MAP)
		cut_range(rewinder->state, device, event->address, event->address + event->size);
	else if (action == ACTION_SEGMENT_FREE || action == ACTION_SEGMENT_UNMAP)
		restore_range(rewinder->state, device, event);
	else
		undo_block(rewinder, device, event);
}

/** A block that has been freed since has the stack of its allocation, if the trace reaches back to that. */
static void find_stacks(struct rewinder *rewinder, const struct memory_window *undone)
{
	for (const struct memory_event *event = undone->events - undone->offset; event < undone->events; event++) {
		struct place place = { undone->device, event->address };
		struct held *held = event->kind->action == ACTION_ALLOC
					    ? rowset_find(&rewinder->held, &place, sizeof(place))
					    : NULL;
		if (held && held->guessed)
			held->block.stack = event->stack;
	}
}

static void add_block(struct memory_segment *segment, struct memory_block block)
{
	static const char *const names[] = { "active_allocated", "active_pending_free", "inactive" };
	block.state_name = names[block.state];
	segment->allocated += block.state == BLOCK_ALLOCATED ? block.size : 0;
	segment->active += block_is_active(&block) ? block.size : 0;
	*APPEND(segment->blocks, segment->block_count) = block;
}

static int64_t filled_to(const struct memory_segment *segment)
{
	const struct memory_block *last = segment->block_count ? &segment->blocks[segment->block_count - 1] : NULL;
	return last ? last->address + last->size : segment->address;
}

/** Fill a segment up to an address. In a large one, the allocator leaves a small remainder with the block before it. */
static void fill_gap(struct memory_segment *segment, int64_t address, bool after_guess)
{
	int64_t start = filled_to(segment), gap = address - start;
	if (gap <= 0)
		return;
	if (!after_guess || !segment->block_count || gap > SMALL_SIZE || segment->expandable ||
	    strcmp(segment->type, "large") != 0) {
		add_block(segment, (struct memory_block){ .address = start, .size = gap, .state = BLOCK_INACTIVE });
		return;
	}
	struct memory_block *last = &segment->blocks[segment->block_count - 1];
	last->size += gap;
	segment->active += gap;
	segment->allocated += last->state == BLOCK_ALLOCATED ? gap : 0;
}

static int compare_held(const void *a, const void *b)
{
	const struct place *x = a, *y = b;
	return order_of(x->device, y->device) ?: order_of(x->address, y->address);
}

static void lay_out_blocks(struct rewinder *rewinder)
{
	rowset_sort(&rewinder->held, compare_held);
	for (size_t i = 0, next = 0; i < rewinder->state->segment_count; i++) {
		struct memory_segment *segment = (struct memory_segment *)rewinder->state->sorted[i];
		struct place end = { segment->key.device, segment->address + segment->size };
		bool guessed = false;
		for (; segment->address >= 0 && next < rewinder->held.count &&
		       compare_held(rewinder->held.rows[next], &end) < 0;
		     next++) {
			const struct held *held = rewinder->held.rows[next];
			if (held->place.device != end.device || !block_is_active(&held->block) || !held->block.size ||
			    held->place.address < filled_to(segment) ||
			    held->block.size > end.address - held->place.address)
				continue;
			fill_gap(segment, held->place.address, guessed);
			add_block(segment, held->block);
			guessed = held->guessed;
		}
		if (segment->address >= 0)
			fill_gap(segment, end.address, guessed);
	}
}

struct memory_state *memory_rewind(const struct memory_state *state, const struct memory_window *undone, size_t count)
{
	struct rewinder rewinder = { insist(calloc(1, sizeof(*state))), ROWSET_OF(struct held) };
	rewinder.state->extras = json_object();
	FOR_EACH_SEGMENT(segment, state) {
		FOR_EACH_BLOCK(block, segment) {
			struct place place = { segment->key.device, block->address };
			if (block_is_active(block))
				((struct held *)rowset_get(&rewinder.held, &place, sizeof(place)))->block = *block;
		}
		add_segment(rewinder.state, *segment);
	}
	for (size_t i = 0; i < count; i++) {
		for (size_t j = undone[i].count; j--;)
			undo(&rewinder, undone[i].device, &undone[i].events[j]);
		find_stacks(&rewinder, &undone[i]);
	}
	memory_state_index(rewinder.state);
	lay_out_blocks(&rewinder);
	rowset_clear(&rewinder.held);
	return rewinder.state;
}
