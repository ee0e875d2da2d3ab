/* The life of the runtime: its lock, meeting the debugger, forks, faults and the exit. */
#include "runtime/probe/runtime.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/board/link.h"
#include "runtime/probe/arguments.h"
#include "runtime/probe/drift.h"
#include "runtime/probe/graphs.h"

#define DEBUGGER_PATIENCE_SECONDS 60

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct runtime process;
/* More than 1 only in a signal handler. */
static _Thread_local volatile sig_atomic_t depth;

struct guard tcgd_runtime_lock(void)
{
	struct guard guard = { &process, errno, 0 };
	/* A thread that was cancelled in one of our system calls would keep the lock for good. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &guard.cancel_state);
	depth++;
	pthread_mutex_lock(&lock);
	errno = 0;
	return guard;
}

void tcgd_runtime_unlock(const struct guard *guard)
{
	tcgd_hit_note_losses();
	pthread_mutex_unlock(&lock);
	depth--;
	pthread_setcancelstate(guard->cancel_state, NULL);
	errno = guard->saved_errno;
}

bool tcgd_runtime_is_interrupted(void)
{
	return depth;
}

static struct tcgd_error *tell_debugger(const struct tcgd_message *message)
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

static void tell_failure(const char *message)
{
	struct tcgd_error *unheard =
		tell_debugger(&(struct tcgd_message){ .kind = TCGD_MESSAGE_FAILURE, .text = (char *)message });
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
	runtime->starved |= tcgd_error_number(error) == ENOMEM;
	if (!header) {
		tell_failure(message);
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

/** Let go of all that belongs to a board, and write nothing. Names and the step stay, for the next board. */
static void drop_board(struct runtime *runtime)
{
	tcgd_board_close(&runtime->board);
	tcgd_journal_clear(runtime);
	tcgd_drift_clear(runtime);
	tcgd_writer_close(runtime->recording.writer);
	tcgd_reference_close(runtime->reference);
	tcgd_hit_free(runtime->scaler.overflow);
	tcgd_arguments_clear(runtime);
	tcgd_makers_clear(&runtime->makers);
	for (int i = 0; i < TCGD_MAX_RULES; i++)
		tcgd_expectation_free(runtime->rules[i].expectation);
	json_decref(runtime->environment);
	json_decref(runtime->failed_check);
	struct runtime *old = runtime;
	*runtime = (struct runtime){ .sites = old->sites,
				     .site_count = old->site_count,
				     .probes = old->probes,
				     .probes_by_name = old->probes_by_name,
				     .probe_count = old->probe_count,
				     .explicit_sites = old->explicit_sites,
				     .steps = old->steps,
				     .step = old->step,
				     .has_optimizer = old->has_optimizer,
				     .drift = old->drift,
				     .graphs = old->graphs,
				     .last_place = old->last_place };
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
	if (depth == 1) {
		if (process.board.header)
			drop_board(&process);
		tcgd_stations_disown();
		process.graphs.count = process.graphs.open = 0;
	}
	in_parent();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

bool tcgd_hook_start(int rank, int worker, const char *environment, int late)
{
	LOCK_RUNTIME(runtime);
	if (runtime->board.header)
		return true;
	runtime->rank = rank;
	runtime->observed_step = runtime->blind_step = runtime->pause_step = runtime->hidden_step = -1;
	runtime->step = runtime->steps.step;
	runtime->begun_step = late ? runtime->steps.step : -1;
	runtime->generation = 1;
	runtime->started = tcgd_now();
	struct tcgd_error *error = tcgd_json_parse(environment, strlen(environment), &runtime->environment)
		?: tcgd_board_create(&runtime->board, rank, worker) ?: tcgd_tables_publish(runtime);
	if (error) {
		drop_board(runtime);
		return !tcgd_runtime_fail(runtime, error);
	}
	runtime->board.header->step = runtime->steps.step;
	runtime->board.header->late = late;
	runtime->board.header->world = runtime->world;
	tcgd_graphs_publish(runtime);
	if (getenv(TCGD_LINK_VARIABLE))
		error = tell_debugger(&(struct tcgd_message){
			.kind = TCGD_MESSAGE_BOARD, .fd_count = 1, .fds = { runtime->board.fd } });
	if (error)
		tell_failure(tcgd_error_message(error));
	tcgd_error_free(error);
	tcgd_config_refresh(runtime);
	return true;
}

void tcgd_hook_job(int rank, int size, int local_size, int timeout, uint64_t token)
{
	LOCK_RUNTIME(runtime);
	struct tcgd_board_header *header = runtime->board.header;
	runtime->world = (struct tcgd_world){ size, local_size, timeout, token };
	if (!header)
		return;
	header->world = runtime->world;
	/* A process that calls a module before it joins its job learns its rank late. Its part keeps its name. */
	if (rank >= 0)
		header->rank = runtime->rank = rank;
}

bool tcgd_hook_retire(void)
{
	LOCK_RUNTIME(runtime);
	bool awaited = !runtime->session && tcgd_now() < runtime->started + DEBUGGER_PATIENCE_SECONDS;
	/* The controller's lock keeps a debugger from attaching to a board that is about to close. */
	if (!runtime->board.header || awaited || runtime->awake ||
	    !tcgd_board_lock(&runtime->board, TCGD_LOCK_CONTROLLER))
		return false;
	drop_board(runtime);
	return true;
}

bool tcgd_hook_finish(void)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->board.header)
		return false;
	/* What a device has not answered for by now is lost. */
	bool whole = !runtime->journal.first;
	tcgd_recording_end(runtime, whole);
	bool hit = tcgd_arguments_settle(runtime, 0) || tcgd_scaler_finish(runtime);
	for (size_t i = 0; i < runtime->graphs.count; i++)
		tcgd_graph_catch_up(runtime, runtime->graphs.items[i]);
	hit = hit || (whole && tcgd_reference_finish(runtime));
	runtime->board.header->finished = 1;
	return hit;
}

void tcgd_hook_followed(int operations)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->board.header || !runtime->board.header->observations)
		tcgd_error_free(
			tell_debugger(&(struct tcgd_message){ .kind = TCGD_MESSAGE_SCRIPT, .number = operations }));
}

void tcgd_hook_set_threads(int threads)
{
	tcgd_kernels_set_threads(threads);
}

int tcgd_hook_dtype(const char *name)
{
	return tcgd_dtype_from_name(name);
}
