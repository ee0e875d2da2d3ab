/* A question about memory, as the commands and tcgd-memory put it: its options, and the files that it is about. */
#pragma once

#include "repl/analysis/memory/analysis.h"
#include "repl/commands/memory/memory.h"
#include "repl/report/memory/memory.h"

enum point_label {
	LABEL_FROM,
	LABEL_TO,
	LABEL_CANDIDATE_FROM,
	LABEL_CANDIDATE_TO,
	LABEL_ACTIVE_AT,
	LABEL_BORN_BY,
	LABEL_AT,
	LABEL_COUNT
};

/** Its texts belong to whoever gave them. */
struct memory_request {
	struct session *session; /* null in tcgd-memory */
	const struct call *call;
	char *const *files;
	size_t file_count;
	const char *labels[LABEL_COUNT];
	struct memory_options options;
	struct memory_view view;
	bool has_devices, devices[MEMORY_MAX_DEVICE + 1];
	int64_t rank;       /* or MEMORY_ANY */
	size_t most_points; /* how many of a process's last ones are needed */
	const char *output;
	bool overwrite;
	struct tcgd_cond cond;
	struct memory_trial trial;
	struct memory_store store;
};

#define AUTO_REQUEST(name) TCGD_CLEANUP(request_clear) struct memory_request name = request_make()

/* request.c */

struct memory_request request_make(void);
void request_clear(struct memory_request *request);
/** Take an option by its name in the command table. One that is a single command's own is passed over. */
struct tcgd_error *request_set(struct memory_request *request, const char *name, const char *value);
/** Take a call's options, and its arguments as files. */
struct tcgd_error *request_from_call(struct memory_request *request, struct session *session, const struct call *call);
/** Print a report, and act on --fail-if. */
struct tcgd_error *request_show(struct memory_request *request, const json_t *report, memory_reporter *reporter);
/** "0,1" */
bool parse_pool_id(const char *text, int64_t pool[2]);

/* sources.c. Where a script's program has ended with nothing to look at, they give notice and no run. */

/** The run in some of the request's files or, given none, the session's. */
struct tcgd_error *request_open(struct memory_request *request, size_t first, size_t count, struct memory_run **run);
/** The point with that label or, given none, the run's first or last. */
struct tcgd_error *choose_point(const struct memory_run *run, const char *label, bool else_last,
				struct memory_point **point);
/** The point that --at names, or the last. */
struct tcgd_error *request_open_point(struct memory_request *request, struct memory_point **point);
/** The ranks in one of the request's files or, given none, the session's. The caller frees `runs`. */
struct tcgd_error *request_open_group(struct memory_request *request, size_t file, struct memory_group *group);

/* live.c */

/** Bring the session's points up to date, with a new one from each process that is running. */
void memory_ask_program(struct session *session);
/** The last points of a process, up to `most`. `path` names them. */
struct tcgd_error *memory_read_target(struct memory_store *store, const struct run *source, const struct target *target,
				      const char *path, size_t most, struct memory_run **run);
/** A process takes a mark when it goes on from a stop. Until then, the stop's state stands in. */
struct tcgd_error *memory_add_marks(const struct session *session, const struct target *target, struct memory_run *run);

/* reports.c. Each leaves the report null if there is no run. */

typedef struct tcgd_error *memory_question(struct memory_request *request, json_t **report);
memory_question ask_timeline, ask_lifetimes, ask_comparison, ask_phases, ask_group;
