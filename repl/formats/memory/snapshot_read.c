/* Segments, blocks, events and stacks, from the plain data of a snapshot. */
#include <string.h>

#include "repl/formats/memory/snapshot.h"
#include "runtime/base/text.h"

#define MAX_ADDRESS (INT64_MAX / 4 * 3) /* so that adding a size cannot overflow */
#define MAX_MEMBERS 12
/* A pickle can use one dict again and again, and each use goes through its keys. */
#define MAX_KEYS 256
#define MAX_WORD 256
#define SPARE_PARTS 100000

/** A dict being read. After an error, the getters give their defaults. */
struct record {
	struct memory_store *store;
	struct data *data;
	const char *const *names;
	uint32_t values[MAX_MEMBERS];
	struct tcgd_error *error;
};

static struct record record_of(struct memory_store *store, struct data *data, uint32_t dict, const char *const *names)
{
	struct record record = { .store = store, .data = data, .names = names };
	record.error = data_members(data, dict, names, record.values);
	if (!record.error && data->nodes[dict].count / 2 > MAX_KEYS)
		record.error = tcgd_error_new("it has more than %d keys", MAX_KEYS);
	return record;
}

/** The member if it is of this kind. If it is there and of another, that is an error, though None may be allowed. */
static struct datum *member(struct record *record, int field, enum datum_kind kind, bool optional, const char *expected)
{
	struct datum *value = &record->data->nodes[record->values[field]];
	if (record->error || value->kind == DATUM_ABSENT || (optional && value->kind == DATUM_NONE))
		return NULL;
	if (value->kind == kind && (kind != DATUM_INTEGER || value->integer >= 0))
		return value;
	record->error = tcgd_error_new("\"%s\" is not %s", record->names[field], expected);
	return NULL;
}

static int64_t get_integer(struct record *record, int field, int64_t otherwise)
{
	const struct datum *value =
		member(record, field, DATUM_INTEGER, otherwise == MEMORY_UNKNOWN, "a whole number from 0 to 2^63-1");
	return value ? value->integer : otherwise;
}

static int64_t get_address(struct record *record, int field)
{
	int64_t address = get_integer(record, field, MEMORY_UNKNOWN);
	if (address <= MAX_ADDRESS)
		return address;
	record->error = tcgd_error_new("0x%jx is beyond any address space", (uintmax_t)address);
	return MEMORY_UNKNOWN;
}

/** With a negative `otherwise`, the member is required. */
static int64_t get_size(struct record *record, int field, int64_t otherwise)
{
	int64_t size = get_integer(record, field, otherwise < 0 ? 0 : otherwise);
	if (!record->error && !record->values[field] && otherwise < 0)
		record->error = tcgd_error_new("\"%s\" is missing", record->names[field]);
	if (!record->error)
		record->error = memory_count_bytes(record->store, size);
	return record->error ? 0 : size;
}

static const char *get_text(struct record *record, int field, const char *otherwise)
{
	struct datum *value = member(record, field, DATUM_TEXT, !otherwise, "a string");
	if (value && value->note)
		return record->store->texts.rows[value->note - 1];
	const char *text = value ? data_text(record->data, record->values[field]) : otherwise;
	const char *kept = text ? memory_intern(record->store, text) : NULL;
	if (value)
		value->note = rowset_place(kept) + 1;
	return kept;
}

/** One of PyTorch's own words, which reports repeat for each thing that has it. */
static const char *get_word(struct record *record, int field)
{
	const char *word = get_text(record, field, "unknown");
	/* An export writes each byte of bad UTF-8 as four. */
	TCGD_AUTO_FREE char *written = strlen(word) > MAX_WORD / 4 ? tcgd_text_clean(word, false) : NULL;
	if (written && strlen(written) > MAX_WORD && !record->error)
		record->error = tcgd_error_new("\"%s\" is longer than %d bytes", record->names[field], MAX_WORD);
	return word;
}

static void get_pool(struct record *record, int field, int64_t otherwise, int64_t pool[2])
{
	const struct datum *pair = member(record, field, DATUM_LIST, true, "a pair of whole numbers");
	for (int i = 0; i < 2; i++) {
		const struct datum *part =
			pair && pair->count == 2
				? &record->data->nodes[data_item(record->data, record->values[field], i)]
				: NULL;
		bool sound = part && part->kind == DATUM_INTEGER && part->integer >= 0;
		pool[i] = sound ? part->integer : otherwise;
		if (pair && !sound && !record->error)
			record->error = tcgd_error_new("\"%s\" is not a pair of whole numbers", record->names[field]);
	}
}

static struct tcgd_error *read_frame(struct memory_store *store, struct data *data, uint32_t dict,
				     const struct memory_frame **kept)
{
	static const char *const names[] = { "filename",          "name", "fx_node_op", "fx_node_name",
					     "fx_original_trace", "line", NULL };
	struct datum *node = &data->nodes[dict];
	if (node->kind == DATUM_DICT && node->note) {
		*kept = store->frames.rows[node->note - 1];
		return NULL;
	}
	struct record record = record_of(store, data, dict, names);
	struct memory_frame frame = { .line = MEMORY_UNKNOWN };
	/* Native frames, and Python's between two lines, have -1. */
	const struct datum *line = &data->nodes[record.values[FRAME_TEXT_COUNT]];
	if (line->kind != DATUM_INTEGER || line->integer != -1)
		frame.line = get_integer(&record, FRAME_TEXT_COUNT, MEMORY_UNKNOWN);
	for (int i = 0; i < FRAME_TEXT_COUNT; i++)
		frame.text[i] = record.values[i] ? get_text(&record, i, NULL) : NULL;
	if (record.error)
		return record.error;
	*kept = memory_frame_intern(store, &frame);
	node->note = rowset_place(*kept) + 1;
	return memory_check_text(store);
}

static struct memory_stack *get_stack(struct record *record, int field)
{
	struct datum *list = member(record, field, DATUM_LIST, false, "a list");
	if (!list || !list->count)
		return NULL;
	if (list->note)
		return record->store->stacks.rows[list->note - 1];
	TCGD_AUTO_FREE const struct memory_frame **frames = reallocarray(NULL, list->count, sizeof(void *));
	for (size_t i = 0; frames && i < list->count; i++) {
		struct tcgd_error *error = read_frame(record->store, record->data,
						      data_item(record->data, record->values[field], i), &frames[i]);
		if (error) {
			record->error = tcgd_error_wrap(error, "frame %zu", i);
			return NULL;
		}
	}
	struct memory_stack *stack = NULL;
	record->error = frames ? memory_stack_intern(record->store, frames, list->count, &stack) : tcgd_error_memory();
	if (stack)
		list->note = rowset_place(stack) + 1;
	return stack;
}

static enum block_state state_named(const char *name)
{
	if (strcmp(name, "active_pending_free") == 0 || strcmp(name, "active_awaiting_free") == 0)
		return BLOCK_AWAITING_FREE;
	return strcmp(name, "active_allocated") == 0 ? BLOCK_ALLOCATED
	       : strcmp(name, "inactive") == 0       ? BLOCK_INACTIVE
						     : BLOCK_OTHER;
}

static struct tcgd_error *read_block(struct memory_store *store, struct data *data, uint32_t dict, int64_t next,
				     struct memory_block *block)
{
	enum {
		ADDRESS,
		SIZE,
		REQUESTED,
		STATE,
		FRAMES
	};
	static const char *const names[] = { "address", "size", "requested_size", "state", "frames", NULL };
	struct record record = record_of(store, data, dict, names);
	int64_t address = get_address(&record, ADDRESS);
	block->address = address < 0 ? next : address;
	block->size = get_size(&record, SIZE, -1);
	block->requested = get_size(&record, REQUESTED, block->size);
	block->state_name = get_word(&record, STATE);
	block->state = state_named(block->state_name);
	block->stack = get_stack(&record, FRAMES);
	return record.error;
}

/** `budget` counts down, since a small pickle could otherwise repeat one long list of blocks without end. */
static struct tcgd_error *read_segment(struct memory_store *store, struct data *data, uint32_t dict, size_t *budget,
				       struct memory_segment *segment)
{
	enum {
		DEVICE,
		POOL,
		STREAM,
		ADDRESS,
		TOTAL,
		ALLOCATED,
		ACTIVE,
		TYPE,
		EXPANDABLE,
		FRAMES,
		BLOCKS
	};
	static const char *const names[] = { "device",        "segment_pool_id", "stream",      "address",
					     "total_size",    "allocated_size",  "active_size", "segment_type",
					     "is_expandable", "frames",          "blocks",      NULL };
	struct record record = record_of(store, data, dict, names);
	segment->key.device = get_integer(&record, DEVICE, 0);
	if (segment->key.device > MEMORY_MAX_DEVICE)
		return tcgd_error_new("there is no device %jd", (intmax_t)segment->key.device);
	get_pool(&record, POOL, 0, segment->key.pool);
	segment->key.stream = get_integer(&record, STREAM, MEMORY_UNKNOWN);
	segment->address = get_address(&record, ADDRESS);
	segment->size = get_size(&record, TOTAL, -1);
	segment->allocated = get_size(&record, ALLOCATED, -1);
	segment->active = get_size(&record, ACTIVE, -1);
	segment->type = get_word(&record, TYPE);
	segment->stack = get_stack(&record, FRAMES);
	const struct datum *expandable = member(&record, EXPANDABLE, DATUM_BOOL, false, "true or false");
	segment->expandable = expandable && expandable->integer;
	const struct datum *blocks = member(&record, BLOCKS, DATUM_LIST, false, "a list");
	if (!blocks || !blocks->count)
		return record.error;
	if (blocks->count > *budget)
		return tcgd_error_new("its blocks are those of other segments too");
	*budget -= blocks->count;
	if (!(segment->blocks = calloc(blocks->count, sizeof(*segment->blocks))))
		return tcgd_error_memory();
	for (int64_t next = segment->address; segment->block_count < blocks->count; segment->block_count++) {
		struct memory_block *block = &segment->blocks[segment->block_count];
		struct tcgd_error *error = read_block(
			store, data, data_item(data, record.values[BLOCKS], segment->block_count), next, block);
		if (error)
			return tcgd_error_wrap(error, "block %zu", segment->block_count);
		next = block->address < 0 ? MEMORY_UNKNOWN : block->address + block->size;
	}
	return NULL;
}

static json_t *read_extras(const struct data *data, uint32_t root)
{
	json_t *extras = json_object();
	int64_t parts = 2 * data_weight(data) + SPARE_PARTS;
	for (size_t i = 0; data->nodes[root].kind == DATUM_DICT && i + 1 < data->nodes[root].count; i += 2) {
		uint32_t key = data_item(data, root, i);
		const char *name = data->nodes[key].kind == DATUM_TEXT ? data_text(data, key) : NULL;
		if (name && strcmp(name, "segments") != 0 && strcmp(name, "device_traces") != 0)
			json_object_set_new(extras, name, data_json(data, data_item(data, root, i + 1), &parts));
	}
	return extras;
}

struct tcgd_error *snapshot_read_state(struct memory_store *store, struct data *data, uint32_t root,
				       struct memory_state **state, uint32_t *traces)
{
	static const char *const names[] = { "segments", "device_traces", NULL };
	/* torch.cuda.memory_snapshot() gives the segments alone. */
	struct record record = { .data = data, .names = names, .values = { root } };
	if (data->nodes[root].kind != DATUM_LIST)
		record = record_of(store, data, root, names);
	const struct datum *segments = member(&record, 0, DATUM_LIST, false, "a list");
	*traces = member(&record, 1, DATUM_LIST, false, "a list") ? record.values[1] : 0;
	if (record.error)
		return record.error;
	size_t count = segments ? segments->count : 0, budget = data->used.items;
	TCGD_CLEANUP(memory_state_drop) struct memory_state *made = insist(calloc(1, sizeof(*made)));
	if (!(made->segments = calloc(count + 1, sizeof(*made->segments))))
		return tcgd_error_memory();
	made->extras = read_extras(data, root);
	struct tcgd_error *error;
	for (size_t i = 0; i < count; i++)
		if ((error = read_segment(store, data, data_item(data, record.values[0], i), &budget,
					  &made->segments[made->segment_count++])))
			return tcgd_error_wrap(error, "segment %zu", i);
	memory_state_index(made);
	*state = made;
	made = NULL;
	return NULL;
}

static enum memory_action action_named(const char *name)
{
	static const char *const names[ACTION_OTHER] = { "alloc",         "free_requested", "free_completed",
							 "segment_alloc", "segment_free",   "segment_map",
							 "segment_unmap", "snapshot",       "oom" };
	enum memory_action action = 0;
	while (action < ACTION_OTHER && strcmp(names[action], name) != 0)
		action++;
	return action;
}

struct tcgd_error *snapshot_read_event(struct memory_store *store, struct data *data, uint32_t entry,
				       struct memory_event *event)
{
	enum {
		ACTION,
		ADDRESS,
		SIZE,
		STREAM,
		TIME,
		FRAMES,
		METADATA,
		CONTEXT,
		POOL,
		DEVICE_FREE
	};
	static const char *const names[] = {
		"action",          "addr",    "size",        "stream", "time_us", "frames", "user_metadata",
		"compile_context", "pool_id", "device_free", NULL
	};
	struct record record = record_of(store, data, entry, names);
	struct memory_event_kind kind;
	kind.name = get_word(&record, ACTION);
	kind.metadata = get_text(&record, METADATA, "");
	kind.compile_context =
		data->nodes[record.values[CONTEXT]].kind == DATUM_TEXT ? get_text(&record, CONTEXT, NULL) : NULL;
	kind.stream = get_integer(&record, STREAM, MEMORY_UNKNOWN);
	kind.device_free = get_address(&record, DEVICE_FREE);
	get_pool(&record, POOL, MEMORY_UNKNOWN, kind.pool);
	event->address = get_address(&record, ADDRESS);
	event->size = get_size(&record, SIZE, 0);
	event->time_us = get_integer(&record, TIME, MEMORY_UNKNOWN);
	event->stack = get_stack(&record, FRAMES);
	if (record.error)
		return record.error;
	size_t known = store->kinds.count;
	struct memory_event_kind *kept = rowset_get(&store->kinds, &kind, offsetof(struct memory_event_kind, action));
	if (store->kinds.count > known)
		kept->action = action_named(kind.name);
	event->kind = kept;
	return NULL;
}
