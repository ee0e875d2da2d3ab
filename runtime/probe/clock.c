/* Who counts steps, and what happens when one ends. */
#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/include/tcgd.h"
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
		tcgd_makers_clear(&runtime->makers);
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
	bool hit = false;
	if (!runtime->has_optimizer) {
		struct requester_name name = name_of("module", site);
		if (tcgd_steps_knows(&runtime->steps, name.text))
			hit = count(runtime, name.text);
		else
			enrol(runtime, name.text);
	}
	if (!runtime->awake)
		runtime->begun_step = runtime->steps.step;
	return hit;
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
