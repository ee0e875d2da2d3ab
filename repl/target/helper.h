/* Short-lived children, out of the terminal's reach, whose output is collected. */
#pragma once

#include "runtime/base/error.h"

#define HELPER_TIMED_OUT (-1)

/** Start from a null `output`. */
struct outcome {
	int status;   /* the exit status, 128 plus a signal, or HELPER_TIMED_OUT */
	char *output; /* both streams, without the last line break */
};

void outcome_clear(struct outcome *outcome);
#define AUTO_OUTCOME TCGD_CLEANUP(outcome_clear) struct outcome
const char *outcome_last_line(const struct outcome *outcome);

/** Run a program, with `script` as its descriptor 3. After `seconds` it gets SIGTERM. */
struct tcgd_error *helper_run(char *const *argv, const char *script, int seconds, struct outcome *outcome);
/** Call a function in a forked child, whose exit status it returns. After `seconds` that gets SIGKILL. */
struct tcgd_error *helper_call(int (*function)(void *), void *context, int seconds, struct outcome *outcome);
