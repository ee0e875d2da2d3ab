/* `tcgd-tensor`: the command line of torch-cudagraph-debug's tensor tool, with its rules and exit statuses. */
#include <getopt.h>
#include <locale.h>
#include <string.h>

#include "repl/analysis/cudagraph_debug/compare.h"
#include "repl/commands/command.h"
#include "repl/report/cudagraph_debug/reports.h"
#include "repl/report/folder.h"

#define NOT_A_MATCH 1
#define FAILED 2

static const char usage[] =
	"Usage: tcgd-tensor summary BUNDLE\n"
	"       tcgd-tensor compare-points REFERENCE [CANDIDATE] --reference-point LABEL --candidate-point LABEL "
	"[OPTION]...\n"
	"       tcgd-tensor compare-runs REFERENCE CANDIDATE [--point-map LABEL=LABEL]... [OPTION]...\n"
	"       tcgd-tensor compare-point-series REFERENCE [CANDIDATE] --reference-point LABEL [OPTION]...\n"
	"       tcgd-tensor group-summary GROUP [--output FOLDER] [--overwrite]\n"
	"       tcgd-tensor compare-run-groups REFERENCE CANDIDATE [--point-map LABEL=LABEL]... [OPTION]...\n"
	"\n"
	"  --mode allclose|exact   how elements are tested (allclose)\n"
	"  --rtol X, --atol X      the tolerances of allclose (1e-5, 1e-8)\n"
	"  --equal-nan             let NaN match NaN\n"
	"  --promote-dtypes        compare the values of tensors whose dtypes differ\n"
	"  --ignore-layout         let strides differ\n"
	"  --only-changed          leave matches out of all but the JSON\n"
	"  --limit N               how many of the worst to list (20)\n"
	"  --output FOLDER         write the report as text, JSON, HTML and CSV\n"
	"  --overwrite             replace a report in that folder\n"
	"\n"
	"The exit status is 0 for a match, 1 for a mismatch or if it is inconclusive, and 2 for an error.\n"
	"These are torch-cudagraph-debug's commands. `tcgd compare` reads the same bundles, and says more.\n";

enum flag {
	FLAG_OUTPUT,
	FLAG_OVERWRITE,
	FLAG_MODE,
	FLAG_RTOL,
	FLAG_ATOL,
	FLAG_EQUAL_NAN,
	FLAG_PROMOTE,
	FLAG_IGNORE_LAYOUT,
	FLAG_ONLY_CHANGED,
	FLAG_LIMIT,
	FLAG_POINT_MAP,
	FLAG_REFERENCE_POINT, /* these two are required, where they are allowed */
	FLAG_CANDIDATE_POINT,
	FLAG_COUNT
};

#define UP_TO(flag) ((2U << (flag)) - 1)
#define COMPARING UP_TO(FLAG_LIMIT)

// clang-format off
static const struct option flags[FLAG_COUNT] = {
	{ "output", 1, NULL, 0 }, { "overwrite", 0, NULL, 0 }, { "mode", 1, NULL, 0 }, { "rtol", 1, NULL, 0 },
	{ "atol", 1, NULL, 0 }, { "equal-nan", 0, NULL, 0 }, { "promote-dtypes", 0, NULL, 0 },
	{ "ignore-layout", 0, NULL, 0 }, { "only-changed", 0, NULL, 0 }, { "limit", 1, NULL, 0 },
	{ "point-map", 1, NULL, 0 }, { "reference-point", 1, NULL, 0 }, { "candidate-point", 1, NULL, 0 } };
// clang-format on

struct task {
	const char *given[FLAG_COUNT]; /* "" for a flag without a value */
	struct bundle_options options;
	struct tensor_set sets[2];
	json_t *report;
};

static struct tcgd_error *compare_points(struct task *task)
{
	struct tensor_run *reference = task->sets[0].runs[0], *candidate = task->sets[1].runs[0];
	size_t first, second;
	struct tcgd_error *error;
	task->options.progress->total = 1;
	if ((error = bundle_find_point(reference, task->given[FLAG_REFERENCE_POINT], &first)) ||
	    (error = bundle_find_point(candidate, task->given[FLAG_CANDIDATE_POINT], &second)))
		return error;
	return bundle_compare_points(reference, first, candidate, second, &task->options, &task->report);
}

static struct tcgd_error *compare_runs(struct task *task)
{
	return bundle_compare_runs(task->sets[0].runs[0], task->sets[1].runs[0], &task->options, &task->report);
}

static struct tcgd_error *compare_series(struct task *task)
{
	size_t index;
	struct tcgd_error *error = bundle_find_point(task->sets[0].runs[0], task->given[FLAG_REFERENCE_POINT], &index);
	return error ? error
		     : bundle_compare_series(task->sets[0].runs[0], index, task->sets[1].runs[0], &task->options,
					     &task->report);
}

static struct tcgd_error *summarise_group(struct task *task)
{
	return (task->report = bundle_summarise_group(&task->sets[0])) ? NULL : tcgd_error_memory();
}

static struct tcgd_error *compare_groups(struct task *task)
{
	return bundle_compare_groups(&task->sets[0], &task->sets[1], &task->options, &task->report);
}

static const struct subcommand {
	const char *name;
	struct tcgd_error *(*open)(const char *path, struct tensor_set *set);
	struct tcgd_error *(*ask)(struct task *task); /* null for a summary, which has no report */
	int least, most;
	unsigned flags;
} subcommands[] = {
	{ "summary", tensor_bundle_open, NULL, 1, 1, 0 },
	{ "compare-points", tensor_bundle_open, compare_points, 1, 2,
	  COMPARING | 1U << FLAG_REFERENCE_POINT | 1U << FLAG_CANDIDATE_POINT },
	{ "compare-runs", tensor_bundle_open, compare_runs, 2, 2, UP_TO(FLAG_POINT_MAP) },
	{ "compare-point-series", tensor_bundle_open, compare_series, 1, 2, COMPARING | 1U << FLAG_REFERENCE_POINT },
	{ "group-summary", tensor_bundle_open_group, summarise_group, 1, 1, UP_TO(FLAG_OVERWRITE) },
	{ "compare-run-groups", tensor_bundle_open_group, compare_groups, 2, 2, UP_TO(FLAG_POINT_MAP) },
};

static struct tcgd_error *add_mapping(json_t *map, const char *text)
{
	size_t length = strcspn(text, "=");
	if (!length || !text[length] || !text[length + 1])
		return tcgd_error_new("--point-map takes REFERENCE=CANDIDATE, not '%s'", text);
	if (json_object_getn(map, text, length))
		return tcgd_error_new("--point-map has '%.*s' twice", (int)length, text);
	json_object_setn_new_nocheck(map, text, length, tcgd_json_text(text + length + 1));
	return NULL;
}

static struct tcgd_error *read_flags(const struct subcommand *subcommand, int argc, char **argv, struct task *task)
{
	struct option options[FLAG_COUNT + 1] = { 0 }, *next = options;
	for (int i = 0; i < FLAG_COUNT; i++)
		if (subcommand->flags & 1U << i)
			*next++ = (struct option){ flags[i].name, flags[i].has_arg, NULL, CHAR_MAX + 1 + i };
	for (int result; (result = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (result <= CHAR_MAX)
			return tcgd_error_new(result == ':' ? "%s needs a value" : "%s is no option of this command",
					      argv[optind - 1]);
		const char *value = task->given[result - CHAR_MAX - 1] = optarg ? optarg : "";
		struct tcgd_error *error =
			result - CHAR_MAX - 1 == FLAG_POINT_MAP ? add_mapping(task->options.point_map, value) : NULL;
		if (error)
			return error;
	}
	for (int i = FLAG_REFERENCE_POINT; i < FLAG_COUNT; i++)
		if ((subcommand->flags & 1U << i) && !task->given[i])
			return tcgd_error_new("%s needs --%s", subcommand->name, flags[i].name);
	if (argc - optind < subcommand->least || argc - optind > subcommand->most)
		return tcgd_error_new("%s takes %s; see `tcgd-tensor --help`", subcommand->name,
				      subcommand->most == 1    ? "one path"
				      : subcommand->least == 1 ? "one path or two"
							       : "two paths");
	return NULL;
}

static struct tcgd_error *read_options(const char *const *given, struct bundle_options *options)
{
	const char *mode = given[FLAG_MODE] ? given[FLAG_MODE] : "allclose";
	struct tcgd_error *error;
	options->exact = strcmp(mode, "exact") == 0;
	options->equal_nan = given[FLAG_EQUAL_NAN];
	options->promote = given[FLAG_PROMOTE];
	options->ignore_layout = given[FLAG_IGNORE_LAYOUT];
	if (!options->exact && strcmp(mode, "allclose") != 0)
		return tcgd_error_new("--mode is allclose or exact, not '%s'", mode);
	if ((error = parse_amount(given[FLAG_RTOL] ? given[FLAG_RTOL] : "1e-5", "--rtol", &options->rtol)) ||
	    (error = parse_amount(given[FLAG_ATOL] ? given[FLAG_ATOL] : "1e-8", "--atol", &options->atol)))
		return error;
	return parse_integer(given[FLAG_LIMIT] ? given[FLAG_LIMIT] : "20", "--limit", 1, INT64_MAX, &options->limit);
}

static struct tcgd_error *show_answer(const struct task *task)
{
	struct output output = output_to(stdout, "");
	const char *const *given = task->given;
	if (!task->report) {
		json_auto_t *inventory = bundle_inventory(task->sets[0].runs[0]);
		report_bundle_run(&output, task->sets[0].runs[0]->manifest, inventory);
		return NULL;
	}
	report_bundles(&output, task->report, given[FLAG_ONLY_CHANGED]);
	return given[FLAG_OUTPUT] ? report_bundles_folder(&output, task->report, given[FLAG_ONLY_CHANGED],
							  given[FLAG_OUTPUT], given[FLAG_OVERWRITE])
				  : NULL;
}

static struct tcgd_error *execute(int argc, char **argv, struct task *task)
{
	const struct subcommand *subcommand = NULL;
	for (size_t i = 0; argc && i < TCGD_LENGTH(subcommands); i++)
		subcommand = strcmp(subcommands[i].name, *argv) == 0 ? &subcommands[i] : subcommand;
	if (!subcommand)
		return tcgd_error_new("%s%s; `tcgd-tensor --help` lists the commands",
				      argc ? "unknown command " : "name a command", argc ? *argv : "");
	struct tcgd_error *error;
	if ((error = read_flags(subcommand, argc, argv, task)) || (error = read_options(task->given, &task->options)) ||
	    (task->given[FLAG_OUTPUT] &&
	     (error = report_folder_check(task->given[FLAG_OUTPUT], task->given[FLAG_OVERWRITE], "--overwrite"))) ||
	    (error = subcommand->open(argv[optind], &task->sets[0])) ||
	    (subcommand->most > 1 && (error = subcommand->open(argv[argc - 1], &task->sets[1]))))
		return error;
	for (size_t i = 0; i < task->sets[1].count; i++)
		task->options.progress->total += (double)task->sets[1].runs[i]->head_count;
	error = subcommand->ask ? subcommand->ask(task) : NULL;
	progress_end(task->options.progress);
	if (error || (error = show_answer(task)))
		return error;
	return ferror(stdout) ? tcgd_error_new("cannot write to standard output") : NULL;
}

int main(int argc, char **argv)
{
	setlocale(LC_CTYPE, "");
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			return fputs(usage, stdout) < 0 ? FAILED : 0;
	json_auto_t *map = json_object();
	struct progress progress = progress_on(stderr, "Comparing");
	struct task task = { .options = { .point_map = map, .progress = &progress } };
	struct tcgd_error *error = execute(argc - 1, argv + 1, &task);
	int status = error ? FAILED : bundle_severity(task.report) ? NOT_A_MATCH : 0;
	struct output output = output_to(stderr, "");
	if (error)
		say(&output, "tcgd-tensor: error: %s", tcgd_error_message(error));
	tcgd_error_free(error);
	json_decref(task.report);
	tensor_set_clear(&task.sets[0]);
	tensor_set_clear(&task.sets[1]);
	return status;
}
