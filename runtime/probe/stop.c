/* Handing a hit to the debugger, and waiting to go on. */
#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/probe/hit.h"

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
	TCGD_AUTO_FREE char *text = json_dumps(hit->stop, JSON_COMPACT);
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
	atomic_store(&slot->waiting, 1);
	atomic_store(&slot->number, ++runtime->stop_count);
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
			state->stopped = true;
			state->halted |= hit->halts;
			state->stopped_step = hit->step;
			tcgd_rule_publish(runtime, i);
		}
	}
	if (hit->halts) {
		runtime->pause_served = atomic_load(&runtime->board.header->control.pause);
		runtime->pause_step = runtime->steps.step;
	}
}

static void tell_nobody(struct runtime *runtime, const struct hit *hit)
{
	runtime->orphaned = true;
	TCGD_AUTO_FREE char *probe = tcgd_text_clean(tcgd_json_get_text(hit->stop, "probe"), true);
	if (hit->rule_count && probe)
		dprintf(STDERR_FILENO, "tcgd: %s at %s in step %jd; the debugger has gone, so the program goes on\n",
			tcgd_json_get_text(hit->stop, "reason"), probe, (intmax_t)hit->step);
}

void tcgd_stop(struct runtime *runtime, struct hit *hit)
{
	settle(runtime, hit);
	json_object_set_new(hit->stop, "halts", json_boolean(hit->halts));
	if (hit->evidence_lost)
		tcgd_runtime_fail(runtime, tcgd_error_wrap(tcgd_error_memory(), "cannot keep all the evidence"));
	struct tcgd_error *error = publish(runtime, hit);
	if (error) {
		tcgd_runtime_fail(runtime,
				  tcgd_error_wrap(error, "cannot stop at %s", tcgd_json_get_text(hit->stop, "probe")));
	} else {
		if (hit->halts)
			tcgd_stop_hook();
		if (!tcgd_board_await_release(&runtime->board, runtime->stop_count))
			tell_nobody(runtime, hit);
		atomic_store(&runtime->board.header->stop.waiting, 0);
		tcgd_config_refresh(runtime);
	}
	tcgd_hit_free(hit);
}

void tcgd_hook_commit(const char *context)
{
	LOCK_RUNTIME(runtime);
	struct hit *hit = tcgd_hit_take();
	if (!hit || !runtime->board.header) {
		tcgd_hit_free(hit);
		return;
	}
	json_auto_t *stacks = json_loads(context, 0, NULL);
	json_object_update(hit->stop, stacks);
	tcgd_culprit_conclude(runtime, hit);
	if (!hit->provisional)
		tcgd_stop(runtime, hit);
	else if (!runtime->scaler.overflow)
		runtime->scaler.overflow = hit;
	else
		tcgd_hit_free(hit);
}
