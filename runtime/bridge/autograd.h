/* Gradient probes: which edges of the autograd graph they watch, and the hooks that get the gradients. */
#pragma once

#include "runtime/bridge/bridge.h"
#include "runtime/probe/device/event.h"
#include "runtime/probe/session/debugger.h"
#include "runtime/probe/session/observe.h"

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
struct gradient_probe {
	struct call call;
	int number;
	bool traced;   /* the compiler is tracing the call */
	object *state; /* the _autograd.State of the thread that has made the call */
	object *handlers;
};

/* exits.c */

/**
 * An exit is an edge from a node that a call has made to one that it has not. A shortcut is the list of a finished
 * call's exits, which spares its callers from walking its nodes again.
 */
struct walk {
	object *sources;
	object *shortcuts;  /* the sequence numbers of the nodes that keep a child's shortcut */
	int64_t first, end; /* the sequence numbers of the nodes that the call has made */
	/* Lists of the edges that leave the call: all; (edge, source) for its inputs'; those walked to leaves. */
	object *exits, *fed, *leaves;
	object *unvisited, *seen;
	object *leaf_inputs; /* the identities of the leaves that calls in progress may have been given */
};

/** Walk back from a list of nodes. The walk's lists are to be cleared whatever the result. */
bool tcgd_walk_run(struct walk *walk, object *nodes);
/** Leave the exits with the call's one output node, so that a walk with these shortcuts need not enter the call. */
bool tcgd_walk_leave_shortcut(const struct walk *walk, object *node, object *shortcuts, object *sums);
void tcgd_walk_clear(const struct walk *walk);

/* gradient_probe.c */

/** Fill in all but the number, with borrowed references. */
bool tcgd_gradient_probe_init(struct gradient_probe *probe, object *handlers, object *call, object *state);
/** Set the number to that of the probe grad_ROLE. */
bool tcgd_gradient_probe_name(struct gradient_probe *probe, object *role);
struct gradient_probe tcgd_gradient_probe_copy(const struct gradient_probe *probe);
void tcgd_gradient_probe_clear(const struct gradient_probe *probe);
/** @return _process.wants, or -1. */
int64_t tcgd_gradient_probe_wants(const struct gradient_probe *probe);
/** @return 1 or 0, or -1. */
int tcgd_gradient_probe_is_observed(const struct gradient_probe *probe);
/** The list of this thread's incomplete sums. One of autograd's worker threads first takes on the probe's state. */
object *tcgd_gradient_probe_waiting(const struct gradient_probe *probe);
/** As tcgd_call_observe(). */
int64_t tcgd_gradient_probe_observe(const struct gradient_probe *probe, unsigned flags, object *gradient);
/** Call one of the probe's handlers, with arguments as Py_BuildValue() takes them. */
#define HANDLE(probe, name, ...) PY.PyObject_CallMethod((probe)->handlers, #name, __VA_ARGS__)
/** Call `register_hook` or `register_prehook`, by its name, with a new function. */
bool tcgd_node_register_hook(object *node, object *how, const struct method *method, object *self);
/**
 * What a hook gives to autograd. An exception that has come through shielded Python code is the program's own, as from
 * its signal handler, and is passed on. Any other is a fault of ours, and is reported.
 */
object *tcgd_node_hook_result(bool fine);

/* grad_out.c */

/** Where the tensor that an output views comes from. */
struct view_base {
	object *node, *number;
	object *shape; /* the output's, if the base's gradient is the output's too; or None */
};

/** Probe the gradient of a node's output. It runs before the node's earlier probes. `base` may be null. */
bool tcgd_node_add_probe(const struct gradient_probe *probe, object *node, object *number,
			 const struct view_base *base);
/** The node's slot for a shortcut, whose reference is given up when the node dies; or null. */
object **tcgd_node_shortcut(object *node);

/* grad_in.c */

/** A grad_in probe: the sum of what one call sends back to one of its inputs. */
object *tcgd_sum_create(const struct gradient_probe *probe, int64_t first_node);
/** The edge's node may be another sum, as tcgd_sum_as_edge() gives it. */
bool tcgd_sum_add_edge(object *sum, object *edge, object *shape);
/**
 * In a recursion each call's sum would have the edges of all those inside it. So one with many stands in for them.
 * @return The edge that the callers are to see in place of this one of the sum's: itself, a new one, or None.
 */
object *tcgd_sum_as_edge(object *sum, object *edge);
/** Autograd runs later nodes first, so a call that began after this node has sent all that it will. */
bool tcgd_sums_flush_after(object *waiting, int64_t sequence);
