/* Who counts steps, and what happens when one ends. */
#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/include/tcgd.h"
#include "runtime/probe/align.h"
#include "runtime/probe/arguments.h"
#include "runtime/probe/drift.h"
#include "runtime/probe/graphs.h"

static _Thread_local uint64_t turn;

uint64_t tcgd_clock_turn(void)
{
	return turn;
}

static void next_turn(void)
{
	static uint64_t threads;
	turn = turn ? turn + 1 : ++threads << 40;
}

struct requester_name tcgd_requester_name(const char *kind, int number)
{
	struct requester_name name;
	snprintf(name.text, sizeof(name.text), "%s %d", kind, number);
	return name;
}

static void enrol(struct runtime *runtime, const char *name)
{
	if (!tcgd_steps_register(&runtime->steps, name))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
}

bool tcgd_clock_end_step(struct runtime *runtime, uint64_t last_turn)
{
	tcgd_recording_end_step(runtime, runtime->step);
	tcgd_align_end_step(runtime);
	tcgd_drift_end_step(runtime);
	bool hit = tcgd_reference_end_step(runtime);
	tcgd_makers_end_step(&runtime->makers);
	return hit || tcgd_arguments_settle(runtime, last_turn) || tcgd_scaler_end_step(runtime);
}

bool tcgd_clock_count(struct runtime *runtime, const char *name)
{
	bool observed = runtime->board.header, hit = false;
	if (observed && tcgd_steps_leads(&runtime->steps, name)) {
		hit = tcgd_journal_submit(runtime, &(struct event){ .kind = EVENT_STEP_END }) == TCGD_HIT_OPEN;
		runtime->journal.round_start = tcgd_job_next_sequence();
	}
	if (!tcgd_steps_count(&runtime->steps, name))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
	if (!runtime->journal.first)
		runtime->step = runtime->steps.step;
	if (observed)
		runtime->board.header->step = runtime->steps.step;
	next_turn();
	return hit;
}

bool tcgd_clock_count_call(struct runtime *runtime, const char *name)
{
	bool hit = false;
	if (!runtime->has_optimizer && tcgd_steps_knows(&runtime->steps, name))
		hit = tcgd_clock_count(runtime, name);
	else if (!runtime->has_optimizer)
		enrol(runtime, name);
	runtime->journal.round_start = tcgd_job_next_sequence();
	if (!runtime->awake)
		runtime->begun_step = runtime->steps.step;
	next_turn();
	return hit;
}

/** In a capture, each replay counts instead. */
static bool count(struct runtime *runtime, const char *name)
{
	struct graph *graph = tcgd_graph_current(runtime);
	if (graph)
		tcgd_script_add_count(runtime, graph, name);
	return !graph && tcgd_clock_count(runtime, name);
}

void tcgd_hook_optimizer_made(int optimizer)
{
	LOCK_RUNTIME(runtime);
	runtime->has_optimizer = true;
	enrol(runtime, tcgd_requester_name("optimizer", optimizer).text);
}

void tcgd_hook_optimizer_gone(int optimizer)
{
	LOCK_RUNTIME(runtime);
	tcgd_steps_erase(&runtime->steps, tcgd_requester_name("optimizer", optimizer).text);
}

bool tcgd_hook_optimizer_leads(int optimizer)
{
	LOCK_RUNTIME(runtime);
	return tcgd_steps_leads(&runtime->steps, tcgd_requester_name("optimizer", optimizer).text);
}

bool tcgd_hook_optimizer_done(int optimizer)
{
	LOCK_RUNTIME(runtime);
	return count(runtime, tcgd_requester_name("optimizer", optimizer).text);
}

bool tcgd_hook_outermost(int site)
{
	LOCK_RUNTIME(runtime);
	struct graph *graph = tcgd_graph_current(runtime);
	if (graph)
		tcgd_script_add_outermost(runtime, graph, site);
	return !graph && !runtime->rehearsing &&
	       tcgd_clock_count_call(runtime, tcgd_requester_name("module", site).text);
}

void tcgd_hook_rehearse(int on)
{
	LOCK_RUNTIME(runtime);
	runtime->rehearsing = on;
}

int64_t tcgd_hook_current_step(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->steps.step;
}

/** The program's own requesters cannot meet those of optimizers and modules. The caller frees the name. */
static char *own_name(struct runtime *runtime, const char *requester)
{
	char *name = tcgd_text_format("program %s", requester ? requester : "");
	tcgd_runtime_fail(runtime, name ? NULL : tcgd_error_memory());
	return name;
}

bool tcgd_hook_step(const char *requester)
{
	LOCK_RUNTIME(runtime);
	TCGD_AUTO_FREE char *name = own_name(runtime, requester);
	return name && count(runtime, name);
}

void tcgd_add_requester(const char *requester)
{
	LOCK_RUNTIME(runtime);
	TCGD_AUTO_FREE char *name = own_name(runtime, requester);
	if (name)
		enrol(runtime, name);
}

bool tcgd_remove_requester(const char *requester)
{
	LOCK_RUNTIME(runtime);
	TCGD_AUTO_FREE char *name = own_name(runtime, requester);
	return name && tcgd_steps_erase(&runtime->steps, name);
}
