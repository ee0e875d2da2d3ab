/* Judging the events that have waited for a device, and stopping at their hits. */
#pragma once

#include "runtime/base/base.h"

/** What a drain needs from its caller. It gives up once either returns false. */
struct tcgd_drain_calls {
	/** Add context to the open hit, and commit it. `event` is the number of its tensor's event, or negative. */
	bool (*stop)(void *context, int64_t event);
	/** As tcgd_queue_await(). */
	bool (*wait)(int patience);
	void *context;
};

/**
 * Judge what is ready or, with patience, all that is waiting.
 * @param patience For how many seconds a device may finish nothing.
 * @param present The event at which the program still stands, or 0.
 * @param ending The program exits, so nothing more can excuse a hit that is held back.
 * @return Whether a hit is open at `present`. That one is left to the caller.
 */
bool tcgd_drain(const struct tcgd_drain_calls *calls, int patience, int64_t present, bool ending);
/** The same where there is no Python to add to a hit. */
void tcgd_drain_without_python(void);
