/* A part of a bundle, read by steps in any order, with what it has said so far of its modules and probes. */
#pragma once

#include "runtime/bundle/bundle.h"

struct tcgd_part_log {
	struct tcgd_reader *reader;
	const json_t *manifest;
	json_t *probes;    /* by name, whether the recording leaves it out */
	json_t *modules;   /* by number, each with "path", "parent" and "flags"; empty if the tree was not recorded */
	json_t *models;    /* the set of paths that a pattern need not spell out */
	json_t *shards;    /* by number less 1, each with "shape" and "offset" */
	json_t *hidden;    /* the set of modules that ran in compiled code without probes */
	json_t *with_ops;  /* the set of modules whose operations were probed */
	json_t *libraries; /* by name, the version of each whose modules ran */
	bool leaves_out;   /* some probe */
	bool trains;       /* it names a parameter's gradient */
	int64_t whole_through; /* this step and those before it are known to have ended */

	struct tcgd_part_log_step {
		uint64_t number, offset;
	} * steps;
	size_t step_count;
	uint64_t next_step_offset, furthest_offset;
};

struct tcgd_error *tcgd_part_log_open(const char *bundle, const char *part, struct tcgd_part_log **log);
/** NULL is fine. */
void tcgd_part_log_close(struct tcgd_part_log *log);
/** As tcgd_reader_next(). */
struct tcgd_error *tcgd_part_log_next(struct tcgd_part_log *log, struct tcgd_record *record);
/** Go to the start of a step, or as near before it as has been read. */
void tcgd_part_log_seek(struct tcgd_part_log *log, int64_t step);
/** Read the next observation of a step. At the step's end, the record's kind is TCGD_RECORD_NONE. */
struct tcgd_error *tcgd_part_log_next_in(struct tcgd_part_log *log, int64_t step, struct tcgd_record *record);

/** Whether a pattern selects a probe, by its whole name or by its name within its model. `log` may be null. */
bool tcgd_part_log_matches(const struct tcgd_part_log *log, const char *pattern, const char *name);
/** Whether the run would have recorded that probe if it had met it. */
bool tcgd_part_log_would_hold(const struct tcgd_part_log *log, const char *name);
