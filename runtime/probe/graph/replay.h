/* Going through a graph's capture log, just before the graph is launched. */
#pragma once

#include "runtime/probe/graph/capture_log.h"

enum tcgd_replay_advice {
	TCGD_REPLAY_FREE,
	TCGD_REPLAY_QUEUED,    /* it has added to what is waiting */
	TCGD_REPLAY_URGENT,    /* judge that once the graph is launched */
	TCGD_REPLAY_WAIT_FIRST /* judge all that is waiting, and call again */
};

/** As tcgd_hook_replay(). */
enum tcgd_replay_advice tcgd_graph_replay(struct runtime *runtime, struct graph *graph, int within, bool waited);
void tcgd_hook_replay_failed(int graph);
