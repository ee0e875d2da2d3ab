/* A history's folder. A record appears whole or not at all, and is never replaced. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "repl/analysis/history/reports.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define RECORDS "records"

static int open_folder(int parent, const char *path)
{
	return openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/** @return The folder of records, or -1. */
static int open_records(const char *history)
{
	TCGD_AUTO_CLOSE int folder = open_folder(AT_FDCWD, history);
	return folder < 0 ? -1 : open_folder(folder, RECORDS);
}

/** Some file systems cannot flush a folder, and say EINVAL. */
static bool flush_folder(int folder)
{
	return fsync(folder) == 0 || errno == EINVAL;
}

/** Make a folder, and see that its parent keeps it through a crash. */
static void make_folder(const char *path)
{
	TCGD_AUTO_CLOSE int folder = mkdir(path, 0777) ? -1 : open_folder(AT_FDCWD, path);
	TCGD_AUTO_CLOSE int parent = folder < 0 ? -1 : open_folder(folder, "..");
	if (parent >= 0)
		flush_folder(parent);
}

struct tcgd_error *store_create(const char *history)
{
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/" RECORDS "/", history);
	if (!path)
		return tcgd_error_memory();
	int cause = 0;
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = errno = 0;
		make_folder(path);
		cause = cause || errno == EEXIST ? cause : errno;
		*slash = '/';
	}
	TCGD_AUTO_CLOSE int folder = open_records(history);
	errno = cause ? cause : errno;
	return folder < 0 ? tcgd_error_os("cannot create %s", path) : NULL;
}

/** A file that is there already gives EEXIST: unlike a rename, a link replaces nothing. */
static bool put(int folder, const char *name, const char *text)
{
	char temporary[32];
	uint64_t unique;
	if (getrandom(&unique, sizeof(unique), 0) < 0)
		return false;
	snprintf(temporary, sizeof(temporary), ".%016jx.part", (uintmax_t)unique);
	TCGD_AUTO_CLOSE int fd = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (fd < 0)
		return false;
	bool done = tcgd_write_all(fd, text, strlen(text)) && fsync(fd) == 0 &&
		    linkat(folder, temporary, folder, name, 0) == 0;
	int cause = errno;
	unlinkat(folder, temporary, 0);
	errno = cause;
	return done && flush_folder(folder);
}

static struct tcgd_error *read_record(const char *history, int folder, const char *name, json_t **record)
{
	TCGD_AUTO_FREE char *text = NULL;
	TCGD_AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	size_t size = 0;
	struct tcgd_error *error = history_read(fd, MAX_RECORD, &text, &size) ?: record_parse(text, size, name, record);
	return error ? tcgd_error_wrap(error, "%s/" RECORDS "/%s", history, name) : NULL;
}

struct tcgd_error *store_add(const char *history, const json_t *record, bool *added)
{
	struct tcgd_error *error = store_create(history);
	if (error)
		return error;
	char name[NAME_MAX + 1];
	record_name(record, name);
	TCGD_AUTO_FREE char *text = record_text(record);
	TCGD_AUTO_CLOSE int folder = text ? open_records(history) : -1;
	*added = folder >= 0 && put(folder, name, text);
	if (*added)
		return NULL;
	if (errno != EEXIST)
		return tcgd_error_os("cannot write %s/" RECORDS "/%s", history, name);
	json_auto_t *kept = NULL;
	error = read_record(history, folder, name, &kept);
	return error ? error : record_check_same(kept, record, history);
}

static int is_record(const struct dirent *entry)
{
	return fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0;
}

struct tcgd_error *store_load(const char *history, json_t **records)
{
	struct dirent **entries;
	TCGD_AUTO_CLOSE int folder = open_records(history);
	int count = folder < 0 ? -1 : scandirat(folder, ".", &entries, is_record, alphasort);
	if (count < 0)
		return tcgd_error_os("%s is not a history: cannot read %s/" RECORDS, history, history);
	struct tcgd_error *error = (*records = json_object()) ? NULL : tcgd_error_memory();
	for (int i = 0; i < count; i++) {
		json_t *record = NULL;
		if (!error && !(error = read_record(history, folder, entries[i]->d_name, &record)) &&
		    json_object_set_new(*records, tcgd_json_get_text(record, "run_id"), record))
			error = tcgd_error_memory();
		free(entries[i]);
	}
	free(entries);
	return error;
}
