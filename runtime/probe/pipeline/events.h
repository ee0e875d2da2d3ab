/* Taking events in, counting steps, and judging each event at once or when its turn in the queue has come. */
#pragma once

#include "runtime/probe/device/event.h"

/** Judge an event of the program's, now or later. @return enum tcgd_outcome */
int64_t tcgd_event_submit(struct runtime *runtime, struct event *event);
/** While on, nothing is judged at once: a graph's events are being queued before its launch. */
void tcgd_events_defer_all(bool on);
/** Judge what is ready, up to a hit. @return enum tcgd_outcome, or the number of the event at which a hit is open. */
int64_t tcgd_events_judge_ready(struct runtime *runtime, bool ending);

void tcgd_requester_add(struct runtime *runtime, const char *requester);
/** Count a step for a requester. @return Whether a hit is open. */
bool tcgd_step_count(struct runtime *runtime, const char *requester);
/** The same for an outermost call or a replay, which count steps only in a program without an optimizer. */
bool tcgd_step_count_call(struct runtime *runtime, const char *requester);
