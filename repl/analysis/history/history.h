/* A history: one immutable record for each run, in a folder or in GitHub's releases. docs/history.md has the format. */
#pragma once

#include <limits.h>

#include "repl/formats/insist.h"
#include "runtime/base/json.h"

#define HISTORY_VERSION 1
#define MAX_RECORD (1 << 20)

/** What the user says of a run. `note` and `run_url` may be null. */
struct run_identity {
	const char *run_id, *revision, *profile, *note, *run_url;
	bool performance_valid;
};

/* record.c */

/** Verify a report, and those that it refers to, and keep what may be published. */
struct tcgd_error *record_make(const char *report, const struct run_identity *run, json_t **record);
/** Read a record from the text of the file or asset called `name`, and check it. */
struct tcgd_error *record_parse(const char *text, size_t size, const char *name, json_t **record);
/** One line, with its line break. The caller frees it. */
char *record_text(const json_t *record);
/** The name of its file or asset. @return `name`. */
const char *record_name(const json_t *record, char name[NAME_MAX + 1]);
/** Fail unless two records of one ID say the same. Their times may differ. `where` is the place of `kept`. */
struct tcgd_error *record_check_same(const json_t *kept, const json_t *offered, const char *where);
/** Whether a whole text matches an extended regular expression. */
bool text_has_form(const char *text, const char *expression);

/* store.c. A set of records is an object, with their IDs as keys. */

/** Add a record to a history, which is made if need be. It is on the disk when this returns. */
struct tcgd_error *store_add(const char *history, const json_t *record, bool *added);
/** Make an empty history, unless there is one. */
struct tcgd_error *store_create(const char *history);
struct tcgd_error *store_load(const char *history, json_t **records);

/* trends.c */

/** The content of index.json. */
json_t *history_index(const json_t *records);

/* sync.c */

struct sync_request {
	const char *repository;
	const char *records; /* a history, or null */
	const char *output;
	bool upload;
};

/** A record whose month has been published is no error here: the summary lists it as `refused`. */
struct tcgd_error *history_sync(const struct sync_request *request, json_t **summary);
