/* Writing this process's part of a recording. */
#ifndef TCGD_PROBE_REFERENCE_RECORDING_H
#define TCGD_PROBE_REFERENCE_RECORDING_H

#include "runtime/probe/state/tables.h"

extern const struct feature tcgd_recording_feature;

/** Whether a recording has been asked for, and has not ended. */
bool tcgd_recording_is_wanted(void);
bool tcgd_recording_is_on(const struct runtime *runtime, int64_t step);
/** `observation` is null for a probe that is left out, and `view` where the values are not at hand. */
void tcgd_recording_add(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			const struct tcgd_view *view);
void tcgd_recording_add_memory(struct runtime *runtime, const void *bytes, size_t size);
/** A recording that is ended in the middle of a step is complete only `at_exit`. */
void tcgd_recording_end(struct runtime *runtime, bool at_exit);

#endif
