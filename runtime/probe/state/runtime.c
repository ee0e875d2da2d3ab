#include "runtime/probe/state/runtime.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct runtime process;
/* More than 1 only in a signal handler. */
static _Thread_local volatile sig_atomic_t depth;
static _Thread_local unsigned failed_allocations;
static void (*reset_child)(struct runtime *runtime);
static void *(*release_interpreter)(void);
static void (*retake_interpreter)(void *thread);

struct runtime_lock tcgd_runtime_lock(void)
{
	struct runtime_lock held = { &process, errno, 0 };
	/* A thread that was cancelled in one of our system calls would keep the lock for good. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held.cancel_state);
	depth++;
	pthread_mutex_lock(&lock);
	errno = 0;
	return held;
}

void tcgd_runtime_unlock(const struct runtime_lock *held)
{
	failed_allocations += errno == ENOMEM;
	pthread_mutex_unlock(&lock);
	depth--;
	pthread_setcancelstate(held->cancel_state, NULL);
	errno = held->saved_errno;
}

void tcgd_runtime_use_interpreter(void *(*release)(void), void (*retake)(void *thread))
{
	release_interpreter = release;
	retake_interpreter = retake;
}

struct tcgd_error *tcgd_runtime_call_unlocked(struct tcgd_error *(*function)(void *context), void *context)
{
	int saved_errno = errno;
	pthread_mutex_unlock(&lock);
	void *thread = release_interpreter();
	struct tcgd_error *error = function(context);
	retake_interpreter(thread);
	pthread_mutex_lock(&lock);
	errno = saved_errno;
	return error;
}

bool tcgd_runtime_is_interrupted(void)
{
	return depth;
}

unsigned tcgd_runtime_failed_allocations(void)
{
	return failed_allocations;
}

struct tcgd_error *tcgd_runtime_tell(const struct tcgd_message *message)
{
	const char *address = getenv(TCGD_LINK_VARIABLE);
	if (!address)
		return tcgd_error_new(TCGD_LINK_VARIABLE " is not set");
	TCGD_AUTO_CLOSE int link = -1;
	struct tcgd_message reply = { 0 };
	struct tcgd_error *error = tcgd_link_connect(address, DEBUGGER_PATIENCE_SECONDS, &link);
	if (!error && !(error = tcgd_link_ask(link, message, &reply)) && reply.number)
		error = tcgd_error_new("%s", reply.text);
	tcgd_message_clear(&reply);
	return error;
}

void tcgd_runtime_tell_failure(const char *message)
{
	struct tcgd_error *unheard =
		tcgd_runtime_tell(&(struct tcgd_message){ .kind = TCGD_MESSAGE_FAILURE, .text = (char *)message });
	if (unheard)
		tcgd_warn("process %d is not probed: %s", getpid(), message);
	tcgd_error_free(unheard);
}

bool tcgd_runtime_fail(struct runtime *runtime, struct tcgd_error *error)
{
	if (!error)
		return false;
	struct tcgd_board_header *header = runtime->board.header;
	const char *message = tcgd_error_message(error);
	runtime->out_of_memory |= tcgd_error_number(error) == ENOMEM;
	if (!header) {
		tcgd_runtime_tell_failure(message);
	} else {
		if (!header->failures)
			tcgd_text_copy(header->failure, sizeof(header->failure), message);
		atomic_thread_fence(memory_order_release);
		header->failures++;
	}
	tcgd_error_free(error);
	return true;
}

void tcgd_hook_fail(const char *message)
{
	LOCK_RUNTIME(runtime);
	tcgd_runtime_fail(runtime, tcgd_error_new("%s", message));
}

/* A handler that forks in the middle of our work can only go on to exec or exit, so its child is left as it is. */
static void before_fork(void)
{
	if (!depth++)
		pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	if (depth == 1)
		pthread_mutex_unlock(&lock);
	depth--;
}

static void in_child(void)
{
	if (depth == 1)
		reset_child(&process);
	in_parent();
}

void tcgd_runtime_at_fork(void (*reset)(struct runtime *runtime))
{
	reset_child = reset;
	pthread_atfork(before_fork, in_parent, in_child);
}
