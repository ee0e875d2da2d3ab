/* What `break divergence --against` has found out about each module, for the verdict. */
#pragma once

#include "repl/target/run.h"

/** Add the ranking of the modules by their own error, and why some could not be run again. */
void against_examine(const struct run *run, json_t *notes);
