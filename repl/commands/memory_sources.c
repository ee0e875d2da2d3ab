/* Finding the runs that a question about memory is about. */
#include <dirent.h>
#include <string.h>

#include "repl/commands/memory_request.h"
#include "repl/report/format.h"
#include "runtime/base/text.h"

/** As the user would write it. The caller frees it. */
static struct tcgd_error *path_of(const char *word, char **path)
{
	char whole[PATH_MAX];
	struct tcgd_error *error = parse_path(word, whole);
	return error || (*path = strdup(*word == '~' ? whole : word)) ? error : tcgd_error_memory();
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

static void free_paths(char *(*paths)[MAX_WORDS])
{
	for (int i = 0; i < MAX_WORDS; i++)
		free((*paths)[i]);
}

struct tcgd_error *request_open(struct memory_request *request, size_t first, size_t count, struct memory_run **run)
{
	TCGD_CLEANUP(free_paths) char *paths[MAX_WORDS] = { 0 };
	struct tcgd_error *error = NULL;
	*run = NULL;
	for (size_t i = 0; !error && i < count; i++)
		error = path_of(request->files[first + i], &paths[i]);
	return error ?: memory_open(&request->store, paths, count, run) ?: narrow(request, *run);
}

struct tcgd_error *request_open_point(struct memory_request *request, struct memory_point **point)
{
	struct memory_run *run;
	*point = NULL;
	struct tcgd_error *error = request_open(request, 0, request->file_count, &run);
	if (error || !run)
		return error;
	if (request->labels[LABEL_AT])
		return memory_point_find(run, request->labels[LABEL_AT], point);
	if (!run->point_count)
		return tcgd_error_new("%s has no point", run->path);
	*point = run->points[run->point_count - 1];
	return NULL;
}

static struct tcgd_error *add_member(struct memory_request *request, struct memory_group *group, const char *name)
{
	TCGD_AUTO_FREE char *manifest = tcgd_text_format("%s/%s/manifest.json", group->path, name);
	if (!manifest)
		return tcgd_error_memory();
	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || access(manifest, F_OK))
		return NULL;
	*strrchr(manifest, '/') = '\0';
	struct memory_run **slot = tcgd_array_extend(&group->runs, group->count, sizeof(void *));
	struct tcgd_error *error =
		slot ? memory_open(&request->store, &manifest, 1, slot) ?: narrow(request, *slot) : tcgd_error_memory();
	group->count += !error;
	return error;
}

struct tcgd_error *request_open_group(struct memory_request *request, size_t file, struct memory_group *group)
{
	TCGD_AUTO_FREE char *path = NULL;
	struct tcgd_error *error = request->file_count ? path_of(request->files[file], &path)
						       : tcgd_error_new("name a folder of .tcgd-memory bundles");
	if (error || !(group->path = memory_intern(&request->store, path)))
		return error ?: tcgd_error_memory();
	struct dirent **entries;
	int count = scandir(path, &entries, NULL, alphasort);
	if (count < 0)
		return tcgd_error_os("cannot open %s", path);
	for (int i = 0; i < count; i++) {
		error = error ?: add_member(request, group, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return error;
}
