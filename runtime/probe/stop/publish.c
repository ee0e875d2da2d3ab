#include "runtime/probe/stop/publish.h"

#include <errno.h>
#include <fcntl.h>

#include "runtime/base/io.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/json.h"

static struct {
	uint32_t count;        /* of this board's stops */
	uint64_t offset, size; /* of the room for the last, which follows its question */
	char question[TCGD_QUESTION_SIZE];
} stops;

__attribute__((noinline, used)) void tcgd_stop_hook(void)
{
	__asm__ volatile("" ::: "memory");
}

static struct tcgd_question *question_of(const struct runtime *runtime)
{
	return tcgd_board_at(&runtime->board, stops.offset - sizeof(struct tcgd_question));
}

/** One entry is reused while it is large enough, and doubles when it is not. */
static struct tcgd_error *make_room(struct runtime *runtime, size_t size)
{
	if (size <= stops.size)
		return NULL;
	size = size > 2 * stops.size ? size : 2 * stops.size;
	uint64_t offset;
	size_t head = sizeof(struct tcgd_entry) + sizeof(struct tcgd_question);
	struct tcgd_error *error = tcgd_board_append(&runtime->board, TCGD_ENTRY_EVIDENCE, head + size, &offset);
	if (error)
		return error;
	stops.offset = offset + head;
	stops.size = size;
	memcpy(question_of(runtime)->magic, TCGD_QUESTION_MAGIC, sizeof(TCGD_QUESTION_MAGIC));
	tcgd_board_publish(&runtime->board);
	return NULL;
}

static struct tcgd_error *publish(struct runtime *runtime, const struct hit *hit)
{
	json_auto_t *stop = tcgd_hit_json(runtime, hit);
	/* A stop is made of hundreds of small allocations, and goes without the keys of any that have failed. */
	if (hit->failed_allocations || errno == ENOMEM)
		tcgd_runtime_fail(runtime, tcgd_error_new("cannot keep all the evidence: out of memory"));
	TCGD_AUTO_FREE char *text = stop ? tcgd_json_dump(stop, JSON_COMPACT) : NULL;
	if (!text)
		return tcgd_error_memory();
	size_t text_size = strlen(text);
	struct tcgd_error *error = make_room(runtime, hit->evidence_size + text_size);
	if (error)
		return error;
	struct tcgd_stop_slot *slot = &runtime->board.header->stop;
	slot->data_offset = stops.offset;
	slot->data_size = hit->evidence_size;
	slot->text_offset = slot->data_offset + slot->data_size;
	slot->text_size = text_size;
	if (hit->evidence_size)
		memcpy(tcgd_board_at(&runtime->board, slot->data_offset), hit->evidence, hit->evidence_size);
	memcpy(tcgd_board_at(&runtime->board, slot->text_offset), text, text_size);
	return NULL;
}

void tcgd_stop_settle(struct runtime *runtime, const struct hit *hit)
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

/** A gdb that is killed leaves its breakpoint in the code, and with no tracer that would kill the program. */
static bool may_be_traced(void)
{
	char status[1024] = "";
	TCGD_AUTO_CLOSE int fd = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
	return fd < 0 || tcgd_read_full(fd, status, sizeof(status) - 1) < 0 || !strstr(status, "\nTracerPid:\t0\n");
}

enum tcgd_wake tcgd_stop_wait(struct runtime *runtime, struct hit *hit)
{
	struct tcgd_error *error = publish(runtime, hit);
	struct tcgd_board_header *header = runtime->board.header;
	atomic_store(&header->stop.answered, atomic_load(&header->control.asked));
	enum tcgd_wake wake = TCGD_WAKE_RELEASED;
	if (error) {
		tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "cannot stop at %s", hit->probe ? hit->probe : ""));
	} else {
		if (!hit->published) {
			hit->published = true;
			atomic_store(&header->stop.waiting, 1);
			atomic_store(&header->stop.number, ++stops.count);
		}
		if (hit->halts && may_be_traced())
			tcgd_stop_hook();
		wake = tcgd_board_await_release(&runtime->board, stops.count);
	}
	if (wake != TCGD_WAKE_ASKED)
		atomic_store(&header->stop.waiting, 0);
	return wake;
}

bool tcgd_stop_take_question(const struct runtime *runtime)
{
	const struct tcgd_question *question = question_of(runtime);
	uint32_t asked = atomic_load(&runtime->board.header->control.asked);
	memcpy(stops.question, question->text, sizeof(stops.question) - 1);
	return question->checksum == tcgd_question_checksum(stops.question, runtime->config.session, asked) &&
	       tcgd_board_is_held(&runtime->board, TCGD_LOCK_CONTROLLER);
}

const char *tcgd_hook_question(void)
{
	return stops.question;
}

bool tcgd_hook_is_withdrawn(void)
{
	LOCK_RUNTIME(runtime);
	const struct tcgd_board_header *header = runtime->board.header;
	if (header && !header->stop.waiting) /* a rule has begun the rerun, and no question */
		return tcgd_board_is_exit_requested(&runtime->board);
	return !header || (uint32_t)(header->control.asked - header->stop.answered) != 1 ||
	       !tcgd_board_is_held(&runtime->board, TCGD_LOCK_CONTROLLER);
}

static void reset(struct runtime *runtime)
{
	if (!runtime->board.header)
		memset(&stops, 0, sizeof(stops));
}

const struct feature tcgd_stop_feature = { .reset = reset };
