/* Independent pieces of work, spread over the processor's cores. */
#ifndef TCGD_FORMATS_TASKS_H
#define TCGD_FORMATS_TASKS_H

#include "runtime/base/error.h"

typedef struct tcgd_error *task_function(void *context, size_t index);

/** Call a function for each index below `count`. @return The error of the lowest that failed. */
struct tcgd_error *tasks_run(size_t count, task_function *function, void *context);

#endif
