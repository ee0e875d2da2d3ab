/* The script that loads the plugin, and telling gdb where that is. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "repl/formats/folders.h"
#include "repl/frontends/gdb/gdb.h"
#include "repl/target/system.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define MAX_FILE (4 << 20)
#define INSTALL_MARK "# The tcgd plugin, from `tcgd gdb --install`"

static bool read_file(const char *path, char **text)
{
	size_t size;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && tcgd_read_text(fd, MAX_FILE, text, &size);
}

/* A loader outlives upgrades of the installation that it names, so plugin.gdb must go on working with this one. */
static const char loader[] = "# Loads the tcgd plugin. Doing that twice would otherwise ask before each definition.\n"
			     "set $_tcgd_confirm = $_gdb_setting(\"confirm\")\n"
			     "set confirm off\n"
			     "define _tcgd_pipe\n"
			     "  pipe _tcgd_context | exec '%s' gdb $arg0\n"
			     "end\n"
			     "define _tcgd_wrap\n"
			     "  set exec-wrapper '%s' gdb --internal-exec\n"
			     "end\n"
			     "source %.*s/" PRIVATE_FOLDER_FROM_BIN "/plugin.gdb\n"
			     "if $_tcgd_confirm\n"
			     "  set confirm on\n"
			     "end\n";

struct tcgd_error *plugin_generate(const char *program, char **text)
{
	if (*program != '/' || strpbrk(program, "\n\r") || strstr(program, "$arg"))
		return tcgd_error_new("gdb cannot run %s: the path is relative, or has a line break or $arg", program);
	TCGD_AUTO_FREE char *quoted = new_array(strlen(program), sizeof("'\\''"));
	char *end = quoted;
	for (const char *next = program; *next; next++)
		end = *next == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, next, 1);
	*text = tcgd_text_format(loader, quoted, quoted, (int)(strrchr(program, '/') - program), program);
	return NULL;
}

static bool holds(const char *path, const char *text)
{
	TCGD_AUTO_FREE char *found = NULL;
	return read_file(path, &found) && strcmp(found, text) == 0;
}

/** Replace a file in one step, so that nobody reads half of it and a full disk loses nothing. */
static struct tcgd_error *replace_file(const char *path, const char *text)
{
	TCGD_AUTO_FREE char *real = realpath(path, NULL);
	TCGD_AUTO_FREE char *temporary = tcgd_text_format("%s.XXXXXX", real ? real : path);
	struct stat status;
	mode_t mode = stat(path, &status) == 0 ? status.st_mode & 0777 : 0644;
	TCGD_AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);
	if (fd >= 0 && fchmod(fd, mode) == 0 && tcgd_write_all(fd, text, strlen(text)) &&
	    rename(temporary, real ? real : path) == 0)
		return NULL;
	struct tcgd_error *error = tcgd_error_os("cannot write %s", path);
	if (fd >= 0)
		unlink(temporary);
	return error;
}

struct tcgd_error *plugin_locate(char **path)
{
	TCGD_AUTO_FREE char *program = system_own_path();
	TCGD_AUTO_FREE char *text = NULL;
	TCGD_AUTO_FREE char *plugin = NULL;
	struct tcgd_error *error = program ? plugin_generate(program, &text) : tcgd_error_os("cannot find tcgd itself");
	if (error || !text || (error = system_find_installed("plugin.gdb", &plugin)))
		return error;
	tcgd_error_free(system_find_installed("tcgd.gdb", path));
	if (*path && holds(*path, text))
		return NULL;
	free(*path);

	/* A wheel brings no loader, and that of an installation which has been moved names the old place. */
	TCGD_AUTO_FREE char *data = system_user_folder("XDG_DATA_HOME", ".local/share");
	*path = data ? tcgd_text_format("%s/tcgd/%016" PRIx64 ".gdb", data, XXH3_64bits(program, strlen(program)))
		     : NULL;
	if (!*path)
		return tcgd_error_new("neither HOME nor XDG_DATA_HOME is set, so there is nowhere to write the plugin");
	folders_make(*path, 0700); /* writing the file reports what went wrong */
	error = holds(*path, text) ? NULL : replace_file(*path, text);
	return error ? tcgd_error_wrap(error, "the plugin needs a folder, which XDG_DATA_HOME can name") : NULL;
}

/** Add the lines that load the plugin to an init file, or bring them up to date. */
static struct tcgd_error *edit_init_file(const char *path, const char *plugin)
{
	TCGD_AUTO_FREE char *old = NULL;
	if (!read_file(path, &old) && errno != ENOENT)
		return tcgd_error_os("cannot read %s", path);
	const char *before = old ? old : "", *after = "";
	char *mark = old ? strstr(old, INSTALL_MARK "\nsource ") : NULL;
	if (mark) {
		after = strchrnul(mark + sizeof(INSTALL_MARK), '\n');
		after += *after != '\0';
		*mark = '\0';
	}
	bool open_line = *before && before[strlen(before) - 1] != '\n';
	TCGD_AUTO_FREE char *text =
		tcgd_text_format("%s%s" INSTALL_MARK "\nsource %s\n%s", before, open_line ? "\n" : "", plugin, after);
	return replace_file(path, text);
}

struct tcgd_error *plugin_install(const struct output *output)
{
	static const char *const names[] = { "gdbinit", "cuda-gdbinit" };
	TCGD_AUTO_FREE char *plugin = NULL;
	TCGD_AUTO_FREE char *config = system_user_folder("XDG_CONFIG_HOME", ".config");
	const char *home = getenv("HOME");
	if (!home || !*home || !config)
		return tcgd_error_new("HOME is not set");
	struct tcgd_error *error = plugin_locate(&plugin);
	for (size_t i = 0; !error && i < TCGD_LENGTH(names); i++) {
		/* Where the first exists, gdb reads it instead of the second. */
		TCGD_AUTO_FREE char *modern = tcgd_text_format("%s/gdb/%s", config, names[i]);
		TCGD_AUTO_FREE char *classic = tcgd_text_format("%s/.%s", home, names[i]);
		const char *path = access(modern, F_OK) == 0 ? modern : classic;
		if (!(error = edit_init_file(path, plugin)))
			say(output, "%s loads the plugin", path);
	}
	return error;
}
