#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define MARK "\n==> "
#define MOST_FILES 64

const struct fuzz_target *fuzz_targets;
bool fuzz_is_thorough;

void fuzz_fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

static void empty_folder(void)
{
	static DIR *folder;
	FUZZ_EXPECT(folder || (folder = opendir(".")));
	rewinddir(folder);
	for (const struct dirent *entry; (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			FUZZ_EXPECT(unlinkat(dirfd(folder), entry->d_name, 0) == 0 || tcgd_remove_tree(entry->d_name));
}

bool fuzz_run(const struct fuzz_target *target, const uint8_t *data, size_t size)
{
	bool accepted = target->run(data, size);
	fflush(fuzz_terminal());
	empty_folder();
	return accepted;
}

bool fuzz_picks(size_t size, size_t index, size_t count)
{
	return fuzz_is_thorough || size % count == index;
}

bool fuzz_ok(struct tcgd_error *error)
{
	FUZZ_EXPECT(!error || *tcgd_error_message(error));
	bool ok = !error;
	tcgd_error_free(error);
	return ok;
}

char *fuzz_text(const uint8_t *data, size_t size)
{
	char *text = malloc(size + 1);
	FUZZ_EXPECT(text);
	memcpy(text, data, size);
	text[size] = '\0';
	return text;
}

static bool write_file(const char *path, const void *data, size_t size)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		TCGD_AUTO_FREE char *parent = strndup(path, (size_t)(slash - path));
		FUZZ_EXPECT(parent);
		mkdir(parent, 0700);
	}
	/* Truncating it instead would make some file systems flush to the disk on closing. */
	unlink(path);
	TCGD_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd >= 0 && tcgd_write_all(fd, data, size);
}

const char *fuzz_file(const char *path, const void *data, size_t size)
{
	FUZZ_EXPECT(write_file(path, data, size));
	return path;
}

const char *fuzz_folder(const char *path, const uint8_t *data, size_t size)
{
	const char *end = (const char *)data + size, *mark = memmem(data, size, MARK, strlen(MARK));
	FUZZ_EXPECT(mkdir(path, 0700) == 0);
	for (int count = 0; mark && count < MOST_FILES; count++) {
		const char *name = mark + strlen(MARK), *content = memchr(name, '\n', (size_t)(end - name));
		if (!content)
			break;
		content++;
		mark = memmem(content, (size_t)(end - content), MARK, strlen(MARK));
		char file[NAME_MAX];
		snprintf(file, sizeof(file), "%s/%.*s", path, (int)(content - 1 - name), name);
		/* A name that cannot be made, or that could lead out of the folder, is left out. */
		if (!strstr(file, ".."))
			write_file(file, content, (size_t)((mark ? mark : end) - content));
	}
	return path;
}

static ssize_t discard(void *cookie, const char *bytes, size_t size)
{
	(void)cookie;
	(void)bytes;
	return (ssize_t)size;
}

FILE *fuzz_sink(void)
{
	static FILE *file;
	FUZZ_EXPECT(file || (file = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = discard })));
	return file;
}

/** Check each whole line. */
static ssize_t inspect(void *cookie, const char *bytes, size_t size)
{
	struct line *line = cookie;
	FUZZ_EXPECT(!memchr(bytes, '\0', size));
	for (const char *at = bytes, *end = bytes + size; at < end;) {
		const char *newline = memchr(at, '\n', (size_t)(end - at));
		line_add(line, "%.*s", (int)((newline ? newline : end) - at), at);
		if (!newline)
			break;
		TCGD_AUTO_FREE char *clean = tcgd_text_clean(line_text(line), true);
		if (strcmp(clean, line_text(line)) != 0)
			fuzz_fail("a terminal was given: %s", clean);
		line_clear(line);
		at = newline + 1;
	}
	return (ssize_t)size;
}

FILE *fuzz_terminal(void)
{
	static struct line line;
	static FILE *file;
	FUZZ_EXPECT(file || (file = fopencookie(&line, "w", (cookie_io_functions_t){ .write = inspect })));
	return file;
}

struct session *fuzz_session(void)
{
	struct session *session = session_create(FRONT_SHELL, fuzz_terminal());
	FUZZ_EXPECT(session);
	session->err = session->out;
	return session;
}

bool fuzz_commands(const char *line, ...)
{
	struct session *session = fuzz_session();
	bool ok = fuzz_ok(command_execute(session, line));
	va_list arguments;
	va_start(arguments, line);
	while (ok && (line = va_arg(arguments, const char *)))
		fuzz_ok(command_execute(session, line));
	va_end(arguments);
	session_destroy(session);
	return ok;
}
