#include "repl/formats/tasks.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "kernels/workers.h"

/* More would only wait for the disk. */
#define MAX_THREADS 16

struct tasks {
	task_function *function;
	void *context;
	atomic_size_t next, end; /* a failure brings the end forward to itself */
	pthread_mutex_t lock;
	struct tcgd_error *error;
};

static void work(void *context)
{
	struct tasks *tasks = context;
	for (size_t index; (index = tasks->next++) < tasks->end;) {
		struct tcgd_error *error = tasks->function(tasks->context, index);
		if (!error)
			continue;
		pthread_mutex_lock(&tasks->lock);
		tcgd_error_free(index < tasks->end ? tasks->error : error);
		if (index < tasks->end) {
			tasks->error = error;
			tasks->end = index;
		}
		pthread_mutex_unlock(&tasks->lock);
	}
}

struct tcgd_error *tasks_run(size_t count, task_function *function, void *context)
{
	struct tasks tasks = { function, context, 0, count, PTHREAD_MUTEX_INITIALIZER, NULL };
	cpu_set_t cores;
	size_t threads = sched_getaffinity(0, sizeof(cores), &cores) ? 1 : (size_t)CPU_COUNT(&cores);
	threads = threads < MAX_THREADS ? threads : MAX_THREADS;
	if (count)
		tcgd_workers_run(work, &tasks, (int)(count < threads ? count : threads) - 1);
	return tasks.error;
}
