/*
 * Lining a run up with its reference by the model's inputs, since warm-up and capture add calls that an eager run
 * does not have. docs/graphs.md gives the rules.
 */
#ifndef TCGD_PROBE_REFERENCE_ALIGN_H
#define TCGD_PROBE_REFERENCE_ALIGN_H

#include "runtime/probe/reference/passes.h"
#include "runtime/probe/stop/hit.h"

#define SCOUT_COUNT 3

/** Reads the reference as the program runs, ahead of the judging, to tell a device what to expect. */
struct scout {
	struct tcgd_stream *stream;
	int64_t offset; /* the reference's step less ours */
};

struct alignment {
	char *anchor; /* null if the run goes by steps alone */
	struct tcgd_passes passes;
	bool indexed;

	/* The pass whose inputs are being judged. */
	bool in_inputs, sound;
	int64_t step, replay;
	int call, inputs;
	uint64_t chain, sequence;

	uint64_t paired, replayed; /* the reference's last inputs that any pass, and that a replay, has had */
	bool searching;            /* a graph has been captured, and no replay paired since */
	bool astray;               /* what is compared now may be a warm-up */
	bool resigned;             /* it was none, so the run goes by steps until the next capture */
	int strays;                /* passes and steps since it went astray */
	uint64_t stray_replayed, excused_replayed; /* observations in replays, since then and before */
	uint64_t stray_observations, gaps_before[TCGD_GAP_COUNTERS];
	struct hit *held; /* the first divergence since */
	bool held_is_due;

	uint64_t jumps;
	struct tcgd_position position; /* of the last */

	struct scout scouts[SCOUT_COUNT];
	int scout_count;
	uint64_t scouted_jumps;
	uint32_t pass;
	bool scouting_inputs;
};

/* align.c */

struct tcgd_error *tcgd_align_open(struct runtime *runtime, struct alignment **alignment);
void tcgd_align_close(struct alignment *alignment);
/** Read the reference's passes, once. @return False if the reference had to be dropped. */
bool tcgd_align_index(struct runtime *runtime);
/** Whether an event's digest decides where the run is. */
bool tcgd_align_needs(const struct runtime *runtime, const struct event *event);
/** Follow a scan that has been digested and paired by its step. It may pair it anew. */
void tcgd_align_observe(struct runtime *runtime, struct scan *scan);
void tcgd_align_end_step(struct runtime *runtime);
void tcgd_align_note_capture(struct runtime *runtime);
bool tcgd_align_is_astray(const struct runtime *runtime);
bool tcgd_align_is_searching(void);
/** Take over a divergence that a capture may yet excuse as part of a warm-up. */
void tcgd_align_hold(struct runtime *runtime, struct hit *hit);
bool tcgd_align_holds(void);
void tcgd_align_drop_held(struct runtime *runtime);
/** @return Whether there was such a hit. */
bool tcgd_align_reopen_held(struct runtime *runtime);
/** Open that hit again if nothing has excused it in time, or the program is `ending`. */
bool tcgd_align_release(struct runtime *runtime, bool ending);

/* scout.c */

/** Add what the reference has for an event to its descriptor. @return Whether the host needs every value. */
bool tcgd_scout_hint(struct runtime *runtime, const struct event *event, struct tcgd_descriptor *desc,
		     struct tcgd_hint *hints);
void tcgd_scout_end_replay(void);

#endif
