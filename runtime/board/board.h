/* Mapping a board, the shared memory of layout.h, and the protocol on it. One thread at a time on each side. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/board/layout.h"
#include "runtime/board/rule_kinds.h"

/* In `control.pause` it tells the program to exit. A stray write will not give it, and modulo 4 it is no pause. */
#define TCGD_EXIT_REQUEST 0x7463676465786974
/* The debugger sends these when it ends a program. runtime/python/tcgd/_startup/_ending.py handles them. */
#define TCGD_EXIT_SIGNAL (SIGRTMAX - 2)
#define TCGD_HOLD_SIGNAL (SIGRTMAX - 3)
/* Queued with a number, it asks for the Python stacks. A process without the handler ignores it, and so does gdb. */
#define TCGD_STACKS_SIGNAL SIGURG

/** `header` is null when it is closed, and moves when the board grows. */
struct tcgd_board {
	struct tcgd_board_header *header;
	size_t size; /* of the mapping */
	size_t used; /* the runtime's own record of the arena's end */
	int fd;
};

void tcgd_board_close(struct tcgd_board *board);
/**
 * Take TCGD_LOCK_CONTROLLER or TCGD_LOCK_RUNTIME. Closing any descriptor of the board drops it.
 * @return False if another process has it.
 */
bool tcgd_board_lock(const struct tcgd_board *board, int side);
/** Whether another process holds that side's lock, and so is alive. */
bool tcgd_board_is_held(const struct tcgd_board *board, int side);
/** The other process that holds that side's lock, or 0. */
pid_t tcgd_board_holder(const struct tcgd_board *board, int side);

/** A stray write that left the rules well-formed would otherwise switch them off unnoticed. */
uint64_t tcgd_config_checksum(const char *part, const struct tcgd_config *config);
uint64_t tcgd_question_checksum(const char *text, uint64_t session, uint32_t asked);
/** The level of the allocator's history that is set, or else the least that the rules and the recording need. */
enum tcgd_history tcgd_config_history(const struct tcgd_config *config);
const char *tcgd_history_name(enum tcgd_history history);

static inline void *tcgd_board_at(const struct tcgd_board *board, uint64_t offset)
{
	return (char *)board->header + offset;
}

/* The runtime's side. */

struct tcgd_error *tcgd_board_create(struct tcgd_board *board, int rank, int worker);
/** Add a zeroed entry of at least `size` bytes. Readers see it after tcgd_board_publish(). */
struct tcgd_error *tcgd_board_append(struct tcgd_board *board, enum tcgd_entry_kind kind, size_t size,
				     uint64_t *offset);
void tcgd_board_publish(struct tcgd_board *board);
void tcgd_board_write_probe(struct tcgd_board *board, uint64_t offset, const struct tcgd_counters *counters,
			    const struct tcgd_sample *last);
/** Add a sample to the ring. It waits a while for a live controller rather than overwrite an unread log line. */
void tcgd_board_push(struct tcgd_board *board, const struct tcgd_sample *sample);
/**
 * Copy and check the configuration.
 * @param[out] generation The copy's, or unchanged if the controller is in the middle of writing.
 */
struct tcgd_error *tcgd_board_read_config(const struct tcgd_board *board, struct tcgd_config *config,
					  uint64_t *generation);

/** Whether the debugger has ended the program. */
bool tcgd_board_is_exit_requested(const struct tcgd_board *board);

enum tcgd_wake {
	TCGD_WAKE_ABANDONED, /* there is no controller, or it died */
	TCGD_WAKE_RELEASED,
	TCGD_WAKE_ASKED
};

/** Wait at a stop until the controller releases it, or asks a question. */
enum tcgd_wake tcgd_board_await_release(const struct tcgd_board *board, uint32_t number);

/* The debugger's side. */

/** Map a live board. It takes over `fd`, also on failure. */
struct tcgd_error *tcgd_board_open(struct tcgd_board *board, int fd);
/** Take over an anonymous mapping that holds a copy of a board, also on failure. */
struct tcgd_error *tcgd_board_adopt(struct tcgd_board *board, void *mapping, size_t size);
/** Extend the mapping to all that the runtime has published. */
struct tcgd_error *tcgd_board_refresh(struct tcgd_board *board);
/** The bytes at `offset`, or NULL if they are not all inside the mapping. */
const void *tcgd_board_span(const struct tcgd_board *board, uint64_t offset, uint64_t size);
/**
 * Step through the arena, starting with `*offset` at 0.
 * @param[out] name A site's or probe's name, checked to end inside the entry.
 * @param[out] entry NULL at the end.
 */
struct tcgd_error *tcgd_board_next_entry(const struct tcgd_board *board, uint64_t *offset,
					 const struct tcgd_entry **entry, const char **name);
/** Copy a probe's state. A sample that is torn or makes no sense reads as none. */
void tcgd_board_read_probe(const struct tcgd_probe_entry *entry, struct tcgd_counters *counters,
			   struct tcgd_sample *last);
/** Copy sample number `index` from the ring. @return False if it is overwritten, not yet there or makes no sense. */
bool tcgd_board_read_ring(const struct tcgd_board *board, uint64_t index, struct tcgd_sample *sample);
void tcgd_board_write_config(struct tcgd_board *board, const struct tcgd_config *config);
void tcgd_board_request_pause(struct tcgd_board *board, enum tcgd_pause pause);
void tcgd_board_release(struct tcgd_board *board, uint32_t number);
/** Tell the process to exit from its stop, once that is released. */
void tcgd_board_request_exit(struct tcgd_board *board);
/** Put a question to the process at its stop. The board must be fresh. */
struct tcgd_error *tcgd_board_ask(struct tcgd_board *board, const char *text);
/** The process still answers, but gives up whatever takes time. */
void tcgd_board_withdraw(struct tcgd_board *board);
bool tcgd_board_has_answered(const struct tcgd_board *board);
