/* `export`: picking a writer by the output's name. */
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/memory/request.h"
#include "repl/commands/tensor/compare.h"
#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/memory/snapshot.h"
#include "repl/formats/whole_file.h"
#include "repl/report/format.h"
#include "repl/report/report.h"

/** --force replaces a bundle of the same kind, and never anything else. */
static struct tcgd_error *check_free(const struct call *call, const char *path, bool is_same_kind)
{
	struct stat status;
	if (lstat(path, &status))
		return NULL;
	if (!S_ISDIR(status.st_mode) || !is_same_kind)
		return tcgd_error_new("%s exists and is not a bundle of that kind, so it is left alone",
				      short_path(path));
	return call_option(call, "--force") ? NULL
					    : tcgd_error_new("%s exists; add --force to replace it", short_path(path));
}

static struct tcgd_error *export_tensors(struct session *session, const struct call *call)
{
	bool events = call_option(call, "--tensorboard");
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
	struct tcgd_error *error = events ? NULL : check_free(call, path, tensor_source_of(path) == SOURCE_FOREIGN);
	if (error || session->dry || (error = tensor_set_open(source, events ? DUMP_HISTORY : DUMP_EVIDENCE, &set)))
		return error;
	if (!events && set.source == SOURCE_FOREIGN)
		return tcgd_error_new("%s is a .tcgd-tensor bundle already", call->words[0]);
	error = events ? export_events(&set, path, call_option(call, "--force"), &progress)
		       : tensor_bundle_write(&set, path, &progress, notes);
	progress_end(&progress);
	if (error)
		return tcgd_error_wrap(error, "%s", call->words[0]);
	say(&session->out, "Exported to %s", path);
	report_sentences(&session->out, "Note: ", notes);
	return NULL;
}

static struct tcgd_error *fill_pickle(FILE *file, const void *point)
{
	return snapshot_write((struct memory_point *)point, file);
}

static struct tcgd_error *export_memory(struct session *session, const struct call *call)
{
	AUTO_REQUEST(request);
	char path[PATH_MAX];
	struct tcgd_error *error = request_from_call(&request, session, call);
	const char *name = call->words[--request.file_count];
	if (error || (error = parse_path(name, path)))
		return error;
	bool is_bundle = folder_is_named(path, ".tcgd-memory");
	if (!is_bundle && !folder_is_named(path, ".pickle"))
		return tcgd_error_new("the last argument is what to write, and ends in .tcgd-memory or .pickle; not %s",
				      name);
	if (is_bundle && request.labels[LABEL_AT])
		return tcgd_error_new("--at is for a pickle: a bundle gets every point");
	struct memory_point *point = NULL;
	error = is_bundle ? check_free(call, path, memory_bundle_is(path)) : whole_file_check(path, request.overwrite);
	if (error || session->dry || (error = request_open_point(&request, &point)) || !point)
		return error;
	if (is_bundle)
		error = memory_add_start(point->run) ?: memory_bundle_write(point->run, path);
	else
		error = whole_file_write_private(path, fill_pickle, point);
	if (!error)
		say(&session->out, "Exported to %s", name);
	return error;
}

struct tcgd_error *do_export(struct session *session, const struct call *call)
{
	bool of_tensors =
		call_option(call, "--tensorboard") || folder_is_named(call->words[call->count - 1], ".tcgd-tensor");
	return (of_tensors ? export_tensors : export_memory)(session, call);
}
