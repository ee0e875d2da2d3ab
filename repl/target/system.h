/* What the operating system says about processes, and about where tcgd is installed. */
#ifndef TCGD_TARGET_SYSTEM_H
#define TCGD_TARGET_SYSTEM_H

#include "runtime/base/error.h"

struct process_facts {
	char state; /* as in /proc: 'Z' has ended, 't' is stopped by a debugger */
	pid_t parent;
	unsigned long long started; /* tells it from a later process with the same number */
};

bool system_process_facts(pid_t pid, struct process_facts *facts);
/** A process's arguments, each ended by a NUL. The caller frees `*text`. */
bool system_command_line(pid_t pid, char **text, size_t *size);
/** The absolute path of this program, or NULL. The caller frees it. */
char *system_own_path(void);
/** Find something in tcgd's private folder, also if the installation has been moved. The caller frees `*path`. */
struct tcgd_error *system_find_installed(const char *name, char **path);

#endif
