#include "runtime/probe/rules/profile.h"

#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/probe/state/rules.h"

/** The first process writes the file that was asked for. Others put their part's name before its extensions. */
static void name_file(const struct runtime *runtime, char *path)
{
	const char *asked = runtime->config.profile.path, *slash = strrchr(asked, '/'), *name = slash ? slash : asked;
	const char *extension = strstr(name, ".json") ? strstr(name, ".json") : strchr(name, '\0');
	bool is_first = strcmp(runtime->part, "rank-0") == 0;
	if (snprintf(path, PATH_MAX, "%.*s%s%s%s", (int)(extension - asked), asked, is_first ? "" : ".",
		     is_first ? "" : runtime->part, extension) >= PATH_MAX)
		path[0] = '\0';
}

/** Take up a new request, unless a profile is under way. */
static void configure(struct runtime *runtime)
{
	const struct tcgd_profile_request *request = &runtime->config.profile;
	struct tcgd_profile_state *state = &runtime->board.header->profile;
	if (!runtime->awake || request->steps <= 0 || request->serial == state->serial ||
	    state->phase == TCGD_PROFILE_RUNNING)
		return;
	state->phase = TCGD_PROFILE_WAITING;
	state->serial = request->serial;
	state->step = runtime->steps.step;
	state->steps = 0;
	state->problem[0] = '\0';
	name_file(runtime, state->path);
	if (request->halts)
		runtime->pause_step = state->step + request->steps;
}

const struct feature tcgd_profile_feature = { .configure = configure };

bool tcgd_profile_is_due(const struct runtime *runtime)
{
	uint32_t phase = runtime->board.header->profile.phase;
	return phase == TCGD_PROFILE_WAITING || phase == TCGD_PROFILE_RUNNING;
}

bool tcgd_profile_pauses_probes(const struct runtime *runtime)
{
	return runtime->board.header->profile.phase == TCGD_PROFILE_RUNNING && !tcgd_has_own_rules(runtime) &&
	       !runtime->config.record.path[0] && !tcgd_pause_due(runtime, runtime->steps.step);
}

int tcgd_hook_profile(char *path, size_t size)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->board.header)
		return TCGD_PROFILER_END;
	const struct tcgd_profile_request *request = &runtime->config.profile;
	struct tcgd_profile_state *state = &runtime->board.header->profile;
	bool is_wanted = runtime->awake && request->serial == state->serial,
	     is_new = runtime->steps.step != state->step;
	state->step = runtime->steps.step;
	/* The file will be truncated, so its name is not taken from where the program may have scribbled. */
	char named[PATH_MAX];
	name_file(runtime, named);
	tcgd_text_copy(path, size, named);
	if (state->phase == TCGD_PROFILE_RUNNING) {
		state->steps += is_new;
		return !is_wanted || state->steps >= request->steps ? TCGD_PROFILER_END
		       : is_new                                     ? TCGD_PROFILER_STEP
								    : TCGD_PROFILER_STAY;
	}
	if (state->phase != TCGD_PROFILE_WAITING || (is_wanted && !is_new))
		return TCGD_PROFILER_STAY;
	if (!is_wanted) {
		state->phase = TCGD_PROFILE_NONE;
	} else if (!request->force && access(path, F_OK) == 0) {
		tcgd_text_copy(state->problem, sizeof(state->problem), "it exists; add --force to replace it");
		state->phase = TCGD_PROFILE_DONE;
	} else {
		state->phase = TCGD_PROFILE_RUNNING;
	}
	return state->phase == TCGD_PROFILE_RUNNING ? TCGD_PROFILER_BEGIN : TCGD_PROFILER_STAY;
}

void tcgd_hook_profiled(const char *problem)
{
	LOCK_RUNTIME(runtime);
	if (!runtime->board.header)
		return;
	struct tcgd_profile_state *state = &runtime->board.header->profile;
	tcgd_text_copy(state->problem, sizeof(state->problem), problem);
	state->phase = TCGD_PROFILE_DONE;
	configure(runtime);
}
