/* The handlers of the commands for CUDA graphs and devices. */
#pragma once

#include "repl/commands/handlers.h"

/* graph.c */
handler do_graph_list, do_graph_show, do_graph_diff;
/* doctor.c */
handler do_doctor;
