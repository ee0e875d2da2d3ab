#include "runtime/base/allocator.h"

#include <math.h>

const char *const memory_metric_names[MEMORY_FACT_COUNT] = { "reserved_bytes",
							     "allocated_bytes",
							     "active_bytes",
							     "awaiting_free_bytes",
							     "inactive_bytes",
							     "requested_bytes",
							     "segment_count",
							     "block_count",
							     "inactive_block_count",
							     "largest_inactive_block_bytes",
							     "expandable_segment_count",
							     "expandable_reserved_bytes",
							     "expandable_inactive_bytes",
							     "internal_fragmentation_bytes",
							     "private_bytes",
							     "used_bytes",
							     "free_bytes",
							     "step",
							     "device" };

void metrics_add_segment(struct memory_metrics *metrics, int64_t size, int64_t allocated, int64_t active,
			 bool expandable)
{
	metrics->of[METRIC_RESERVED] += size;
	metrics->of[METRIC_ALLOCATED] += allocated;
	metrics->of[METRIC_ACTIVE] += active;
	metrics->of[METRIC_SEGMENTS]++;
	metrics->of[METRIC_EXPANDABLE_SEGMENTS] += expandable;
	metrics->of[METRIC_EXPANDABLE_RESERVED] += expandable ? size : 0;
	metrics->of[METRIC_EXPANDABLE_INACTIVE] += expandable ? size - active : 0;
}

void metrics_add_block(struct memory_metrics *metrics, int64_t size, int64_t requested, enum block_state state)
{
	metrics->of[METRIC_BLOCKS]++;
	/* An inactive block keeps the request of its last owner. */
	metrics->of[METRIC_REQUESTED] += state <= BLOCK_AWAITING_FREE ? requested : 0;
	metrics->of[METRIC_INACTIVE_BLOCKS] += state == BLOCK_INACTIVE;
	if (state == BLOCK_INACTIVE && size > metrics->of[METRIC_LARGEST_INACTIVE])
		metrics->of[METRIC_LARGEST_INACTIVE] = size;
}

bool metric_is_derived(enum memory_metric metric)
{
	return metric == METRIC_AWAITING_FREE || metric == METRIC_INACTIVE || metric == METRIC_INTERNAL_FRAGMENTATION;
}

struct tcgd_error *metrics_complete(struct memory_metrics *metrics)
{
	static const enum memory_metric bounds[][2] = {
		{ METRIC_ALLOCATED, METRIC_ACTIVE },
		{ METRIC_ACTIVE, METRIC_RESERVED },
		{ METRIC_REQUESTED, METRIC_ACTIVE },
		{ METRIC_INACTIVE_BLOCKS, METRIC_BLOCKS },
		{ METRIC_EXPANDABLE_SEGMENTS, METRIC_SEGMENTS },
		{ METRIC_EXPANDABLE_RESERVED, METRIC_RESERVED },
		{ METRIC_EXPANDABLE_INACTIVE, METRIC_EXPANDABLE_RESERVED },
		{ METRIC_EXPANDABLE_INACTIVE, METRIC_INACTIVE },
		{ METRIC_LARGEST_INACTIVE, METRIC_INACTIVE },
	};
	int64_t *of = metrics->of;
	of[METRIC_AWAITING_FREE] = of[METRIC_ACTIVE] - of[METRIC_ALLOCATED];
	of[METRIC_INACTIVE] = of[METRIC_RESERVED] - of[METRIC_ACTIVE];
	of[METRIC_INTERNAL_FRAGMENTATION] = of[METRIC_ACTIVE] - of[METRIC_REQUESTED];
	for (size_t i = 0; i < TCGD_LENGTH(bounds); i++)
		if (of[bounds[i][0]] > of[bounds[i][1]])
			return tcgd_error_new("%s (%jd) exceeds %s (%jd)", memory_metric_names[bounds[i][0]],
					      (intmax_t)of[bounds[i][0]], memory_metric_names[bounds[i][1]],
					      (intmax_t)of[bounds[i][1]]);
	return NULL;
}

void metrics_add(struct memory_metrics *sum, const struct memory_metrics *part)
{
	for (int i = 0; i < METRIC_COUNT; i++)
		if (i != METRIC_LARGEST_INACTIVE)
			sum->of[i] += part->of[i];
		else if (part->of[i] > sum->of[i])
			sum->of[i] = part->of[i];
}

struct memory_facts memory_facts_make(const struct memory_metrics *metrics)
{
	struct memory_facts facts;
	for (int i = 0; i < MEMORY_FACT_COUNT; i++)
		facts.of[i] = metrics && i < METRIC_COUNT ? (double)metrics->of[i] : NAN;
	return facts;
}
