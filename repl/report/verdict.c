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

/** How much was scanned. */
static struct label extent_label(const json_t *coverage)
{
	if (tcgd_json_get_int(coverage, "observations"))
		return label_of("%s of %s in %s", count_at(coverage, "observations", "observation").text,
				count_at(coverage, "probes", "probe").text, count_at(coverage, "steps", "step").text);
	if (tcgd_json_get_int(coverage, "operations") > 0 && !json_array_size(json_object_get(coverage, "not_covered")))
		return label_of("%s outside modules", count_at(coverage, "operations", "operation").text);
	return label_of("no tensor was scanned");
}

void report_coverage(const struct output *output, const json_t *coverage)
{
	say_in(output, STYLE_STRONG, "%s", extent_label(coverage).text);
	FOR_EACH_ITEM(i, gap, json_object_get(coverage, "not_covered"))
		say_gap(output, gap, true);
}

void report_verdict(const struct output *output, const json_t *report)
{
	const json_t *coverage = json_object_get(report, "coverage"), *program = json_object_get(report, "program");
	int64_t status = tcgd_json_get_int(program, "exit_status"), signal = tcgd_json_get_int(program, "signal");
	say_in(output, tcgd_json_is(report, "verdict", "clean") ? STYLE_GOOD : STYLE_BAD, "tcgd: %s (%s)",
	       tcgd_json_get_text(report, "verdict"), extent_label(coverage).text);
	if (signal > 0)
		say(output, "  The program got signal %jd (%s).", (intmax_t)signal, strsignal((int)signal));
	else if (status > 0)
		say(output, "  The program exited with status %jd.", (intmax_t)status);
	report_sentences(output, "  Error: ", json_object_get(report, "errors"));
	report_sentences(output, "  Doubt: ", json_object_get(report, "doubts"));
	report_sentences(output, "  Note: ", json_object_get(report, "notes"));
	FOR_EACH_ITEM(i, gap, json_object_get(coverage, "not_covered"))
		say_gap(output, gap, false);
}
