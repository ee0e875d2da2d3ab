/* What the hooks call before a graph is launched. */
#pragma once

#include "runtime/base/base.h"

/**
 * A graph is about to be launched.
 * @param within The site whose call launches it, TCGD_SITE_SCRIPT, or TCGD_SITE_UNKNOWN in backward.
 * @return enum tcgd_replay_advice
 */
int tcgd_hook_replay(int graph, int within, int waited);
/** `break graph` has looked for hazards before a replay. */
void tcgd_hook_graph_checked(void);
/** Fire `break graph`. `probe` may be "". The hazard is a JSON object with "kind" and "text". */
bool tcgd_hook_graph_fault(int graph, const char *probe, bool before_replay, const char *hazard);
