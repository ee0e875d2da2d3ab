/* Following each allocation through a run's events, and holding that against its states. */
#pragma once

#include "repl/analysis/memory/parts.h"

enum passage {
	PASSAGE_BIRTH,
	PASSAGE_REQUEST,
	PASSAGE_COMPLETION,
	PASSAGE_COUNT,
	PASSAGE_LOSS = PASSAGE_COUNT /* it is gone, and no event says how */
};

enum evidence_source {
	FROM_NOTHING,
	FROM_EVENT,
	FROM_STATE
};

struct transition {
	struct memory_stack *stack;
	uint32_t end; /* the point at which its interval ends */
	enum evidence_source source;
};

struct instance {
	struct memory_key key;
	int64_t size, requested;
	struct memory_stack *stack;
	struct transition transitions[PASSAGE_COUNT];
	uint32_t first_seen, seen; /* the first point whose state shows it, and how many do */
};

enum contradiction {
	CONTRADICTION_UNKNOWN_FREE,
	CONTRADICTION_FREE_SIZE,
	CONTRADICTION_SECOND_REQUEST,
	CONTRADICTION_NO_REQUEST,
	CONTRADICTION_REUSE,
	CONTRADICTION_APPEARED,
	CONTRADICTION_VANISHED,
	CONTRADICTION_CHANGED,
	CONTRADICTION_BAD_ADDRESS,
	CONTRADICTION_TWO_POOLS,
	CONTRADICTION_NO_SEGMENT
};

struct replay {
	struct memory_span span;
	struct instance *instances;
	size_t instance_count;
	struct log_entry {
		uint32_t instance;
		enum passage passage;
	} * log; /* in order, after the first point */
	size_t log_count;
	struct rowset live, contradictions;
	size_t gaps, whole; /* windows */
};

/* replay.c */

/** A gap is an error with `needs_history`, and a contradiction with `needs_agreement`; else they are warnings. */
struct tcgd_error *replay_run(struct replay *replay, struct memory_span span, bool needs_history, bool needs_agreement,
			      json_t *report);
void replay_clear(struct replay *replay);
void replay_contradict(struct replay *replay, enum contradiction kind, int64_t device, int64_t address);

/* witness.c */

/** Find the pools of the instances from `first` on, born in the window that ends at `end`, that no state shows. */
void replay_place_transients(struct replay *replay, const struct memory_point *end, const struct memory_window *window,
			     size_t first);

static inline bool is_birth(const struct memory_event *event)
{
	return event->kind->action == ACTION_ALLOC && event->address >= 0 && event->size;
}
