/* Reaching a folder's files. Their names may come from an index, and neither a name nor a link may lead out. */
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/tensor/folder.h"
#include "runtime/base/text.h"

/* Linux allows a process 65,530 mappings, and a comparison has up to three sides. */
#define MAX_FILES 20000

bool name_is_among(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, 0) != 0)
		patterns++;
	return *patterns;
}

bool folder_holds(const struct folder *folder, const char *name)
{
	struct stat status;
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/%s", folder->path, name);
	return lstat(path, &status) == 0;
}

static bool is_within(const char *path, const char *folder)
{
	size_t length = strlen(folder);
	return strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/' || length == 1);
}

/** In Hugging Face's cache, the files of REPO/snapshots/REVISION are links into REPO/blobs, or the blobs beside REPO.
 */
static bool is_cached_blob(const char *path, const char *root)
{
	static const char mark[] = "/snapshots/";
	for (const char *end = root; (end = strstr(end, mark)); end++) {
		const char *repo = memrchr(root, '/', (size_t)(end - root)) ?: end;
		TCGD_AUTO_FREE char *own = tcgd_text_format("%.*s/blobs", (int)(end - root), root);
		TCGD_AUTO_FREE char *shared = tcgd_text_format("%.*s/blobs", (int)(repo - root), root);
		if (is_within(path, own) || is_within(path, shared))
			return true;
	}
	return false;
}

struct tcgd_error *folder_resolve(const struct folder *folder, const char *name, char **path)
{
	static const char *const indirect[] = { "//*", "*/../*", "*/./*", "*//*", NULL };
	TCGD_AUTO_FREE char *framed = tcgd_text_format("/%s/", name);
	if (name_is_among(framed, indirect))
		return tcgd_error_new("'%s' is not the name of a file in %s", name, folder->path);
	*path = tcgd_text_format("%s/%s", folder->path, name);
	TCGD_AUTO_FREE char *real = realpath(*path, NULL);
	struct stat status;
	if (!real || stat(real, &status))
		return tcgd_error_os("cannot read %s", *path);
	if (!is_within(real, folder->root) && !is_cached_blob(real, folder->root))
		return tcgd_error_new("%s is a link that leads out of the folder; `cp -rL` makes a copy without links",
				      *path);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return tcgd_error_new("%s is not a regular file", *path);
	if (folder->list->file_count >= MAX_FILES)
		return tcgd_error_new("%s is past the limit of %d files in a folder", *path, MAX_FILES);
	return NULL;
}

struct tcgd_error *folder_read_file(const struct folder *folder, const char *name)
{
	TCGD_AUTO_FREE char *path = NULL;
	return folder_resolve(folder, name, &path) ?: tensor_file_read(path, folder->list);
}

struct tcgd_error *folder_map_file(const struct folder *folder, const char *name, struct mapped_file *file)
{
	TCGD_AUTO_FREE char *path = NULL;
	return folder_resolve(folder, name, &path) ?: tensor_list_map(folder->list, path, file);
}
