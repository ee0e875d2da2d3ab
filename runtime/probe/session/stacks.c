/*
 * faulthandler walks frames that running threads may be freeing, and can crash at that. So it runs in a child that
 * shares the memory, as after vfork(). The child sends no SIGCHLD, and wait() does not see it.
 */
#include "runtime/probe/session/stacks.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "runtime/board/board.h"

#define CHILD_STACK_SIZE (128 << 10)

static struct {
	void (*dump)(int number); /* faulthandler's handler */
	int fd;
	struct stat file;
	int request;
	_Atomic pid_t serving; /* the process in which a thread is using the child's stack */
	_Alignas(64) char child_stack[CHILD_STACK_SIZE];
} stacks;

static void finish(int status)
{
	char end[1 + sizeof(stacks.request)] = "";
	memcpy(end + 1, &stacks.request, sizeof(stacks.request));
	_exit(write(stacks.fd, end, sizeof(end)) < 0 || status);
}

static int in_child(void *unused)
{
	static const int crashes[] = { SIGSEGV, SIGBUS };
	struct stat file;
	sigset_t mask;
	(void)unused;
	sigfillset(&mask);
	for (size_t i = 0; i < TCGD_LENGTH(crashes); i++) {
		sigaction(crashes[i], &(struct sigaction){ .sa_handler = finish }, NULL);
		sigdelset(&mask, crashes[i]);
	}
	sigprocmask(SIG_SETMASK, &mask, NULL);
	/* A program that has closed the descriptor may have a file of its own under that number. */
	if (fstat(stacks.fd, &file) || file.st_dev != stacks.file.st_dev || file.st_ino != stacks.file.st_ino ||
	    lseek(stacks.fd, 0, SEEK_SET))
		return 1;
	stacks.dump(TCGD_STACKS_SIGNAL);
	finish(0);
	return 0;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	if (info->si_code != SI_QUEUE || atomic_exchange(&stacks.serving, getpid()) == getpid())
		return;
	int saved_errno = errno;
	stacks.request = info->si_value.sival_int;
	pid_t child = clone(in_child, stacks.child_stack + CHILD_STACK_SIZE, CLONE_VM | CLONE_VFORK, NULL);
	if (child > 0)
		waitpid(child, NULL, __WCLONE);
	atomic_store(&stacks.serving, 0);
	errno = saved_errno;
}

int tcgd_hook_stacks_signal(void)
{
	struct sigaction action;
	return sigaction(TCGD_STACKS_SIGNAL, NULL, &action) == 0 && action.sa_handler == SIG_DFL ? TCGD_STACKS_SIGNAL
												 : 0;
}

void tcgd_hook_stacks_serve(int fd)
{
	struct sigaction old, own = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART };
	sigfillset(&own.sa_mask);
	if (fstat(fd, &stacks.file) || sigaction(TCGD_STACKS_SIGNAL, NULL, &old))
		return;
	stacks.fd = fd;
	stacks.dump = old.sa_handler;
	sigaction(TCGD_STACKS_SIGNAL, &own, NULL);
}
