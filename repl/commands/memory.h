/* The handlers of the commands for allocator pools. */
#ifndef TCGD_COMMANDS_MEMORY_H
#define TCGD_COMMANDS_MEMORY_H

#include "repl/commands/handlers.h"

#endif
