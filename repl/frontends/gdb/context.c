/* What gdb says about itself and its program. */
#include <signal.h>
#include <string.h>

#include "repl/frontends/gdb/gdb.h"
#include "repl/target/system.h"

/** What follows `prefix`, or NULL if the text does not start with it. */
static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/** The number of a signal that shows a program to have failed, given the text from its name on. */
static int fatal_signal(const char *name)
{
	static const struct {
		const char *name;
		int number;
	} fatal[] = { { "SIGSEGV", SIGSEGV }, { "SIGABRT", SIGABRT }, { "SIGBUS", SIGBUS },
		      { "SIGFPE", SIGFPE },   { "SIGILL", SIGILL },   { "SIGSYS", SIGSYS } };
	for (size_t i = 0; name && i < TCGD_LENGTH(fatal); i++)
		if (after(name, fatal[i].name))
			return fatal[i].number;
	return 0;
}

static void read_line(struct context *context, const char *section, const char *line)
{
	if (strcmp(section, "arguments") == 0 && after(line, "TCGD_ARG_") && strstr(line, " = ")) {
		/* A word that gdb does not know as a subcommand comes after "@". Alone, that asks for help. */
		if (strcmp(line_text(&context->command), "@") == 0)
			line_clear(&context->command);
		line_add(&context->command, "%s%s", context->command.length ? " " : "", strstr(line, " = ") + 3);
	} else if (strcmp(section, "inferiors") == 0 && *line == '*') {
		const char *process = strstr(line, " process ");
		*(strstr(line, "(core)") ? &context->core_pid : &context->pid) =
			process ? (pid_t)strtol(process + strlen(" process "), NULL, 10) : 0;
	} else if (strcmp(section, "core") == 0 && !context->core.length && after(line, "\t`") && strrchr(line, '\'')) {
		line_add(&context->core, "%.*s", (int)(strrchr(line, '\'') - line - 2), line + 2);
	} else if (strcmp(section, "program") == 0 && after(line, "It stopped") && context->pid) {
		context->signal = fatal_signal(strstr(line, "SIG"));
	} else if (strcmp(section, "breakpoint") == 0) {
		context->has_breakpoint |= strstr(line, "keep y") != NULL;
	} else if (strcmp(section, "wrapper") == 0) {
		context->has_our_wrapper = strstr(line, "--internal-exec");
		context->has_other_wrapper = !context->has_our_wrapper && strchr(line, '"') && !strstr(line, "\"\"");
	} else if (strcmp(section, "exit") == 0) {
		context->exit_status = (int)strtol(line, NULL, 10);
	} else if (strcmp(section, "signal") == 0 && !context->pid) {
		context->signal = (int)strtol(line, NULL, 10);
	}
}

struct context context_parse(char *text)
{
	struct context context = { .exit_status = -1 };
	const char *section = "";
	for (char *line; (line = strsep(&text, "\n"));) {
		if (after(line, "@tcgd "))
			section = after(line, "@tcgd ");
		else if (*line)
			read_line(&context, section, line);
	}
	if (strcmp(line_text(&context.command), "@") == 0) {
		line_clear(&context.command);
		line_add(&context.command, "help");
	}
	return context;
}

bool gdb_is_batch(pid_t gdb)
{
	TCGD_AUTO_FREE char *text = NULL;
	size_t size = 0;
	if (!system_command_line(gdb, &text, &size))
		return false;
	for (const char *word = text; word < text + size; word += strlen(word) + 1) {
		const char *name = word + (word[0] == '-' && word[1] == '-');
		if (strcmp(name, "-args") == 0)
			break;
		if (after(name, "-batch"))
			return true;
	}
	return false;
}

bool gdb_has_terminal(pid_t gdb)
{
	char path[64], input[64] = "";
	snprintf(path, sizeof(path), "/proc/%d/fd/0", gdb);
	return readlink(path, input, sizeof(input) - 1) > 0 && (after(input, "/dev/pts/") || after(input, "/dev/tty"));
}
