/*
 * The loop under a timer that fires every 100 microseconds, and restarts no system call.
 * `signalled exit` leaves from the handler once step 2 has begun; `signalled fork` forks in it now and then.
 */
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/faults/loop.h"

static volatile sig_atomic_t ticks, forks, at_step;
static const char *action = "";

// NOLINTBEGIN(bugprone-signal-handler): programs do call exit() from their handlers
static void on_tick(int number)
{
	int saved = errno, status;
	(void)number;
	ticks++;
	if (strcmp(action, "exit") == 0 && at_step >= 2)
		exit(0);
	if (strcmp(action, "fork") == 0 && at_step > 2 * forks) {
		pid_t child = fork();
		if (child == 0)
			_exit(0);
		REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
		forks++;
	}
	errno = saved;
}
// NOLINTEND(bugprone-signal-handler)

static void before(long step)
{
	sigset_t blocked;
	REQUIRE(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && sigisemptyset(&blocked));
	at_step = (sig_atomic_t)step;
}

int main(int argc, char **argv)
{
	action = argc > 1 ? argv[1] : "";
	REQUIRE(sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL) == 0);
	REQUIRE(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL) == 0);
	REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 100 }, { 0, 100 } }, NULL) == 0);
	double sum = loop_run(before);
	REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL) == 0);
	REQUIRE(ticks > 0 && (forks > 0) == (strcmp(action, "fork") == 0));
	return loop_print(sum);
}
