/* `history archive`, `history render` and `history sync`. */
#include "repl/commands/history/history.h"

#include "repl/analysis/history/history.h"
#include "repl/formats/whole_file.h"
#include "repl/report/history/history.h"
#include "runtime/base/text.h"

/** A command's first `count` options are not optional. */
static struct tcgd_error *require_options(const struct call *call, int count)
{
	const struct command *command = call->command;
	for (int i = 0; i < count; i++)
		if (!call->options[i] || !*call->options[i])
			return tcgd_error_new("%s needs %s %s", command->name, command->options[i].name,
					      command->options[i].value);
	return NULL;
}

/** A job's unset variable gives an empty value, which is taken for none. */
static const char *optional_text(const struct call *call, const char *name)
{
	const char *text = call_option(call, name);
	return text && *text ? text : NULL;
}

struct tcgd_error *do_history_archive(struct session *session, const struct call *call)
{
	struct run_identity run = { .run_id = call_option(call, "--run-id"),
				    .revision = call_option(call, "--revision"),
				    .profile = call_option(call, "--profile"),
				    .note = optional_text(call, "--note"),
				    .run_url = optional_text(call, "--run-url"),
				    .performance_valid = call_option(call, "--performance-valid") };
	char report[PATH_MAX], history[PATH_MAX];
	json_auto_t *record = NULL;
	bool added;
	struct tcgd_error *error;
	if ((error = require_options(call, 5)) || (error = parse_path(call_option(call, "--report"), report)) ||
	    (error = parse_path(call_option(call, "--history"), history)) ||
	    (error = record_make(report, &run, &record)) || (error = store_add(history, record, &added)))
		return error;
	json_auto_t *answer = json_pack("{sb sO}", "added", added, "record", record);
	return show(session, call, answer, report_archived);
}

static struct tcgd_error *fill_page(FILE *file, const void *index)
{
	html_history(file, index);
	return NULL;
}

static struct tcgd_error *fill_index(FILE *file, const void *index)
{
	TCGD_AUTO_FREE char *text = record_text(index);
	fputs(text, file);
	return NULL;
}

/** Write the page and its JSON, and say so in `answer`. */
static struct tcgd_error *render(const char *history, json_t *answer)
{
	json_auto_t *records = NULL;
	struct tcgd_error *error = store_load(history, &records);
	if (error)
		return error;
	json_auto_t *index = history_index(records);
	TCGD_AUTO_FREE char *page = tcgd_text_format("%s/index.html", history);
	TCGD_AUTO_FREE char *data = tcgd_text_format("%s/index.json", history);
	json_object_update_new(answer, json_pack("{sI so}", "runs", (json_int_t)json_object_size(records), "page",
						 tcgd_json_text(page)));
	error = whole_file_write(data, fill_index, index);
	return error ? error : whole_file_write(page, fill_page, index);
}

struct tcgd_error *do_history_render(struct session *session, const struct call *call)
{
	char history[PATH_MAX];
	json_auto_t *answer = json_object();
	struct tcgd_error *error;
	if ((error = require_options(call, 1)) || (error = parse_path(call_option(call, "--history"), history)) ||
	    (error = render(history, answer)))
		return error;
	return show(session, call, answer, report_rendered);
}

struct tcgd_error *do_history_sync(struct session *session, const struct call *call)
{
	char output[PATH_MAX], records[PATH_MAX];
	struct sync_request request = { .repository = call_option(call, "--repository"),
					.records = call_option(call, "--records") ? records : NULL,
					.output = output,
					.upload = call_option(call, "--upload") };
	if (request.upload && !request.records)
		return tcgd_error_new("--upload needs --records DIR, the history to upload from");
	json_auto_t *answer = NULL;
	struct tcgd_error *error;
	if ((error = require_options(call, 2)) || (error = parse_path(call_option(call, "--output"), output)) ||
	    (request.records && (error = parse_path(call_option(call, "--records"), records))) ||
	    (error = history_sync(&request, &answer)) || (error = render(output, answer)) ||
	    (error = show(session, call, answer, report_synced)))
		return error;
	AUTO_LINE runs = { 0 };
	FOR_EACH_ITEM(i, item, json_object_get(answer, "refused"))
		line_add(&runs, "%s%s", i ? ", " : "", json_string_value(item));
	return runs.length ? tcgd_error_new("not uploaded, since the month's archive has been published: %s",
					    line_text(&runs))
			   : NULL;
}
