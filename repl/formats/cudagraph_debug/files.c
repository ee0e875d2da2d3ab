#include "repl/formats/cudagraph_debug/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "repl/formats/stray_file.h"
#include "repl/formats/text_file.h"
#include "runtime/base/text.h"

#define MAX_MAPPED_GIB 2

void bundle_file_clear(struct bundle_file *file)
{
	if (file->bytes)
		munmap(file->bytes, file->size);
	*file = (struct bundle_file){ 0 };
}

/** The caller frees `*real`, which has no link in it. A device is never opened, since that alone can act on it. */
static struct tcgd_error *resolve(const char *bundle, const char *name, char **real, struct stat *status)
{
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/%s", bundle, name);
	TCGD_AUTO_FREE char *root = realpath(bundle, NULL);
	if (!root || !(*real = realpath(path, NULL)) || stat(*real, status))
		return tcgd_error_os("cannot open %s/%s", bundle, name);
	size_t length = strlen(root);
	if (length > 1 && (strncmp(*real, root, length) != 0 || (*real)[length] != '/'))
		return tcgd_error_new("%s is a link that leads out of the bundle; `cp -rL` makes a copy without links",
				      path);
	return S_ISREG(status->st_mode) ? NULL : tcgd_error_new("%s is not a regular file", path);
}

struct tcgd_error *bundle_file_check(const char *bundle, const char *name, int64_t *size)
{
	TCGD_AUTO_FREE char *real = NULL;
	struct stat status;
	struct tcgd_error *error = resolve(bundle, name, &real, &status);
	if (!error && size)
		*size = status.st_size;
	return error;
}

struct tcgd_error *bundle_file_open(const char *bundle, const char *name, int *fd, struct stat *status)
{
	TCGD_AUTO_FREE char *real = NULL;
	struct stat checked;
	struct tcgd_error *error = resolve(bundle, name, &real, &checked);
	if (error)
		return error;
	TCGD_AUTO_CLOSE int opened = open(real, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
	if (opened < 0 || fstat(opened, status))
		return tcgd_error_os("cannot open %s/%s", bundle, name);
	if (!S_ISREG(status->st_mode))
		return tcgd_error_new("%s/%s is not a regular file", bundle, name);
	*fd = tcgd_take_fd(&opened);
	return NULL;
}

struct tcgd_error *bundle_file_map(const char *bundle, const char *name, struct bundle_file *file)
{
	TCGD_AUTO_CLOSE int fd = -1;
	struct stat status;
	struct tcgd_error *error = bundle_file_open(bundle, name, &fd, &status);
	if (error || !status.st_size)
		return error;
	if (status.st_size > (off_t)MAX_MAPPED_GIB << 30)
		return tcgd_error_new("%s/%s is larger than the limit, %d GiB", bundle, name, MAX_MAPPED_GIB);
	void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return tcgd_error_os("cannot read %s/%s", bundle, name);
	*file = (struct bundle_file){ bytes, (size_t)status.st_size };
	return NULL;
}

struct tcgd_error *bundle_manifest_read(const char *bundle, json_t **manifest)
{
	AUTO_BUNDLE_FILE file = { 0 };
	struct tcgd_error *error = bundle_file_map(bundle, BUNDLE_MANIFEST, &file);
	if (error)
		return error;
	const char *what = file.bytes ? stray_file_describe(file.bytes, file.size) : "empty";
	if (what)
		return tcgd_error_new("%s/" BUNDLE_MANIFEST " is %s", bundle, what);
	if (tcgd_text_mark_size(file.bytes, file.size))
		return tcgd_error_new("%s/" BUNDLE_MANIFEST ": the format allows no byte order mark", bundle);
	error = tcgd_text_check(file.bytes, file.size) ?: text_file_json(file.bytes, file.size, manifest);
	return error ? tcgd_error_wrap(error, "%s/" BUNDLE_MANIFEST, bundle) : NULL;
}

json_t *bundle_manifest_header(json_t *manifest)
{
	json_t *json = json_copy(manifest);
	json_object_del(json, "schema");
	json_object_del(json, "format_version");
	json_object_del(json, "points");
	return json;
}
