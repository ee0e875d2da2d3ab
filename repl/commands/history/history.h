/* The handlers of the commands for the history of runs. */
#ifndef TCGD_COMMANDS_HISTORY_H
#define TCGD_COMMANDS_HISTORY_H

#include "repl/commands/handlers.h"

handler do_history_archive, do_history_render, do_history_sync;

#endif
