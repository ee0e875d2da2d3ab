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
	bool guessed;              /* its size is, since only an event tells of it */
};

struct rewinder {
	struct memory_state *state; /* with segments, but no blocks until the end */
	struct rowset held;
};

static struct memory_segment *add_segment(struct memory_state *state, struct memory_segment segment)
{
	struct memory_segment *slot = tcgd_array_extend(&state->segments, state->segment_count, sizeof(*slot));
	if (!slot)
		return NULL;
	state->segment_count++;
	segment.blocks = NULL;
	segment.block_count = segment.allocated = segment.active = 0;
	*slot = segment;
	return slot;
}

static bool cut_range(struct memory_state *state, int64_t device, int64_t low, int64_t high)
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
		if (whole.size > 0 && !add_segment(state, whole))
			return false;
	}
	return true;
}

static bool restore_range(struct memory_state *state, int64_t device, const struct memory_event *event)
{
	const struct memory_event_kind *kind = event->kind;
	struct memory_segment made = { .key = { device, { 0, 0 }, kind->stream },
				       .address = event->address,
				       .size = event->size,
				       .type = event->size <= SMALL_SEGMENT ? "small" : "large",
				       .expandable = kind->action == ACTION_SEGMENT_UNMAP };
	if (kind->pool[0] >= 0)
		memcpy(made.key.pool, kind->pool, sizeof(kind->pool));
	if (!cut_range(state, device, made.address, made.address + made.size))
		return false;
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
	return add_segment(state, made);
}

static bool undo(struct rewinder *rewinder, int64_t device, const struct memory_event *event)
{
	enum memory_action action = event->kind->action;
	if (event->address < 0 || action > ACTION_SEGMENT_UNMAP)
		return true;
	if (action == ACTION_SEGMENT_ALLOC || action == ACTION_SEGMENT_MAP)
		return cut_range(rewinder->state, device, event->address, event->address + event->size);
	if (action == ACTION_SEGMENT_FREE || action == ACTION_SEGMENT_UNMAP)
		return restore_range(rewinder->state, device, event);
	struct place place = { device, event->address };
	struct held *held = rowset_get(&rewinder->held, &place, sizeof(place));
	if (!held)
		return false;
	if (action == ACTION_FREE_COMPLETED || !held->block.size) {
		held->block = (struct memory_block){ .address = event->address,
						     .size = (event->size + ROUNDING - 1) / ROUNDING * ROUNDING,
						     .requested = event->size };
		held->guessed = true;
	}
	held->block.state = action == ACTION_ALLOC            ? BLOCK_INACTIVE
			    : action == ACTION_FREE_REQUESTED ? BLOCK_ALLOCATED
							      : BLOCK_AWAITING_FREE;
	return true;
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

static bool add_block(struct memory_segment *segment, struct memory_block block)
{
	static const char *const names[] = { "active_allocated", "active_pending_free", "inactive" };
	struct memory_block *slot = tcgd_array_extend(&segment->blocks, segment->block_count, sizeof(*slot));
	if (!slot)
		return false;
	segment->block_count++;
	block.state_name = names[block.state];
	segment->allocated += block.state == BLOCK_ALLOCATED ? block.size : 0;
	segment->active += block_is_active(&block) ? block.size : 0;
	*slot = block;
	return true;
}

static int64_t filled_to(const struct memory_segment *segment)
{
	const struct memory_block *last = segment->block_count ? &segment->blocks[segment->block_count - 1] : NULL;
	return last ? last->address + last->size : segment->address;
}

/** Fill a segment up to an address. In a large one, the allocator leaves a small remainder with the block before it. */
static bool fill_gap(struct memory_segment *segment, int64_t address, bool after_guess)
{
	int64_t start = filled_to(segment), gap = address - start;
	if (gap <= 0)
		return true;
	if (!after_guess || !segment->block_count || gap > SMALL_SIZE || segment->expandable ||
	    strcmp(segment->type, "large") != 0)
		return add_block(segment,
				 (struct memory_block){ .address = start, .size = gap, .state = BLOCK_INACTIVE });
	struct memory_block *last = &segment->blocks[segment->block_count - 1];
	last->size += gap;
	segment->active += gap;
	segment->allocated += last->state == BLOCK_ALLOCATED ? gap : 0;
	return true;
}

static int compare_held(const void *a, const void *b)
{
	const struct place *x = a, *y = b;
	return order_of(x->device, y->device) ?: order_of(x->address, y->address);
}

static bool lay_out_blocks(struct rewinder *rewinder)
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
			if (!fill_gap(segment, held->place.address, guessed) || !add_block(segment, held->block))
				return false;
			guessed = held->guessed;
		}
		if (segment->address >= 0 && !fill_gap(segment, end.address, guessed))
			return false;
	}
	return true;
}

static bool take_in(struct rewinder *rewinder, const struct memory_segment *segment)
{
	for (size_t i = 0; i < segment->block_count; i++) {
		struct place place = { segment->key.device, segment->blocks[i].address };
		if (!block_is_active(&segment->blocks[i]))
			continue;
		struct held *held = rowset_get(&rewinder->held, &place, sizeof(place));
		if (!held)
			return false;
		held->block = segment->blocks[i];
	}
	return add_segment(rewinder->state, *segment);
}

struct tcgd_error *memory_rewind(const struct memory_state *state, const struct memory_window *undone, size_t count,
				 struct memory_state **earlier)
{
	struct rewinder rewinder = { calloc(1, sizeof(*state)), ROWSET_OF(struct held) };
	bool sound = rewinder.state && (rewinder.state->extras = json_object());
	for (size_t i = 0; sound && i < state->segment_count; i++)
		sound = take_in(&rewinder, &state->segments[i]);
	for (size_t i = 0; sound && i < count; i++) {
		for (size_t j = undone[i].count; sound && j--;)
			sound = undo(&rewinder, undone[i].device, &undone[i].events[j]);
		find_stacks(&rewinder, &undone[i]);
	}
	struct tcgd_error *error = sound ? memory_state_index(rewinder.state) : tcgd_error_memory();
	if (!error && !lay_out_blocks(&rewinder))
		error = tcgd_error_memory();
	rowset_clear(&rewinder.held);
	if (error)
		memory_state_destroy(rewinder.state);
	else
		*earlier = rewinder.state;
	return error;
}
