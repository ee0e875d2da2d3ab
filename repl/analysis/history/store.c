/* A history's folder. A record appears whole or not at all, and is never replaced. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/random.h>

#include "repl/analysis/history/reports.h"
#include "repl/formats/folders.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define RECORDS "records"

/** @return The folder of records, or -1. */
static int open_records(const char *history)
{
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/" RECORDS, history);
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

struct tcgd_error *store_create(const char *history)
{
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/" RECORDS "/", history);
	TCGD_AUTO_CLOSE int folder = folders_make(path, 0777) ? open_records(history) : -1;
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
	/* Some file systems cannot flush a folder, and say EINVAL. */
	return done && (fsync(folder) == 0 || errno == EINVAL);
}

static struct tcgd_error *read_record(const char *path, json_t **record)
{
	TCGD_AUTO_FREE char *text = NULL;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	size_t size = 0;
	struct tcgd_error *error =
		text_file_read(fd, MAX_RECORD, &text, &size) ?: record_parse(text, size, basename(path), record);
	return error ? tcgd_error_wrap(error, "%s", path) : NULL;
}

struct tcgd_error *store_add(const char *history, const json_t *record, bool *added)
{
	struct tcgd_error *error = store_create(history);
	if (error)
		return error;
	char name[NAME_MAX + 1];
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/" RECORDS "/%s", history, record_name(record, name));
	TCGD_AUTO_FREE char *text = record_text(record);
	TCGD_AUTO_CLOSE int folder = open_records(history);
	*added = folder >= 0 && put(folder, name, text);
	if (*added)
		return NULL;
	if (errno != EEXIST)
		return tcgd_error_os("cannot write %s", path);
	json_auto_t *kept = NULL;
	return read_record(path, &kept) ?: record_check_same(kept, record, history);
}

static int is_record(const struct dirent *entry)
{
	return fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0;
}

struct tcgd_error *store_load(const char *history, json_t **records)
{
	TCGD_AUTO_FREE char *folder = tcgd_text_format("%s/" RECORDS, history);
	json_auto_t *paths = folder_list(folder, is_record);
	if (!paths)
		return tcgd_error_os("%s is not a history: cannot read %s", history, folder);
	*records = json_object();
	FOR_EACH_ITEM(i, path, paths) {
		json_t *record = NULL;
		struct tcgd_error *error = read_record(json_string_value(path), &record);
		if (error)
			return error;
		json_object_set_new(*records, tcgd_json_get_text(record, "run_id"), record);
	}
	return NULL;
}
