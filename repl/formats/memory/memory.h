/* The model of PyTorch's CUDA allocator: runs of points, each with a state and the events that led to it. */
#pragma once

#include "repl/formats/memory/labels.h"
#include "repl/formats/rows.h"
#include "runtime/base/allocator.h"

/** An address, stream, pool or time that the source does not give. */
#define MEMORY_UNKNOWN (-1)
/** Files with higher device indices are taken for damaged. */
#define MEMORY_MAX_DEVICE 1023
/** The most streams, over all devices and pools, in one state. Analyses take the square of it. */
#define MEMORY_MAX_KEYS 10000
/** All the sizes in a store add up to no more. */
#define MEMORY_MAX_BYTES ((int64_t)1 << 61)
/** In a key, a pool or a stream that stands for all of them. */
#define MEMORY_ANY (-2)
/** In a key, a pool that stands for all but the default one. */
#define MEMORY_PRIVATE (-3)

struct memory_key {
	int64_t device, pool[2], stream;
};

struct memory_observation {
	struct memory_key key;
	struct memory_metrics metrics;
};

/* Texts, frames, stacks and kinds of event are interned in a store, so equal ones have equal addresses. */

enum frame_text {
	FRAME_FILE,
	FRAME_NAME,
	FRAME_FX_OP,
	FRAME_FX_NAME,
	FRAME_FX_TRACE,
	FRAME_TEXT_COUNT
};

struct memory_frame {
	const char *text[FRAME_TEXT_COUNT]; /* null where absent */
	int64_t line;
	json_t *json;
	int64_t size; /* of its text in a report */
	int interest; /* how much it tells the user */
};

/** No frames is a null stack. */
struct memory_stack {
	json_t *description; /* made at first use */
	const struct memory_frame *site;
	size_t count;
	const struct memory_frame *frames[]; /* innermost first */
};

struct memory_block {
	int64_t address, size, requested;
	struct memory_stack *stack;
	const char *state_name;
	enum block_state state;
};

struct memory_segment {
	struct memory_key key;
	int64_t address, size, allocated, active;
	const char *type;
	bool expandable;
	struct memory_stack *stack;
	struct memory_block *blocks;
	size_t block_count;
};

struct memory_state {
	struct memory_segment *segments;
	size_t segment_count;
	const struct memory_segment **sorted; /* by device and address */
	json_t *extras;                       /* the snapshot's other keys, such as "allocator_settings" */
};

enum memory_action {
	ACTION_ALLOC,
	ACTION_FREE_REQUESTED,
	ACTION_FREE_COMPLETED,
	ACTION_SEGMENT_ALLOC,
	ACTION_SEGMENT_FREE,
	ACTION_SEGMENT_MAP,
	ACTION_SEGMENT_UNMAP,
	ACTION_SNAPSHOT,
	ACTION_OOM,
	ACTION_OTHER
};

/** What many events have in common. */
struct memory_event_kind {
	const char *name, *metadata, *compile_context;
	int64_t stream, pool[2], device_free;
	enum memory_action action;
};

struct memory_event {
	int64_t address, size, time_us;
	const struct memory_event_kind *kind;
	struct memory_stack *stack;
};

enum window_status {
	WINDOW_COMPLETE,
	WINDOW_TRUNCATED,
	WINDOW_DISABLED,
	WINDOW_NO_BOUNDARY,
	WINDOW_MISORDERED,
	WINDOW_STATUS_COUNT
};

extern const char *const window_status_names[WINDOW_STATUS_COUNT];

/** One device's events. */
struct memory_window {
	int64_t device, offset; /* of the first event, in PyTorch's trace */
	enum window_status status;
	struct memory_event *events;
	size_t count;
};

/** The whole device's memory, other processes included. */
struct memory_sample {
	int64_t device, free, total;
};

struct memory_point {
	struct memory_run *run;
	size_t index;
	const char *label;
	json_t *entry; /* label, timestamp, metadata, warnings and so on */
	struct rowset observations;
	struct rowset samples;
	struct memory_state *state;    /* after memory_load_state() */
	struct memory_window *windows; /* since the point before; their events come with memory_load_events() */
	size_t window_count;
	bool has_events;
	struct memory_window
		*traces; /* a snapshot's, of which its windows are parts; or what memory_history() joined */
	size_t trace_count;
	bool is_snapshot;
};

/** A run whose points are not all in memory has functions that read them. */
struct memory_run {
	struct memory_store *store;
	const char *path;
	json_t *header; /* run_id, name, rank, complete and so on */
	struct memory_point **points;
	size_t point_count;
	struct tcgd_error *(*read_state)(struct memory_point *point);
	struct tcgd_error *(*read_events)(struct memory_point *point);
	struct memory_run *next;
};

/** The owner of some runs and all that is in them. Only runs of one store can be compared. */
struct memory_store {
	struct rowset texts, frames, stacks, kinds;
	struct memory_run *runs;
	int64_t bytes_seen;  /* bounded, so that no sum of sizes overflows */
	int64_t excess_text; /* by how much the text of its frames and stacks exceeds what their number allows */
};

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators
#define FOR_EACH_SEGMENT(segment, state)                                                                               \
	for (const struct memory_segment *segment = (state)->segments;                                                 \
	     segment && segment < (state)->segments + (state)->segment_count; segment++)
#define FOR_EACH_BLOCK(block, segment)                                                                                 \
	for (const struct memory_block *block = (segment)->blocks;                                                     \
	     block && block < (segment)->blocks + (segment)->block_count; block++)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool block_is_active(const struct memory_block *block)
{
	return block->state <= BLOCK_AWAITING_FREE;
}

static inline bool key_is_private(const struct memory_key *key)
{
	return key->pool[0] || key->pool[1];
}

/* memory.c */

struct memory_store memory_store_make(void);
void memory_store_clear(struct memory_store *store);
#define AUTO_STORE TCGD_CLEANUP(memory_store_clear) struct memory_store
const char *memory_intern(struct memory_store *store, const char *text);
/** Fail if the sizes that the store has seen add up to more than any hardware could explain. */
struct tcgd_error *memory_count_bytes(struct memory_store *store, int64_t size);
struct memory_run *memory_run_add(struct memory_store *store, const char *path);
/** It takes over `entry`. */
struct memory_point *memory_point_add(struct memory_run *run, json_t *entry);
void memory_point_add_sample(struct memory_point *point, struct memory_sample sample);
/** For one that has been taken out of its run. */
void memory_point_destroy(struct memory_point *point);
/** An error lists the labels that there are. */
struct tcgd_error *memory_point_find(const struct memory_run *run, const char *label, struct memory_point **point);
struct tcgd_error *memory_load_state(struct memory_point *point);
struct tcgd_error *memory_load_events(struct memory_point *point);
/** A device's window in a list, or NULL. */
const struct memory_window *memory_window_find(const struct memory_window *windows, size_t count, int64_t device);
/** A device's events up to a point, back to the last gap. They live as long as the point. */
struct tcgd_error *memory_history(struct memory_point *point, int64_t device, struct memory_window *history);
/** Read all of a run, and drop the devices that are not `wanted`, which has a flag for each index. */
struct tcgd_error *memory_keep_devices(struct memory_run *run, const bool *wanted);
bool memory_uses_device(const struct memory_point *point, int64_t device);
/** The highest device with a segment or an event, or 0. */
int64_t memory_last_device(const struct memory_point *point);

/* state.c */

void memory_state_destroy(struct memory_state *state);
void memory_state_drop(struct memory_state **state);
/** Sort the segments for memory_state_find(). */
void memory_state_index(struct memory_state *state);
const struct memory_segment *memory_state_find(const struct memory_state *state, int64_t device, int64_t address);
/** Add the metrics of each device, pool and stream to a set of memory_observation. */
struct tcgd_error *memory_state_observe(const struct memory_state *state, struct rowset *observations);
/** Fail unless each segment's blocks fill it and agree with its totals. */
struct tcgd_error *memory_state_check(const struct memory_state *state);

/* stacks.c */

const struct memory_frame *memory_frame_intern(struct memory_store *store, const struct memory_frame *frame);
/** Fail if the frames and stacks so far would take far more text to spell out than any program's. */
struct tcgd_error *memory_check_text(const struct memory_store *store);
/** `count` is not 0. */
struct tcgd_error *memory_stack_intern(struct memory_store *store, const struct memory_frame **frames, size_t count,
				       struct memory_stack **kept);
/** The keys "stack_key", "stack_fingerprint" and "stack_frames". The caller releases it, and does not change it. */
json_t *memory_stack_describe(struct memory_stack *stack);
/** The text of one of those keys. It lives as long as the stack. */
const char *memory_stack_text(struct memory_stack *stack, const char *key);
/** A new reference to the array of frames. */
json_t *memory_stack_json(struct memory_stack *stack);
/** The innermost frame of the user's own code, or else the most telling one. NULL if none tells anything. */
static inline const struct memory_frame *memory_stack_site(const struct memory_stack *stack)
{
	return stack ? stack->site : NULL;
}

bool memory_frame_is_users(const struct memory_frame *frame);
/** False for no stack, and for one from a thread that runs no Python, such as backward's. */
bool memory_stack_has_python(const struct memory_stack *stack);

/* rewind.c */

/**
 * The state before the last events of some devices. Events give neither pools nor rounded sizes, so a segment that
 * has since been released counts for the default pool, and a block that has been freed gets the allocator's rounding.
 * The `offset` events before each window are read too, for stacks.
 */
struct memory_state *memory_rewind(const struct memory_state *state, const struct memory_window *undone, size_t count);

/* repl/formats/open.c */

enum memory_file_kind {
	MEMORY_FILE_SNAPSHOT,
	MEMORY_FILE_FOREIGN, /* a folder that may be another tool's bundle */
	MEMORY_FILE_RUN,     /* a .tcgd bundle or a core file, which repl/target reads */
	MEMORY_FILE_OTHER
};

/** For the last two kinds, `what` is a phrase that says what the file is instead. */
struct tcgd_error *memory_file_kind(const char *path, enum memory_file_kind *kind, const char **what);
/** Whether a path holds points of memory, but no process, and can be read more than once. */
bool memory_file_is_alone(const char *path);
/** A run from one bundle, or from snapshots in the order of their taking. */
struct tcgd_error *memory_open(struct memory_store *store, char *const *paths, size_t count, struct memory_run **run);
/** If a run is one snapshot with a trace, put the point "start" before it: the state where that trace begins. */
struct tcgd_error *memory_add_start(struct memory_run *run);
