/* Using a device apart from the queue: reading a tensor at once, and temporary allocations for the hooks. */
#pragma once

#include "runtime/cuda/job.h"
#include "runtime/probe/state/runtime.h"
#include "runtime/probe/state/tensor.h"

/** tcgd_gpu_get(), with a failure reported and given as NULL. `gap`, unless null, then gets the reason. */
struct tcgd_gpu *tcgd_device_gpu(struct runtime *runtime, int device, enum tcgd_gap *gap);
/**
 * Open a device. One that was too full for that is tried again in each step.
 * @return True, once for each set of rules, if it is too full.
 */
bool tcgd_device_needs_room(const struct runtime *runtime, int device);
/** Report a failed call, unless the program's own work has hung the device or killed the context. NULL is fine. */
void tcgd_device_fail(struct runtime *runtime, struct tcgd_gpu *gpu, struct tcgd_error *error);

/** A tensor's digest and, if asked, values; wherever it is. Release it with tcgd_fetched_clear(). */
struct fetched {
	struct tcgd_view view; /* its data may not be read */
	struct tcgd_digest digest;
	struct tcgd_job *job; /* null on the host */
};

/**
 * On a device this waits for the tensor's stream.
 * @param bytes How many of a device's values to bring back, around the first bad one.
 * @return False if it cannot be read now.
 */
bool tcgd_tensor_fetch(struct runtime *runtime, const struct tcgd_hook_tensor *tensor, unsigned parts, size_t bytes,
		       struct fetched *fetched);
void tcgd_fetched_clear(struct fetched *fetched);

#define TCGD_HAS_NAN 1
#define TCGD_HAS_POS_INF 2
/** The first of those two that it holds, or 0. On a device this waits for its stream. */
unsigned tcgd_hook_worst(const struct tcgd_hook_tensor *tensor);
/** Give this thread the relaxed capture mode, in which any call is allowed. @return The mode to restore. */
int tcgd_hook_capture_mode_relax(void);
void tcgd_hook_capture_mode_restore(int mode);
/** Device memory of tcgd's own for use on one stream, or NULL. */
void *tcgd_hook_scratch_allocate(int device, void *stream, size_t size);
void tcgd_hook_scratch_free(int device, const void *address);
