/* `tcgd-memory`: the command line of torch-cudagraph-debug's memory tool, over tcgd's analyses. */
#include <getopt.h>
#include <locale.h>
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/memory/request.h"
#include "repl/report/cudagraph_debug/reports.h"

#define LIFETIME_STACK_DEPTH 4

static const char usage[] =
	"Usage: tcgd-memory summary BUNDLE\n"
	"       tcgd-memory timeline BUNDLE [ATTRIBUTION] [--depth LEVEL]\n"
	"       tcgd-memory allocation-lifetimes BUNDLE [--active-at POINT | --born-between START END]\n"
	"                   [--through POINT] [--stack-depth N] [--limit N] [OUTPUT]\n"
	"       tcgd-memory compare-points REFERENCE [CANDIDATE] --reference-point POINT --candidate-point POINT\n"
	"                   [MAPS] [ATTRIBUTION] [--depth LEVEL]\n"
	"       tcgd-memory compare-phases BASELINE CANDIDATE PHASES [MAPS] [ATTRIBUTION]\n"
	"       tcgd-memory group-summary GROUP [OUTPUT]\n"
	"       tcgd-memory compare-run-group-phases BASELINE CANDIDATE PHASES [MAPS] [ATTRIBUTION]\n"
	"\n"
	"OUTPUT       --output FOLDER, --overwrite\n"
	"ATTRIBUTION  --stacks, --events, --lifetimes, --stack-depth N, --limit N, --only-changed, OUTPUT\n"
	"PHASES       --baseline-start, --baseline-end, --candidate-start and --candidate-end, each with a POINT\n"
	"MAPS         --pool-map 0:0,1=0:0,4 and --device-map 0=1, repeated; between groups, each after RANK@\n"
	"LEVEL        device, pool or stream\n"
	"\n"
	"These are torch-cudagraph-debug's commands. `tcgd help memory` lists tcgd's own, which do more.\n";

enum family {
	OUTPUT = 1,
	LISTS = 2,
	CHANGES = 4,
	DEPTH = 8,
	SELECTION = 16,
	MAPS = 32,
	POINTS = 64, /* these two are required */
	PHASES = 128,
	RANKED = 256,
	ATTRIBUTION = OUTPUT | LISTS | CHANGES
};

static const struct flag {
	const char *name, *ours;
	bool has_value;
	unsigned family;
} flags[] = {
	{ "output", "--output", true, OUTPUT },
	{ "overwrite", "--force", false, OUTPUT },
	{ "stack-depth", "--stack-depth", true, LISTS },
	{ "limit", "--limit", true, LISTS },
	{ "stacks", "--stacks", false, CHANGES },
	{ "events", "--events", false, CHANGES },
	{ "lifetimes", "--lifetimes", false, CHANGES },
	{ "only-changed", "--only-changed", false, CHANGES },
	{ "depth", "--depth", true, DEPTH },
	{ "active-at", "--active-at", true, SELECTION },
	{ "born-between", "--from", true, SELECTION },
	{ "through", "--to", true, SELECTION },
	{ "pool-map", "--pool-map", true, MAPS },
	{ "device-map", "--device-map", true, MAPS },
	{ "reference-point", "--from", true, POINTS },
	{ "candidate-point", "--to", true, POINTS },
	{ "baseline-start", "--from", true, PHASES },
	{ "baseline-end", "--to", true, PHASES },
	{ "candidate-start", "--candidate-from", true, PHASES },
	{ "candidate-end", "--candidate-to", true, PHASES },
};

static struct tcgd_error *list_points(struct memory_request *request, json_t **report)
{
	struct memory_run *run;
	struct tcgd_error *error = request_open(request, 0, 1, &run);
	*report = error ? NULL : memory_list_points(run, &request->options);
	return error;
}

static const struct subcommand {
	const char *name;
	memory_question *ask;
	size_t least, most;
	unsigned families;
} subcommands[] = {
	{ "summary", list_points, 1, 1, 0 },
	{ "timeline", ask_timeline, 1, 1, ATTRIBUTION | DEPTH },
	{ "allocation-lifetimes", ask_lifetimes, 1, 1, OUTPUT | LISTS | SELECTION },
	{ "compare-points", ask_comparison, 1, 2, ATTRIBUTION | DEPTH | MAPS | POINTS },
	{ "compare-phases", ask_phases, 2, 2, ATTRIBUTION | MAPS | PHASES },
	{ "group-summary", ask_group, 1, 1, OUTPUT },
	{ "compare-run-group-phases", ask_group, 2, 2, ATTRIBUTION | MAPS | PHASES | RANKED },
};

static struct tcgd_error *parse_flags(const struct subcommand *subcommand, int argc, char **argv,
				      struct memory_request *request)
{
	struct option options[TCGD_LENGTH(flags) + 1] = { 0 }, *next = options;
	bool given[TCGD_LENGTH(flags)] = { 0 };
	for (size_t i = 0; i < TCGD_LENGTH(flags); i++)
		if (flags[i].family & subcommand->families)
			*next++ = (struct option){ flags[i].name, flags[i].has_value, NULL, CHAR_MAX + 1 + (int)i };
	for (int result; (result = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
		if (result <= CHAR_MAX)
			return tcgd_error_new(result == ':' ? "%s needs a value" : "%s is no option of this command",
					      argv[optind - 1]);
		const struct flag *flag = &flags[result - CHAR_MAX - 1];
		given[flag - flags] = true;
		struct tcgd_error *error = request_set(request, flag->ours, optarg);
		if (!error && strcmp(flag->name, "born-between") == 0)
			error = optind < argc && strncmp(argv[optind], "--", 2) != 0
					? request_set(request, "--born-by", argv[optind++])
					: tcgd_error_new("--born-between needs two points");
		if (error)
			return error;
	}
	for (size_t i = 0; i < TCGD_LENGTH(flags); i++)
		if ((flags[i].family & subcommand->families & (POINTS | PHASES)) && !given[i])
			return tcgd_error_new("%s needs --%s", subcommand->name, flags[i].name);
	for (size_t i = 0; i < request->options.map_count; i++)
		if ((request->options.maps[i].rank == MEMORY_ANY) != !(subcommand->families & RANKED))
			return tcgd_error_new("a map starts with RANK@ between groups, and only there");
	request->files = argv + optind;
	request->file_count = argc - optind;
	if (request->file_count < subcommand->least || request->file_count > subcommand->most)
		return tcgd_error_new("%s takes %s; see `tcgd-memory --help`", subcommand->name,
				      subcommand->most == 1    ? "one path"
				      : subcommand->least == 1 ? "one path or two"
							       : "two paths");
	return NULL;
}

static struct tcgd_error *execute(int argc, char **argv)
{
	const struct subcommand *subcommand = subcommands;
	while (argc && subcommand < subcommands + TCGD_LENGTH(subcommands) && strcmp(subcommand->name, *argv) != 0)
		subcommand++;
	if (!argc || subcommand == subcommands + TCGD_LENGTH(subcommands))
		return tcgd_error_new("%s%s; `tcgd-memory --help` lists the commands",
				      argc ? "unknown command " : "name a command", argc ? *argv : "");
	AUTO_REQUEST(request);
	json_auto_t *report = NULL;
	request.options.strict = true;
	if (subcommand->ask == ask_lifetimes)
		request.view.stack_depth = request.options.stack_depth = LIFETIME_STACK_DEPTH;
	struct tcgd_error *error = parse_flags(subcommand, argc, argv, &request);
	if (error ||
	    (request.output && (error = report_folder_check(request.output, request.overwrite, "--overwrite"))) ||
	    (error = subcommand->ask(&request, &report)))
		return error;
	struct output output = output_to(stdout, "");
	struct page page = { &output, NULL, request.view };
	(subcommand->ask == list_points ? report_plain_summary : report_memory)(&page, report);
	error = request.output ? report_folder_write(&page, report, request.output, request.overwrite) : NULL;
	return !error && ferror(stdout) ? tcgd_error_new("cannot write to standard output") : error;
}

int main(int argc, char **argv)
{
	setlocale(LC_CTYPE, "");
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			return fputs(usage, stdout) < 0 ? VERDICT_ERROR : 0;
	struct tcgd_error *error = execute(argc - 1, argv + 1);
	if (!error)
		return 0;
	struct output output = output_to(stderr, "");
	say(&output, "tcgd-memory: error: %s", tcgd_error_message(error));
	tcgd_error_free(error);
	return VERDICT_ERROR;
}
