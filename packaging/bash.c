/* The command table as bash functions, for completion.bash. */
#include <string.h>

#include "packaging/generate.h"

static void write_names(FILE *file, const char *function, unsigned flags)
{
	fprintf(file, "%s() {\n\tprintf '%%s\\n'", function);
	for (const struct command *command = commands; command->name; command++)
		if (!flags || (command->flags & flags))
			fprintf(file, " \\\n\t\t'%s'", command->name);
	fputs("\n}\n\n", file);
}

void generate_bash(FILE *file)
{
	write_names(file, "_tcgd_all_commands", 0);
	write_names(file, "_tcgd_shell_commands", COMMAND_ON_FILES | COMMAND_ALONE);
	fputs("_tcgd_options() {\n\tcase $1 in\n", file);
	for (const struct command *command = commands; command->name; command++) {
		if (!(command->flags & (COMMAND_ON_FILES | COMMAND_ALONE)))
			continue;
		fprintf(file, "\t'%s') printf '%%s\\n' --help", command->name);
		FOR_EACH_OPTION(command)
			fprintf(file, " %s", option->name);
		fputs(" ;;\n", file);
	}
	fputs("\tesac\n}\n", file);
}
