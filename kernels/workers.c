/*
 * A lazily started pool of threads that serves one caller at a time.
 *
 * It is built on futexes, since a mutex or a condition variable can make the caller wait for a thread that was woken
 * and has not been given a core yet. That is the usual state just after an OpenMP region, whose threads spin.
 */
#include "kernels/workers.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/kernels.h"

enum {
	/* Some tens of microseconds: about one chunk's time, and about what it costs to sleep and be woken. */
	PATIENCE_SPINS = 1000,
};

static atomic_int limit = 1;

static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
static bool fork_handler_installed;

static struct {
	atomic_bool hired; /* whoever sets it may write the plain fields */
	int started;
	void (*work)(void *);
	void *context;
	atomic_int seats;  /* how many more helpers may join the work; they sleep on it */
	atomic_int absent; /* seats that are open or in use; the caller sleeps on it */
} crew;

void tcgd_kernels_set_threads(int threads)
{
	limit = threads < 1 ? 1 : threads > TCGD_MAX_THREADS ? TCGD_MAX_THREADS : threads;
}

int tcgd_workers_limit(void)
{
	return limit;
}

/* It may return early. It is no cancellation point, which matters while helpers use the caller's stack. */
static void sleep_while(atomic_int *word, int value)
{
	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void wake(atomic_int *word, int sleepers)
{
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers, NULL, NULL, 0);
}

static void relax(void)
{
#ifdef __x86_64__
	__builtin_ia32_pause();
#endif
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), "tcgd-kernels");
	for (;;) {
		int seats = crew.seats;
		if (seats == 0) {
			sleep_while(&crew.seats, 0);
		} else if (atomic_compare_exchange_weak(&crew.seats, &seats, seats - 1)) {
			crew.work(crew.context);
			if (--crew.absent == 0)
				wake(&crew.absent, 1);
		}
	}
	return unused;
}

/* A forked child has none of the threads, and not the caller that may have hired them. */
static void start_afresh(void)
{
	crew.started = 0;
	crew.seats = 0;
	crew.hired = false;
}

static void install_fork_handler(void)
{
	fork_handler_installed = pthread_atfork(NULL, NULL, start_afresh) == 0;
}

/* Threads inherit their creator's mask, so blocking here leaves no moment at which one could take a signal. */
static void start_threads(int wanted)
{
	sigset_t all, saved;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	pthread_t thread;
	while (crew.started < wanted && pthread_create(&thread, NULL, serve, NULL) == 0) {
		pthread_detach(thread);
		crew.started++;
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/* Returns false if the threads are not to be had. */
static bool open_seats(void (*work)(void *), void *context, int helpers)
{
	pthread_once(&fork_handler_once, install_fork_handler);
	if (!fork_handler_installed || atomic_exchange(&crew.hired, true))
		return false;
	if (crew.started < helpers)
		start_threads(helpers);
	crew.work = work;
	crew.context = context;
	crew.absent = helpers;
	crew.seats = helpers;
	wake(&crew.seats, helpers);
	return true;
}

static void close_seats(void)
{
	crew.absent -= atomic_exchange(&crew.seats, 0);
	for (int spins = 0; crew.absent && spins < PATIENCE_SPINS; spins++)
		relax();
	for (int absent = crew.absent; absent; absent = crew.absent)
		sleep_while(&crew.absent, absent);
	crew.hired = false;
}

void tcgd_workers_run(void (*work)(void *), void *context, int helpers)
{
	bool helped = open_seats(work, context, helpers);
	work(context);
	if (helped)
		close_seats();
}
