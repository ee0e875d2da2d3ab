/*
 * The journal: what the program has done, and tcgd has yet to judge.
 *
 * A device works behind the host, so its digests come late. Events are judged in the order in which the host made
 * them, whatever their streams; while any is waiting, those of the host's own tensors and of steps queue behind it.
 */
#ifndef TCGD_PROBE_JOURNAL_H
#define TCGD_PROBE_JOURNAL_H

#include "runtime/cuda/job.h"
#include "runtime/probe/runtime.h"

enum event_kind {
	EVENT_TENSOR,
	EVENT_BASELINE,  /* a parameter before its first update */
	EVENT_LOSS,      /* given to a loss scaler */
	EVENT_FACTOR,    /* by which a backward pass scales the loss */
	EVENT_FOUND_INF, /* a loss scaler's flag; the last kind with a tensor */
	EVENT_DECISION,  /* the loss scaler has shown all its flags; the last kind that a graph can hold */
	EVENT_STEP_END,
	EVENT_CAPTURE,    /* the program has begun one by itself */
	EVENT_BARE_REPLAY /* of a graph without probes */
};

struct graph;
struct cue;

struct event {
	struct event *next;
	enum event_kind kind;
	int64_t serial, place; /* a replay's events have the places of its capture */
	int64_t step, replay;
	uint64_t turn;       /* as tcgd_clock_turn() gives it */
	struct graph *graph; /* that is replayed, or null */
	struct cue *cue;

	struct probe *probe;
	int call, phase, caller;
	unsigned flags;
	bool urgent;       /* the program waits for it */
	bool visited;      /* the user may step to it, so its values are wanted */
	bool skipped;      /* its probe is ignored */
	enum tcgd_gap gap; /* TCGD_GAP_COUNT if it can be scanned */
	bool on_device;
	int device;
	void *stream;
	struct tcgd_job *job;                /* null on a device if nothing needs its digest */
	uint32_t sliced[TCGD_DEVICE_SLICES]; /* the rules whose slices the job digests */
	void *copy;                          /* of the host's values, to which `view` then refers */
	struct tcgd_view view;
};

/* journal.c */

/** Fill in where a tensor is, or why it cannot be scanned. */
void tcgd_event_locate(struct event *event, const struct tcgd_hook_tensor *tensor);
/** Give an event its own copy of the host's values. @return False if they are too many. */
bool tcgd_event_copy_values(struct event *event);
/** Judge an event of the program's now or later, or add it to a capture. @return enum tcgd_outcome, or a place. */
int64_t tcgd_journal_submit(struct runtime *runtime, struct event *event);
/** Queue a copy of an event, which takes over its job and values. @return Its serial number, or 0. */
int64_t tcgd_journal_defer(struct runtime *runtime, struct event *event);
void tcgd_journal_clear(struct runtime *runtime);
/** Publish how much would go unjudged if the process ended now. */
void tcgd_journal_publish(struct runtime *runtime);
/** Judge all that is waiting, and stop as need be, where there is no Python to add to a hit. */
void tcgd_journal_finish_alone(void);

/* observe.c */

/** Decide what the rules ask of a tensor's event, as the program makes it. @return False if they ask nothing. */
bool tcgd_observe_prepare(struct runtime *runtime, struct event *event);
/** The rules that are to judge it, as a mask. */
uint64_t tcgd_observe_rules(const struct event *event);
/** The parts of the digest that they need of it. */
unsigned tcgd_observe_parts(const struct runtime *runtime, const struct event *event);
enum tcgd_pause tcgd_pause_due(const struct runtime *runtime, int64_t step);
/** @return Whether a hit is open. */
bool tcgd_observe_judge(struct runtime *runtime, struct event *event);

/* leniency.c */

/**
 * Which non-finite values a rule lets pass in an event's tensor.
 * @param scaled Whether a loss scaler may excuse an overflow.
 * @param summary The tensor's, or NULL if that is not known yet.
 */
enum tcgd_leniency tcgd_leniency_of(const struct runtime *runtime, const struct event *event, int rule, bool scaled,
				    const struct tcgd_summary *summary);
/** Note what a buffer, an attribute or an optimizer's state holds, if this is the first sight of it. */
void tcgd_leniency_learn(const struct event *event, const struct tcgd_summary *summary);

/* scaler.c */

/** @return Whether a hit is open. */
bool tcgd_scaler_judge(struct runtime *runtime, const struct event *event, const struct tcgd_summary *summary);

/* clock.c */

/** Each counts for the program. @return Whether a hit is open. */
bool tcgd_clock_count(struct runtime *runtime, const char *requester);
bool tcgd_clock_count_call(struct runtime *runtime, const char *requester);
bool tcgd_clock_end_step(struct runtime *runtime, uint64_t last_turn);
/**
 * What this thread has done since it last called a module from outside every other, or counted a step; or 0.
 * Threads share the step, so this is what tells one request of a server from the next.
 */
uint64_t tcgd_clock_turn(void);
#define THREAD_OF(turn) ((turn) >> 40)

struct requester_name {
	char text[32];
};

struct requester_name tcgd_requester_name(const char *kind, int number);

/* orders.c */

/** A device's station. If there can be none, that is reported. */
struct tcgd_station *tcgd_device_station(struct runtime *runtime, int device);
/** Report a failed call, unless the program's own fault has killed the context. NULL is fine. */
void tcgd_device_fail(struct runtime *runtime, struct tcgd_station *station, struct tcgd_error *error);
/** Give an event on a device a draft job if it needs one, or else a gap if it cannot have one. */
void tcgd_order_draft(struct runtime *runtime, struct tcgd_station *station, struct event *event);
/** The same, and launch it. */
void tcgd_order_launch(struct runtime *runtime, struct tcgd_station *station, struct event *event);
/** Whether the user has asked to stop at an event, whatever its values. */
bool tcgd_order_is_destination(const struct runtime *runtime, const struct event *event);
/** Whether the program should not go on until the event has been judged. */
bool tcgd_order_is_urgent(const struct runtime *runtime, const struct event *event);

/* fetch.c */

/** A tensor's digest and, if asked, values; wherever it is. Release it with tcgd_fetched_clear(). */
struct fetched {
	struct tcgd_view view; /* its data may not be read */
	struct tcgd_digest digest;
	struct tcgd_job *job; /* null on the host */
};

/**
 * On a device this waits for the tensor's stream.
 * @param bytes How many of a device's values to bring back, around the first bad one.
 * @return False if it cannot be read now.
 */
bool tcgd_tensor_fetch(struct runtime *runtime, const struct tcgd_hook_tensor *tensor, unsigned parts, size_t bytes,
		       struct fetched *fetched);
void tcgd_fetched_clear(struct fetched *fetched);

#endif
