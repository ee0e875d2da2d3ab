/* The handlers of the commands for the history of runs. */
#pragma once

#include "repl/commands/handlers.h"

handler do_history_archive, do_history_render, do_history_sync;
