/* The stable name of each gap in the coverage, and what it means. */
#include "repl/target/snapshot.h"

const struct gap_kind gap_kinds[TCGD_GAP_COUNT] = {
	[TCGD_GAP_DEVICE] = { "device", "on a GPU or other device, which this version does not scan", true },
	[TCGD_GAP_META] = { "meta", "meta tensors, which have no values", false },
	[TCGD_GAP_SPARSE] = { "sparse", "sparse, or in another layout without strides", false },
	[TCGD_GAP_NESTED] = { "nested", "nested tensors", false },
	[TCGD_GAP_DTYPE] = { "dtype", "of a quantized or other unsupported dtype", false },
	[TCGD_GAP_SUBCLASS] = { "subclass", "of a tensor subclass that keeps its values to itself", false },
	[TCGD_GAP_TRANSFORM] = { "transform", "inside vmap or another function transform", false },
	[TCGD_GAP_STORAGE] = { "storage", "views of storage that is freed or too small", false },
	[TCGD_GAP_PENDING] = { "pending", "results of collectives that had not finished", false },
	[TCGD_GAP_DIMENSIONS] = { "dimensions", "of more than 32 dimensions", false },
	[TCGD_GAP_HOOK_LOST] = { "hook-lost", "gradients of views that were then written in place", false },
	[TCGD_GAP_NOT_RECORDED] = { "not-recorded", "not compared, since the reference leaves them out", false },
	[TCGD_GAP_BEFORE_REFERENCE] = { "before-reference", "not compared, since the reference starts later", false },
	[TCGD_GAP_AFTER_REFERENCE] = { "after-reference",
				       "not compared, since the reference ended early or has no part for this process",
				       true },
	[TCGD_GAP_OUT_OF_ORDER] = { "out-of-order", "not compared, being too far from their place in the reference",
				    true },
	[TCGD_GAP_NEEDS_VALUES] = { "needs-values",
				    "different, but digests cannot tell whether beyond the tolerance: record with "
				    "--full",
				    true },
	[TCGD_GAP_UNSETTLED_OVERFLOW] = { "unsettled-overflow",
					  "overflowing gradients on which the loss scaler never decided", true },
	[TCGD_GAP_TOO_MANY_PROBES] = { "too-many-probes", "beyond the limit of 250000 names", true },
	[TCGD_GAP_LOG_LOST] = { "log-lost", "log lines lost because the debugger did not keep up", false },
};
