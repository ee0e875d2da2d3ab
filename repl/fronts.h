/* The ways into the `tcgd` program. Each gets the arguments from its own name on, and returns the exit status. */
#ifndef TCGD_REPL_FRONTS_H
#define TCGD_REPL_FRONTS_H

#include "runtime/base/error.h"

int script_main(int argc, char **argv);
int gdb_main(int argc, char **argv);
int shell_main(int argc, char **argv);

/** Print an error, free it and give the exit status for it. NULL gives 0. */
int exit_with(struct tcgd_error *error);
/** An error for what getopt_long_only() has refused. */
struct tcgd_error *option_error(int result, char **argv, const char *usage);

#endif
