/* Telling what a file is, and opening it as a run. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "repl/formats/memory_bundle.h"
#include "repl/formats/snapshot.h"
#include "runtime/base/text.h"
#include "runtime/bundle/bundle.h"

#define MAX_SNAPSHOT ((size_t)1 << 32)

static const char tcgd_bundle[] = "a .tcgd bundle", core_file[] = "a core file or a program";

static const char *describe_folder(const char *path)
{
	json_t *inspected = NULL;
	tcgd_error_free(tcgd_bundle_inspect(path, &inspected));
	json_decref(inspected);
	if (inspected)
		return tcgd_bundle;
	TCGD_AUTO_FREE char *file = tcgd_text_format("%s/manifest.json", path);
	if (file && access(file, F_OK))
		return "a folder with no manifest.json";
	const char *extension = strrchr(path, '.');
	return extension && strncmp(extension, ".tcgd-tensor", 12) == 0 ? "a .tcgd-tensor bundle" : NULL;
}

static const char *describe_file(const char *path)
{
	static const struct {
		const char *start, *what;
	} others[] = { { "PK\3\4", "a zip archive, such as torch.save writes" },
		       { "\x93NUMPY", "an npy file" },
		       { "\177ELF", core_file } };
	char start[8] = "";
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && read(fd, start, sizeof(start)) == 0)
		return "empty";
	for (size_t i = 0; i < TCGD_LENGTH(others); i++)
		if (strncmp(start, others[i].start, strlen(others[i].start)) == 0)
			return others[i].what;
	return NULL;
}

struct tcgd_error *memory_file_kind(const char *path, enum memory_file_kind *kind, const char **what)
{
	struct stat status;
	if (stat(path, &status))
		return tcgd_error_os("cannot open %s", path);
	*what = S_ISDIR(status.st_mode) ? describe_folder(path) : S_ISREG(status.st_mode) ? describe_file(path) : NULL;
	*kind = *what ? MEMORY_FILE_OTHER : S_ISDIR(status.st_mode) ? MEMORY_FILE_BUNDLE : MEMORY_FILE_SNAPSHOT;
	if (*what == tcgd_bundle || *what == core_file)
		*kind = MEMORY_FILE_RUN;
	return NULL;
}

/** zlib passes a file that is not compressed through as it is. */
static struct tcgd_error *read_whole(gzFile file, char **bytes, size_t *size)
{
	for (size_t room = 1 << 16; room <= MAX_SNAPSHOT; room *= 2) {
		char *grown = realloc(*bytes, room);
		if (!grown)
			return tcgd_error_memory();
		*bytes = grown;
		*size += gzfread(grown + *size, 1, room - *size, file);
		int status;
		const char *message = gzerror(file, &status);
		if (status != Z_OK)
			return tcgd_error_new("cannot read it: %s",
					      strrchr(message, ':') ? strrchr(message, ':') + 2 : message);
		if (*size < room)
			return NULL;
	}
	return tcgd_error_new("it is larger than 4 GiB");
}

/** A file's name without its folder and extensions. */
static void stem_of(const char *path, char stem[NAME_MAX + 1])
{
	static const char *const extensions[] = { ".gz", ".pickle", ".pkl", ".json" };
	tcgd_text_copy(stem, NAME_MAX + 1, basename(path));
	for (size_t i = 0; i < TCGD_LENGTH(extensions); i++) {
		char *dot = strrchr(stem, '.');
		if (dot && dot != stem && strcmp(dot, extensions[i]) == 0)
			*dot = '\0';
	}
}

static struct tcgd_error *add_snapshot(struct memory_store *store, const char *path, struct memory_run **run)
{
	char stem[NAME_MAX + 1];
	stem_of(path, stem);
	if (!*run && !(*run = snapshot_run_start(store, path, stem)))
		return tcgd_error_memory();
	gzFile file = gzopen(path, "rbe");
	if (!file)
		return tcgd_error_os("cannot open %s", path);
	TCGD_AUTO_FREE char *bytes = NULL;
	size_t size = 0;
	struct tcgd_error *error = read_whole(file, &bytes, &size);
	gzclose(file);
	if (error || (error = snapshot_run_add(*run, stem, &bytes, size)))
		return tcgd_error_wrap(error, "%s", path);
	return NULL;
}

struct tcgd_error *memory_open(struct memory_store *store, char *const *paths, size_t count, struct memory_run **run)
{
	struct tcgd_error *error = count ? NULL : tcgd_error_new("name an allocator snapshot or a .tcgd-memory bundle");
	*run = NULL;
	for (size_t i = 0; !error && i < count; i++) {
		enum memory_file_kind kind;
		const char *what;
		if ((error = memory_file_kind(paths[i], &kind, &what)))
			break;
		if (what)
			error = tcgd_error_new("%s is %s, not an allocator snapshot or a .tcgd-memory bundle", paths[i],
					       what);
		else if (kind == MEMORY_FILE_SNAPSHOT)
			error = add_snapshot(store, paths[i], run);
		else if (count == 1)
			error = memory_bundle_open(store, paths[i], run);
		else
			error = tcgd_error_new("%s is a whole run, so no other file can go with it", paths[i]);
	}
	return error;
}
