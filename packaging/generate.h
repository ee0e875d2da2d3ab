/* What the build makes from the command table. */
#ifndef TCGD_PACKAGING_GENERATE_H
#define TCGD_PACKAGING_GENERATE_H

#include "repl/commands/command.h"

void generate_gdb(FILE *file);
void generate_bash(FILE *file);
/** A program's manual page. `help` gives the output of its --help. @return False for an unknown program. */
bool generate_man(FILE *file, const char *program, FILE *help);

#endif
