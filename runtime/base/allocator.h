/* What is measured of PyTorch's CUDA allocator, by a probed process and by the debugger alike. */
#pragma once

#include "runtime/base/error.h"

/* The metrics, in the order of reports; then what else a condition can ask about a device. */
enum memory_metric {
	METRIC_RESERVED,
	METRIC_ALLOCATED,
	METRIC_ACTIVE,
	METRIC_AWAITING_FREE,
	METRIC_INACTIVE,
	METRIC_REQUESTED,
	METRIC_SEGMENTS,
	METRIC_BLOCKS,
	METRIC_INACTIVE_BLOCKS,
	METRIC_LARGEST_INACTIVE,
	METRIC_EXPANDABLE_SEGMENTS,
	METRIC_EXPANDABLE_RESERVED,
	METRIC_EXPANDABLE_INACTIVE,
	METRIC_INTERNAL_FRAGMENTATION,
	METRIC_COUNT,
	MEMORY_FACT_PRIVATE = METRIC_COUNT,
	MEMORY_FACT_USED,
	MEMORY_FACT_FREE,
	MEMORY_FACT_STEP,
	MEMORY_FACT_DEVICE,
	MEMORY_FACT_COUNT
};

extern const char *const memory_metric_names[MEMORY_FACT_COUNT];

struct memory_metrics {
	int64_t of[METRIC_COUNT];
};

/** NaN stands for what is not known. */
struct memory_facts {
	double of[MEMORY_FACT_COUNT];
};

enum block_state {
	BLOCK_ALLOCATED,
	BLOCK_AWAITING_FREE,
	BLOCK_INACTIVE,
	BLOCK_OTHER
};

void metrics_add_segment(struct memory_metrics *metrics, int64_t size, int64_t allocated, int64_t active,
			 bool expandable);
void metrics_add_block(struct memory_metrics *metrics, int64_t size, int64_t requested, enum block_state state);
bool metric_is_derived(enum memory_metric metric);
/** Work out the derived metrics, and fail if the others contradict each other. */
struct tcgd_error *metrics_complete(struct memory_metrics *metrics);
void metrics_add(struct memory_metrics *sum, const struct memory_metrics *part);
/** With null metrics, nothing is known. */
struct memory_facts memory_facts_make(const struct memory_metrics *metrics);
