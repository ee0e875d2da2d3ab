/* What the analyses of this folder share. */
#pragma once

#include <string.h>

#include "repl/analysis/memory/analysis.h"

/* totals.c */

enum key_level {
	LEVEL_DEVICE,
	LEVEL_POOL,
	LEVEL_STREAM
};

#define SCOPE_COUNT 3

extern const struct scope {
	const char *name;
	struct memory_key key;
} memory_scopes[SCOPE_COUNT];

#define AUTO_KEYS(name) AUTO_ROWSET name = ROWSET_OF(struct memory_key)

struct memory_key key_at(struct memory_key key, enum key_level level);
struct memory_key device_key(int64_t device);
bool key_covers(const struct memory_key *wide, const struct memory_key *key);
struct label key_label(const struct memory_key *key);
/** Order things that start with a key by device, and then by pool. */
int compare_key_numbers(const void *a, const void *b);
/** Add a point's keys to a set, and sort that. A device counts if it has a sample. A null point has none. */
void keys_gather(struct rowset *keys, const struct memory_point *point, enum key_level level);
/** The sum over all that a key covers. A null key gives zeros. */
struct memory_metrics total_of(const struct memory_point *point, const struct memory_key *key);
const struct memory_sample *sample_of(const struct memory_point *point, int64_t device);
/** The step at which a probed process took the point, or -1. */
int64_t step_of(const struct memory_point *point);

/* rows.c. A null key or sample gives null. */

json_t *report_start(const char *kind, const struct memory_options *options);
json_t *pool_id_json(const int64_t pool[2]);
json_t *key_json(const struct memory_key *key);
json_t *metrics_json(struct memory_metrics metrics);
json_t *delta_json(struct memory_metrics before, struct memory_metrics after);
json_t *sample_memory_json(const struct memory_sample *sample);
json_t *residual_json(const struct memory_point *point, int64_t device);
/** The changes of a device's sample. Each is null unless both points have one. */
json_t *sample_delta_json(const struct memory_point *before, int64_t earlier_device, const struct memory_point *after,
			  int64_t device);
json_t *point_json(const struct memory_point *point);
json_t *address_json(int64_t address);
/** Set a member, which it takes over. */
void put(json_t *object, const char *key, json_t *value);
void put_integer(json_t *object, const char *key, int64_t value);
/** Append to a member that is a list. It takes over the item. */
void put_item(json_t *object, const char *key, json_t *item);
/** Add the members of `more`, which it takes over. @return `object` */
json_t *merged(json_t *object, json_t *more);
/** Add to a report's "warnings", unless they say so already. */
TCGD_PRINTF(2) void warn(json_t *report, const char *format, ...);
/** The same for each of the "warnings" of `source`. */
void warn_as(json_t *report, const char *prefix, const json_t *source);
/** Hand over a report, or with an error release it. */
struct tcgd_error *conclude(struct tcgd_error *error, json_t *made, json_t **report);

/* gaps.c */

bool has_gap(const struct memory_point *end, int64_t device);
/** Read a span's events, and warn of its gaps; with `strict`, fail for them. @param[out] gaps, whole How many windows
 * are such. */
struct tcgd_error *span_load_events(struct memory_span span, bool strict, json_t *report, size_t *gaps, size_t *whole);

/* lifecycle.c */

/** Add "lifecycle" to the pool and stream rows of a comparison within one run, and say how exact that is. */
void add_lifecycle(json_t *report, const struct memory_state *before, const struct memory_state *after,
		   const struct rowset *pools, const struct rowset *streams);

/* pairing.c */

/** A side that has no such device or pool has a negative device. */
struct pair {
	struct memory_key sides[2];
	const char *match;
};

struct pairs {
	struct pair *items;
	size_t count;
};

struct pairing {
	struct pairs devices, pools;
};

/** Pair two runs at `points`. A pool counts if either end of its side's span has it. */
struct tcgd_error *pairing_make(struct memory_point *const points[2], const struct memory_span spans[2],
				const struct memory_options *options, struct pairing *pairing);
/** Pair the devices at two points of one run. */
void pairing_within_run(struct memory_point *const points[2], struct pairing *pairing);
void pairing_clear(struct pairing *pairing);
const struct pair *pair_find(const struct pairs *pairs, int side, const struct memory_key *key);

/* compare.c */

struct tcgd_error *compare_runs(struct memory_point *const points[2], const struct memory_span spans[2],
				const struct memory_options *options, json_t **report);

/* attribution.c */

/** `pools` is null within one run. */
struct tcgd_error *add_stacks(json_t *report, struct memory_point *const points[2], const struct pairs *pools,
			      bool strict);
struct tcgd_error *add_events(json_t *report, struct memory_span span, bool strict);
void set_attribution(json_t *report, const char *what, bool requested, bool available, bool complete);

/* sites.c */

/** The outermost `count` frames of `stack`. Start from all zeros. */
struct common_frames {
	const struct memory_stack *stack;
	size_t count;
};

/** Keep those that another stack has too. NULL changes nothing. */
void common_frames_narrow(struct common_frames *common, const struct memory_stack *stack);
/** The keys "site", "function" and "stack". */
json_t *origin_json(struct memory_stack *stack);
/** A list that a probed process has noted with a state: "graphs" or "tensors". Other states have none. */
json_t *noted(const struct memory_state *state, const char *key);
/** The graphs that were captured into a pool. */
json_t *pool_graphs(const struct memory_state *state, const struct memory_key *pool);
/** Where a pool's first graph was captured or, failing that, the frames that all its stacks end with. It may be empty.
 */
json_t *pool_capture_stack(const struct memory_state *state, const struct memory_key *pool);

/* blocks.c */

/** An index of the tensors that a probed process has named, for block_json(). */
json_t *tensors_by_block(const struct memory_state *state);
json_t *block_json(const struct memory_segment *segment, const struct memory_block *block, const json_t *tensors);

/* holders.c */

/** The allocated blocks from one line of the user's code; or, if they have no stack, of one requested size. */
struct holder_site {
	struct site_key {
		int64_t device;
		const struct memory_frame *frame;
		int64_t requested;
	} key;
	int64_t bytes, requested, count;
	struct memory_stack *stack; /* one of theirs */
};

struct site_key site_key_of(const struct memory_segment *segment, const struct memory_block *block);
/** Add a state's blocks to a set of holder_site, and sort that by falling size. */
void holders_gather(struct rowset *sites, const struct memory_state *state);
/** Add a state's "holders" and any "garbage": on one device, or on all for MEMORY_ANY. */
void add_holders(json_t *report, const struct memory_state *state, int64_t device);

/* held_by.c */

/** How much of each site's memory each Python object holds, largest first. It is empty if the state does not say. */
struct rowset holdings_of(const struct memory_state *state);
/** A site's largest holders, or NULL. */
json_t *held_by_json(const struct rowset *holdings, const struct site_key *site);
/** What only Python's collector could free on one device, or on all for MEMORY_ANY; or NULL if there is none. */
json_t *garbage_json(const struct memory_state *state, const struct rowset *holdings, int64_t device);

/* steps.c */

/** A state at the end of a step. */
struct step_sample {
	const struct memory_state *state;
	struct memory_state *owned;
	int64_t step;
	const char *label;
};

struct step_series {
	struct step_sample *samples;
	size_t count;
	const char *source; /* how the steps were counted; null if they only number the samples */
};

struct tcgd_error *step_series_make(struct memory_run *run, int64_t steps, struct step_series *series);
void step_series_clear(struct step_series *series);
