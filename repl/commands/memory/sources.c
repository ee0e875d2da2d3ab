/* Finding the runs that a question about memory is about. */
#include "repl/commands/memory/request.h"
#include "repl/formats/folders.h"
#include "repl/formats/memory/snapshot.h"
#include "runtime/base/text.h"

/** As the user would write it. It lives in the request's store. */
static struct tcgd_error *path_of(struct memory_request *request, const char *word, char **path)
{
	char whole[PATH_MAX];
	struct tcgd_error *error = parse_path(word, whole);
	*path = error ? NULL : (char *)memory_intern(&request->store, *word == '~' ? whole : word);
	return error;
}

static struct tcgd_error *narrow(struct memory_request *request, struct memory_run *run)
{
	if (!request->has_devices)
		return NULL;
	struct tcgd_error *error = memory_keep_devices(run, request->devices);
	for (size_t i = 0; !error && i < run->point_count; i++)
		if (run->points[i]->observations.count || run->points[i]->samples.count || run->points[i]->trace_count)
			return NULL;
	return error ?: tcgd_error_new("%s has nothing on the devices that --device names", run->path);
}

/** The processes of a session, or of a .tcgd bundle or a core file. */
struct source {
	struct run own;
	const struct run *run; /* null for other files */
	const char *path;
};

static void source_clear(struct source *source)
{
	run_clear(&source->own);
}

#define AUTO_SOURCE TCGD_CLEANUP(source_clear) struct source

static struct tcgd_error *source_open(struct memory_request *request, const char *path, struct source *source)
{
	struct session *session = request->session;
	if (!path && session->front == FRONT_SHELL)
		return tcgd_error_new("name a snapshot, a bundle or a core file; usage: tcgd %s %s",
				      request->call->command->name, request->call->command->usage);
	if (!path) {
		memory_ask_program(session);
		*source = (struct source){ .run = &session->run,
					   .path = session->run.state == RUN_STORED ? "the file" : "the program" };
		return NULL;
	}
	enum memory_file_kind kind;
	const char *what;
	struct tcgd_error *error = memory_file_kind(path, &kind, &what);
	if (error || kind != MEMORY_FILE_RUN)
		return error;
	source->run = &source->own;
	source->path = path;
	return run_load_file(&source->own, path);
}

static struct tcgd_error *read_process(struct memory_request *request, const struct source *source,
				       const struct target *target, struct memory_run **run)
{
	struct tcgd_error *error =
		memory_read_target(&request->store, source->run, target, source->path, request->most_points, run);
	if (!error && source->run != &source->own)
		error = memory_add_marks(request->session, target, *run);
	return error ?: narrow(request, *run);
}

static struct tcgd_error *explain_absence(const struct memory_request *request, const struct source *source)
{
	TCGD_AUTO_FREE char *why = tcgd_text_format(
		"%s has no point of GPU memory%s: a program that uses CUDA takes one at each stop and mark, and with "
		"`record --memory` or `set memory-history state` at each step",
		source->path, request->rank < 0 ? "" : label_of(" for rank %jd", (intmax_t)request->rank).text);
	return source->run == &source->own ? tcgd_error_new("%s", why)
					   : nothing_to_do(request->session, request->call, why);
}

static bool is_chosen(const struct memory_request *request, const struct target *target)
{
	return target && target->memory.count && (request->rank < 0 || target->snapshot.rank == request->rank);
}

static struct tcgd_error *open_process(struct memory_request *request, const struct source *source,
				       struct memory_run **run)
{
	const struct target *target = run_focus(source->run);
	for (size_t i = 0; !is_chosen(request, target) && i < source->run->target_count; i++)
		target = source->run->targets[i];
	return is_chosen(request, target) ? read_process(request, source, target, run)
					  : explain_absence(request, source);
}

struct tcgd_error *request_open(struct memory_request *request, size_t first, size_t count, struct memory_run **run)
{
	char *paths[MAX_WORDS] = { 0 };
	AUTO_SOURCE source = { 0 };
	struct tcgd_error *error = NULL;
	*run = NULL;
	for (size_t i = 0; !error && i < count; i++)
		error = path_of(request, request->files[first + i], &paths[i]);
	const struct session *session = request->session;
	if (!count && *session->memory_file && session->run.state == RUN_NOT_STARTED)
		error = path_of(request, session->memory_file, &paths[count++]);
	if (error || (count < 2 && (error = source_open(request, paths[0], &source))))
		return error;
	if (source.run)
		return open_process(request, &source, run);
	if ((error = memory_open(&request->store, paths, count, run)))
		return error;
	if (request->rank >= 0 && tcgd_json_get_int((*run)->header, "rank") != request->rank)
		return tcgd_error_new("%s is not of rank %jd", (*run)->path, (intmax_t)request->rank);
	return narrow(request, *run);
}

struct tcgd_error *choose_point(const struct memory_run *run, const char *label, bool else_last,
				struct memory_point **point)
{
	if (label)
		return memory_point_find(run, label, point);
	if (!run->point_count)
		return tcgd_error_new("%s has no point", run->path);
	*point = run->points[else_last ? run->point_count - 1 : 0];
	return NULL;
}

struct tcgd_error *request_open_point(struct memory_request *request, struct memory_point **point)
{
	struct memory_run *run;
	*point = NULL;
	struct tcgd_error *error = request_open(request, 0, request->file_count, &run);
	return error || !run ? error : choose_point(run, request->labels[LABEL_AT], true, point);
}

/** Only one rank stops, so a point at a stop or for a query is left out. */
static struct tcgd_error *add_processes(struct memory_request *request, const struct source *source,
					struct memory_group *group)
{
	for (size_t i = 0; i < source->run->target_count; i++) {
		if (!is_chosen(request, source->run->targets[i]))
			continue;
		struct memory_run **slot = APPEND(group->runs, group->count);
		struct tcgd_error *error = read_process(request, source, source->run->targets[i], slot);
		if (error)
			return error;
		snapshot_run_keep_lasting(*slot);
	}
	group->path = group->count ? group->runs[0]->path : NULL;
	return group->count ? NULL : explain_absence(request, source);
}

struct tcgd_error *request_open_group(struct memory_request *request, size_t file, struct memory_group *group)
{
	char *path = NULL;
	AUTO_SOURCE source = { 0 };
	struct tcgd_error *error = (request->file_count ? path_of(request, request->files[file], &path) : NULL)
					   ?: source_open(request, path, &source);
	if (error || source.run || !path)
		return error ?: add_processes(request, &source, group);
	group->path = path;
	json_auto_t *members = folder_list_bundles(path);
	if (!members)
		return tcgd_error_os("cannot open %s", path);
	for (size_t i = 0; !error && i < json_array_size(members); i++) {
		char *member = (char *)json_string_value(json_array_get(members, i));
		struct memory_run **slot = APPEND(group->runs, group->count);
		error = memory_open(&request->store, &member, 1, slot) ?: narrow(request, *slot);
	}
	return error;
}
