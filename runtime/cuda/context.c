/* Making a GPU's context current, and asking whether it still works. */
#include "runtime/cuda/gpu.h"

struct tcgd_context_guard tcgd_context_enter(const struct tcgd_gpu *gpu)
{
	struct tcgd_context_guard guard = { CU_CAPTURE_RELAXED, false };
	void *current = NULL;
	tcgd_cu.ThreadExchangeStreamCaptureMode(&guard.mode);
	tcgd_cu.CtxGetCurrent(&current);
	guard.pushed = current != gpu->context && !tcgd_cu.CtxPushCurrent(gpu->context);
	return guard;
}

void tcgd_context_leave(struct tcgd_context_guard *guard)
{
	void *context;
	if (guard->pushed)
		tcgd_cu.CtxPopCurrent(&context);
	tcgd_cu.ThreadExchangeStreamCaptureMode(&guard->mode);
}

bool tcgd_gpu_has_failed(struct tcgd_gpu *gpu)
{
	if (!gpu->fault) {
		TCGD_CONTEXT_GUARD(gpu);
		int result = tcgd_cu.StreamQuery(gpu->stream);
		gpu->fault = result == CU_NOT_READY ? 0 : result;
	}
	return gpu->fault;
}
