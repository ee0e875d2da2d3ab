/* The state of a probed process, and how the files of this folder call each other. All of it is under one lock. */
#ifndef TCGD_PROBE_RUNTIME_H
#define TCGD_PROBE_RUNTIME_H

#include <stdio.h>

#include "runtime/base/hash.h"
#include "runtime/board/board.h"
#include "runtime/bundle/bundle.h"
#include "runtime/probe/hooks.h"
#include "runtime/probe/memory.h"
#include "runtime/probe/steps.h"

#define SUSPECT_COUNT 3

struct site {
	char *path;
	int32_t parent;
	uint32_t flags;
	uint64_t offset; /* on the board, or 0 */
	uint64_t calls;
	int64_t step; /* in which `step_calls` were made */
	int32_t step_calls;
	uint64_t noted_in;   /* the recording that says that it is hidden */
	uint64_t shifted_in; /* the jump in the reference since which its calls there are `shift` behind ours */
	int32_t shift;
	int32_t root;
	int64_t given_neg_inf; /* one more than the last step in which its own code was handed -Inf */
};

/** What the configuration asks of one probe. Masks have a bit for each place in the list of rules. */
struct plan {
	uint64_t generation;
	uint64_t rules, named, specific; /* those that match; by a pattern; by one that singles it out */
	uint64_t guards;                 /* those that are `break nonfinite` */
	uint64_t stale;                  /* those that ask whether it stays the same over replays */
	uint64_t drift;                  /* those that compare it with its replicas */
	unsigned parts;
	bool ignored, recorded, compared;
	bool opted_in; /* an attribute that `probe` or `record` asks for by its role */
};

/** What a rule with a slice last saw of a probe. */
struct sliced {
	uint32_t rule_id;
	struct tcgd_sample last, before;
};

/** Which other ranks have the same parameter. */
struct replica {
	int group;    /* from 1, or 0 for none */
	bool assumed; /* nothing says so, but nothing says otherwise */
	int64_t step; /* in which it has had so many updates: */
	uint64_t updates;
};

enum first_sight {
	SIGHT_NONE,
	SIGHT_FINITE, /* or a mask */
	SIGHT_POS_INF,
	SIGHT_NAN
};

struct probe {
	UT_hash_handle hh;
	uint32_t id;
	int32_t site, role;
	uint64_t offset;
	bool starts_masked;
	enum first_sight first_sight; /* of a buffer, an attribute or an optimizer's state */
	uint64_t overwritten;         /* the last observation of an input that its call then wrote over */
	double noise;                 /* the relative distance that a second healthy run last allowed it */
	uint64_t last_job; /* that left the probe's past on a device: 0 for no observation, UINT64_MAX for no past */
	struct plan plan;
	struct replica replica;
	struct tcgd_counters counters;
	struct tcgd_sample last;
	struct sliced *slices;
	size_t slice_count;
	struct {
		uint64_t serial; /* of the recording that has named it */
		uint32_t id;
		bool excluded;
	} in_log;
	char name[];
};

struct expectation;

struct rule_state {
	struct expectation *expectation;
	struct tcgd_rule_counters counters;
	bool stopped, halted;
	bool has_passed; /* it has had a stop that let the program go on */
	int64_t stopped_step;
	uint64_t stopped_turn;
};

struct recording {
	uint64_t serial;
	bool wanted;
	bool in_step; /* it holds part of a step that has not ended */
	int64_t first_step;
	struct tcgd_writer *writer;
	uint32_t probe_count;
};

struct reference;
struct hit;
struct maker;

struct scaler {
	bool armed; /* as `open`, but for the program and not for what is being judged */
	bool open, inexcusable, skipped;
	bool by_hand;     /* what is open is a scaler that shows only in its factor */
	bool seen_half;   /* the program has float16 activations */
	bool has_skipped; /* so it does have a scaler */
	int skips_in_a_row;
	int stalled;             /* backward passes since the overflow, with no update and no lower scale */
	double scale;            /* of this round, or 0 */
	double best, last_tried; /* the highest that has had no overflow; that of the last skipped update */
	struct hit *overflow;
};

/** The first -Inf of a step that came of an overflow and not of a mask. */
struct overflow {
	struct tcgd_sample sample;
	int maker;
	bool in_script; /* -Inf has come out of an outermost call since */
};

struct held_argument;

struct event;
struct graph;

struct journal {
	struct event *first, *last;
	uint64_t tensors, captures; /* how many events of these kinds it holds */
	uint64_t round_start;       /* the first job of the program's step or replay */
	double waited;              /* for the first event */
	bool urgent;                /* the program waits for the last event that was judged */
	bool replaying;             /* a script is being performed, so nothing is judged at once */
};

struct graphs {
	struct graph **items;
	size_t count, open;
	size_t text_size; /* of all their descriptions */
	int32_t *calls;   /* by captured call, its index in its last replay */
	size_t call_count;
};

struct group;
struct round;

struct drift {
	uint64_t epoch; /* changes when all this is dropped */
	struct group *groups;
	size_t group_count;
	struct round *waiting, *settled;
	uint64_t lost; /* rounds that some rank never sent */
	bool has_told; /* of another rank's drift */
};

struct runtime {
	struct tcgd_board board;
	uint64_t session; /* of the last debugger to come */
	double started;   /* when the board was opened */
	int rank;
	bool awake;    /* otherwise it only counts steps */
	bool orphaned; /* the debugger has gone */
	bool starved;  /* for lack of memory a tensor or a step may have gone uncounted, so later ones are misplaced */
	bool has_optimizer, rehearsing, probes_ops;
	bool dry_run; /* the program computes with uninitialised memory */
	struct tcgd_world world;
	char part[TCGD_PART_NAME_SIZE];
	json_t *environment;

	struct site *sites;
	size_t site_count;
	struct probe **probes, *probes_by_name;
	size_t probe_count;
	json_t *explicit_sites; /* their numbers by name */

	struct tcgd_steps steps; /* the program's */
	int64_t step;            /* the one that is being judged, which a device can hold back */
	struct journal journal;
	struct graphs graphs;
	int64_t last_place;
	int64_t hidden_step;    /* the last in which a graph without probes was replayed, or -1 */
	int64_t observed_step;  /* the last with an observation, or -1 */
	int64_t begun_step;     /* the last that is known to have begun, or -1 */
	int64_t blind_step;     /* the last in which a tensor went unchecked, or -1 */
	int64_t nonfinite_step; /* two more than the last in which a NaN or Inf was reported, excused or ignored */
	uint64_t sequence;
	const struct probe *last_probe;
	struct tcgd_sample suspects[SUSPECT_COUNT]; /* the latest first */

	struct tcgd_config config;
	uint64_t board_generation, generation, step_serial, reference_serial;
	struct rule_state rules[TCGD_MAX_RULES];
	struct tcgd_rule device_rules[TCGD_MAX_RULES]; /* the configuration's, side by side */
	uint64_t rules_version;
	uint64_t pause_served;
	int64_t pause_step; /* the step of the last halt */

	struct recording recording;
	struct reference *reference;
	struct scaler scaler;
	struct overflow overflow;
	struct held_argument *arguments;
	struct memory_watch memory;
	struct drift drift;
	struct maker *makers; /* of what this step's probed operations have made */
	json_t *failed_check; /* the first */
	uint32_t stop_count;
	uint64_t evidence_offset, evidence_size;
};

/* runtime.c */

struct guard {
	struct runtime *runtime;
	int saved_errno, cancel_state;
};

struct guard tcgd_runtime_lock(void);
void tcgd_runtime_unlock(const struct guard *guard);
/** Declare `runtime`, and hold its lock until the scope ends. */
#define LOCK_RUNTIME(runtime)                                                                                          \
	TCGD_CLEANUP(tcgd_runtime_unlock) struct guard guard_ = tcgd_runtime_lock();                                   \
	struct runtime *const runtime = guard_.runtime // NOLINT(bugprone-macro-parentheses): it is a declarator

/** Whether this thread is using the runtime, so that the caller is a signal handler which has interrupted that. */
bool tcgd_runtime_is_interrupted(void);
/** Put an error on the board and free it. @return Whether there was one. */
bool tcgd_runtime_fail(struct runtime *runtime, struct tcgd_error *error);

/* tables.c */

/** Put every site and probe on a new board. */
struct tcgd_error *tcgd_tables_publish(struct runtime *runtime);
/** Forget what the sites and probes have seen. */
void tcgd_tables_reset(struct runtime *runtime);
/** The site of a path of that length, or TCGD_SITE_UNKNOWN. */
int tcgd_site_find(const struct runtime *runtime, const char *path, size_t length);
/** A probe's name without its model's prefix, or NULL if it has none. `site` may be TCGD_SITE_UNKNOWN. */
const char *tcgd_site_short_name(const struct runtime *runtime, int site, const char *name);
/** Whether calls of a module may have gone unseen, in compiled code. */
bool tcgd_site_is_hidden(const struct runtime *runtime, int site);
struct probe *tcgd_probe_get(const struct runtime *runtime, int id);
struct probe *tcgd_probe_find(const struct runtime *runtime, const char *name);
void tcgd_probe_publish(struct runtime *runtime, const struct probe *probe);
/** Count a tensor that went unscanned or uncompared. `probe` may be null. */
void tcgd_gap_note(struct runtime *runtime, struct probe *probe, enum tcgd_gap gap);
/** Note that some tensor of a step has gone unchecked. */
void tcgd_blind_note(struct runtime *runtime, int64_t step);
/** Count a module's call. @return Its index within the program's step. */
int tcgd_site_enter(struct runtime *runtime, int site);
/** Check a tensor against its storage. @return TCGD_GAP_COUNT if `view` is safe to scan where it is, else why not. */
enum tcgd_gap tcgd_tensor_layout(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view);
/** The same, for scanning on the host. */
enum tcgd_gap tcgd_tensor_view(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view);

/* attendance.c */

/** Start afresh for another debugger. */
void tcgd_session_begin(struct runtime *runtime, uint64_t session);
/** Drop all that the debugger asked for, and go dormant. */
void tcgd_session_end(struct runtime *runtime);
/** The debugger has died. */
void tcgd_session_abandon(struct runtime *runtime);

/* config.c */

/** Give each rule of the configuration its state, and drop the state of any other. */
void tcgd_rules_adopt(struct runtime *runtime);
/** Take up whatever the debugger has changed. */
void tcgd_config_refresh(struct runtime *runtime);
/** Whether the user has set any rule. */
bool tcgd_has_own_rules(const struct runtime *runtime);
struct plan tcgd_plan_make(const struct runtime *runtime, const char *name);
const struct plan *tcgd_plan_get(const struct runtime *runtime, struct probe *probe);
/** The enabled rules of one kind, as a mask. */
uint64_t tcgd_rules_of_kind(const struct runtime *runtime, enum tcgd_rule_kind kind);
/** Count a hit. @return Whether the rule should stop for it. */
bool tcgd_rule_count_hit(struct runtime *runtime, int index);
bool tcgd_rule_may_stop(const struct runtime *runtime, int index, int64_t step);
void tcgd_rule_publish(struct runtime *runtime, int index);

// NOLINTBEGIN(bugprone-macro-parentheses): `index` is a declarator
#define FOR_EACH_RULE(index, mask)                                                                                     \
	for (uint64_t rest_ = (mask), index = 0; rest_ && ((index) = __builtin_ctzll(rest_), 1); rest_ &= rest_ - 1)
// NOLINTEND(bugprone-macro-parentheses)
#define RULE_BIT(index) ((uint64_t)1 << (index))

/* profile.c */

/** Take up a new request, unless a profile is under way. */
void tcgd_profile_configure(struct runtime *runtime);
/** What the hooks are needed for, given what the rules want. */
unsigned tcgd_profile_wants(const struct runtime *runtime, unsigned wants);

/* recording.c */

void tcgd_recording_configure(struct runtime *runtime);
bool tcgd_recording_is_on(const struct runtime *runtime, int64_t step);
/** `observation` is null for a probe that is left out, and `view` where the values are not at hand. */
void tcgd_recording_add(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			const struct tcgd_view *view);
void tcgd_recording_add_memory(struct runtime *runtime, const void *bytes, size_t size);
void tcgd_recording_end_step(struct runtime *runtime, int64_t step);
/** A recording that is ended in the middle of a step is complete only `at_exit`. */
void tcgd_recording_end(struct runtime *runtime, bool at_exit);

/* stop.c */

/** Commit the open hit where there is no Python to add to it. */
void tcgd_stop_without_replay(void);

/* origin.c */

void tcgd_makers_clear(struct maker **makers);
/** An origin outlives its step by one, since a step's input is often made before that step begins. */
void tcgd_makers_end_step(struct maker **makers);

/* scaler.c */

bool tcgd_scaler_excuses(const struct runtime *runtime);
/** An overflow has reached a weight. @return Whether one was waiting, which is now the open hit. */
bool tcgd_scaler_give_up(struct runtime *runtime);
/** Each returns whether a hit is open. */
bool tcgd_scaler_end_step(struct runtime *runtime);
bool tcgd_scaler_finish(struct runtime *runtime);

#endif
