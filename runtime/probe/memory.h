/* Points of the CUDA allocator's state, and the rules on them. The hooks take a point; its bytes are not read here. */
#ifndef TCGD_PROBE_MEMORY_H
#define TCGD_PROBE_MEMORY_H

#include "runtime/base/allocator.h"
#include "runtime/board/layout.h"

/** Devices beyond these are recorded, but no rule sees them. */
#define MEMORY_JUDGED_DEVICES 64

/** Start from all zeros. */
struct memory_watch {
	uint64_t serial;
	int64_t step; /* of the last point at a step */
	struct memory_slot {
		uint64_t serial, offset, room;
		int kind;
	} slots[TCGD_MEMORY_SLOTS];
	uint64_t known;                                      /* a bit for each device that has: */
	struct memory_facts previous[MEMORY_JUDGED_DEVICES]; /* its facts at that point */
};

struct runtime;

/** Forget what an earlier debugger has asked for. */
void tcgd_memory_reset(struct runtime *runtime);
/** Whether the hooks must look for points that are due. */
bool tcgd_memory_is_wanted(const struct runtime *runtime);

#endif
