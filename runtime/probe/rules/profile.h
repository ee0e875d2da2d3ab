/* `profile`: in which steps the hooks run torch.profiler, and where its trace goes. */
#pragma once

#include "runtime/probe/state/runtime.h"

extern const struct feature tcgd_profile_feature;

enum tcgd_profiler_action {
	TCGD_PROFILER_STAY,
	TCGD_PROFILER_BEGIN,
	TCGD_PROFILER_STEP,
	TCGD_PROFILER_END
};

/** Whether a profile is waiting or under way. */
bool tcgd_profile_is_due(const struct runtime *runtime);
/** Probes take time, so they are off during a profile unless something needs them. */
bool tcgd_profile_pauses_probes(const struct runtime *runtime);
/** What is due with torch.profiler, and the file for its trace. @return enum tcgd_profiler_action */
int tcgd_hook_profile(char *path, size_t size);
/** The profile is over. `problem` is "" if the trace has been written. */
void tcgd_hook_profiled(const char *problem);
