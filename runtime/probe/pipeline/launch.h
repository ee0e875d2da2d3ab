/* What to ask a device about a tensor, so that the host can judge it later. */
#pragma once

#include "runtime/probe/device/event.h"

extern const struct feature tcgd_launch_feature;

/** The program begins a step or a replay. @return The sequence number of its first job. */
uint64_t tcgd_launch_begin_round(void);
/** Give an event on a device a prepared job if it needs one, or else a gap if it cannot have one. */
void tcgd_launch_draft(struct runtime *runtime, struct tcgd_gpu *gpu, struct event *event);
/** The same, and launch it by tcgd_runtime_call_unlocked(): a hit that is waiting can be reported meanwhile. */
void tcgd_launch(struct runtime *runtime, struct tcgd_gpu *gpu, struct event *event);
/** Whether the user has asked to stop at an event, whatever its values. */
bool tcgd_event_is_destination(const struct runtime *runtime, const struct event *event);
/** Whether the program should not go on until the event has been judged. */
bool tcgd_event_is_urgent(const struct runtime *runtime, const struct event *event);
