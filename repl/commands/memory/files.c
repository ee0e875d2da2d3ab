/* export and verify. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/memory/request.h"
#include "repl/commands/tensor/compare.h"
#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/memory/snapshot.h"
#include "repl/formats/whole_file.h"
#include "repl/formats/whole_folder.h"
#include "repl/report/format.h"

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) > strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/** --force replaces a file of the same kind, and never anything else. */
static struct tcgd_error *check_free(const char *path, bool is_bundle, bool force)
{
	struct stat status;
	if (lstat(path, &status))
		return errno == ENOENT ? NULL : tcgd_error_os("cannot write %s", short_path(path));
	if (!force)
		return tcgd_error_new("%s exists; --force replaces it", short_path(path));
	if (is_bundle ? S_ISDIR(status.st_mode) && memory_bundle_is(path) : S_ISREG(status.st_mode))
		return NULL;
	return tcgd_error_new("%s is not a %s, so it is not replaced", short_path(path),
			      is_bundle ? ".tcgd-memory bundle" : "regular file");
}

static struct tcgd_error *fill_pickle(FILE *file, const void *point)
{
	return snapshot_write((struct memory_point *)point, file);
}

static struct tcgd_error *fill_bundle(const char *folder, const void *run)
{
	return memory_bundle_write(run, folder);
}

struct tcgd_error *do_export_memory(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	char path[PATH_MAX];
	struct tcgd_error *error = request_from_call(&request, session, call);
	const char *name = call->words[--request.file_count];
	if (error || (error = parse_path(name, path)))
		return error;
	bool is_bundle = ends_with(path, ".tcgd-memory");
	if (!is_bundle && !ends_with(path, ".pickle"))
		return tcgd_error_new("the last argument is what to write, and ends in .tcgd-memory or .pickle; not %s",
				      name);
	if (is_bundle && request.labels[LABEL_AT])
		return tcgd_error_new("--at is for a pickle: a bundle gets every point");
	struct memory_point *point = NULL;
	if ((error = check_free(path, is_bundle, call_option(call, "--force"))) || session->dry ||
	    (error = request_open_point(&request, &point)) || !point)
		return error;
	if (is_bundle)
		error = memory_add_start(point->run) ?: whole_folder_write(path, fill_bundle, point->run);
	else
		error = whole_file_write_private(path, fill_pickle, point);
	if (!error)
		say(&session->out, "Exported to %s", name);
	return error;
}

static void report_verified(const struct page *page, const json_t *report)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "%s is sound: ", tcgd_json_get_text(report, "path"));
	int64_t observations = tcgd_json_get_int(report, "observations"), points = tcgd_json_get_int(report, "points");
	if (observations) {
		add_count(&line, observations, "observation");
		line_add(&line, " (%jd with values)%s", (intmax_t)tcgd_json_get_int(report, "with_values"),
			 points ? ", " : "");
	}
	if (points || !observations) {
		add_count(&line, points, "memory point");
		line_add(&line, " and ");
		add_count(&line, tcgd_json_get_int(report, "events"), "event");
	}
	say(page->output, "%s.%s", line_text(&line),
	    tcgd_json_get_bool(report, "complete") ? "" : " Its run has not ended, or was cut off.");
}

struct tally {
	json_int_t points, events;
	bool complete;
};

static struct tcgd_error *verify_points(struct memory_run *run, struct tally *tally)
{
	tally->points += (json_int_t)run->point_count;
	struct tcgd_error *error = memory_add_start(run);
	for (size_t i = 0; !error && i < run->point_count; i++) {
		struct memory_point *point = run->points[i];
		if (!(error = memory_load_state(point) ?: memory_load_events(point)) &&
		    (error = memory_state_check(point->state)))
			return tcgd_error_wrap(error, "%s: the state at '%s'", run->path, point->label);
		for (size_t j = 0; j < point->window_count; j++)
			tally->events += (json_int_t)point->windows[j].count;
	}
	return error ?: memory_reconcile(run);
}

static struct tcgd_error *verify_processes(const char *path, struct tally *tally)
{
	TCGD_CLEANUP(run_clear) struct run source = { 0 };
	struct tcgd_error *error = run_load_file(&source, path);
	for (size_t i = 0; !error && i < source.target_count; i++) {
		AUTO_STORE store = memory_store_make();
		struct memory_run *run = NULL;
		error = memory_read_target(&store, &source, source.targets[i], path, SIZE_MAX, &run)
				?: verify_points(run, tally);
	}
	tally->complete = !source.incomplete;
	return error;
}

struct tcgd_error *do_verify(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	struct tally tally = { 0 };
	struct memory_run *run = NULL;
	char whole[PATH_MAX];
	enum memory_file_kind kind;
	const char *what;
	struct tcgd_error *error = request_from_call(&request, session, call) ?: parse_path(call->words[0], whole);
	json_auto_t *tensors = NULL;
	if (error || session->dry || (error = verify_tensors(session, whole, &tensors)))
		return error;
	if (tensors && !tcgd_json_get_bool(tensors, "native")) {
		tally.complete = tcgd_json_get_bool(tensors, "complete");
	} else if ((error = memory_file_kind(whole, &kind, &what))) {
		return error;
	} else if (kind == MEMORY_FILE_RUN) {
		error = verify_processes(whole, &tally);
	} else if (!(error = request_open(&request, 0, 1, &run))) {
		tally.complete = tcgd_json_get_bool(run->header, "complete");
		error = verify_points(run, &tally);
	}
	json_auto_t *report = json_pack("{so sI sI sI sI sb}", "path", tcgd_json_text(call->words[0]), "observations",
					json_integer_value(json_object_get(tensors, "observations")), "with_values",
					json_integer_value(json_object_get(tensors, "with_values")), "points",
					tally.points, "events", tally.events, "complete", tally.complete);
	return error ?: request_show(&request, report, report_verified);
}
