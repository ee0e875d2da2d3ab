/* `why`: a forked child runs the culprit again, so that nothing which that does can reach the program. */
#pragma once

#include "runtime/probe/state/runtime.h"
#include "runtime/probe/state/tensor.h"

/** In the stopped process: wait for the child, and give what it found. */
json_t *tcgd_rerun_await(const struct runtime *runtime, pid_t child, int fd, const char *obstacle);

/* In the forked child. */

/** Take over the open hit, and cut the process off from every file and socket of its parent's but `fd`. */
void tcgd_hook_rerun_begin(int fd);
/** Whether this is the stop's tensor, bit for bit. */
bool tcgd_hook_rerun_compare(int key, const struct tcgd_hook_tensor *tensor);
/** Write the finding and exit. `obstacle` is "", or says what kept the culprit from running. */
_Noreturn void tcgd_hook_rerun_end(const char *obstacle);
