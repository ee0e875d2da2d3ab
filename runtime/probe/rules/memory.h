/* Points of the CUDA allocator's state, and the rules on them. The hooks take a point; its bytes are not read here. */
#pragma once

#include "runtime/probe/state/runtime.h"

extern const struct feature tcgd_memory_feature;

/** Whether the hooks must look for points that are due. */
bool tcgd_memory_is_wanted(const struct runtime *runtime);

/** Where a point is taken. The last two kinds are neither recorded nor judged, and last until the next point. */
enum tcgd_hook_point {
	TCGD_HOOK_POINT_STEP,
	TCGD_HOOK_POINT_MARK,
	TCGD_HOOK_POINT_CAPTURE,
	TCGD_HOOK_POINT_EXIT,
	TCGD_HOOK_POINT_STOP,
	TCGD_HOOK_POINT_QUERY
};

/** The enum tcgd_history that the debugger wants. */
int tcgd_hook_memory_history(void);
/** Whether points are wanted at steps and captures. */
bool tcgd_hook_memory_is_followed(void);
/** The kind of the next point that is due, or -1. `label` has room for TCGD_LABEL_SIZE bytes. */
int tcgd_hook_memory_due(char *label);
/** Keep a point, as docs/formats.md describes it. */
void tcgd_hook_memory_point(int kind, const void *bytes, int64_t size);
/**
 * Show a point to the rules.
 * @param table For each device: its index, free and total bytes or -1, and its count of segments. Then for each of
 *   those: its total, allocated and active bytes, whether it is expandable and is private, and its count of blocks.
 *   Then for each of those: its size, its requested size and its enum block_state.
 */
bool tcgd_hook_memory_judge(int kind, const char *label, const int64_t *table, int devices);
/** A request has failed. */
bool tcgd_hook_memory_oom(int device);
