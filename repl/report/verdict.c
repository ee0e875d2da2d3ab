/* The verdict and the coverage as text. */
#include <string.h>

#include "repl/report/format.h"
#include "repl/report/report.h"

#define NAMES_SHOWN 3

void report_sentences(const struct output *output, const char *label, const json_t *sentences)
{
	FOR_EACH_ITEM(i, sentence, sentences)
		if (json_is_string(sentence))
			say(output, "%s%s", label, json_string_value(sentence));
}

static void say_gap(const struct output *output, const json_t *gap, bool all)
{
	const json_t *names = json_object_get(gap, "names");
	size_t count = json_array_size(names);
	AUTO_LINE line = { 0 };
	line_add(&line, "  Not covered (%jd): %s", (intmax_t)tcgd_json_get_int(gap, "count"),
		 tcgd_json_get_text(gap, "detail"));
	for (size_t i = 0; !all && i < count && i < NAMES_SHOWN; i++) {
		line_add(&line, i ? ", " : ": ");
		const json_t *name = json_array_get(names, i);
		if (json_is_string(name) && !json_string_length(name))
			line_add(&line, "the root module");
		else
			add_value(&line, name, 0);
	}
	if (!all && count > NAMES_SHOWN)
		line_add(&line, " and %zu more", count - NAMES_SHOWN);
	line_say(&line, output, STYLE_PLAIN);
	report_sentences(output, "    ", all ? names : NULL);
}

static void add_extent(struct line *line, const json_t *coverage)
{
	if (!tcgd_json_get_int(coverage, "observations") && tcgd_json_get_int(coverage, "operations") > 0 &&
	    !json_array_size(json_object_get(coverage, "not_covered"))) {
		add_count(line, tcgd_json_get_int(coverage, "operations"), "operation");
		line_add(line, " outside modules");
		return;
	}
	if (!tcgd_json_get_int(coverage, "observations")) {
		line_add(line, "no tensor was scanned");
		return;
	}
	add_count(line, tcgd_json_get_int(coverage, "observations"), "observation");
	line_add(line, " of ");
	add_count(line, tcgd_json_get_int(coverage, "probes"), "probe");
	line_add(line, " in ");
	add_count(line, tcgd_json_get_int(coverage, "steps"), "step");
}

static void say_gaps(const struct output *output, const json_t *coverage, bool all)
{
	FOR_EACH_ITEM(i, gap, json_object_get(coverage, "not_covered"))
		say_gap(output, gap, all);
}

void report_coverage(const struct output *output, const json_t *coverage)
{
	AUTO_LINE line = { 0 };
	add_extent(&line, coverage);
	line_say(&line, output, STYLE_STRONG);
	say_gaps(output, coverage, true);
}

void report_verdict(const struct output *output, const json_t *report)
{
	const json_t *coverage = json_object_get(report, "coverage"), *program = json_object_get(report, "program");
	int64_t status = tcgd_json_get_int(program, "exit_status"), signal = tcgd_json_get_int(program, "signal");
	AUTO_LINE line = { 0 };
	line_add(&line, "tcgd: %s (", tcgd_json_get_text(report, "verdict"));
	add_extent(&line, coverage);
	line_add(&line, ")");
	line_say(&line, output, tcgd_json_is(report, "verdict", "clean") ? STYLE_GOOD : STYLE_BAD);
	if (signal > 0)
		say(output, "  The program got signal %jd (%s).", (intmax_t)signal, strsignal((int)signal));
	else if (status > 0)
		say(output, "  The program exited with status %jd.", (intmax_t)status);
	report_sentences(output, "  Error: ", json_object_get(report, "errors"));
	report_sentences(output, "  Doubt: ", json_object_get(report, "doubts"));
	report_sentences(output, "  Note: ", json_object_get(report, "notes"));
	say_gaps(output, coverage, false);
}
