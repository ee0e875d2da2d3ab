/*
 * Calling the driver with a time limit. Loading a module or allocating may wait for all the work on the device, which
 * in a hung collective is for good. So such a call is made on a short-lived thread, and its caller may give up.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/** It must outlive the thread, and so must its context. */
struct tcgd_timed_call {
	void (*function)(void *context);
	void *context;
	atomic_bool is_done;
};

/** Start it, and wait for at most `seconds`. With 0, or if no thread can be started, this thread makes the call. */
void tcgd_timed_call_make(struct tcgd_timed_call *call, double seconds);
