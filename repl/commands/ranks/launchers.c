/* The dump at a script's end. A job's launchers meet in it, if they share the folder: it bears the job's token. */
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/ranks/ranks.h"
#include "repl/report/ranks/ranks.h"
#include "repl/report/report.h"
#include "runtime/base/text.h"

#define STEM "tcgd-stop"
#define PATIENCE_SECONDS 15
#define NAP_MILLISECONDS 100

static json_t *token_of(const struct run *run)
{
	uint64_t token = run_world(run).token;
	return token && run_is_shared(run) ? tcgd_json_format("%016" PRIx64, token) : NULL;
}

/** The "job" in the manifest of the dump that bears a token, whose name is put in `name`; or NULL. */
static json_t *find_dump(const json_t *token, char *name)
{
	glob_t names;
	json_t *job = NULL;
	if (glob(STEM "-*.tcgd", 0, NULL, &names))
		return NULL;
	for (size_t i = 0; !job && i < names.gl_pathc; i++) {
		json_auto_t *manifest = NULL;
		tcgd_error_free(tcgd_bundle_inspect(names.gl_pathv[i], &manifest));
		if (json_equal(json_object_get(json_object_get(manifest, "job"), "token"), token) &&
		    tcgd_text_copy(name, DUMP_NAME_SIZE, names.gl_pathv[i]))
			job = json_incref(json_object_get(manifest, "job"));
	}
	globfree(&names);
	return job;
}

json_t *launchers_find_stop(const struct run *run)
{
	char name[DUMP_NAME_SIZE];
	json_auto_t *token = token_of(run);
	return token ? find_dump(token, name) : NULL;
}

/** Making the folder claims the name, even against another job in the same place. */
static struct tcgd_error *create_first_free(char *name)
{
	for (unsigned number = 1;; number++) {
		snprintf(name, DUMP_NAME_SIZE, STEM "-%u.tcgd", number);
		if (mkdir(name, 0700) == 0)
			return tcgd_bundle_create(name, TCGD_BUNDLE_DUMP, false);
		if (errno != EEXIST)
			return tcgd_error_os("cannot create %s", name);
	}
}

static struct tcgd_error *join_or_create(const struct run *run, json_t *token, char *name)
{
	const json_t *stop = run->current ? run->current->json : NULL;
	tcgd_bundle_lock(STEM);
	json_auto_t *found = find_dump(token, name);
	json_auto_t *job = json_pack("{sO sO? sO?}", "token", token, "step", json_object_get(stop, "step"), "order",
				     json_object_get(stop, "order"));
	struct tcgd_error *error = found ? NULL : create_first_free(name);
	if (!found && !error)
		error = tcgd_bundle_annotate(name, "job", job);
	tcgd_bundle_unlock(STEM);
	return error;
}

/** Take the stops from another launcher's part. @return Its rank, or -1 if it is still being written. */
static int64_t read_stops(struct run *run, const char *name, const char *part)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_record record;
	json_auto_t *stops = json_array();
	struct tcgd_error *error = tcgd_reader_open(name, part, &reader);
	while (!error && !(error = tcgd_reader_next(reader, &record)) && record.kind != TCGD_RECORD_NONE)
		if (record.kind == TCGD_RECORD_STOP && !tcgd_json_is(record.json, "reason", "pause"))
			json_array_append(stops, record.json);
	int64_t rank = !error && tcgd_reader_is_complete(reader)
			       ? tcgd_json_get_int(tcgd_reader_manifest(reader), "rank")
			       : -1;
	for (size_t i = 0; rank >= 0 && i < json_array_size(stops); i++)
		run_add_remote_stop(run, json_array_get(stops, i));
	tcgd_error_free(error);
	tcgd_reader_close(reader);
	return rank;
}

static void remove_rank(json_t *ranks, int64_t rank)
{
	for (size_t i = json_array_size(ranks); i--;)
		if (json_integer_value(json_array_get(ranks, i)) == rank)
			json_array_remove(ranks, i);
}

/** Ending our ranks would break the others' collectives, so that waits until they are in the dump too. */
static void await_others(struct session *session, const char *name)
{
	struct run *run = &session->run;
	json_auto_t *awaited = run_missing_ranks(run), *parts_read = json_object();
	for (double deadline = tcgd_now() + PATIENCE_SECONDS; json_array_size(awaited) && tcgd_now() < deadline;) {
		json_auto_t *manifest = NULL;
		session_poll(session, NAP_MILLISECONDS);
		tcgd_error_free(tcgd_bundle_inspect(name, &manifest));
		FOR_EACH_ITEM(i, item, json_object_get(manifest, "parts")) {
			const char *part = json_string_value(item);
			int64_t rank = run_find_part(run, part) || json_object_get(parts_read, part)
					       ? -1
					       : read_stops(run, name, part);
			if (rank < 0)
				continue;
			json_object_set_new(parts_read, part, json_null());
			remove_rank(awaited, rank);
			deadline = tcgd_now() + PATIENCE_SECONDS;
		}
	}
	AUTO_LINE ranks = { 0 };
	add_ranks(&ranks, awaited);
	if (json_array_size(awaited))
		say(&session->err, "tcgd: no launcher has added %s to %s, so the job may have had an earlier stop",
		    line_text(&ranks), name);
}

/** Show the job's first stop, if it is not one of ours. */
static void show_first(struct session *session)
{
	json_auto_t *stops = run_remote_stops(&session->run);
	struct stop *own = run_first_held(&session->run),
		    first = { .json = own && !stop_is_pause(own) ? own->json : NULL };
	FOR_EACH_ITEM(i, json, stops) {
		struct stop other = { .json = json };
		if (!first.json || stop_compare(&(struct stop *){ &other }, &(struct stop *){ &first }) < 0)
			first = other;
	}
	if (!first.json || (own && first.json == own->json))
		return;
	say(&session->out, "The job's first stop is under another launcher:");
	report_stop(&session->out, first.json, true);
}

struct tcgd_error *launchers_dump(struct session *session, char *name)
{
	json_auto_t *token = token_of(&session->run), *state = dump_state(session);
	struct tcgd_error *error = !state  ? tcgd_error_memory()
				   : token ? join_or_create(&session->run, token, name)
					   : create_first_free(name);
	if (error || (error = run_dump_parts(&session->run, name, state)) || !token)
		return error;
	await_others(session, name);
	show_first(session);
	return NULL;
}

void launchers_merge(struct run *run, const char *path)
{
	json_auto_t *manifest = NULL;
	json_t *report = json_object_get(run->stored, "report");
	tcgd_error_free(tcgd_bundle_inspect(path, &manifest));
	if (!json_object_get(manifest, "job") || !json_is_object(report) || !run->stop_count)
		return;
	qsort(run->stops, run->stop_count, sizeof(struct stop *), stop_compare);
	run->stops_seen = run->exceptions = 0;
	for (size_t i = 0; i < run->stop_count; i++)
		if (!stop_is_pause(run->stops[i]))
			run_count_stop(run, run->stops[i]->json);
	run_choose_earliest(run);
	TCGD_AUTO_FREE struct tcgd_config *no_rules = calloc(1, sizeof(*no_rules));
	json_auto_t *whole =
		no_rules && run->stops_seen + run->exceptions ? verdict_report(run, no_rules, NULL, NULL) : NULL;
	json_object_del(whole, "errors");
	json_object_update(report, whole);
}
