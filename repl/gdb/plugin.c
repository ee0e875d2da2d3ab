/* Generating the gdb script from the command table, and telling gdb where it is. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "repl/gdb/gdb.h"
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

/** gdb hands a command's words over one by one, as variables, so that no shell sees them. */
static void write_definition(FILE *file, const char *word)
{
	fprintf(file,
		"define tcgd%s%s\n"
		"  dont-repeat\n"
		"  set environment TCGD_ARG_0=%s\n"
		"  with language c -- set $_tcgd_count = 1\n"
		"  while $_tcgd_count <= $argc\n"
		"    eval \"set environment TCGD_ARG_%%d=$arg%%d\", $_tcgd_count, $_tcgd_count - 1\n"
		"    with language c -- set $_tcgd_count = $_tcgd_count + 1\n"
		"  end\n"
		"  with language c -- _tcgd_send\n"
		"end\n",
		*word ? " " : "", word, *word ? word : "@");
}

static bool starts_with_word(const struct command *command, const char *word)
{
	return command->name && strcspn(command->name, " ") == strlen(word) &&
	       strncmp(command->name, word, strlen(word)) == 0;
}

static void write_commands(FILE *file)
{
	struct output output = { .file = file, .prefix = "tcgd " };
	write_definition(file, "");
	fputs("document tcgd\nA debugger for tensors. `tcgd help` lists its commands.\nend\ndefine-prefix tcgd\n",
	      file);
	for (const struct command *command = commands; command->name; command++) {
		char word[32];
		snprintf(word, sizeof(word), "%.*s", (int)strcspn(command->name, " "), command->name);
		const struct command *first = commands;
		while (!starts_with_word(first, word))
			first++;
		/* A short form is defined too, or gdb would take it for the start of several commands. */
		if (command->alias)
			write_definition(file, command->alias);
		if (first != command)
			continue;
		write_definition(file, word);
		fprintf(file, "document tcgd %s\n", word);
		for (; first->name; first++)
			if (starts_with_word(first, word))
				describe_command(&output, first);
		fputs("end\n", file);
	}
}

struct tcgd_error *plugin_generate(const char *program, char **text)
{
	TCGD_AUTO_FREE char *path = NULL;
	TCGD_AUTO_FREE char *template = NULL;
	if (strpbrk(program, "'\n\r") || strstr(program, "$arg"))
		return tcgd_error_new("gdb cannot run %s: the path has a quote, a line break or $arg", program);
	struct tcgd_error *error = system_find_installed("plugin.gdb", &path);
	if (error || !read_file(path, &template))
		return error ? error : tcgd_error_os("cannot read %s", path);
	size_t size;
	FILE *file = open_memstream(text, &size);
	if (!file)
		return tcgd_error_memory();
	for (char *rest = template, *mark; rest; rest = mark ? mark + strlen("@TCGD@") : NULL) {
		if ((mark = strstr(rest, "@TCGD@")))
			*mark = '\0';
		fprintf(file, mark ? "%s'%s'" : "%s", rest, program);
	}
	write_commands(file);
	fputs("_tcgd_loaded\n", file);
	return fclose(file) ? tcgd_error_memory() : NULL;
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
	if (!temporary)
		return tcgd_error_memory();
	struct stat status = { .st_mode = 0644 };
	bool existed = stat(path, &status) == 0;
	TCGD_AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);
	if (fd >= 0 && fchmod(fd, existed ? status.st_mode & 0777 : 0644) == 0 &&
	    tcgd_write_all(fd, text, strlen(text)) && rename(temporary, real ? real : path) == 0)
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
	struct tcgd_error *error = program ? plugin_generate(program, &text) : tcgd_error_os("cannot find tcgd itself");
	if (error || !program)
		return error;
	tcgd_error_free(system_find_installed("tcgd.gdb", path));
	if (*path && holds(*path, text))
		return NULL;
	free(*path);

	/* The installation has been moved, so the installed script names a program that is not there. */
	TCGD_AUTO_FREE char *cache = system_user_folder("XDG_CACHE_HOME", ".cache");
	*path = cache ? tcgd_text_format("%s/tcgd-%08x.gdb", cache, (unsigned)XXH3_64bits(program, strlen(program)))
		      : NULL;
	if (!*path || !cache)
		return tcgd_error_new("HOME is not set, so there is nowhere to write the plugin");
	mkdir(cache, 0700);
	return holds(*path, text) ? NULL : replace_file(*path, text);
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
	return text ? replace_file(path, text) : tcgd_error_memory();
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
		if (!modern || !classic)
			return tcgd_error_memory();
		const char *path = access(modern, F_OK) == 0 ? modern : classic;
		if (!(error = edit_init_file(path, plugin)))
			say(output, "%s loads the plugin", path);
	}
	return error;
}
