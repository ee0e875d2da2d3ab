/* The handlers of the commands for CUDA graphs. */
#ifndef TCGD_COMMANDS_GRAPH_H
#define TCGD_COMMANDS_GRAPH_H

#include "repl/commands/handlers.h"

#endif
