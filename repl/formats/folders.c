#include "repl/formats/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/inputs.h"
#include "runtime/base/text.h"
#include "runtime/bundle/bundle.h"

bool folder_has_manifest(const char *folder)
{
	struct stat status;
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/manifest.json", folder);
	return lstat(path, &status) == 0;
}

bool folder_is_named(const char *path, const char *extension)
{
	const char *dot = strrchr(path, '.');
	size_t length = strlen(extension);
	return dot && strncmp(dot, extension, length) == 0 && !dot[length + strspn(dot + length, "/")];
}

json_t *folder_list(const char *folder, int (*filter)(const struct dirent *))
{
	struct dirent **entries = NULL;
	int count = scandir(folder, &entries, filter, versionsort);
	json_t *paths = count < 0 ? NULL : json_array();
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name, *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
		TCGD_AUTO_FREE char *path = tcgd_text_format("%s%s%s", folder, slash, name);
		if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			json_array_append_new(paths, json_string_nocheck(path));
		free(entries[i]);
	}
	free(entries);
	return paths;
}

json_t *folder_list_bundles(const char *folder)
{
	json_t *paths = folder_list(folder, NULL);
	for (size_t i = json_array_size(paths); i--;)
		if (!folder_has_manifest(json_string_value(json_array_get(paths, i))))
			json_array_remove(paths, i);
	return paths;
}

bool folders_make(const char *path, mode_t mode)
{
	int cause = 0;
	for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		TCGD_AUTO_FREE char *folder = strndup(path, (size_t)(slash - path));
		bool made = mkdir(folder, mode) == 0;
		cause = made || errno == EEXIST ? 0 : cause ?: errno;
		if (!made)
			continue;
		TCGD_AUTO_CLOSE int parent = open(dirname(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		fsync(parent);
	}
	return !(errno = cause);
}

/** The old folder is removed last, so that a failure leaves it whole. */
static struct tcgd_error *put_in_place(const char *made, const char *path)
{
	TCGD_AUTO_FREE char *old = tcgd_text_format("%s.old", made);
	bool replaces = rename(path, old) == 0;
	if ((replaces || errno == ENOENT) && rename(made, path) == 0)
		return !replaces || tcgd_remove_tree(old)
			       ? NULL
			       : tcgd_error_os("%s is written, but what it replaces is left in %s", path, old);
	struct tcgd_error *error = tcgd_error_os("cannot put %s in place", path);
	if (replaces)
		rename(old, path);
	return error;
}

struct tcgd_error *whole_folder_write(const char *path, folder_filler *fill, const void *argument)
{
	size_t length = strlen(path);
	while (length > 1 && path[length - 1] == '/')
		length--;
	TCGD_AUTO_FREE char *scratch = tcgd_text_format("%.*s.XXXXXX", (int)length, path);
	if (!mkdtemp(scratch))
		return tcgd_error_os("cannot create %s", path);
	struct tcgd_error *error = inputs_check(path) ?: fill(scratch, argument) ?: put_in_place(scratch, path);
	if (error)
		tcgd_remove_tree(scratch);
	return error;
}
