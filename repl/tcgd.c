/* The `tcgd` program. */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/fronts.h"

static const char usage[] =
	"Usage: tcgd run [OPTION]... -- PROGRAM...  run a program; stop at its first bad tensor\n"
	"       tcgd gdb --install | --script       set up the plugin for gdb and cuda-gdb\n"
	"       tcgd COMMAND BUNDLE [ARGUMENT]...   look into a bundle: print, stats, where, info, verdict\n"
	"       tcgd help [COMMAND]                 list the commands, or explain one\n"
	"       tcgd --version\n"
	"\n"
	"tcgd is a debugger for the tensors of a PyTorch program. Try: tcgd run -- python train.py\n";

/** Unlike ignoring the signal, a handler does not pass to the program that we start. */
static void on_broken_pipe(int number)
{
	(void)number;
}

int main(int argc, char **argv)
{
	setlocale(LC_CTYPE, "");
	if (argc < 2 || strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
		fputs(usage, argc < 2 ? stderr : stdout);
		return argc < 2 ? VERDICT_ERROR : 0;
	}
	if (strcmp(argv[1], "--version") == 0)
		return puts("tcgd " PACKAGE_VERSION) < 0 ? VERDICT_ERROR : 0;
	if (strcmp(argv[1], "gdb") == 0)
		return gdb_main(argc - 1, argv + 1);
	if (strcmp(argv[1], "run") != 0)
		return shell_main(argc - 1, argv + 1);
	signal(SIGPIPE, on_broken_pipe);
	return script_main(argc - 1, argv + 1);
}
