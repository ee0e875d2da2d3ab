/* `export` and `verify`, for tensors. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/analysis/tensor/survey.h"
#include "repl/commands/memory/memory.h"
#include "repl/commands/tensor/compare.h"
#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/whole_file.h"
#include "repl/formats/whole_folder.h"
#include "repl/report/folder.h"
#include "repl/report/report.h"
#include "repl/report/tensor/tensorboard.h"
#include "runtime/base/text.h"

#define EVENT_FILE "events.out.tfevents.tcgd"

static bool exports_tensors(const struct call *call)
{
	const char *output = call->words[call->count - 1];
	return call_option(call, "--tensorboard") || folder_is_named(output, ".tcgd-tensor");
}

struct events {
	struct tensor_run *run;
	struct progress *progress;
};

static struct tcgd_error *add_histogram(FILE *file, int64_t step, const char *name, const struct tensor_entry *entry,
					const struct tcgd_summary *summary)
{
	double counts[VALUE_BINS],
		finite = (double)(summary->numel - summary->nan - summary->pos_inf - summary->neg_inf);
	struct tcgd_error *error = entry_histogram(entry, summary, counts);
	struct tensorboard_histogram histogram = { summary->min,
						   summary->max,
						   finite,
						   summary->mean * finite,
						   summary->l2 * summary->l2,
						   counts,
						   summary->min < summary->max ? VALUE_BINS : 1 };
	if (!error)
		tensorboard_histogram(file, step, name, "values", &histogram);
	return error;
}

static struct tcgd_error *add_events(void *context, const struct point_head *head, const struct tensor_entry *entry,
				     const struct tcgd_observation *observation)
{
	static const char *const fields[] = { "min", "max", "absmax", "mean", "std", "l2" };
	const struct tcgd_summary *summary = &observation->digest.summary;
	const double values[] = {
		summary->min, summary->max, summary->absmax, summary->mean, summary->std, summary->l2
	};
	FILE *file = context;
	AUTO_LINE name = { 0 };
	line_add(&name, observation->call ? "%s/call_%d" : "%s", *entry->name ? entry->name : "tensor",
		 observation->call);
	if (summary->parts & TCGD_PART_NONFINITE)
		tensorboard_scalar(file, head->step, line_text(&name), "nonfinite",
				   (double)(summary->nan + summary->pos_inf + summary->neg_inf));
	if (!(summary->parts & TCGD_PART_STATS) || isnan(summary->min))
		return NULL;
	for (size_t i = 0; i < TCGD_LENGTH(fields); i++)
		tensorboard_scalar(file, head->step, line_text(&name), fields[i], values[i]);
	return entry->has_values ? add_histogram(file, head->step, line_text(&name), entry, summary) : NULL;
}

static struct tcgd_error *fill_events(FILE *file, const void *argument)
{
	const struct events *events = argument;
	tensorboard_begin(file);
	return run_visit(events->run, events->progress, add_events, file);
}

/** TensorBoard takes each folder for a run. */
static struct tcgd_error *write_events(const struct tensor_set *set, const char *path, bool force,
				       struct progress *progress)
{
	struct tcgd_error *error = NULL;
	set_expect(set, progress);
	if (!(progress->total > 0))
		return tcgd_error_new("there is no tensor to export");
	for (size_t i = 0; !error && i < set->count; i++) {
		TCGD_AUTO_FREE char *folder =
			set->count > 1 ? tcgd_text_format("%s/%s", path, set->runs[i]->part) : strdup(path);
		TCGD_AUTO_FREE char *file = folder ? tcgd_text_format("%s/" EVENT_FILE, folder) : NULL;
		if (!file)
			return tcgd_error_memory();
		make_folders(folder);
		if (!(error = whole_file_check(file, force)))
			error = whole_file_write(file, fill_events, &(struct events){ set->runs[i], progress });
	}
	return error;
}

struct bundle_export {
	const struct tensor_set *set;
	struct progress *progress;
	json_t *notes;
};

static struct tcgd_error *fill_bundle(const char *folder, const void *argument)
{
	const struct bundle_export *export = argument;
	return tensor_bundle_write(export->set, folder, export->progress, export->notes);
}

/** --force replaces a bundle of the same kind, and never anything else. */
static struct tcgd_error *check_free(const char *path, bool force)
{
	struct stat status;
	if (lstat(path, &status))
		return errno == ENOENT ? NULL : tcgd_error_os("cannot write %s", path);
	if (!S_ISDIR(status.st_mode) || tensor_source_of(path) != SOURCE_FOREIGN)
		return tcgd_error_new("%s exists and is not a .tcgd-tensor bundle, so it is left alone", path);
	return force ? NULL : tcgd_error_new("%s exists; add --force to replace it", path);
}

struct tcgd_error *do_export(struct session *session, const struct call *call)
{
	if (!exports_tensors(call))
		return do_export_memory(session, call);
	bool force = call_option(call, "--force"), events = call_option(call, "--tensorboard");
	if (call->count != 2)
		return tcgd_error_new("tensors are exported from one bundle or file: export SOURCE OUTPUT");
	for (int i = 0; call->command->options[i].name; i++)
		if (call->options[i] && !strstr("--force --tensorboard", call->command->options[i].name))
			return tcgd_error_new("%s is for memory, not for tensors", call->command->options[i].name);
	char buffers[2][PATH_MAX];
	const char *source = typed_path(call->words[0], buffers[0]), *path = typed_path(call->words[1], buffers[1]);
	AUTO_TENSOR_SET set = { 0 };
	json_auto_t *notes = json_array();
	struct progress progress = progress_on(session->err.file, "Exporting");
	struct tcgd_error *error = events ? NULL : check_free(path, force);
	if (error || session->dry || (error = tensor_set_open(source, events ? DUMP_HISTORY : DUMP_EVIDENCE, &set)))
		return error;
	if (!events && set.source == SOURCE_FOREIGN)
		return tcgd_error_new("%s is a .tcgd-tensor bundle already", call->words[0]);
	error = events ? write_events(&set, path, force, &progress)
		       : whole_folder_write(path, fill_bundle, &(struct bundle_export){ &set, &progress, notes });
	progress_end(&progress);
	if (error)
		return tcgd_error_wrap(error, "%s", call->words[0]);
	say(&session->out, "Exported to %s", path);
	report_sentences(&session->out, "Note: ", notes);
	return NULL;
}

static bool holds_tensors(const char *path)
{
	enum tensor_source source = tensor_source_of(path);
	if (source != SOURCE_RECORDING)
		return source == SOURCE_FOREIGN || tensor_file_is(path);
	json_auto_t *manifest = NULL;
	tcgd_error_free(tcgd_bundle_inspect(path, &manifest));
	return manifest || folder_is_named(path, ".tcgd") || folder_is_named(path, ".tcgd-tensor");
}

struct tcgd_error *verify_tensors(const struct session *session, const char *path, json_t **answer)
{
	struct progress progress = progress_on(session->err.file, "Verifying");
	struct tcgd_error *error = holds_tensors(path) ? verify_set(path, &progress, answer) : NULL;
	progress_end(&progress);
	return error;
}
