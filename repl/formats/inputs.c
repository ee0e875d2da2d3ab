#include "repl/formats/inputs.h"

#include <fnmatch.h>
#include <fts.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/insist.h"
#include "runtime/base/text.h"

struct input {
	char *path; /* with no link in it */
	struct stat status;
	bool kept;
};

static struct {
	struct input *items;
	size_t count;
} inputs;

static bool is_same(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void add(const char *path, bool kept)
{
	struct stat status;
	if (stat(path, &status) || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
		return;
	/* A file that has been deleted, as behind /dev/stdin, has no path. */
	char *real = realpath(path, NULL) ?: strdup(path);
	for (size_t i = 0; i < inputs.count; i++) {
		struct input *known = &inputs.items[i];
		if (strcmp(known->path, real) == 0) {
			known->status = status;
			known->kept |= kept;
			free(real);
			return;
		}
	}
	*APPEND(inputs.items, inputs.count) = (struct input){ real, status, kept };
}

void inputs_add(const char *path)
{
	add(path, false);
}

void inputs_keep(const char *path)
{
	add(path, true);
}

void inputs_forget(void)
{
	size_t count = 0;
	for (size_t i = 0; i < inputs.count; i++) {
		if (inputs.items[i].kept)
			inputs.items[count++] = inputs.items[i];
		else
			free(inputs.items[i].path);
	}
	inputs.count = count;
}

/** What follows a folder in a path that has no link in it, or NULL if the path is not inside that folder. */
static const char *path_within(const char *path, const struct stat *folder)
{
	char above[PATH_MAX];
	if (!S_ISDIR(folder->st_mode) || !tcgd_text_copy(above, sizeof(above), path))
		return NULL;
	for (char *slash; (slash = strrchr(above, '/'));) {
		struct stat status;
		*slash = '\0';
		if (stat(*above ? above : "/", &status) == 0 && is_same(&status, folder))
			return path + (slash - above) + 1;
	}
	return NULL;
}

/** A bundle's own files, as against a report that its user has put beside them. */
static bool is_bundles_own(const char *relative)
{
	static const char *const patterns[] = { "manifest.json", "rank-*", "blobs", "states", "events" };
	for (size_t i = 0; i < TCGD_LENGTH(patterns); i++)
		if (fnmatch(patterns[i], relative, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
			return true;
	return false;
}

static bool has_hard_link(const struct input *bundle, const struct stat *file)
{
	if (!S_ISDIR(bundle->status.st_mode) || !S_ISREG(file->st_mode) || file->st_nlink < 2)
		return false;
	FTS *walk = fts_open((char *const[]){ bundle->path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	bool found = false;
	for (const FTSENT *entry; walk && !found && (entry = fts_read(walk));)
		found = entry->fts_info == FTS_F && is_same(entry->fts_statp, file) &&
			is_bundles_own(entry->fts_path + strlen(bundle->path) + 1);
	if (walk)
		fts_close(walk);
	return found;
}

struct tcgd_error *inputs_check(const char *output)
{
	struct stat status;
	char real[PATH_MAX];
	if (stat(output, &status))
		return NULL;
	bool resolved = realpath(output, real);
	for (size_t i = 0; i < inputs.count; i++) {
		const struct input *input = &inputs.items[i];
		const char *relative = resolved ? path_within(real, &input->status) : NULL;
		if (is_same(&status, &input->status))
			return tcgd_error_new("%s is an input, so it cannot be written", output);
		if (path_within(input->path, &status))
			return tcgd_error_new("%s holds the input %s, so it cannot be written", output, input->path);
		if ((relative && is_bundles_own(relative)) || has_hard_link(input, &status))
			return tcgd_error_new("%s is part of the input %s, so it cannot be written", output,
					      input->path);
	}
	return NULL;
}
