#include "repl/target/system.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define MAX_PROC_FILE (4 << 20)

static bool read_proc(pid_t pid, const char *name, char **text, size_t *size)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && tcgd_read_text(fd, MAX_PROC_FILE, text, size);
}

bool system_process_facts(pid_t pid, struct process_facts *facts)
{
	enum {
		STATE = 3,
		PARENT,
		STARTED = 22
	};
	TCGD_AUTO_FREE char *text = NULL;
	size_t size;
	/* The second field is the program's name in parentheses, which may hold anything. */
	char *rest = read_proc(pid, "stat", &text, &size) ? strrchr(text, ')') : NULL;
	*facts = (struct process_facts){ 0 };
	for (int number = STATE - 1; rest && number <= STARTED; number++) {
		const char *field = strsep(&rest, " ");
		if (number == STATE)
			facts->state = *field;
		else if (number == PARENT)
			facts->parent = (pid_t)strtol(field, NULL, 10);
		else if (number == STARTED)
			facts->started = strtoull(field, NULL, 10);
	}
	return facts->state;
}

bool system_command_line(pid_t pid, char **text, size_t *size)
{
	return read_proc(pid, "cmdline", text, size);
}

char *system_own_path(void)
{
	return realpath("/proc/self/exe", NULL);
}

struct tcgd_error *system_find_installed(const char *name, char **path)
{
	TCGD_AUTO_FREE char *program = system_own_path();
	if (!program)
		return tcgd_error_os("cannot find where tcgd is installed");
	TCGD_AUTO_FREE char *expected = tcgd_text_format("%s/" PRIVATE_FOLDER_FROM_BIN "/%s", dirname(program), name);
	if (!expected)
		return tcgd_error_memory();
	*path = realpath(expected, NULL);
	return *path ? NULL : tcgd_error_os("tcgd is not fully installed: %s", expected);
}
