/*
 * The work that the hooks do for every tensor and every autograd node, as built-in functions of the interpreter. What
 * is rare goes back to Python. runtime/python/tcgd/_bridge.py says what each function takes and gives.
 */
#ifndef TCGD_BRIDGE_BRIDGE_H
#define TCGD_BRIDGE_BRIDGE_H

#include "kernels/view.h"
#include "runtime/bridge/python.h"
#include "runtime/probe/device/event.h"
#include "runtime/probe/device/fetch.h"
#include "runtime/probe/session/debugger.h"
#include "runtime/probe/session/observe.h"

// clang-format off
#define TCGD_BRIDGE_FUNCTIONS(X) \
	X(meet) X(find) X(is_ordinary) X(is_nonfinite) X(show) X(observe) X(members) X(stack) X(sources) X(listen) \
	X(move_listeners) X(hook_inputs) X(flush) X(versions) X(follower) X(followed)

/** What the Python modules hand over with meet(). */
#define TCGD_BRIDGE_KNOWN(X) \
	X(Tensor) X(Parameter) X(strided) X(dtypes) X(stream_of) X(has_function_mode) X(process) X(captures) \
	X(is_observed) X(members_of) X(settle) X(thread) X(serve) X(stand_in) X(on_output) X(add_term) X(on_input) \
	X(key_of_slot) X(writes_through_view) X(next_sequence) X(ways) X(way_of) X(stand_ins) \
	X(transform) X(on_transform) X(marks) X(gradients) X(on_operation) X(on_exit)
// clang-format on

/** @return A dict of the functions; or null, with an exception set if there is an interpreter. */
object *tcgd_hook_bridge(void);

#define TCGD_DECLARE(name) object *tcgd_bridge_##name(object *self, object *const *arguments, ssize_t count);
TCGD_BRIDGE_FUNCTIONS(TCGD_DECLARE)
#undef TCGD_DECLARE

extern struct tcgd_known {
#define TCGD_DECLARE(name) object *name; // NOLINT(bugprone-macro-parentheses): it is a declarator
	TCGD_BRIDGE_KNOWN(TCGD_DECLARE)
#undef TCGD_DECLARE
} tcgd_known;

/* tensor.c */

/** The outcome for a tensor that is left to _tensors.describe(). */
#define NOT_SHOWN INT64_MIN

/** A _calls.Call, with the numbers that an observation needs of it. */
struct call {
	object *whole;
	int index, caller;
};

void tcgd_bridge_find_shim(void);
/** Where an ordinary tensor's elements are. */
union description {
	struct tcgd_hook_tensor head;
	char room[sizeof(struct tcgd_hook_tensor) + 2 * sizeof(int64_t[TCGD_MAX_DIMS])];
};

/** @return False for anything but an ordinary tensor. It sets no exception. */
bool tcgd_bridge_describe(object *tensor, struct tcgd_hook_tensor *out);
/** As tcgd_hook_observe(), or NOT_SHOWN. It sets no exception, and no mode of __torch_function__ may be on. */
int64_t tcgd_bridge_try(const struct call *call, int probe, int phase, unsigned flags, object *tensor);
/** An int, or None for NOT_SHOWN. */
object *tcgd_bridge_outcome(int64_t outcome);

/* observe.c */

/** `call->whole` is borrowed. */
bool tcgd_bridge_read_call(object *whole, struct call *call);
bool tcgd_bridge_probe(const struct call *call, object *role, object *member, int *probe);

#endif
