/* tcgd.h: errors, probes and steps. */
#include "runtime/api/api.h"

#include <errno.h>

#include "runtime/base/text.h"
#include "runtime/probe/rules/checks.h"
#include "runtime/probe/session/debugger.h"
#include "runtime/probe/session/drain.h"
#include "runtime/probe/session/observe.h"
#include "runtime/probe/session/process.h"
#include "runtime/probe/session/steps.h"
#include "runtime/probe/session/stop.h"

static _Thread_local char last_error[TCGD_MESSAGE_SIZE];

const char *tcgd_last_error(void)
{
	return last_error;
}

void tcgd_free(void *memory)
{
	free(memory);
}

int tcgd_api_result(struct tcgd_error *error)
{
	if (!error)
		return 0;
	tcgd_text_copy(last_error, sizeof(last_error), tcgd_error_message(error));
	tcgd_error_free(error);
	return -1;
}

void tcgd_api_copy(void *to, const void *from)
{
	size_t room = *(const size_t *)to, size = *(const size_t *)from;
	size = size < room ? size : room;
	if (size > sizeof(size_t))
		memcpy((size_t *)to + 1, (const size_t *)from + 1, size - sizeof(size_t));
}

struct tcgd_error *tcgd_api_view(const struct tcgd_tensor *tensor, struct tcgd_view *view)
{
	if (!tensor || !tensor->dtype)
		return tcgd_error_new("the tensor, or its dtype, is null");
	*view = (struct tcgd_view){ tensor->data, tcgd_dtype_from_name(tensor->dtype), tensor->ndim, { 0 }, { 0 } };
	if (view->dtype < 0)
		return tcgd_error_new("'%s' is not a dtype that tcgd scans", tensor->dtype);
	if (view->ndim < 0 || view->ndim > TCGD_MAX_DIMS || (view->ndim && !tensor->sizes))
		return tcgd_error_new("a tensor has 0 to %d dimensions, each with a size", TCGD_MAX_DIMS);
	for (int i = 0; i < view->ndim; i++) {
		view->sizes[i] = tensor->sizes[i];
		view->strides[i] = tensor->strides ? tensor->strides[i] : 0;
	}
	int64_t numel = tcgd_shape_numel(view->sizes, view->ndim);
	if (numel < 0 || (numel && !view->data))
		return tcgd_error_new(numel < 0 ? "a size is negative or too large" : "the tensor's data is null");
	if (!tensor->strides)
		tcgd_view_make_contiguous(view);
	return NULL;
}

struct tcgd_error *tcgd_api_probe_name(const char *name, unsigned flags, char **probe)
{
	if (!name || !*name || strchr(name, ':'))
		return tcgd_error_new("a probe needs a name, and one without ':'");
	*probe = tcgd_text_format("%s:%s", name, flags & TCGD_PROBE_GRADIENT ? "grad_out" : "out");
	return *probe ? NULL : tcgd_error_memory();
}

static void finish(void)
{
	/* A signal handler may call exit() while this very thread has the lock. */
	if (!tcgd_runtime_is_interrupted() && tcgd_hook_finish())
		tcgd_stop_without_python();
}

void tcgd_api_start(void)
{
	static atomic_flag finishes = ATOMIC_FLAG_INIT;
	static _Atomic pid_t started;
	pid_t pid = getpid();
	if (started == pid)
		return;
	const char *rank = getenv("RANK");
	if (tcgd_hook_start(rank ? abs((int)strtol(rank, NULL, 10)) : 0, 0, "{}", false) &&
	    !atomic_flag_test_and_set(&finishes))
		atexit(finish);
	started = pid;
}

static void observe(const char *name, const char *probe_name, const struct tcgd_view *view, bool gradient)
{
	union description hook = { .head = { view->dtype, (uintptr_t)view->data, 1, UINT64_MAX, view->ndim, 0, 0, 0 } };
	memcpy(hook.head.dims, view->sizes, (size_t)view->ndim * sizeof(int64_t));
	memcpy(hook.head.dims + view->ndim, view->strides, (size_t)view->ndim * sizeof(int64_t));
	/* A gradient has its own count of calls. */
	int site = tcgd_hook_explicit_site(gradient ? probe_name : name);
	int probe = tcgd_hook_probe(probe_name, site, gradient ? TCGD_ROLE_GRAD_OUT : TCGD_ROLE_OUT);
	tcgd_drain_without_python();
	if (tcgd_hook_observe(probe, tcgd_hook_enter(site), gradient ? TCGD_PHASE_BACKWARD : TCGD_PHASE_FORWARD,
			      TCGD_SITE_SCRIPT, TCGD_HOOK_EXPLICIT | TCGD_HOOK_RETRY, &hook.head) == TCGD_HIT_OPEN)
		tcgd_stop_without_python();
}

int tcgd_probe(const char *name, const struct tcgd_tensor *tensor, unsigned flags)
{
	int saved_errno = errno;
	struct tcgd_view view;
	TCGD_AUTO_FREE char *probe_name = NULL;
	struct tcgd_error *error = tcgd_api_probe_name(name, flags, &probe_name);
	/* Host memory is never part of a capture. */
	if (!error && !(error = tcgd_api_view(tensor, &view)) && !(flags & TCGD_PROBE_CAPTURE_ONLY)) {
		tcgd_api_start();
		if (tcgd_hook_poll())
			observe(name, probe_name, &view, flags & TCGD_PROBE_GRADIENT);
	}
	/* A bad argument is only returned. Out of memory, a tensor goes unseen, which the verdict must show too. */
	if (error && tcgd_error_number(error) == ENOMEM) {
		tcgd_api_start();
		tcgd_hook_poll();
		LOCK_RUNTIME(runtime);
		tcgd_runtime_fail(runtime, tcgd_error_memory());
	}
	errno = saved_errno;
	return tcgd_api_result(error);
}

int64_t tcgd_step(const char *requester)
{
	tcgd_api_start();
	if (tcgd_hook_step(requester))
		tcgd_stop_without_python();
	tcgd_hook_poll();
	return tcgd_hook_current_step();
}

void tcgd_add_requester(const char *requester)
{
	tcgd_session_add_requester(requester);
}

bool tcgd_remove_requester(const char *requester)
{
	return tcgd_session_remove_requester(requester);
}

bool tcgd_check_status(struct tcgd_check_failure *failure)
{
	LOCK_RUNTIME(runtime);
	const struct tcgd_check_failure *first = tcgd_check_first_failure();
	if (first && failure)
		tcgd_api_copy(failure, first);
	return !first;
}
