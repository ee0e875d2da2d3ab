/* Runs in words, and what the history commands print. */
#include "repl/report/format.h"
#include "repl/report/history/history.h"

static void add_distance(struct line *line, const char *label, const json_t *distance)
{
	if (!distance || json_is_null(distance))
		return;
	line_add(line, ", %s ", label);
	add_value(line, distance, 2);
}

static void add_first(struct line *line, const json_t *first)
{
	line_add(line, ": %s", tcgd_json_get_text(first, "reason"));
	if (*tcgd_json_get_text(first, "probe"))
		line_add(line, " at %s", tcgd_json_get_text(first, "probe"));
	if (tcgd_json_get_int(first, "step") >= 0)
		line_add(line, ", step %jd", (intmax_t)tcgd_json_get_int(first, "step"));
	if (tcgd_json_get_int(first, "rank") > 0)
		line_add(line, ", rank %jd", (intmax_t)tcgd_json_get_int(first, "rank"));
	add_distance(line, "relative L2", json_object_get(first, "rel_l2"));
	if (*tcgd_json_get_text(first, "culprit"))
		line_add(line, ", culprit %s", tcgd_json_get_text(first, "culprit"));
}

static void add_verdict(struct line *line, const json_t *result)
{
	line_add(line, "%s", tcgd_json_get_text(result, "verdict"));
	if (json_is_object(json_object_get(result, "first"))) {
		add_first(line, json_object_get(result, "first"));
		return;
	}
	if (tcgd_json_get_int(result, "steps") >= 0)
		line_add(line, " after %s", count_at(result, "steps", "step").text);
	if (tcgd_json_get_int(result, "exit_status") > 0)
		line_add(line, ", exit status %jd", (intmax_t)tcgd_json_get_int(result, "exit_status"));
	if (tcgd_json_get_int(result, "signal") > 0)
		line_add(line, ", signal %jd", (intmax_t)tcgd_json_get_int(result, "signal"));
	add_distance(line, "worst relative L2", json_object_get(result, "worst_rel_l2"));
}

static void add_benchmark(struct line *line, const json_t *record, const json_t *result)
{
	const json_t *figures = json_object_get(result, "figures");
	size_t missing = 0, short_of_target = 0;
	FOR_EACH_ITEM(i, figure, figures) {
		missing += !json_is_number(json_object_get(figure, "ratio"));
		short_of_target += json_is_false(json_object_get(figure, "target_met"));
	}
	const char *noun = tcgd_json_is(result, "device", "gpu") ? "GPU figure" : "CPU figure";
	line_add(line, "%s", count_label((int64_t)json_array_size(figures), noun).text);
	if (missing)
		line_add(line, ", %zu missing", missing);
	FOR_EACH_ITEM(i, item, json_object_get(result, "failed")) {
		line_add(line, ", ");
		add_value(line, item, 6);
		line_add(line, " failed");
	}
	if (!tcgd_json_is(record, "outcome", "passed") || !tcgd_json_get_bool(record, "performance_valid"))
		line_add(line, ", not compared");
	else if (short_of_target)
		line_add(line, ", %zu short of target", short_of_target);
}

void add_run_summary(struct line *line, const json_t *record)
{
	const json_t *status = json_object_get(record, "status"), *results = json_object_get(record, "results");
	json_int_t code = json_integer_value(json_object_get(status, "exit_code"));
	bool tells_status = code || !json_array_size(results);
	if (tells_status)
		line_add(line, "exit code %jd in %s%s", (intmax_t)code, tcgd_json_get_text(status, "phase"),
			 json_array_size(results) ? "" : ", no report");
	FOR_EACH_ITEM(i, result, results) {
		line_add(line, "%s", i || tells_status ? "; " : "");
		if (tcgd_json_is(result, "kind", "benchmark"))
			add_benchmark(line, record, result);
		else
			add_verdict(line, result);
	}
}

enum style style_of_outcome(const json_t *record)
{
	return tcgd_json_is(record, "outcome", "passed")   ? STYLE_GOOD
	       : tcgd_json_is(record, "outcome", "failed") ? STYLE_BAD
							   : STYLE_PLAIN;
}

void report_archived(const struct output *output, const json_t *answer)
{
	const json_t *record = json_object_get(answer, "record");
	AUTO_LINE line = { 0 };
	add_run_summary(&line, record);
	say(output, "%s %s: %s (%s)", tcgd_json_get_bool(answer, "added") ? "Archived" : "Already archived",
	    tcgd_json_get_text(record, "run_id"), tcgd_json_get_text(record, "outcome"), line_text(&line));
}

void report_rendered(const struct output *output, const json_t *answer)
{
	say(output, "Wrote %s, with %s", short_path(tcgd_json_get_text(answer, "page")),
	    count_at(answer, "runs", "run").text);
}

void report_synced(const struct output *output, const json_t *answer)
{
	say(output, "Found %s and uploaded %zu, in %s", count_at(answer, "found", "record").text,
	    json_array_size(json_object_get(answer, "uploaded")), count_at(answer, "archives", "archive").text);
	report_rendered(output, answer);
}
