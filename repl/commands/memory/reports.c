/* memory summary, timeline, lifetimes, compare, phases and group. */
#include <string.h>

#include "repl/commands/memory/request.h"
#include "repl/formats/memory/snapshot.h"

/** A lone snapshot becomes a run from the start of its trace. */
static struct tcgd_error *open_with_start(struct memory_request *request, size_t first, size_t count,
					  struct memory_run **run)
{
	struct tcgd_error *error = request_open(request, first, count, run);
	return error || !*run ? error : memory_add_start(*run);
}

static struct tcgd_error *ask_summary(struct memory_request *request, json_t **report)
{
	struct memory_run *run;
	struct tcgd_error *error = request_open(request, 0, request->file_count, &run);
	if (error || !run)
		return error;
	if (request->trial.cond)
		memory_try_run(&request->trial, run);
	return memory_summary(run, &request->options, report);
}

struct tcgd_error *ask_timeline(struct memory_request *request, json_t **report)
{
	struct memory_run *run;
	struct tcgd_error *error = open_with_start(request, 0, request->file_count, &run);
	if (error || !run)
		return error;
	if (request->trial.cond)
		memory_try_run(&request->trial, run);
	return memory_timeline(run, &request->options, report);
}

struct tcgd_error *ask_lifetimes(struct memory_request *request, json_t **report)
{
	const char *const *labels = request->labels, *born_by = labels[LABEL_BORN_BY];
	if (labels[LABEL_ACTIVE_AT] && (labels[LABEL_FROM] || born_by))
		return tcgd_error_new(
			"--active-at is where it starts and what it selects, so it goes with no other such option");
	struct memory_run *run;
	struct lifetime_query query = { .active_at_start = labels[LABEL_ACTIVE_AT] != NULL };
	struct tcgd_error *error = open_with_start(request, 0, request->file_count, &run);
	if (error || !run ||
	    (error = choose_point(run, labels[LABEL_ACTIVE_AT] ?: labels[LABEL_FROM], false, &query.range.start)
			     ?: choose_point(run, labels[LABEL_TO], true, &query.range.end)))
		return error;
	struct memory_span births = { 0 };
	if (born_by && (error = memory_span_find(run, query.range.start->label, born_by, &births)))
		return error;
	query.born_by = births.end;
	return memory_lifetimes(&query, &request->options, report);
}

static bool is_snapshot(const char *path)
{
	enum memory_file_kind kind = MEMORY_FILE_OTHER;
	const char *what;
	tcgd_error_free(memory_file_kind(path, &kind, &what));
	return kind == MEMORY_FILE_SNAPSHOT;
}

/** Two snapshots are of one run if the trace of the second carries on from that of the first. */
static struct tcgd_error *open_sides(struct memory_request *request, struct memory_run *runs[2])
{
	struct tcgd_error *error;
	if (request->file_count < 2) {
		error = open_with_start(request, 0, request->file_count, &runs[0]);
		runs[1] = runs[0];
		return error;
	}
	if (is_snapshot(request->files[0]) && is_snapshot(request->files[1])) {
		if ((error = request_open(request, 0, 2, &runs[0])) || !runs[0])
			return error;
		runs[1] = snapshot_continues(runs[0]->points[1]) ? runs[0]
								 : snapshot_run_split(runs[0], request->files[1]);
		return NULL;
	}
	error = request_open(request, 0, 1, &runs[0]) ?: request_open(request, 1, 1, &runs[1]);
	if (!error && runs[0] && runs[1] && memory_is_same_run(runs[0], runs[1]))
		runs[1] = runs[0];
	return error;
}

struct tcgd_error *ask_comparison(struct memory_request *request, json_t **report)
{
	struct memory_run *runs[2] = { NULL, NULL };
	struct memory_point *reference = NULL, *candidate = NULL;
	struct tcgd_error *error = open_sides(request, runs);
	if (error || !runs[0] || !runs[1])
		return error;
	if (runs[0] == runs[1] && runs[0]->point_count == 1)
		return tcgd_error_new("%s has one point, and no history that leads to it: name a second file",
				      runs[0]->path);
	error = choose_point(runs[0], request->labels[LABEL_FROM], runs[0] != runs[1], &reference)
			?: choose_point(runs[1], request->labels[LABEL_TO], true, &candidate);
	if (error || (error = memory_compare(reference, candidate, &request->options, report)))
		return error;
	if (request->trial.cond)
		memory_try_comparison(&request->trial, reference, candidate, *report);
	return NULL;
}

static void default_candidate_labels(struct memory_request *request)
{
	for (int i = 0; i < 2; i++)
		request->labels[LABEL_CANDIDATE_FROM + i] =
			request->labels[LABEL_CANDIDATE_FROM + i] ?: request->labels[LABEL_FROM + i];
}

static struct tcgd_error *find_spans(const struct memory_request *request, struct memory_run *const runs[2],
				     struct memory_span spans[2])
{
	const char *const *labels = request->labels;
	return memory_span_find(runs[0], labels[LABEL_FROM], labels[LABEL_TO], &spans[0])
		       ?: memory_span_find(runs[1], labels[LABEL_CANDIDATE_FROM], labels[LABEL_CANDIDATE_TO],
					   &spans[1]);
}

struct tcgd_error *ask_phases(struct memory_request *request, json_t **report)
{
	struct memory_run *runs[2] = { NULL, NULL };
	struct memory_span spans[2] = { 0 };
	size_t half = request->file_count / 2;
	if (request->file_count % 2)
		return tcgd_error_new("name two runs, or the snapshots at the start and the end of each");
	default_candidate_labels(request);
	struct tcgd_error *error =
		open_with_start(request, 0, half, &runs[0]) ?: open_with_start(request, half, half, &runs[1]);
	if (error || !runs[0] || !runs[1] ||
	    (error = find_spans(request, runs, spans) ?: memory_phases(spans[0], spans[1], &request->options, report)))
		return error;
	if (request->trial.cond)
		memory_try_phases(&request->trial, spans[0], spans[1], *report);
	return NULL;
}

static void try_ranks(struct memory_request *request, const struct memory_group groups[2], const json_t *report)
{
	for (size_t i = 0; !groups[1].count && i < groups[0].count; i++)
		memory_try_run(&request->trial, groups[0].runs[i]);
	FOR_EACH_MEMBER(rank, phases, json_object_get(report, "rank_comparisons")) {
		int64_t number = strtoll(rank, NULL, 10);
		struct memory_run *const runs[2] = { memory_group_find(&groups[0], number),
						     memory_group_find(&groups[1], number) };
		struct memory_span spans[2] = { 0 };
		struct tcgd_error *error = find_spans(request, runs, spans);
		if (!error)
			memory_try_phases(&request->trial, spans[0], spans[1], phases);
		tcgd_error_free(error);
	}
}

struct tcgd_error *ask_group(struct memory_request *request, json_t **report)
{
	const struct memory_options *options = &request->options;
	struct memory_group groups[2] = { 0 };
	bool compares = request->file_count == 2;
	default_candidate_labels(request);
	if (!compares && (request->labels[LABEL_CANDIDATE_FROM] || request->labels[LABEL_CANDIDATE_TO] ||
			  options->map_count || options->stacks || options->events || options->lifetimes))
		return tcgd_error_new("points, maps and attribution are for comparing two groups");
	struct tcgd_error *error = request_open_group(request, 0, &groups[0])
					   ?: compares ? request_open_group(request, 1, &groups[1])
						       : NULL;
	if (!error && groups[0].path)
		error = compares ? memory_group_phases(groups, request->labels, options, report)
				 : memory_group_summary(groups, report);
	if (!error && request->trial.cond)
		try_ranks(request, groups, *report);
	free(groups[0].runs);
	free(groups[1].runs);
	return error;
}

struct tcgd_error *do_memory(struct session *session, const struct call *call)
{
	static const struct question {
		const char *command;
		memory_question *ask;
	} questions[] = { { "memory summary", ask_summary },     { "memory timeline", ask_timeline },
			  { "memory lifetimes", ask_lifetimes }, { "memory compare", ask_comparison },
			  { "memory phases", ask_phases },       { "memory group", ask_group } };
	const struct question *question = questions;
	while (strcmp(question->command, call->command->name) != 0)
		question++;
	AUTO_REQUEST(request);
	json_auto_t *report = NULL;
	char path[PATH_MAX];
	struct tcgd_error *error = request_from_call(&request, session, call);
	if (!error && request.output)
		error = parse_path(request.output, path) ?: report_folder_check(path, request.overwrite, "--force");
	if (error || session->dry || (error = question->ask(&request, &report)) || !report)
		return error;
	/* Streams never pair across runs, so their rows say little. */
	if (!call_option(call, "--depth") &&
	    (question->ask == ask_phases || json_is_false(json_object_get(report, "lifecycle_available"))))
		request.view.depth = TREE_POOL;
	return request_show(&request, report, report_memory);
}
