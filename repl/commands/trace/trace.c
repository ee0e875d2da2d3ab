/* The commands for profiler traces: each reads files, asks one analysis and gives its answer in one form. */
#include "repl/commands/trace/trace.h"

#include "repl/analysis/trace/analyses.h"
#include "repl/formats/inputs.h"
#include "repl/formats/whole_file.h"
#include "repl/report/trace/trace.h"

#define SUMMARY_ROWS 5
#define TEXT_ROWS 20
#define PAGE_ROWS 200

static const struct analysis {
	const char *command;
	const struct trace_view *view;
	rank_analysis *of_rank;
	void (*of_job)(struct study *study);
} analyses[] = {
	{ "trace summary", &summary_view, NULL, analyse_summary },
	{ "trace validate", &validity_view, analyse_validity, NULL },
	{ "trace events", &events_view, analyse_events, NULL },
	{ "trace temporal", &temporal_view, analyse_temporal, NULL },
	{ "trace kernels", &kernels_view, analyse_kernels, NULL },
	{ "trace annotations", &annotations_view, analyse_annotations, NULL },
	{ "trace idle", &idle_view, analyse_idle, NULL },
	{ "trace overlap", &overlap_view, analyse_overlap, NULL },
	{ "trace launches", &launches_view, analyse_launches, NULL },
	{ "trace queue", &queue_view, analyse_queue, NULL },
	{ "trace bandwidth", &bandwidth_view, analyse_bandwidth, NULL },
	{ "trace graphs", &graphs_view, analyse_graphs, NULL },
	{ "trace stacks", &stacks_view, analyse_stacks, NULL },
	{ "trace sequences", &sequences_view, analyse_sequences, NULL },
	{ "trace stragglers", &stragglers_view, NULL, analyse_stragglers },
	{ "trace counters", &counters_view, analyse_counters, NULL },
	{ "trace collectives", &collectives_view, analyse_collectives, NULL },
	{ "trace memory", &memory_timeline_view, analyse_memory, NULL },
	{ "trace critical-path", &critical_path_view, analyse_critical_path, NULL },
	{ "trace diff", &diff_view, NULL, NULL },
};

/** A call, understood. */
struct task {
	const struct call *call;
	const struct analysis *analysis;
	const struct output *output;
	const struct trace_table *table; /* the one that --table names */
	json_t *csv_keys;                /* once they have been written */
	struct question question;
	struct study study;
	json_t *paths; /* owns the texts of the paths below */
	char *files[MAX_WORDS];
	const char *page, *overlay;
};

static void task_clear(struct task *task)
{
	study_clear(&task->study);
	question_clear(&task->question);
	json_decref(task->paths);
	json_decref(task->csv_keys);
}

/** A relative path stays so, since messages show it. */
static struct tcgd_error *take_path(struct task *task, const char *word, const char **path)
{
	char whole[PATH_MAX];
	struct tcgd_error *error = word ? parse_path(word, whole) : NULL;
	if (error || !word)
		return error;
	json_t *kept = json_string_nocheck(*word == '~' ? whole : word);
	json_array_append_new(task->paths, kept);
	*path = json_string_value(kept);
	return NULL;
}

static struct tcgd_error *take_input(struct task *task, const char *word, const char **path)
{
	struct tcgd_error *error = take_path(task, word, path);
	if (*path)
		inputs_add(*path);
	return error;
}

static struct tcgd_error *take_output(struct task *task, const char *option, const char **path)
{
	struct tcgd_error *error = take_path(task, call_option(task->call, option), path);
	return error || !*path ? error : whole_file_check(*path, call_option(task->call, "--force"));
}

static struct tcgd_error *take_paths(struct task *task)
{
	const struct call *call = task->call;
	struct question *question = &task->question;
	struct tcgd_error *error;
	for (int i = 0; i < call->count; i++)
		if ((error = take_input(task, call->words[i], (const char **)&task->files[i])))
			return error;
	if ((error = take_input(task, call_option(call, "--execution-trace"), &question->execution_trace)) ||
	    (error = take_input(task, call_option(call, "--restore"), &question->restore)) ||
	    (error = take_output(task, "--save", &question->save)) ||
	    (error = take_output(task, "--html", &task->page)))
		return error;
	return take_output(task, "--overlay", &task->overlay);
}

static struct tcgd_error *choose_table(struct task *task)
{
	const char *key = call_option(task->call, "--table");
	AUTO_LINE keys = { 0 };
	for (const struct trace_table *table = task->analysis->view->tables; table->key; table++) {
		line_add(&keys, "%s%s", keys.length ? ", " : "", table->key);
		if (key && strcmp(key, table->key) == 0)
			task->table = table;
		if (task->table == table || (task->page && table->lines))
			task->question.table = table->key;
	}
	return key && !task->table ? tcgd_error_new("--table takes one of %s, not '%s'", line_text(&keys), key) : NULL;
}

static struct tcgd_error *choose_form(struct task *task)
{
	const struct call *call = task->call;
	const char *folded = call_option(call, "--folded");
	bool is_data = folded || call_option(call, "--csv") || call_option(call, "--json");
	int64_t rows = is_data                                 ? INT64_MAX
		       : task->page                            ? PAGE_ROWS
		       : task->analysis->view == &summary_view ? SUMMARY_ROWS
							       : TEXT_ROWS;
	if (!!folded + !!call_option(call, "--csv") + !!call_option(call, "--json") > 1)
		return tcgd_error_new("give only one of --json, --csv%s", folded ? " and --folded" : "");
	struct tcgd_error *error = parse_word(folded, "--folded", WORDS("host", "device"), &(int){ 0 })
					   ?: parse_count(call, "--limit", INT32_MAX, &rows);
	task->question.limit = (size_t)rows;
	task->question.wants_overlay = task->overlay;
	return error;
}

/** Unless it is told otherwise, HolisticTraceAnalysis compares the first step of the lowest rank. */
static void compare(struct task *task)
{
	struct question question = task->question;
	struct range first = { .is_place = true };
	TCGD_CLEANUP(study_clear) struct study candidate = { 0 };
	question.keep_everything = true;
	if (question.hta && !question.filter.ranks.count)
		question.filter.ranks = (struct choice){ &first, 1 };
	if (question.hta && !question.filter.steps.count)
		question.filter.steps = (struct choice){ &first, 1 };
	study_open(&task->study, &question, &task->files[0], 1);
	if (!task->study.error)
		study_open(&candidate, &question, &task->files[1], 1);
	study_fail(&task->study, candidate.error);
	candidate.error = NULL;
	if (!task->study.error)
		analyse_diff(&task->study, &candidate);
	task->study.question = &task->question;
}

static struct tcgd_error *check_traces(const struct task *task)
{
	static const char *const options[] = { "--overlay", "--save", "--restore", "--execution-trace" };
	const struct trace_set *set = &task->study.set;
	for (size_t i = 0; i < TCGD_LENGTH(options); i++)
		if (set->count > 1 && call_option(task->call, options[i]))
			return tcgd_error_new("%s is for one rank, and there are %zu: choose with --rank", options[i],
					      set->count);
	FOR_EACH_TRACE(trace, set)
		if (trace->is_timeline && task->analysis->view != &memory_timeline_view)
			return tcgd_error_new("%s is a memory timeline, not a trace: `trace memory` reads it",
					      trace->path);
	return NULL;
}

static const struct trace_table *csv_table_of(const struct task *task)
{
	const struct trace_table *table = task->analysis->view->tables;
	while (!(table->flags & TABLE_MAIN))
		table++;
	return task->table ? task->table : table;
}

/** Write an answer's rows, which may be only a batch of them. */
static void write_csv(void *context, const json_t *answer, size_t limit)
{
	struct task *task = context;
	if (!task->csv_keys) {
		json_auto_t *specimen = task->analysis->view == &events_view ? events_specimen(&task->study) : NULL;
		task->csv_keys =
			report_trace_csv_head(task->output, specimen ? specimen : answer, csv_table_of(task), limit);
	}
	report_trace_csv_rows(task->output, answer, csv_table_of(task), limit, task->csv_keys);
}

/** A table with a row for each event would take many times the trace's memory. Only a page needs it whole. */
static struct outlet outlet_of(struct task *task)
{
	const struct trace_table *table = csv_table_of(task);
	bool is_long = table->flags & TABLE_ON_REQUEST || task->analysis->view == &events_view;
	return is_long && call_option(task->call, "--csv") && !task->page
		       ? (struct outlet){ table->key, write_csv, task }
		       : (struct outlet){ 0 };
}

static void analyse(struct task *task)
{
	struct study *study = &task->study;
	study_open(study, &task->question, task->files, (size_t)task->call->count);
	study->outlet = outlet_of(task);
	if (!study->error)
		study_fail(study, check_traces(task));
	if (!study->error && task->analysis->of_rank)
		study_each_rank(study, task->analysis->of_rank);
	else if (!study->error)
		task->analysis->of_job(study);
}

static struct tcgd_error *fill_page(FILE *file, const void *argument)
{
	const struct task *task = argument;
	size_t limit = task->question.limit > INT32_MAX ? PAGE_ROWS : task->question.limit;
	report_trace_html(file, task->study.answer, task->analysis->view, task->call->line, limit);
	return NULL;
}

static struct tcgd_error *write_files(const struct session *session, struct task *task)
{
	const char *const paths[] = { task->question.save, task->overlay, task->page };
	struct tcgd_error *error;
	if ((task->overlay && (error = trace_write(task->study.set.traces, &task->study.overlay, task->overlay))) ||
	    (task->page && (error = whole_file_write(task->page, fill_page, task))))
		return error;
	for (size_t i = 0; i < TCGD_LENGTH(paths); i++)
		if (paths[i])
			say(&session->err, "Wrote %s", paths[i]);
	return NULL;
}

static void print(const struct session *session, struct task *task)
{
	const struct trace_view *view = task->analysis->view;
	const char *folded = call_option(task->call, "--folded");
	json_t *answer = task->study.answer;
	if (folded)
		report_folded_stacks(&session->out, answer, *folded == 'd');
	else if (call_option(task->call, "--csv"))
		write_csv(task, answer, task->question.limit);
	else if (call_option(task->call, "--json"))
		report_trace_json(&session->out, answer, view, task->question.limit);
	else if (!task->page)
		report_trace(&session->out, answer, view, task->table, task->question.limit);
}

static struct tcgd_error *answer(struct session *session, struct task *task)
{
	(task->analysis->view == &diff_view ? compare : analyse)(task);
	FOR_EACH_ITEM(i, warning, task->study.set.warnings)
		say(&session->err, "tcgd: warning: %s", json_string_value(warning));
	struct tcgd_error *error = task->study.error ? task->study.error : write_files(session, task);
	task->study.error = NULL;
	if (error)
		return error;
	FOR_EACH_ITEM(i, rank, json_object_get(task->study.answer, "ranks"))
		session->mismatched |= json_is_false(json_object_get(rank, "valid"));
	print(session, task);
	return NULL;
}

struct tcgd_error *do_trace(struct session *session, const struct call *call)
{
	TCGD_CLEANUP(task_clear)
	struct task task = { .call = call, .analysis = analyses, .output = &session->out, .paths = json_array() };
	while (strcmp(task.analysis->command, call->command->name) != 0)
		task.analysis++;
	struct tcgd_error *error;
	if ((error = question_parse(call, &task.question)) || (error = take_paths(&task)) ||
	    (error = choose_table(&task)) || (error = choose_form(&task)))
		return error;
	return session->dry ? NULL : answer(session, &task);
}
