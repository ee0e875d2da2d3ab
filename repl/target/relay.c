/*
 * A process cannot tell whether a signal was sent to it alone, to its group, or to every process of a job, as Slurm
 * does. Two children tell these apart. The first stays in our group and is told of each signal that we get: one that
 * it did not get too was for us alone. It reports the others to the second, which has a session of its own: one that
 * this did not get went to the group, and one that it got has reached the program already.
 */
#include "repl/target/relay.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "repl/target/system.h"

/* Signals this close together are one: `timeout` signals its child and then the group, and Slurm each process. */
#define WINDOW_SECONDS 0.1
/* How long the debugger may take to report a signal that went to the group. */
#define STALE_SECONDS 5
#define NAP_MILLISECONDS 10
#define NAME "signal-relay"

static const int relayed[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM };
static struct sigaction former[NSIG];
static volatile sig_atomic_t reports = -1, owns_terminal, terminated;
static pid_t children[2];

/** What a child knows of one signal. The times are 0 for never. */
struct tally {
	double received; /* by the child, and not yet reported to it */
	double reported; /* to the child, and not yet passed on */
	double matched;  /* when it was last both received and reported */
};

static void send_report(int link, int number)
{
	send(link, &(unsigned char){ (unsigned char)number }, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/** @param next The link to the second child, or -1 in that one. */
static void settle(struct tally *tally, int number, pid_t program, int next)
{
	double now = tcgd_now();
	if (tally->reported <= 0)
		return;
	if (tally->received > 0 && now < tally->received + STALE_SECONDS) {
		if (next >= 0)
			send_report(next, number);
		*tally = (struct tally){ .matched = now };
	} else if (tally->reported < tally->matched + WINDOW_SECONDS) {
		tally->reported = 0;
	} else if (now > tally->reported + WINDOW_SECONDS) {
		pid_t group = getpgid(program);
		if (next >= 0)
			kill(program, number);
		else if (group != getpgid(getppid()))
			kill(group == program ? -program : program, number);
		tally->reported = 0;
	}
}

/** `pkill tcgd` must not reach the children too, or it would pass for a signal to the group. */
static void change_name(void)
{
	TCGD_AUTO_FREE char *words = NULL;
	size_t size = 0;
	prctl(PR_SET_NAME, NAME);
	if (!system_command_line(getpid(), &words, &size) || !size || strcmp(words, program_invocation_name) != 0)
		return;
	memset(program_invocation_name, 0, size);
	memcpy(program_invocation_name, NAME, size > sizeof(NAME) ? sizeof(NAME) : size - 1);
}

static _Noreturn void serve(int link, int next, int signals, pid_t program)
{
	struct tally tallies[NSIG] = { 0 };
	change_name();
	for (int fd = 0; fd < 1024; fd++)
		if (fd != link && fd != next && fd != signals)
			close(fd);
	if (next < 0) {
		setsid();
		/* What is pending came while this process was still in the group. */
		for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) > 0;)
			continue;
	}
	for (bool waiting = false;;) {
		struct pollfd both[] = { { .fd = link, .events = POLLIN }, { .fd = signals, .events = POLLIN } };
		poll(both, TCGD_LENGTH(both), waiting ? NAP_MILLISECONDS : -1);
		unsigned char number;
		ssize_t size;
		while ((size = recv(link, &number, 1, MSG_DONTWAIT)) > 0)
			if (tallies[number].reported <= 0)
				tallies[number].reported = tcgd_now();
		if (!size)
			_exit(0);
		for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) > 0;)
			/* The terminal's keys are not passed on to a program that is apart. */
			if (!owns_terminal || info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP)
				tallies[info.ssi_signo].received = tcgd_now();
		waiting = false;
		for (size_t i = 0; i < TCGD_LENGTH(relayed); i++) {
			settle(&tallies[relayed[i]], relayed[i], program, next);
			waiting |= tallies[relayed[i]].reported > 0;
		}
	}
}

static void report(int number, siginfo_t *info, void *context)
{
	(void)context;
	int saved = errno;
	if (!owns_terminal || info->si_code != SI_KERNEL || number == SIGHUP) {
		terminated |= number == SIGTERM || number == SIGHUP;
		send_report(reports, number);
	} else if (former[number].sa_handler != SIG_DFL) {
		former[number].sa_handler(number);
	} else {
		signal(number, SIG_DFL);
		raise(number);
	}
	errno = saved;
}

static sigset_t relayed_set(void)
{
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < TCGD_LENGTH(relayed); i++)
		sigaddset(&set, relayed[i]);
	return set;
}

void relay_block(sigset_t *old_mask)
{
	sigset_t set = relayed_set();
	sigprocmask(SIG_BLOCK, &set, old_mask);
}

/** Start a child that reports to the one that was started before it. It takes over our reports. */
static bool start_child(pid_t *child, int signals, pid_t program)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return false;
	TCGD_AUTO_CLOSE int next = reports, theirs = ends[1];
	reports = ends[0];
	pid_t pid = fork();
	if (!pid) {
		close(reports);
		serve(theirs, next, signals, program);
	}
	*child = pid > 0 ? pid : 0;
	return pid > 0;
}

struct tcgd_error *relay_start(pid_t program, bool apart)
{
	sigset_t set = relayed_set();
	TCGD_AUTO_CLOSE int signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	owns_terminal = apart;
	for (size_t i = 0; i < TCGD_LENGTH(relayed); i++)
		sigaction(relayed[i], NULL, &former[relayed[i]]);
	if (signals < 0 || !start_child(&children[1], signals, program) || !start_child(&children[0], signals, program))
		return tcgd_error_os("cannot pass signals on");
	for (size_t i = 0; i < TCGD_LENGTH(relayed); i++) {
		struct sigaction action = { .sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_RESTART };
		if (former[relayed[i]].sa_handler != SIG_IGN)
			sigaction(relayed[i], &action, NULL);
	}
	return NULL;
}

void relay_stop(void)
{
	if (reports < 0)
		return;
	for (size_t i = 0; i < TCGD_LENGTH(relayed); i++)
		sigaction(relayed[i], &former[relayed[i]], NULL);
	close(reports);
	reports = -1;
	for (pid_t *child = children; child < children + TCGD_LENGTH(children); *child++ = 0)
		/* It may have been killed and collected already, and its number be another's. */
		if (*child && waitpid(*child, NULL, WNOHANG) == 0 && kill(*child, SIGKILL) == 0)
			TEMP_FAILURE_RETRY(waitpid(*child, NULL, 0));
}

bool relay_owns(pid_t pid)
{
	return pid == children[0] || pid == children[1];
}

bool relay_take_termination(void)
{
	bool taken = terminated;
	terminated = false;
	return taken;
}
