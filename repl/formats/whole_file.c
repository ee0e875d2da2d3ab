#include "repl/formats/whole_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <zlib.h>

#include "repl/formats/inputs.h"
#include "repl/formats/insist.h"
#include "runtime/base/text.h"

struct tcgd_error *whole_file_check(const char *path, bool force)
{
	struct stat status;
	TCGD_AUTO_FREE char *copy = strdup(path);
	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
		return tcgd_error_new("%s is not a regular file", path);
	struct tcgd_error *error = inputs_check(path);
	if (error)
		return error;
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

static FILE *stream_to(int fd, bool gzipped)
{
	if (!gzipped)
		return insist(fdopen(fd, "w"));
	cookie_io_functions_t functions = { .write = write_gzipped, .close = close_gzipped };
	return insist(fopencookie(insist(gzdopen(fd, "wb3")), "w", functions));
}

/** A name that no other writer has, even one with the same process id on another machine. */
static char *name_beside(const char *path)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return tcgd_text_format("%s.%x%lx.part", path, (unsigned)getpid(), (unsigned long)now.tv_nsec);
}

static struct tcgd_error *write_with_mode(const char *path, mode_t mode, file_filler *fill, const void *argument)
{
	TCGD_AUTO_FREE char *temporary = name_beside(path);
	int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (fd < 0)
		return tcgd_error_os("cannot create %s", path);
	FILE *file = stream_to(fd, fnmatch("*.gz", path, 0) == 0);
	struct tcgd_error *error = fill(file, argument);
	bool failed = ferror(file);
	failed |= fclose(file) != 0;
	/* Filling it may be what reads the inputs. */
	if (!error && !(error = inputs_check(path)) && (failed || rename(temporary, path)))
		error = tcgd_error_os("cannot write %s", path);
	if (error)
		unlink(temporary);
	return error;
}

struct tcgd_error *whole_file_write(const char *path, file_filler *fill, const void *argument)
{
	return write_with_mode(path, 0666, fill, argument);
}

struct tcgd_error *whole_file_write_private(const char *path, file_filler *fill, const void *argument)
{
	return write_with_mode(path, 0600, fill, argument);
}
