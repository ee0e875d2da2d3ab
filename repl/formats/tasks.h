/* Independent pieces of work, spread over the processor's cores. */
#pragma once

#include "runtime/base/error.h"

typedef struct tcgd_error *task_function(void *context, size_t index);

/** Call a function for each index below `count`. @return The error of the lowest that failed. */
struct tcgd_error *tasks_run(size_t count, task_function *function, void *context);
