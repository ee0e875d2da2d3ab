/* Handing a hit to the debugger, and waiting to go on. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/probe/align.h"
#include "runtime/probe/arguments.h"

__attribute__((noinline, used)) void tcgd_stop_hook(void)
{
	__asm__ volatile("" ::: "memory");
}

/** One entry is reused while it is large enough, and doubles when it is not. */
static struct tcgd_error *make_room(struct runtime *runtime, size_t size)
{
	if (size <= runtime->evidence_size)
		return NULL;
	size = size > 2 * runtime->evidence_size ? size : 2 * runtime->evidence_size;
	uint64_t offset;
	struct tcgd_error *error =
		tcgd_board_append(&runtime->board, TCGD_ENTRY_EVIDENCE, sizeof(struct tcgd_entry) + size, &offset);
	if (error)
		return error;
	runtime->evidence_offset = offset + sizeof(struct tcgd_entry);
	runtime->evidence_size = size;
	tcgd_board_publish(&runtime->board);
	return NULL;
}

static struct tcgd_error *publish(struct runtime *runtime, const struct hit *hit)
{
	TCGD_AUTO_FREE char *text = tcgd_json_dump(hit->stop, JSON_COMPACT);
	if (!text)
		return tcgd_error_memory();
	size_t text_size = strlen(text);
	struct tcgd_error *error = make_room(runtime, hit->evidence_size + text_size);
	if (error)
		return error;
	struct tcgd_stop_slot *slot = &runtime->board.header->stop;
	slot->data_offset = runtime->evidence_offset;
	slot->data_size = hit->evidence_size;
	slot->text_offset = slot->data_offset + slot->data_size;
	slot->text_size = text_size;
	if (hit->evidence_size)
		memcpy(tcgd_board_at(&runtime->board, slot->data_offset), hit->evidence, hit->evidence_size);
	memcpy(tcgd_board_at(&runtime->board, slot->text_offset), text, text_size);
	return NULL;
}

/** Note which rules have stopped, and that any pause is served. */
static void settle(struct runtime *runtime, const struct hit *hit)
{
	for (int i = 0; i < TCGD_MAX_RULES; i++) {
		struct rule_state *state = &runtime->rules[i];
		for (int j = 0; j < hit->rule_count; j++) {
			if (state->counters.id != hit->rule_ids[j])
				continue;
			state->counters.hits += hit->provisional;
			tcgd_rule_publish(runtime, i);
			state->has_passed |= hit->passing;
			if (hit->passing)
				continue;
			state->stopped = true;
			state->halted |= hit->halts;
			state->stopped_step = hit->step;
			state->stopped_turn = hit->turn;
		}
	}
	if (hit->halts) {
		runtime->pause_served = atomic_load(&runtime->board.header->control.pause);
		runtime->pause_step = runtime->step;
	}
}

static void tell_nobody(struct runtime *runtime, const struct hit *hit)
{
	tcgd_session_abandon(runtime);
	TCGD_AUTO_FREE char *probe = tcgd_text_clean(tcgd_json_get_text(hit->stop, "probe"), true);
	if (runtime->awake && hit->rule_count && probe)
		tcgd_warn("%s at %s in step %jd; the debugger has gone, so the program goes on",
			  tcgd_json_get_text(hit->stop, "reason"), probe, (intmax_t)hit->step);
}

/** A gdb that is killed leaves its breakpoint in the code, and with no tracer that would kill the program. */
static bool may_be_traced(void)
{
	char status[1024] = "";
	TCGD_AUTO_CLOSE int fd = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
	return fd < 0 || tcgd_read_full(fd, status, sizeof(status) - 1) < 0 || !strstr(status, "\nTracerPid:\t0\n");
}

/** Put the hit on the board and wait. @return Whether the debugger asks why. Otherwise the hit is freed. */
static bool hand_over(struct runtime *runtime, struct hit *hit)
{
	struct tcgd_error *error = publish(runtime, hit);
	struct tcgd_board_header *header = runtime->board.header;
	if (error)
		tcgd_runtime_fail(runtime,
				  tcgd_error_wrap(error, "cannot stop at %s", tcgd_json_get_text(hit->stop, "probe")));
	atomic_store(&header->stop.answered, atomic_load(&header->control.asked));
	if (!error && !hit->published) {
		hit->published = true;
		atomic_store(&header->stop.waiting, 1);
		atomic_store(&header->stop.number, ++runtime->stop_count);
	}
	if (!error && hit->halts && may_be_traced())
		tcgd_stop_hook();
	enum tcgd_wake wake =
		error ? TCGD_WAKE_RELEASED : tcgd_board_await_release(&runtime->board, runtime->stop_count);
	if (wake == TCGD_WAKE_ASKED) {
		tcgd_hit_reopen(hit);
		return true;
	}
	atomic_store(&header->stop.waiting, 0);
	if (wake == TCGD_WAKE_ABANDONED && !tcgd_board_is_dismissed(&runtime->board))
		tell_nobody(runtime, hit);
	tcgd_config_refresh(runtime);
	tcgd_hit_free(hit);
	return false;
}

/**
 * Keep a divergence until it is known to be no warm-up, a bad argument until its call has run, and an overflow until
 * the loss scaler has decided. @return The hit to stop at now, or NULL.
 */
static struct hit *defer(struct runtime *runtime, struct hit *hit)
{
	if (hit->kind == TCGD_RULE_DIVERGENCE)
		tcgd_align_hold(runtime, hit);
	else if (hit->role == TCGD_ROLE_IN)
		return tcgd_arguments_defer(runtime, hit) ? NULL : tcgd_hit_take() ?: hit;
	else if (runtime->scaler.overflow)
		tcgd_hit_free(hit);
	else
		runtime->scaler.overflow = hit;
	return NULL;
}

bool tcgd_hook_commit(const char *context)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_take();
	if (!hit || !runtime->awake) {
		tcgd_hit_free(hit);
		return false;
	}
	if (!hit->concluded) {
		json_auto_t *stacks = tcgd_json_load(context);
		json_object_update(hit->stop, stacks);
		if (getenv("TCGD_DETERMINISTIC"))
			json_object_set_new(hit->stop, "deterministic", json_true());
		tcgd_culprit_conclude(runtime, hit);
		hit->concluded = true;
		hit->evidence_lost |= errno == ENOMEM;
		if (hit->provisional && !(hit = defer(runtime, hit)))
			return false;
	}
	settle(runtime, hit);
	tcgd_check_note_failure(runtime, hit);
	json_object_set_new(hit->stop, "halts", json_boolean(hit->halts));
	if (hit->evidence_lost || errno == ENOMEM)
		tcgd_runtime_fail(runtime, tcgd_error_new("cannot keep all the evidence: out of memory"));
	return hand_over(runtime, hit);
}

bool tcgd_hook_answer(int child, int fd, const char *obstacle)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_take();
	if (!hit || !hit->published || !runtime->awake) {
		tcgd_hit_free(hit);
		return false;
	}
	json_object_set_new(hit->stop, "why", tcgd_inquiry_await(runtime, child, fd, obstacle));
	return hand_over(runtime, hit);
}

bool tcgd_hook_is_dismissed(void)
{
	LOCK_RUNTIME(runtime);
	return tcgd_board_is_dismissed(&runtime->board);
}

/** A Python is left to its handler of the debugger's signal. exit() may be called only once, also from a handler. */
static bool must_exit(void)
{
	static atomic_flag exiting = ATOMIC_FLAG_INIT;
	LOCK_RUNTIME(runtime);
	struct sigaction action;
	return tcgd_board_is_dismissed(&runtime->board) && !runtime->board.header->finished &&
	       sigaction(TCGD_EXIT_SIGNAL, NULL, &action) == 0 && action.sa_handler == SIG_DFL &&
	       !atomic_flag_test_and_set(&exiting);
}

void tcgd_stop_without_replay(void)
{
	for (bool asked = tcgd_hook_commit("{}"); asked;)
		asked = tcgd_hook_answer(0, -1, "only a PyTorch module can be run again");
	if (must_exit())
		exit(EXIT_FAILURE);
}
