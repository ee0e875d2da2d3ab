/* Programs that run with no debugger in front of them: `tcgd exec`, and the debugger that one starts for itself. */
#include <string.h>

#include "repl/driver.h"
#include "repl/fronts.h"
#include "repl/target/system.h"

static const char usage[] = "Usage: tcgd exec -- PROGRAM [ARGUMENT]...\n"
			    "Become the program, with tcgd dormant in it and in every Python below it.\n"
			    "`tcgd ps` then lists it, and `tcgd-repl attach PID` joins it without ptrace.\n";

int exec_main(int argc, char **argv)
{
	const char *first = argc > 1 ? argv[1] : "";
	if (strcmp(first, "--help") == 0)
		return fputs(usage, stdout) < 0;
	char **program = argv + 1 + (strcmp(first, "--") == 0);
	if (argc < 2 || !*program || (*first == '-' && program == argv + 1))
		return exit_with(tcgd_error_new("usage: tcgd exec -- PROGRAM [ARGUMENT]..."));
	return exit_with(job_exec(program, TCGD_DORMANT_VARIABLE "=1\n" TCGD_LINK_VARIABLE));
}

static void serve(struct session *session, pid_t program, int ready)
{
	struct driver driver = { .session = session };
	struct tcgd_error *error = session_attach(session, program);
	close(ready);
	exit_with(error);
	while (session->run.state == RUN_ACTIVE && session_has_live_process(session))
		session_poll(session, 10);
	driver_end_program(&driver);
}

int serve_main(void)
{
	pid_t program = getppid();
	int ends[2];
	system_leave_terminal(-1);
	/* The program's output stays its own. */
	if (dup2(STDERR_FILENO, STDOUT_FILENO) < 0 || pipe(ends))
		return exit_with(tcgd_error_os("cannot start a debugger"));
	pid_t pid = fork();
	if (pid) {
		close(ends[1]);
		return pid < 0 || read(ends[0], &(char){ 0 }, 1) < 0
			       ? exit_with(tcgd_error_os("cannot start a debugger"))
			       : 0;
	}
	struct session *session = session_create(FRONT_PROGRAM, stderr);
	if (session)
		serve(session, program, ends[1]);
	session_destroy(session);
	return 0;
}
