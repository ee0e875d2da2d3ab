#include "repl/target/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "runtime/base/io.h"

#define MAX_OUTPUT (1 << 24)

void outcome_clear(struct outcome *outcome)
{
	free(outcome->output);
	outcome->output = NULL;
}

const char *outcome_last_line(const struct outcome *outcome)
{
	const char *end = outcome->output ? strrchr(outcome->output, '\n') : NULL;
	return end ? end + 1 : outcome->output ? outcome->output : "";
}

static int await_exit(pid_t pid, int seconds, int last_signal)
{
	int status = 0;
	double deadline = tcgd_now() + seconds;
	while (waitpid(pid, &status, WNOHANG) == 0) {
		if (tcgd_now() > deadline) {
			kill(pid, last_signal);
			/* Not even SIGKILL ends a process that hangs in a device's driver. */
			TEMP_FAILURE_RETRY(waitpid(pid, &status, last_signal == SIGKILL ? WNOHANG : 0));
			return HELPER_TIMED_OUT;
		}
		usleep(2000);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool collect(int output, struct outcome *outcome)
{
	size_t size;
	if (lseek(output, 0, SEEK_SET) || !tcgd_read_text(output, MAX_OUTPUT, &outcome->output, &size))
		return false;
	while (size && outcome->output[size - 1] == '\n')
		outcome->output[--size] = '\0';
	return true;
}

struct tcgd_error *helper_run(char *const *argv, const char *script, int seconds, struct outcome *outcome)
{
	TCGD_AUTO_CLOSE int input = memfd_create("script", MFD_CLOEXEC);
	TCGD_AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
	if (input < 0 || output < 0 || !tcgd_write_all(input, script, strlen(script)))
		return tcgd_error_os("cannot run %s", argv[0]);
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
	posix_spawn_file_actions_adddup2(&actions, input, 3);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	pid_t pid;
	int failure = posix_spawnp(&pid, argv[0], &actions, &attributes, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if ((errno = failure))
		return tcgd_error_os("cannot run %s", argv[0]);
	/* On SIGTERM gdb takes its breakpoint out and detaches, which SIGKILL would not let it do. */
	outcome->status = await_exit(pid, seconds, SIGTERM);
	return collect(output, outcome) ? NULL : tcgd_error_os("cannot read what %s said", argv[0]);
}

struct tcgd_error *helper_call(int (*function)(void *), void *context, int seconds, struct outcome *outcome)
{
	TCGD_AUTO_CLOSE int output = memfd_create("output", MFD_CLOEXEC);
	pid_t pid = output < 0 ? -1 : fork();
	if (pid < 0)
		return tcgd_error_os("cannot start a child process");
	if (!pid) {
		setsid();
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		_exit(function(context));
	}
	outcome->status = await_exit(pid, seconds, SIGKILL);
	return collect(output, outcome) ? NULL : tcgd_error_os("cannot read what a child process said");
}
