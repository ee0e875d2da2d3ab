/* Writing this process's part of a recording. */
#pragma once

#include "runtime/probe/stop/scan.h"

extern const struct feature tcgd_recording_feature;

/** Whether a recording has been asked for, and has not ended. */
bool tcgd_recording_is_wanted(void);
bool tcgd_recording_is_on(const struct runtime *runtime, int64_t step);
/** Call it for each tensor that a recording could hold, whether or not this one does, before tcgd_recording_add(). */
void tcgd_recording_follow(struct runtime *runtime, const struct event *event);
void tcgd_recording_add(struct runtime *runtime, struct scan *scan);
/** Write a state record if that step is recorded. It takes over the state. */
void tcgd_recording_add_state(struct runtime *runtime, int64_t step, json_t *state);
void tcgd_recording_note_capture(void);
/**
 * Number a place in a distributed tensor, for as long as the process lives.
 * @param is_block The local tensor is the block of the whole that starts at `offset`; not, for one, a term of a sum.
 * @return The number, from 1; or 0 if out of memory.
 */
int tcgd_hook_shard(int ndim, const int64_t *shape, const int64_t *offset, bool is_block);
/** The place that has that number, as a recording stores it; or NULL. */
const json_t *tcgd_recording_shard(uint32_t number);
void tcgd_recording_add_memory(struct runtime *runtime, const void *bytes, size_t size);
/** A recording that is ended in the middle of a step is complete only `at_exit`. */
void tcgd_recording_end(struct runtime *runtime, bool at_exit);
