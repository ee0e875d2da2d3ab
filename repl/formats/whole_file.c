#include "repl/formats/whole_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "runtime/base/text.h"

struct tcgd_error *whole_file_check(const char *path, bool force)
{
	struct stat status;
	TCGD_AUTO_FREE char *copy = strdup(path);
	if (!copy)
		return tcgd_error_memory();
	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return tcgd_error_new("%s is not a regular file", path);
	if (!force && lstat(path, &status) == 0)
		return tcgd_error_new("%s exists; add --force to replace it", path);
	return access(dirname(copy), W_OK | X_OK) ? tcgd_error_os("cannot create %s", path) : NULL;
}

static ssize_t write_gzipped(void *cookie, const char *data, size_t size)
{
	return (ssize_t)gzfwrite(data, 1, size, cookie);
}

static int close_gzipped(void *cookie)
{
	return gzclose(cookie) == Z_OK ? 0 : EOF;
}

/** Mode T makes zlib pass the bytes through as they are. */
static FILE *create(const char *path, bool gzipped)
{
	gzFile sink = gzopen(path, gzipped ? "wb3xe" : "wbTxe");
	FILE *file =
		sink ? fopencookie(sink, "w", (cookie_io_functions_t){ .write = write_gzipped, .close = close_gzipped })
		     : NULL;
	if (sink && !file)
		gzclose(sink);
	return file;
}

struct tcgd_error *whole_file_write(const char *path, file_filler *fill, const void *argument)
{
	TCGD_AUTO_FREE char *temporary = tcgd_text_format("%s.%d.part", path, getpid());
	FILE *file = temporary ? create(temporary, fnmatch("*.gz", path, 0) == 0) : NULL;
	if (!file)
		return tcgd_error_os("cannot create %s", path);
	struct tcgd_error *error = fill(file, argument);
	bool failed = ferror(file);
	if ((fclose(file) || failed || (!error && rename(temporary, path))) && !error)
		error = tcgd_error_os("cannot write %s", path);
	if (error)
		unlink(temporary);
	return error;
}
