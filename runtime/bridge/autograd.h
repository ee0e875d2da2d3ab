/* Gradient probes: which edges of the autograd graph they watch, and the hooks that hear from them. */
#ifndef TCGD_BRIDGE_AUTOGRAD_H
#define TCGD_BRIDGE_AUTOGRAD_H

#include "runtime/bridge/bridge.h"

/** The members of an Edge and of a Source, as _calls.py has them. */
enum {
	EDGE_NODE,
	EDGE_SLOT,
	EDGE_TO,
	EDGE_NUMBER,
	EDGE_SEQUENCE,
	EDGE_LEAF
};
enum {
	SOURCE_TARGET,
	SOURCE_NUMBER,
	SOURCE_ROLE,
	SOURCE_SHAPE
};

/** One gradient probe of one call. */
struct outlet {
	struct call call;
	int probe;
	bool traced;   /* the compiler is tracing the call */
	object *state; /* the _graph.State of the thread that has made the call */
};

/* exits.c */

struct walk {
	object *sources;
	object *shortcuts;  /* the sequence numbers of the nodes that keep a child's exits */
	int64_t first, end; /* the sequence numbers of the nodes that the call has made */
	/* Lists of the edges that leave the call: all; (edge, source) for its inputs'; those walked to leaves. */
	object *exits, *fed, *leaves;
	object *unvisited, *seen;
	object *leaf_inputs; /* the identities of the leaves that calls in progress may have been given */
};

/** Walk back from a list of nodes. The walk's lists are to be cleared whatever the result. */
bool tcgd_walk_run(struct walk *walk, object *nodes);
/** Leave the exits with the call's one output node, so that a walk with these shortcuts need not enter the call. */
bool tcgd_walk_leave_shortcut(const struct walk *walk, object *node, object *shortcuts, object *shares);
void tcgd_walk_clear(const struct walk *walk);

/* outlets.c */

/** Fill in all but the probe, with borrowed references. */
bool tcgd_outlet_init(struct outlet *outlet, object *call, object *state);
bool tcgd_outlet_name(struct outlet *outlet, object *role);
struct outlet tcgd_outlet_copy(const struct outlet *outlet);
void tcgd_outlet_clear(const struct outlet *outlet);
/** @return 1 or 0, or -1. */
int tcgd_outlet_is_observed(void);
/** Have this thread take up a state. @return The list of the shares that are waiting there. */
object *tcgd_outlet_serve(object *state);
/** As tcgd_bridge_try(). */
int64_t tcgd_outlet_try(const struct outlet *outlet, unsigned flags, object *gradient);
/** Call `register_hook` or `register_prehook`, by its name, with a new function. */
bool tcgd_outlet_register(object *node, object *how, const struct method *method, object *self);
/**
 * What a hook gives to autograd. An exception that has come through shielded Python code is the program's own, as from
 * its signal handler, and is passed on. Any other is a fault of ours, and is reported.
 */
object *tcgd_outlet_finish(bool fine);

/* listeners.c */

/** Where the tensor that an output views comes from. */
struct view_base {
	object *node, *number;
	object *shape; /* the output's, if the base's gradient is the output's too; or None */
};

/** Hear the gradient of a node's output, before those who listen there already. `base` may be null. */
bool tcgd_listen(const struct outlet *outlet, object *node, object *number, const struct view_base *base);
/** A reference that is given up when the node dies. @return Where it is kept, or null. */
object **tcgd_node_keepsake(object *node);

/* shares.c */

/** A grad_in probe: the sum of what one call sends back to one of its inputs. */
object *tcgd_share_create(const struct outlet *outlet, int64_t first_node);
/** The edge's node may be another share, as tcgd_share_as_edge() gives it. */
bool tcgd_share_add_edge(object *share, object *edge, object *shape);
/**
 * In a recursion each call's share would have the edges of all those inside it. So one with many stands in for them.
 * @return The edge that the callers are to see in place of this one of the share's: itself, a new one, or None.
 */
object *tcgd_share_as_edge(object *share, object *edge);
/** Autograd runs later nodes first, so a call that began after this node has sent all that it will. */
bool tcgd_shares_flush_after(object *waiting, int64_t sequence);

#endif
