/* The part of `break graph` that finds a graph's tensor staying the same over replays. */
#pragma once

#include "runtime/probe/stop/scan.h"

/** Whether a rule asks that about an event's probe. */
bool tcgd_stale_is_watched(const struct event *event);
bool tcgd_stale_may_fire(const struct runtime *runtime, const struct event *event);
void tcgd_stale_judge(struct runtime *runtime, struct scan *scan);
