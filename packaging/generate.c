/* The program that the build runs to make files from the command table. It is not installed. */
#include <string.h>

#include "packaging/generate.h"

int main(int argc, char **argv)
{
	if (argc == 2 && strcmp(argv[1], "gdb") == 0)
		generate_gdb(stdout);
	else if (argc == 2 && strcmp(argv[1], "bash") == 0)
		generate_bash(stdout);
	else if (argc != 3 || strcmp(argv[1], "man") != 0 || !generate_man(stdout, argv[2], stdin))
		return fputs("Usage: generate gdb | bash | man PROGRAM <HELP\n", stderr), 2;
	return fflush(stdout) || ferror(stdout);
}
