/* A tensor as the hooks describe it, and checking that against its storage. */
#pragma once

#include "kernels/kernels.h"
#include "runtime/board/layout.h"

struct tcgd_hook_tensor {
	int64_t dtype; /* or, if it cannot be scanned, -1 less the enum tcgd_gap; the other fields are then unread */
	uint64_t data, storage, storage_size;
	int64_t ndim;
	uint64_t device; /* 0 for the host, or 1 more than a CUDA device's ordinal */
	uint64_t stream; /* on which a device's tensor is ready */
	uint64_t shard;  /* from tcgd_hook_shard(), or 0 */
	int64_t dims[];  /* the sizes, then the strides */
};

/** @return TCGD_GAP_COUNT if `view` is safe to scan where it is, else why not. */
enum tcgd_gap tcgd_tensor_layout(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view);
/** The same, for scanning on the host. */
enum tcgd_gap tcgd_tensor_view(const struct tcgd_hook_tensor *tensor, struct tcgd_view *view);

/** The enum tcgd_dtype of PyTorch's name, or -1. */
int tcgd_hook_dtype(const char *name);
/** Whether it can be scanned, and lies inside its storage. */
bool tcgd_hook_is_readable(const struct tcgd_hook_tensor *tensor);
/** Whether it is the host's, and holds a NaN or an Inf. */
bool tcgd_hook_is_nonfinite(const struct tcgd_hook_tensor *tensor);
