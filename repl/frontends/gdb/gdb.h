/*
 * tcgd inside gdb. The plugin is a gdb script that passes each command to a short-lived client. The session lives in
 * a keeper process, one for each gdb, which the first client starts and which ends with that gdb.
 */
#pragma once

#include "repl/commands/command.h"

/** The client's exit status, which tells the script what to do next. gdbplugin/plugin.gdb has the same numbers. */
enum action {
	ACTION_NONE = 0,
	ACTION_ARM = 10,
	ACTION_ARM_DEVICE = 11,
	ACTION_CONTINUE = 12,
	ACTION_RUN = 13,
	ACTION_DETACH = 14,
	ACTION_NAME_CORE = 15, /* ask again, with the core file's path: that takes gdb too long to tell every time */
	ACTION_QUIT = 20       /* plus the exit status */
};

/** The number of a TCGD_MESSAGE_COMMAND. */
enum occasion {
	OCCASION_COMMAND,
	OCCASION_BREAKPOINT /* gdb is at tcgd_stop_hook(), and cannot act on an answer */
};

/** What the script's _tcgd_context has printed. */
struct context {
	struct line command; /* empty if the script only asks what comes next */
	pid_t pid;           /* of gdb's live process, or 0 */
	pid_t core_pid;      /* of the process whose core file gdb has, or 0 */
	struct line core;    /* that file's path, after ACTION_NAME_CORE */
	bool has_breakpoint, has_our_wrapper, has_other_wrapper;
	int exit_status; /* or -1 */
	int signal;      /* that ended the program, or at which it stands; or 0 */
};

/* context.c */

/** It cuts `text` up. Release the result's lines. */
struct context context_parse(char *text);
/** Whether this gdb runs with -batch. */
bool gdb_is_batch(pid_t gdb);
bool gdb_has_terminal(pid_t gdb);

/* keeper.c */

/** Connect to the keeper of the gdb that started this process, and start it if there is none. */
struct tcgd_error *keeper_connect(int *link);

/* plugin.c */

/** The plugin's text, for the `tcgd` at that path. */
struct tcgd_error *plugin_generate(const char *program, char **text);
/** The path of an up-to-date plugin for this installation. The caller frees it. */
struct tcgd_error *plugin_locate(char **path);
/** Make gdb and cuda-gdb load it. */
struct tcgd_error *plugin_install(const struct output *output);
