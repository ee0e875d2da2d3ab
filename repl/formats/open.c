/* Telling what a file is, and picking its reader: as a set of tensors, or as a run of memory points. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/inputs.h"
#include "repl/formats/memory/snapshot.h"
#include "repl/formats/stray_file.h"
#include "repl/formats/tensor/folder.h"
#include "runtime/base/text.h"
#include "runtime/bundle/bundle.h"

#define MAX_SNAPSHOT_GIB 4
#define MAX_SNAPSHOT ((size_t)MAX_SNAPSHOT_GIB << 30)

static const char tcgd_bundle[] = "a .tcgd bundle", core_file[] = "a core file or a program";

const char *const tensor_source_names[] = { "recording", "dump", "legacy", "file" };

static bool is_tcgd_bundle(const char *path)
{
	json_auto_t *inspected = NULL;
	tcgd_error_free(tcgd_bundle_inspect(path, &inspected));
	return inspected || folder_is_named(path, ".tcgd");
}

enum tensor_source tensor_source_of(const char *path)
{
	struct stat status;
	if (stat(path, &status) == 0 && !S_ISDIR(status.st_mode))
		return SOURCE_FILE;
	if (tensor_bundle_is(path) || tensor_bundle_is_group(path))
		return SOURCE_FOREIGN;
	return !is_tcgd_bundle(path) && tensor_folder_is(path) ? SOURCE_FILE : SOURCE_RECORDING;
}

bool tensor_source_is_others(const char *path)
{
	enum tensor_source source = tensor_source_of(path);
	return source == SOURCE_FOREIGN || (source == SOURCE_FILE && tensor_path_is(path));
}

struct tcgd_error *tensor_set_open(const char *path, enum dump_view view, struct tensor_set *set)
{
	set->source = tensor_source_of(path);
	if (set->source == SOURCE_FOREIGN)
		return tensor_bundle_is(path) ? tensor_bundle_open(path, set) : tensor_bundle_open_group(path, set);
	return set->source == SOURCE_FILE ? tensor_set_open_file(path, set) : recording_open(path, view, set);
}

static const char *describe_folder(const char *path)
{
	if (is_tcgd_bundle(path))
		return tcgd_bundle;
	if (tensor_source_of(path) == SOURCE_FOREIGN)
		return "a .tcgd-tensor bundle (for `tcgd report` and `compare`)";
	return folder_has_manifest(path) || access(path, X_OK) ? NULL : "a folder with no " BUNDLE_MANIFEST;
}

/** A gzipped file is told by what it holds. If it cannot be read, opening it will say why. */
static const char *describe_file(const char *path)
{
	char start[STRAY_FILE_HEAD] = "";
	gzFile file = gzopen(path, "rbe");
	int size = gzread(file, start, sizeof(start));
	if (gzclose(file) != Z_OK || size < 0)
		return NULL;
	if (memcmp(start, "\177ELF", 4) == 0)
		return core_file;
	return size ? snapshot_describe_other(start, (size_t)size) : "empty";
}

struct tcgd_error *memory_file_kind(const char *path, enum memory_file_kind *kind, const char **what)
{
	struct stat status;
	if (stat(path, &status))
		return tcgd_error_os("cannot open %s", path);
	*what = S_ISDIR(status.st_mode)    ? describe_folder(path)
		: S_ISREG(status.st_mode)  ? describe_file(path)
		: S_ISFIFO(status.st_mode) ? NULL
					   : "a device or a socket";
	*kind = *what ? MEMORY_FILE_OTHER : S_ISDIR(status.st_mode) ? MEMORY_FILE_FOREIGN : MEMORY_FILE_SNAPSHOT;
	if (*what == tcgd_bundle || *what == core_file)
		*kind = MEMORY_FILE_RUN;
	return NULL;
}

bool memory_file_is_alone(const char *path)
{
	enum memory_file_kind kind = MEMORY_FILE_OTHER;
	const char *what;
	struct stat status;
	tcgd_error_free(memory_file_kind(path, &kind, &what));
	if (kind == MEMORY_FILE_FOREIGN)
		return folder_is_named(path, ".tcgd-memory") || memory_bundle_is(path);
	/* Each command reads it again, which a pipe does not allow. */
	return kind == MEMORY_FILE_SNAPSHOT && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static struct tcgd_error *read_whole(const char *path, struct stream *stream)
{
	struct stat status;
	bool too_large = stat(path, &status) == 0 && (uintmax_t)status.st_size > MAX_SNAPSHOT;
	struct tcgd_error *error = stream_open(stream, open(path, O_RDONLY | O_CLOEXEC));
	while (!error && !stream->exhausted)
		error = too_large || stream->filled > MAX_SNAPSHOT
				? tcgd_error_new("it is larger than the limit, %d GiB", MAX_SNAPSHOT_GIB)
				: stream_read(stream);
	return error || !stream->cut ? error : tcgd_error_new("cannot read it: unexpected end of file");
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
	inputs_add(path);
	char stem[NAME_MAX + 1];
	stem_of(path, stem);
	*run = *run ?: snapshot_run_start(store, path, stem);
	AUTO_STREAM stream = { 0 };
	struct tcgd_error *error =
		read_whole(path, &stream) ?: snapshot_run_add(*run, stem, &stream.buffer, stream.filled);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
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
