#include "runtime/cuda/timed_call.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "runtime/cuda/job.h"

static void *run(void *argument)
{
	struct tcgd_timed_call *call = argument;
	call->function(call->context);
	atomic_store(&call->is_done, true);
	return NULL;
}

/** The thread takes none of the program's signals. */
static bool start_thread(struct tcgd_timed_call *call)
{
	sigset_t all, before;
	pthread_t thread;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	bool started = pthread_create(&thread, NULL, run, call) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (started)
		pthread_detach(thread);
	return started;
}

void tcgd_timed_call_make(struct tcgd_timed_call *call, double seconds)
{
	if (seconds <= 0 || !start_thread(call))
		run(call);
	/* This calls no function of the driver, whose locks the thread may hold. */
	while (seconds > 0 && !atomic_load(&call->is_done)) {
		double start = tcgd_now();
		nanosleep(&(struct timespec){ 0, TCGD_SLEEP_NANOSECONDS }, NULL);
		seconds -= fmin(tcgd_now() - start, TCGD_LONGEST_PAUSE);
	}
}
