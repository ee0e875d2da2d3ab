/* The handlers of the commands for profiler traces. */
#ifndef TCGD_COMMANDS_TRACE_H
#define TCGD_COMMANDS_TRACE_H

#include "repl/commands/handlers.h"

#endif
