/* A bundle's folders. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "runtime/base/io.h"
#include "runtime/bundle/format.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

int tcgd_bundle_open_file(int folder, const char *name, int flags)
{
	/* Merely opening a device can set it going, so look first. O_NONBLOCK is for a pipe that comes in between. */
	struct stat status;
	if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) || S_ISREG(status.st_mode)) {
		TCGD_AUTO_CLOSE int fd = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
		if (fd < 0 || fstat(fd, &status))
			return -1;
		if (S_ISREG(status.st_mode))
			return tcgd_fd_move_up(tcgd_take_fd(&fd));
	}
	errno = EINVAL;
	return -1;
}

struct tcgd_error *tcgd_bundle_open_error(int folder, const char *name, const char *shown)
{
	struct stat status;
	int cause = errno;
	if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
		return tcgd_error_new("cannot open %s: it is a symbolic link, and none in a bundle is followed", shown);
	errno = cause;
	return cause == EINVAL ? tcgd_error_new("cannot open %s: it is not a regular file", shown)
			       : tcgd_error_os("cannot open %s", shown);
}

static bool is_damage(const struct tcgd_error *error)
{
	int number = tcgd_error_number(error);
	return !number || number == ENOENT || number == ENOTDIR;
}

struct tcgd_error *tcgd_bundle_blame(struct tcgd_error *error, const char *path)
{
	return tcgd_error_wrap(error, "%s%s", path, is_damage(error) ? " is damaged" : "");
}

struct tcgd_error *tcgd_bundle_open_folder(const char *bundle, const char *part, int *fd)
{
	TCGD_AUTO_CLOSE int top = open(bundle, FOLDER_FLAGS);
	if (top < 0)
		return errno == ENOTDIR ? tcgd_error_new("%s is not a tcgd bundle: it is not a folder", bundle)
					: tcgd_error_os("cannot open %s", bundle);
	*fd = tcgd_fd_move_up(part ? openat(top, part, FOLDER_FLAGS | O_NOFOLLOW) : tcgd_take_fd(&top));
	return *fd < 0 && part ? tcgd_bundle_blame(tcgd_bundle_open_error(top, part, part), bundle) : NULL;
}

static int is_part(const struct dirent *entry)
{
	return strncmp(entry->d_name, "rank-", 5) == 0 &&
	       strspn(entry->d_name + 5, "0123456789.") == strlen(entry->d_name + 5);
}

static int is_part_or_draft(const struct dirent *entry)
{
	return is_part(entry) || strncmp(entry->d_name, PART_DRAFT, strlen(PART_DRAFT)) == 0;
}

/** A writer that was killed may have left a draft. */
static int is_entry(const struct dirent *entry)
{
	const char *name = entry->d_name;
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, MANIFEST_DRAFT) != 0;
}

/** The sorted names in a folder, or NULL with errno set. */
static json_t *list(const char *path, int (*filter)(const struct dirent *))
{
	struct dirent **entries;
	int count = scandir(path, &entries, filter, versionsort);
	if (count < 0)
		return NULL;
	json_t *names = json_array();
	for (int i = 0; i < count; i++) {
		json_array_append_new(names, tcgd_json_text(entries[i]->d_name));
		free(entries[i]);
	}
	free(entries);
	if (json_array_size(names) == (size_t)count)
		return names;
	json_decref(names);
	errno = ENOMEM;
	return NULL;
}

/** Read the top manifest, of any format version. */
static struct tcgd_error *identify(const char *path, json_t **manifest)
{
	TCGD_AUTO_CLOSE int folder = -1;
	struct tcgd_error *error = tcgd_bundle_open_folder(path, NULL, &folder);
	if (error)
		return error;
	if (faccessat(folder, MANIFEST_FILE, F_OK, AT_SYMLINK_NOFOLLOW) && errno == ENOENT)
		return tcgd_error_new("%s is not a tcgd bundle: it has no " MANIFEST_FILE, path);
	json_auto_t *read = NULL;
	if ((error = tcgd_manifest_read(folder, &read)))
		return tcgd_error_wrap(error, "%s%s", path,
				       is_damage(error) ? " is damaged, or is not a tcgd bundle" : "");
	if (!tcgd_json_is(read, "format", FORMAT_NAME))
		return tcgd_error_new("%s is not a tcgd bundle: its " MANIFEST_FILE " is of another format", path);
	*manifest = json_incref(read);
	return NULL;
}

struct tcgd_error *tcgd_bundle_inspect(const char *path, json_t **manifest)
{
	json_auto_t *read = NULL;
	struct tcgd_error *error = identify(path, &read);
	if (error)
		return error;
	int64_t version = tcgd_json_get_int(read, "format_version");
	if (version > FORMAT_VERSION)
		return tcgd_error_new("%s has format version %jd, and this tcgd reads up to %d: use a newer tcgd", path,
				      (intmax_t)version, FORMAT_VERSION);
	if (version < 1)
		return tcgd_error_new("%s is damaged: its " MANIFEST_FILE " has no valid format_version", path);
	if ((error = tcgd_manifest_verify(read)))
		return tcgd_bundle_blame(error, path);
	if (json_object_set_new(read, "parts", list(path, is_part)))
		return tcgd_error_os("cannot list %s", path);
	*manifest = json_incref(read);
	return NULL;
}

static bool is_empty_folder(const char *path)
{
	json_auto_t *names = list(path, is_entry);
	return names && json_array_size(names) == 0;
}

struct tcgd_error *tcgd_bundle_check_free(const char *path, bool force)
{
	struct stat status;
	if (lstat(path, &status)) {
		if (errno != ENOENT || !*path)
			return tcgd_error_os("cannot create %s", path);
		TCGD_AUTO_FREE char *copy = strdup(path);
		if (!copy)
			return tcgd_error_memory();
		const char *parent = dirname(copy);
		return access(parent, W_OK | X_OK) ? tcgd_error_os("cannot create %s in %s", path, parent) : NULL;
	}
	if (!is_empty_folder(path)) {
		json_auto_t *manifest = NULL;
		struct tcgd_error *error = identify(path, &manifest);
		if (error && !is_damage(error))
			return error;
		tcgd_error_free(error);
		if (!manifest)
			return tcgd_error_new("%s exists and is not a tcgd bundle, so it is left alone", path);
		if (!force)
			return tcgd_error_new("%s exists; add --force to replace it", path);
	}
	return access(path, W_OK | X_OK) ? tcgd_error_os("cannot write in %s", path) : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

bool tcgd_remove_tree(const char *path)
{
	return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0;
}

/** Files that the user put beside the parts stay. */
static struct tcgd_error *remove_parts(const char *path)
{
	json_auto_t *parts = list(path, is_part_or_draft);
	if (!parts)
		return tcgd_error_os("cannot list %s", path);
	FOR_EACH_ITEM(i, name, parts) {
		char part[PATH_MAX + NAME_MAX + 2];
		snprintf(part, sizeof(part), "%s/%s", path, json_string_value(name));
		if (!tcgd_remove_tree(part))
			return tcgd_error_os("cannot remove %s", part);
	}
	return NULL;
}

struct tcgd_error *tcgd_bundle_create(const char *path, const char *kind, bool force)
{
	struct tcgd_error *error = tcgd_bundle_check_free(path, force);
	if (error)
		return error;
	if (mkdir(path, 0700) && errno != EEXIST)
		return tcgd_error_os("cannot create %s", path);
	TCGD_AUTO_CLOSE int folder = -1;
	if ((error = remove_parts(path)) || (error = tcgd_bundle_open_folder(path, NULL, &folder)))
		return error;
	json_auto_t *manifest = json_pack("{ss si ss ss}", "format", FORMAT_NAME, "format_version", FORMAT_VERSION,
					  "kind", kind, "tcgd", PACKAGE_VERSION);
	error = tcgd_manifest_write(folder, manifest);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}

struct tcgd_error *tcgd_bundle_join(const char *path, const char *part, bool force)
{
	if (mkdir(path, 0700) && errno != EEXIST)
		return tcgd_error_os("cannot create %s", path);
	TCGD_AUTO_CLOSE int folder = -1;
	struct tcgd_error *error = tcgd_bundle_open_folder(path, NULL, &folder);
	if (error)
		return error;
	/* Whoever comes first writes the manifest, and the others wait for it. */
	TEMP_FAILURE_RETRY(flock(folder, LOCK_EX));
	json_auto_t *manifest = NULL;
	if ((is_empty_folder(path) && (error = tcgd_bundle_create(path, TCGD_BUNDLE_RECORDING, false))) ||
	    (error = tcgd_bundle_inspect(path, &manifest)))
		return error;
	if (!tcgd_json_is(manifest, "kind", TCGD_BUNDLE_RECORDING))
		return tcgd_error_new("%s exists and is not a recording", path);
	char own[PATH_MAX + NAME_MAX + 2];
	snprintf(own, sizeof(own), "%s/%s", path, part);
	if (faccessat(folder, part, F_OK, AT_SYMLINK_NOFOLLOW))
		return NULL;
	if (!force)
		return tcgd_error_new("%s exists; add --force to replace it", own);
	return tcgd_remove_tree(own) ? NULL : tcgd_error_os("cannot remove %s", own);
}
