/* The handlers of the commands for allocator pools. */
#pragma once

#include "repl/commands/handlers.h"

/* live.c */

handler do_mark, do_set_memory_history;
/** If a request has failed at this stop, add its explanation. The process must still be there. */
void memory_explain_stop(struct run *run, struct stop *stop);

/* rules.c */
handler do_break_memory;
/* look.c */
handler do_pools, do_blocks, do_whatis, do_leaks;
/* reports.c */
handler do_memory;
