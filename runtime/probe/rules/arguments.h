/*
 * Bad arguments that wait for their call.
 *
 * An argument that holds NaN may be a buffer for the result, a cache with unused slots, or data with gaps that the
 * module masks. Only the call can tell. So the hit is put together at once, and stops the program if something in the
 * call turns bad too, or if the call ends and has given no reason to excuse it.
 */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_arguments_feature;

/** Whether a device should keep a tensor's values if they are bad, to show what its call writes to it. */
bool tcgd_arguments_want_values(const struct event *event);
/** Whether a call has written to this bad tensor, and without the values it is not known if that was bad too. */
bool tcgd_arguments_are_in_doubt(const struct event *event);
/** Hold a bad input, if it is of a kind that can wait. @return Whether it is held. */
bool tcgd_arguments_hold(struct runtime *runtime, struct scan *scan);
/** Give the held input its concluded hit. @return False if it need not wait after all. */
bool tcgd_arguments_defer(struct hit *hit);

enum argument_fate {
	ARGUMENT_AS_USUAL, /* the output is to be judged like any other */
	ARGUMENT_EXCUSED,  /* its bad values are those that it came with */
	ARGUMENT_STOPS     /* the hit at an input is open */
};

/** Settle what an output says about its call's inputs. */
enum argument_fate tcgd_arguments_see_output(struct runtime *runtime, const struct scan *scan);
/** A tensor has turned bad. @return Whether its producer had a bad input, whose hit is now open. */
bool tcgd_arguments_blame(struct runtime *runtime, const struct scan *scan);
/** The calls of that turn's thread are over, or with 0 all. @return Whether one was cut short, and its hit is open. */
bool tcgd_arguments_settle(struct runtime *runtime, uint64_t turn);
/** Whether a bad argument of a call in progress waits to be judged. */
bool tcgd_hook_holds_arguments(void);
