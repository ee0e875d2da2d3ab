/* A place in a recorded run. It holds the outline of one step, from which observations are taken by name and call. */
#pragma once

#include "runtime/compare/outline.h"

enum tcgd_lookup {
	TCGD_LOOKUP_FOUND,
	TCGD_LOOKUP_ABSENT,   /* the other run had no such observation in that step */
	TCGD_LOOKUP_EXCLUDED, /* it leaves this probe out, or this call was an evaluation */
	TCGD_LOOKUP_BEFORE,   /* it starts after that step */
	TCGD_LOOKUP_AFTER,    /* it ends too soon to tell */
	TCGD_LOOKUP_UNPAIRED  /* the call has no partner, which may or may not be a difference */
};

/** tcgd_cursor_open() gives one over a recording. For any other source, set the two functions and zero the rest. */
struct tcgd_cursor {
	/** Fill the empty outline with `step`, and set `whole`. */
	struct tcgd_error *(*load)(struct tcgd_cursor *cursor);
	struct tcgd_error *(*fetch)(struct tcgd_cursor *cursor, uint64_t location,
				    struct tcgd_observation *observation);
	struct tcgd_part_log *log; /* null if the source is no recording */
	json_t *names;             /* the rules of `--names` for the recording, or null; they are borrowed */
	json_t *renamed;           /* what they have made of each name */
	struct tcgd_outline outline;
	int64_t step;
	bool loaded;   /* clear it to have the same step loaded afresh */
	bool whole;    /* the step was not cut off */
	bool partial;  /* the tensors are in no order, and one that is lacking or left over means nothing */
	bool is_start; /* it is a saved model: the weights that a run starts with, and nothing of its steps */
};

/** If the bundle has no such part, the cursor is left as all zeros. */
struct tcgd_error *tcgd_cursor_open(const char *bundle, const char *part, struct tcgd_cursor *cursor);
void tcgd_cursor_close(struct tcgd_cursor *cursor);
/** Load a step, unless it is the current one. */
struct tcgd_error *tcgd_cursor_go_to(struct tcgd_cursor *cursor, int64_t step);
/** Load a step, and go on from the observation with that sequence number. */
struct tcgd_error *tcgd_cursor_seek(struct tcgd_cursor *cursor, int64_t step, uint64_t sequence);
struct tcgd_error *tcgd_cursor_fetch(struct tcgd_cursor *cursor, size_t index, struct tcgd_observation *observation);
/** Take the earliest observation of that name and call in the current step. `*index` is its place in the outline. */
struct tcgd_error *tcgd_cursor_take(struct tcgd_cursor *cursor, const char *name, int32_t call,
				    enum tcgd_lookup *lookup, size_t *index);
/** Why the current step has no such observation. */
enum tcgd_lookup tcgd_cursor_explain(const struct tcgd_cursor *cursor, const char *name);
/** Whether the recording goes on beyond what has been taken. */
struct tcgd_error *tcgd_cursor_has_more(struct tcgd_cursor *cursor, bool *more);
