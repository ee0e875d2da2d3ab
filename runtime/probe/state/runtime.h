/*
 * The state that every layer of a probed process shares, and the one lock that guards it.
 *
 * A feature keeps its own state in its own file, under the same lock. A function that takes a `struct runtime` expects
 * the lock to be held. One named tcgd_hook_*() is for the Python hooks: it takes the lock itself, never fails or
 * changes errno, and puts a fault on the board instead.
 */
#pragma once

#include <stdio.h>
#include <string.h>

#include "runtime/board/board.h"
#include "runtime/board/link.h"
#include "runtime/bundle/bundle.h"
#include "runtime/probe/state/steps.h"

/** How long a process waits for the debugger that launched it. */
#define DEBUGGER_PATIENCE_SECONDS 60

struct rule_state {
	struct tcgd_rule_counters counters;
	bool stopped, halted;
	bool has_passed; /* it has had a stop that let the program go on */
	int64_t stopped_step;
	uint64_t stopped_turn;
};

struct runtime {
	struct tcgd_board board;
	bool awake;         /* otherwise it only names modules and counts steps */
	bool debugger_gone; /* it has died, and its rules last */
	bool out_of_memory; /* a tensor or a step may have gone uncounted, so later ones are misnumbered */
	int rank;
	struct tcgd_world world;
	char part[TCGD_PART_NAME_SIZE];
	json_t *environment;

	/* What is known of the program. It outlasts a board. */
	struct site *sites;
	struct probe **probes;
	size_t site_count, probe_count;
	struct tcgd_steps steps;
	bool has_optimizer, has_graphs;

	/* How far judging has come. A device can hold it back behind `steps`. */
	int64_t step;
	const struct probe *last_probe;
	struct {
		int64_t begun, observed;
		int64_t unchecked;   /* some tensor went unchecked */
		int64_t bare_replay; /* a graph without probes was replayed */
	} last_step;                 /* in which that happened, or -1 */
	int64_t nonfinite_until;     /* before this step, NaN and Inf may follow from some that have been seen */

	/* What the debugger asks for. */
	struct tcgd_config config;
	uint64_t generation; /* changes with `config` */
	struct rule_state rules[TCGD_MAX_RULES];
	uint64_t pause_served;
	int64_t pause_step; /* the step of the last halt */
};

/** How a feature follows the life of the runtime. Any member may be null. pipeline/features.c lists them all. */
struct feature {
	/** The configuration has changed. */
	void (*configure)(struct runtime *runtime);
	/** `runtime->step` has been judged, and ended in that turn. @return Whether a hit is open. */
	bool (*end_step)(struct runtime *runtime, uint64_t turn);
	/**
	 * A debugger comes or goes, and there are no rules. If there is no board either, as in a forked child, nothing
	 * may be written.
	 */
	void (*reset)(struct runtime *runtime);
};

struct runtime_lock {
	struct runtime *runtime;
	int saved_errno, cancel_state;
};

struct runtime_lock tcgd_runtime_lock(void);
void tcgd_runtime_unlock(const struct runtime_lock *held);
/** Declare `runtime`, and hold its lock until the scope ends. */
#define LOCK_RUNTIME(runtime)                                                                                          \
	TCGD_CLEANUP(tcgd_runtime_unlock) struct runtime_lock lock_ = tcgd_runtime_lock();                             \
	__attribute__((unused)) struct runtime *const runtime = lock_.runtime // NOLINT(bugprone-macro-parentheses)

/** Say how a thread lets go of the Python interpreter's lock, and takes it again. */
void tcgd_runtime_use_interpreter(void *(*release)(void), void (*retake)(void *thread));
/**
 * Make a call that may block, without the runtime's lock and the interpreter's, both of which the caller holds. Other
 * threads may change all state meanwhile, and the debugger may go.
 */
struct tcgd_error *tcgd_runtime_call_unlocked(struct tcgd_error *(*function)(void *context), void *context);

/** Whether this thread is using the runtime, so that the caller is a signal handler which has interrupted that. */
bool tcgd_runtime_is_interrupted(void);
/** Hold the lock across fork(), and have the child call a function before it lets go. */
void tcgd_runtime_at_fork(void (*reset)(struct runtime *runtime));
/** How often this thread has let go of the lock with ENOMEM in errno. */
unsigned tcgd_runtime_failed_allocations(void);

/** Send a message to the debugger that launched the program. */
struct tcgd_error *tcgd_runtime_tell(const struct tcgd_message *message);
/** Tell that debugger, or else the user, why this process is not probed. */
void tcgd_runtime_tell_failure(const char *message);
/** Put an error on the board and free it. @return Whether there was one. */
bool tcgd_runtime_fail(struct runtime *runtime, struct tcgd_error *error);
/** Report a fault in the hooks themselves. */
void tcgd_hook_fail(const char *message);
