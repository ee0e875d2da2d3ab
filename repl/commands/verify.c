/* `verify`: checking every tensor and memory point in a file. */
#include "repl/analysis/tensor/survey.h"
#include "repl/commands/memory/request.h"
#include "repl/formats/folders.h"
#include "repl/report/format.h"

static bool holds_tensors(const char *path)
{
	if (tensor_source_of(path) != SOURCE_RECORDING)
		return tensor_source_is_others(path);
	json_auto_t *manifest = NULL;
	tcgd_error_free(tcgd_bundle_inspect(path, &manifest));
	return manifest || folder_is_named(path, ".tcgd") || folder_is_named(path, ".tcgd-tensor");
}

/** `*answer` is left null if the path is not one that holds tensors. */
static struct tcgd_error *verify_tensors(const struct session *session, const char *path, json_t **answer)
{
	struct progress progress = progress_on(session->err.file, "Verifying");
	struct tcgd_error *error = holds_tensors(path) ? verify_set(path, &progress, answer) : NULL;
	progress_end(&progress);
	return error;
}

static void report_verified(const struct page *page, const json_t *report)
{
	AUTO_LINE line = { 0 };
	line_add(&line, "%s is sound: ", tcgd_json_get_text(report, "path"));
	int64_t observations = tcgd_json_get_int(report, "observations"), points = tcgd_json_get_int(report, "points");
	if (observations)
		line_add(&line, "%s (%jd with values)%s", count_label(observations, "observation").text,
			 (intmax_t)tcgd_json_get_int(report, "with_values"), points ? ", " : "");
	if (points || !observations)
		line_add(&line, "%s and %s", count_label(points, "memory point").text,
			 count_at(report, "events", "event").text);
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
