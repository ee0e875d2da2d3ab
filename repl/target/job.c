#include "repl/target/job.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "repl/target/relay.h"
#include "repl/target/system.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"

static pid_t last_session, *released_sessions;
static size_t released_count;

struct tcgd_error *job_exec(char *const *argv, const char *variables)
{
	TCGD_AUTO_FREE char *boot = NULL;
	struct tcgd_error *error = system_find_installed("boot", &boot);
	if (error)
		return error;
	if (strchr(boot, ':'))
		return tcgd_error_new("tcgd is installed under %s, and PYTHONPATH cannot hold a colon", boot);
	const char *path = getenv("PYTHONPATH");
	TCGD_AUTO_FREE char *joined = tcgd_text_format("%s%s%s", boot, path && *path ? ":" : "", path ? path : "");
	TCGD_AUTO_FREE char *lines = strdup(variables);
	if (setenv("PYTHONPATH", joined, 1))
		return tcgd_error_memory();
	for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
		const char *name = strsep(&line, "=");
		if (line ? setenv(name, line, 1) : *name && unsetenv(name))
			return tcgd_error_os("cannot set %s", name);
	}
	execvp(argv[0], argv);
	int cause = errno;
	if (fnmatch("*.py", argv[0], 0) == 0 && access(argv[0], F_OK) == 0)
		return tcgd_error_new("cannot run %s by itself; put the interpreter in front: python %s", argv[0],
				      argv[0]);
	errno = cause;
	return tcgd_error_os("cannot run %s", argv[0]);
}

static void exec_in_child(char *const *argv, const char *variables, bool apart, int complaints)
{
	/* In a mere process group of its own, it would be stopped for reading the terminal. */
	if (apart)
		setsid();
	const char *message = tcgd_error_message(job_exec(argv, variables));
	tcgd_write_all(complaints, message, strlen(message));
	_exit(127);
}

struct tcgd_error *job_launch(struct job *job, char *const *argv, const char *variables, bool apart)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC))
		return tcgd_error_os("cannot create a pipe");
	TCGD_AUTO_CLOSE int complaints = ends[0];
	/* Orphans then come to us, so that job_kill() finds them. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	signal(SIGCHLD, SIG_DFL);
	fflush(NULL);
	sigset_t mask;
	relay_block(&mask);
	pid_t pid = fork();
	if (pid == 0) {
		sigprocmask(SIG_SETMASK, &mask, NULL);
		exec_in_child(argv, variables, apart, ends[1]);
	}
	struct tcgd_error *error = pid < 0 ? tcgd_error_os("cannot start %s", argv[0]) : NULL;
	close(ends[1]);
	if (!error) {
		*job = (struct job){ .pid = pid };
		last_session = apart ? pid : 0;
		if ((error = relay_start(pid, apart)))
			job_kill(job);
	}
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (error)
		return error;
	char message[1024] = { 0 };
	if (tcgd_read_full(complaints, message, sizeof(message) - 1) <= 0)
		return NULL;
	job_kill(job);
	return tcgd_error_new("%s", message);
}

static bool reap(struct job *job, int options)
{
	int status;
	pid_t pid = TEMP_FAILURE_RETRY(waitpid(-1, &status, options));
	if (pid > 0 && pid == job->pid) {
		*job = (struct job){ .status = status };
		relay_stop();
	}
	return pid > 0;
}

bool job_is_running(struct job *job)
{
	while (reap(job, WNOHANG))
		continue;
	return job->pid;
}

void job_release(struct job *job)
{
	pid_t *slot = tcgd_array_extend(&released_sessions, released_count, sizeof(*slot));
	if (slot) {
		*slot = last_session;
		released_count++;
	}
	*job = (struct job){ 0 };
	relay_stop();
}

static bool is_released(pid_t session)
{
	for (size_t i = 0; i < released_count; i++)
		if (released_sessions[i] == session)
			return true;
	return false;
}

pid_t *job_children(void)
{
	pid_t *all = system_processes(), *kept = all;
	for (const pid_t *pid = all; pid && *pid; pid++) {
		struct process_facts facts;
		if (!relay_owns(*pid) && system_process_facts(*pid, &facts) && facts.parent == getpid() &&
		    !is_released(facts.session))
			*kept++ = *pid;
	}
	if (kept)
		*kept = 0;
	return all;
}

/** @return How many children there were that could be killed. */
static int kill_children(void)
{
	int count = 0;
	TCGD_AUTO_FREE pid_t *children = job_children();
	for (const pid_t *pid = children; pid && *pid; pid++)
		count += kill(*pid, SIGKILL) == 0;
	return count;
}

void job_kill(struct job *job)
{
	if (job->pid)
		kill(job->pid, SIGKILL);
	/* Each death hands us that process's children. */
	while ((kill_children() || job->pid) && reap(job, 0))
		job_is_running(job);
	*job = (struct job){ 0 };
	relay_stop();
}
