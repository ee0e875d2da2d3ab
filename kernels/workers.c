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
	MAX_SPINS = 1000,
};

static atomic_int limit = 1;

static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
static bool fork_handler_installed;

static struct {
	atomic_bool in_use; /* whoever sets it may write the plain fields */
	int started;
	void (*work)(void *);
	void *context;
	atomic_int vacancies; /* how many more workers may join; they sleep on it */
	atomic_int pending;   /* vacancies plus running workers; the caller sleeps on it */
} pool;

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

static void *run_worker(void *unused)
{
	pthread_setname_np(pthread_self(), "tcgd-kernels");
	for (;;) {
		int vacancies = pool.vacancies;
		if (vacancies == 0) {
			sleep_while(&pool.vacancies, 0);
		} else if (atomic_compare_exchange_weak(&pool.vacancies, &vacancies, vacancies - 1)) {
			pool.work(pool.context);
			if (--pool.pending == 0)
				wake(&pool.pending, 1);
		}
	}
	return unused;
}

/* A forked child has none of the threads, nor the caller that may have been using them. */
static void reset_after_fork(void)
{
	pool.started = 0;
	pool.vacancies = 0;
	pool.in_use = false;
}

static void install_fork_handler(void)
{
	fork_handler_installed = pthread_atfork(NULL, NULL, reset_after_fork) == 0;
}

/* Threads inherit their creator's mask, so blocking here leaves no moment at which one could take a signal. */
static void start_threads(int wanted)
{
	sigset_t all, saved;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	pthread_t thread;
	while (pool.started < wanted && pthread_create(&thread, NULL, run_worker, NULL) == 0) {
		pthread_detach(thread);
		pool.started++;
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

/* Returns false if the pool is busy or cannot be set up. */
static bool start_work(void (*work)(void *), void *context, int helpers)
{
	pthread_once(&fork_handler_once, install_fork_handler);
	if (!fork_handler_installed || atomic_exchange(&pool.in_use, true))
		return false;
	if (pool.started < helpers)
		start_threads(helpers);
	pool.work = work;
	pool.context = context;
	pool.pending = helpers;
	pool.vacancies = helpers;
	wake(&pool.vacancies, helpers);
	return true;
}

static void finish_work(void)
{
	pool.pending -= atomic_exchange(&pool.vacancies, 0);
	for (int spins = 0; pool.pending && spins < MAX_SPINS; spins++)
		relax();
	for (int pending = pool.pending; pending; pending = pool.pending)
		sleep_while(&pool.pending, pending);
	pool.in_use = false;
}

void tcgd_workers_run(void (*work)(void *), void *context, int helpers)
{
	bool helped = start_work(work, context, helpers);
	work(context);
	if (helped)
		finish_work();
}
