/* `compare` and `report`. */
#include "repl/commands/tensor/compare.h"

#include <string.h>

#include "repl/analysis/tensor/survey.h"
#include "repl/analysis/tensor/verdict.h"
#include "repl/formats/tensor/renaming.h"
#include "repl/formats/whole_file.h"
#include "repl/report/csv.h"
#include "repl/report/tensor/tensors.h"

/** A question that gives a row for each tensor and then an answer, and the ways to show those. */
struct question {
	struct tcgd_error *(*ask)(const struct question *question, const struct row_sink *sink);
	const struct column *columns;
	void (*text)(const struct output *output, const json_t *answer);
	void (*page)(FILE *file, const json_t *answer);
	const struct compare_request *request;
	json_t **answer;
};

struct table {
	struct csv csv;
	const struct column *columns;
};

static void put_row(void *context, const json_t *row)
{
	struct table *table = context;
	for (const struct column *column = table->columns; column->key; column++)
		csv_value(&table->csv, json_object_get(row, column->key));
	csv_end_row(&table->csv);
}

static struct tcgd_error *fill_table(FILE *file, const void *argument)
{
	const struct question *question = argument;
	struct table table = { { .file = file }, question->columns };
	csv_table(&table.csv, NULL, table.columns);
	return question->ask(question, &(struct row_sink){ put_row, &table });
}

static struct tcgd_error *fill_page(FILE *file, const void *argument)
{
	const struct question *question = argument;
	question->page(file, *question->answer);
	return NULL;
}

static struct tcgd_error *check_outputs(const struct call *call, const char *csv, const char *html)
{
	if (csv && html && strcmp(csv, html) == 0)
		return tcgd_error_new("--csv and --html need a file each");
	struct tcgd_error *error = csv ? whole_file_check(csv, call_option(call, "--force")) : NULL;
	return error || !html ? error : whole_file_check(html, call_option(call, "--force"));
}

static struct tcgd_error *answer(struct session *session, const struct call *call, const struct question *question)
{
	char buffers[2][PATH_MAX];
	const char *csv = typed_path(call_option(call, "--csv"), buffers[0]);
	const char *html = typed_path(call_option(call, "--html"), buffers[1]);
	struct tcgd_error *error = check_outputs(call, csv, html);
	if (error || session->dry)
		return error;
	error = csv ? whole_file_write(csv, fill_table, question) : question->ask(question, &(struct row_sink){ 0 });
	progress_end(question->request->progress);
	if (error || (html && (error = whole_file_write(html, fill_page, question))))
		return error;
	json_object_del(*question->answer, "map");
	json_object_del(*question->answer, "profile");
	struct stop stop = { .json = json_object_get(*question->answer, "stop") };
	if (json_is_object(stop.json) && call_option(call, "--json"))
		json_object_set_new(*question->answer, "stop", verdict_public_stop(&stop));
	error = show(session, call, *question->answer, question->text);
	if (csv && !call_option(call, "--json"))
		say(&session->out, "Wrote %s", csv);
	if (html && !call_option(call, "--json"))
		say(&session->out, "Wrote %s", html);
	return error;
}

static struct tcgd_error *ask_comparison(const struct question *question, const struct row_sink *sink)
{
	struct compare_request request = *question->request;
	request.sink = *sink;
	return compare_sets(&request, question->answer);
}

struct tcgd_error *do_compare(struct session *session, const struct call *call)
{
	const char *steps = call_option(call, "--steps"), *points = call_option(call, "--points"),
		   *names = call_option(call, "--names");
	char pattern[TCGD_PATTERN_SIZE], paths[3][PATH_MAX];
	json_auto_t *point_rules = NULL, *name_rules = NULL, *result = NULL;
	struct progress progress = progress_on(session->err.file, "Comparing");
	struct compare_request request = { .reference = typed_path(call->words[0], paths[0]),
					   .candidate = typed_path(call->words[1], paths[1]),
					   .noise = typed_path(call_option(call, "--noise"), paths[2]),
					   .pattern = pattern,
					   .limits.rounding = call_option(call, "--rounding"),
					   .promote = call_option(call, "--promote") || call_option(call, "--rounding"),
					   .strict = call_option(call, "--strict"),
					   .end_step = INT64_MAX,
					   .progress = &progress };
	struct tcgd_error *error;
	if ((error = parse_pattern(call_word(call, 2), pattern, NULL)) ||
	    (error = parse_tolerances(call, &request.limits.rel_l2, &request.limits.rtol, &request.limits.atol)) ||
	    (steps && (error = parse_steps(steps, &request.first_step, &request.end_step))) ||
	    (points && (error = renaming_parse(points, "--points", &point_rules))) ||
	    (names && (error = renaming_parse(names, "--names", &name_rules))))
		return error;
	if (request.noise &&
	    (is_same_file(request.noise, request.reference) || is_same_file(request.noise, request.candidate)))
		return tcgd_error_new("--noise needs a third run, which is healthy");
	request.points = point_rules;
	request.names = name_rules;
	error = answer(session, call,
		       &(struct question){ ask_comparison, comparison_columns, report_tensor_comparison,
					   html_comparison, &request, &result });
	session->mismatched |= tcgd_json_is(result, "result", "mismatch");
	session->undecided |= tcgd_json_is(result, "result", "inconclusive");
	return error;
}

static struct tcgd_error *ask_survey(const struct question *question, const struct row_sink *sink)
{
	return survey_set(question->request->candidate, sink, question->request->progress, question->answer);
}

struct tcgd_error *do_report(struct session *session, const struct call *call)
{
	json_auto_t *result = NULL;
	struct progress progress = progress_on(session->err.file, "Reading");
	char path[PATH_MAX];
	struct compare_request request = { .candidate = typed_path(call->words[0], path), .progress = &progress };
	return answer(session, call,
		      &(struct question){ ask_survey, survey_columns, report_survey, html_survey, &request, &result });
}
