/* The runtime API is a thin layer over the driver API, with the same handles and error numbers. */
#ifndef SIM_RUNTIME_H
#define SIM_RUNTIME_H

#include <cuda_runtime_api.h>

#include "call.h"

/* Leave the call, and keep its failure for cudaGetLastError. */
cudaError_t runtime_leave(CUresult result);

/* The whole body of a runtime function. */
#define FORWARD(needs, expression)                                                                                     \
	static struct counter call = { .name = __func__ };                                                             \
	const CUresult entered = call_enter(&call, needs, true);                                                       \
	return runtime_leave(entered ? entered : (expression))

#endif
