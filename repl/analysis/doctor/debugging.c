/* Checking gdb, cuda-gdb and ptrace. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "repl/analysis/doctor/doctor.h"
#include "repl/target/helper.h"
#include "repl/target/system.h"

#define PATIENCE_SECONDS 20
#define FIRST_GDB 9 /* to have `pipe` and `with` */
#define NO_PTRACE_NEEDED " `tcgd run`, and attaching to what `tcgd exec` started, need no ptrace."

/** Cut `text` after the first line that has `start`, and return that from there on; or NULL. */
static char *line_from(char *text, const char *start)
{
	char *line = strstr(text, start);
	if (line)
		*strchrnul(line, '\n') = '\0';
	return line;
}

static json_t *check_debugger(char *name, const char *if_absent)
{
	AUTO_OUTCOME version = { 0 };
	AUTO_OUTCOME help = { 0 };
	struct tcgd_error *error = helper_run((char *[]){ name, "--version", NULL }, "", PATIENCE_SECONDS, &version);
	if (error) {
		json_t *detail = tcgd_json_text(tcgd_error_message(error));
		tcgd_error_free(error);
		return doctor_finding(name, "absent", detail, if_absent);
	}
	const char *line = version.status ? NULL : line_from(version.output, "GNU gdb");
	if (!line)
		return doctor_finding(name, "failed",
				      tcgd_json_format("it does not start: %s", outcome_last_line(&version)),
				      "Install it again. `tcgd run` and `tcgd-repl` work without it.");
	const char *number = strrchr(line, ' ') + 1;
	number += strcspn(number, "0123456789");
	if (*number && strtol(number, NULL, 10) < FIRST_GDB)
		return doctor_finding(name, "limited", tcgd_json_text(line),
				      "The plugin needs GDB 9 or later. `tcgd-repl` has the same commands.");
	tcgd_error_free(
		helper_run((char *[]){ name, "-batch", "-ex", "help tcgd", NULL }, "", PATIENCE_SECONDS, &help));
	/* cuda-gdb prints its own version above GDB's. */
	const char *own = line_from(version.output, "NVIDIA");
	bool loads = help.output && strstr(help.output, "`tcgd help`");
	return doctor_finding(
		name, "ok",
		tcgd_json_format("%s, which %s the plugin", own ? own : line, loads ? "loads" : "does not load"),
		loads ? NULL : "`tcgd gdb --install` makes it do so.");
}

void doctor_check_debuggers(json_t *checks)
{
	json_array_append_new(checks,
			      check_debugger("gdb", "It is needed only for the plugin, and to attach to a Python "
						    "before 3.14 that has no tcgd in it."));
	json_array_append_new(checks, check_debugger("cuda-gdb", "It is needed only to stop inside a kernel. The CUDA "
								 "toolkit and conda-forge have it."));
}

/* Each of these runs in a child, and returns errno. */

static int be_traced(void *unused)
{
	(void)unused;
	return ptrace(PTRACE_TRACEME, 0, NULL, NULL) ? errno : 0;
}

static int seize(void *pid)
{
	return ptrace(PTRACE_SEIZE, *(pid_t *)pid, NULL, NULL) ? errno : 0;
}

/** Yama lets a process trace its descendants, so a debugger that attaches is played by a sibling. */
static int attach_to_sibling(void *unused)
{
	(void)unused;
	pid_t parent = getpid(), sibling = fork();
	if (sibling < 0)
		return errno;
	if (!sibling) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (getppid() == parent)
			pause();
		_exit(0);
	}
	AUTO_OUTCOME outcome = { .status = ECHILD };
	tcgd_error_free(helper_call(seize, &sibling, PATIENCE_SECONDS, &outcome));
	kill(sibling, SIGKILL);
	waitpid(sibling, NULL, 0);
	return outcome.status;
}

/** @return NULL if it succeeds, else why not. */
static const char *refusal_of(int (*attempt)(void *))
{
	AUTO_OUTCOME outcome = { .status = ECHILD };
	tcgd_error_free(helper_call(attempt, NULL, PATIENCE_SECONDS, &outcome));
	if (outcome.status == HELPER_TIMED_OUT || outcome.status > 128)
		return "the attempt was killed";
	return outcome.status ? strerror(outcome.status) : NULL;
}

static json_t *check_ptrace(void)
{
	const char *launching = refusal_of(be_traced), *attaching = refusal_of(attach_to_sibling);
	int scope = system_ptrace_scope();
	if (!launching && !attaching)
		return doctor_finding("ptrace", "ok", json_string("a debugger can start programs and attach to them"),
				      NULL);
	json_t *detail = tcgd_json_format("a debugger cannot %s: %s", launching ? "start a program" : "attach",
					  launching ? launching : attaching);
	bool is_yama = scope > (launching ? 1 : 0);
	return doctor_finding("ptrace", "limited", detail,
			      is_yama ? "Set kernel.yama.ptrace_scope to 0." NO_PTRACE_NEEDED
				      : "Give a container --cap-add SYS_PTRACE." NO_PTRACE_NEEDED);
}

void doctor_check_ptrace(json_t *checks)
{
	json_array_append_new(checks, check_ptrace());
}
