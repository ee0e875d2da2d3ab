/* One piece of work, as it waits in a stream or sits in a graph's node. */
#ifndef SIM_WORK_H
#define SIM_WORK_H

#include "base.h"

struct launch {
	CUfunction function;
	unsigned grid[3], block[3], shared;
	/* They change nothing about how it runs, but graphs keep and compare them. */
	unsigned cluster[3];
	int priority;
	bool cooperative, device_updatable;
	/* A copy of the one parameter of a kernel that really runs. Else NULL. */
	void *argument;
};

struct copy {
	uintptr_t to, from;
	size_t size;
	/* The source's bytes, if it is pageable memory that was read at the call. */
	void *staged;
	/* Whether each end is memory that CUDA knew at the call. */
	bool to_known, from_known;
};

struct fill {
	uintptr_t to;
	unsigned value, element_size;
	size_t elements;
};

struct condition {
	CUgraph graph;
	unsigned value;
	bool used;
};

struct conditional {
	CUgraphConditionalNodeType type;
	struct condition *condition;
	struct list bodies;
};

/* It owns what it points to, except for functions, events and conditions. */
struct work {
	CUgraphNodeType type;
	CUcontext context;
	union {
		struct launch launch;
		struct copy copy;
		struct fill fill;
		CUDA_HOST_NODE_PARAMS host;
		CUgraph graph;
		struct conditional conditional;
		CUevent event;
	};
	/* Work from a dry run does nothing, except that the last runs the computation. */
	bool dry;
	struct computation *computation;
};

/* Check a call's arguments and describe its work. */
CUresult work_launch(struct work *work, const CUDA_KERNEL_NODE_PARAMS *parameters);
CUresult work_copy(struct work *work, CUcontext context, uintptr_t to, uintptr_t from, size_t size);
CUresult work_fill(struct work *work, CUcontext context, struct fill fill);

/* Gives false for an attribute that is not simulated. */
bool launch_set_attribute(struct launch *launch, CUlaunchAttributeID attribute, const CUlaunchAttributeValue *value);

struct work work_clone(const struct work *work);
void work_release(struct work *work);
/* Whether running it changes nothing, as with a kernel that has no computation. */
bool work_is_inert(const struct work *work);
/* A fault is left in its context. */
void work_run(const struct work *work);

#endif
