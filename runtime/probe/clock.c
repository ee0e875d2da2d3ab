/* Who counts steps, and what happens when one ends. */
#include <stdio.h>

#include "runtime/probe/reference.h"
#include "runtime/probe/runtime.h"

struct requester_name {
	char text[32];
};

static struct requester_name name_of(const char *kind, int number)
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

/** @return Whether a hit is open. */
static bool count(struct runtime *runtime, const char *name)
{
	bool observed = runtime->board.header, hit = false;
	if (observed && tcgd_steps_leads(&runtime->steps, name)) {
		tcgd_recording_end_step(runtime, runtime->steps.step);
		hit = tcgd_reference_end_step(runtime);
	}
	if (!tcgd_steps_count(&runtime->steps, name))
		tcgd_runtime_fail(runtime, tcgd_error_memory());
	if (observed)
		runtime->board.header->step = runtime->steps.step;
	return hit;
}

void tcgd_hook_optimizer_made(int optimizer)
{
	LOCK_RUNTIME(runtime);
	runtime->has_optimizer = true;
	enrol(runtime, name_of("optimizer", optimizer).text);
}

bool tcgd_hook_optimizer_leads(int optimizer)
{
	LOCK_RUNTIME(runtime);
	return tcgd_steps_leads(&runtime->steps, name_of("optimizer", optimizer).text);
}

bool tcgd_hook_optimizer_done(int optimizer)
{
	LOCK_RUNTIME(runtime);
	return count(runtime, name_of("optimizer", optimizer).text);
}

bool tcgd_hook_outermost(int site)
{
	LOCK_RUNTIME(runtime);
	if (runtime->has_optimizer)
		return false;
	struct requester_name name = name_of("module", site);
	if (tcgd_steps_knows(&runtime->steps, name.text))
		return count(runtime, name.text);
	enrol(runtime, name.text);
	return false;
}
