/*
 * Questions about the allocator, answered as JSON. docs/memory.md describes the answers.
 * A function that gives a report sets it only on success, and the caller releases it.
 */
#pragma once

#include "kernels/cond.h"
#include "repl/formats/memory/memory.h"

/** A pool of one run and its twin in another; or a device, if the pools are MEMORY_ANY. */
struct memory_mapping {
	int64_t rank; /* or MEMORY_ANY */
	struct memory_key from, to;
};

struct memory_options {
	bool stacks, events, lifetimes;
	bool strict; /* infer nothing: missing history is an error, and only maps pair private pools */
	int64_t stack_depth, limit;
	struct memory_mapping *maps;
	size_t map_count;
};

/** Two points of one run. */
struct memory_span {
	struct memory_point *start, *end;
};

/* timeline.c */

struct tcgd_error *memory_timeline(struct memory_run *run, const struct memory_options *options, json_t **report);

/* summary.c */

/** The points alone. It reads no state and no event. */
json_t *memory_list_points(const struct memory_run *run, const struct memory_options *options);
/** The same, with the last point's pools and the peaks on the way there. */
struct tcgd_error *memory_summary(struct memory_run *run, const struct memory_options *options, json_t **report);

/* compare.c */

bool memory_is_same_run(const struct memory_run *a, const struct memory_run *b);
/** The points may be of one run or of two. */
struct tcgd_error *memory_compare(struct memory_point *reference, struct memory_point *candidate,
				  const struct memory_options *options, json_t **report);

/* cohorts.c */

struct lifetime_query {
	struct memory_span range;
	bool active_at_start;         /* only what is active there */
	struct memory_point *born_by; /* if not null, only what is born from the start up to this point */
};

struct tcgd_error *memory_lifetimes(const struct lifetime_query *query, const struct memory_options *options,
				    json_t **report);

/* replay.c */

/** Fail if a run's events, where it has them, contradict its states. */
struct tcgd_error *memory_reconcile(struct memory_run *run);

/* phases.c */

/** Null labels stand for the first point and the last. */
struct tcgd_error *memory_span_find(const struct memory_run *run, const char *start, const char *end,
				    struct memory_span *span);
struct tcgd_error *memory_phases(struct memory_span baseline, struct memory_span candidate,
				 const struct memory_options *options, json_t **report);

/* group.c */

/** The runs of a job's ranks. */
struct memory_group {
	const char *path;
	struct memory_run **runs;
	size_t count;
};

/** Each sorts the runs by rank. */
struct tcgd_error *memory_group_summary(struct memory_group *group, json_t **report);
/** `labels` are the baseline's start and end, and then the candidate's. */
struct tcgd_error *memory_group_phases(struct memory_group groups[2], const char *const labels[4],
				       const struct memory_options *options, json_t **report);
struct memory_run *memory_group_find(const struct memory_group *group, int64_t rank);

/* pools.c */

struct tcgd_error *memory_pools(struct memory_point *point, json_t **report);

/* blocks.c */

extern const char *const block_state_names[BLOCK_OTHER + 1];

enum block_order {
	BLOCKS_BY_SIZE,
	BLOCKS_BY_ADDRESS,
	BLOCKS_BY_WASTE
};

struct block_query {
	struct memory_key key;
	unsigned states; /* a bit for each enum block_state */
	int64_t least_size;
	const char *pattern; /* for a tensor's name or role, or a frame; or null */
	enum block_order order;
};

struct tcgd_error *memory_blocks(struct memory_point *point, const struct block_query *query, json_t **report);
/** The block that holds an address, on each device that has it, and the events that touched it. */
struct tcgd_error *memory_whatis(struct memory_point *point, int64_t address, json_t **report);
/** The address of the one named tensor that a pattern selects. */
struct tcgd_error *memory_tensor_address(struct memory_point *point, const char *pattern, int64_t *address);

/* oom.c */

/** Explain the last failed request in a point's history. The report is null if there was none. */
struct tcgd_error *memory_explain_oom(struct memory_point *point, json_t **report);

/* leaks.c */

/** `steps` is how many lie between one point and the next, or 0 to work that out. */
struct tcgd_error *memory_leaks(struct memory_run *run, int64_t steps, json_t **report);

/* conditions.c */

/** A condition that is tried on one device after another. Start from a condition and an empty list. */
struct memory_trial {
	const struct tcgd_cond *cond;
	int64_t judged; /* how often it had an answer */
	json_t *hits;   /* where it held */
};

void memory_try_run(struct memory_trial *trial, const struct memory_run *run);
/** `comparison` is their report, which pairs the devices. */
void memory_try_comparison(struct memory_trial *trial, struct memory_point *reference, struct memory_point *candidate,
			   const json_t *comparison);
/** The values are the changes over each span. */
void memory_try_phases(struct memory_trial *trial, struct memory_span baseline, struct memory_span candidate,
		       const json_t *phases);
/** For each site, with the growth of one step. */
void memory_try_leaks(struct memory_trial *trial, const json_t *leaks);
