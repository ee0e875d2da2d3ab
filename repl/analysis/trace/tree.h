/* The call graph: which span each event is in, or was launched from. */
#pragma once

#include "repl/analysis/trace/order.h"

struct tree_node {
	int32_t parent, depth;
	int32_t height;  /* 0 on a device, and 1 for a host's leaf */
	int32_t kernels; /* it and the next three are of all device work at or below the node */
	int64_t kernel_time, first_start, last_end;
	int64_t self_time; /* on the host, outside its children */
};

/** The filters play no part in it. Start from all zeros. */
struct tree {
	struct tree_node *nodes; /* one for each event */
	struct order order;      /* those in the graph: the host's by time, then the devices' */
};

#define AUTO_TREE TCGD_CLEANUP(tree_clear) struct tree

void tree_build(struct study *study, const struct trace *trace, struct tree *tree);
void tree_clear(struct tree *tree);
const struct trace_event *tree_parent(const struct trace *trace, const struct tree *tree,
				      const struct trace_event *event);
/** Whether it is a span of a host's thread. */
bool is_on_thread(const struct trace_event *event);
/** Whether a span that starts no earlier than `outer` is inside it. */
bool is_nested(const struct trace_event *outer, const struct trace_event *event, bool hta);
/** The one thread with operators or annotations whose names have `word`, other than `excepted`; else NONE. */
int64_t only_thread_with(const struct trace *trace, const char *word, int64_t excepted);
/** The thread that runs the training loop, or NONE. */
int64_t main_thread(const struct trace *trace, bool hta);
