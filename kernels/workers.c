/* A lazily started pool of threads that serves one caller at a time. */
#include "kernels/workers.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "kernels/kernels.h"

static atomic_int limit = 1;

static pthread_once_t fork_handler_once = PTHREAD_ONCE_INIT;
static bool fork_handler_installed;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t seat_opened = PTHREAD_COND_INITIALIZER, all_left = PTHREAD_COND_INITIALIZER;
/* Under `lock`. */
static struct crew {
	int started;
	void (*work)(void *); /* NULL while there is no caller */
	void *context;
	int seats;   /* how many more helpers may join the work */
	int working; /* how many are in it */
} crew;

void tcgd_kernels_set_threads(int threads)
{
	limit = threads < 1 ? 1 : threads > TCGD_MAX_THREADS ? TCGD_MAX_THREADS : threads;
}

int tcgd_workers_limit(void)
{
	return limit;
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), "tcgd-kernels");
	pthread_mutex_lock(&lock);
	for (;;) {
		while (crew.seats == 0)
			pthread_cond_wait(&seat_opened, &lock);
		crew.seats--;
		crew.working++;
		struct crew job = crew;
		pthread_mutex_unlock(&lock);
		job.work(job.context);
		pthread_mutex_lock(&lock);
		if (--crew.working == 0)
			pthread_cond_signal(&all_left);
	}
	return unused;
}

/* A forked child has none of the threads, and one of them may have held the lock. */
static void start_afresh(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&seat_opened, NULL);
	pthread_cond_init(&all_left, NULL);
	crew = (struct crew){ 0 };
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
	if (!fork_handler_installed)
		return false;
	pthread_mutex_lock(&lock);
	bool idle = !crew.work;
	if (idle) {
		if (crew.started < helpers)
			start_threads(helpers);
		crew.work = work;
		crew.context = context;
		crew.seats = helpers;
	}
	pthread_mutex_unlock(&lock);
	for (int i = 0; idle && i < helpers; i++)
		pthread_cond_signal(&seat_opened);
	return idle;
}

static void close_seats(void)
{
	/* The helpers use the caller's stack, so the wait must not be cancelled. */
	int cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	crew.seats = 0;
	while (crew.working)
		pthread_cond_wait(&all_left, &lock);
	crew.work = NULL;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

void tcgd_workers_run(void (*work)(void *), void *context, int helpers)
{
	bool helped = open_seats(work, context, helpers);
	work(context);
	if (helped)
		close_seats();
}
