/* What the programs' main functions share. */
#include <signal.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/frontends/fronts.h"
#include "repl/report/output.h"

static void on_broken_pipe(int number)
{
	(void)number;
}

void survive_broken_pipes(void)
{
	signal(SIGPIPE, on_broken_pipe);
	/* So that a write beyond `ulimit -f` is an error with a message too. */
	signal(SIGXFSZ, on_broken_pipe);
}

int exit_with(struct tcgd_error *error)
{
	if (!error)
		return 0;
	struct output output = output_to(stderr, "");
	say(&output, "tcgd: %s", tcgd_error_message(error));
	tcgd_error_free(error);
	return VERDICT_ERROR;
}
