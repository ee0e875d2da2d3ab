/*
 * The other calls that PyTorch and Triton import. Each fails aloud: left undefined, it would reach the real runtime
 * library, or keep its caller from loading.
 */
#include "call.h"

/* The assembler name avoids a clash with the real prototype. */
#define UNSUPPORTED(symbol)                                                                                            \
	CUresult unsupported_##symbol(void) __asm__(#symbol);                                                          \
	CUresult unsupported_##symbol(void)                                                                            \
	{                                                                                                              \
		static struct counter call = { .name = #symbol };                                                      \
		return decline(&call);                                                                                 \
	}

static CUresult decline(struct counter *call)
{
	__attribute__((cleanup(call_leave))) const CUresult entered = call_enter(call, NEEDS_NOTHING, false);
	return entered ? entered : refuse(CUDA_ERROR_NOT_SUPPORTED, "not simulated");
}

UNSUPPORTED(cuCtxGetLimit)
UNSUPPORTED(cuCtxSetLimit)
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLinkAddData_v2)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuLinkCreate_v2)
UNSUPPORTED(cuModuleLoadDataEx)
UNSUPPORTED(cuOccupancyMaxActiveClusters)
UNSUPPORTED(cuTensorMapEncodeTiled)
UNSUPPORTED(cudaDeviceEnablePeerAccess)
UNSUPPORTED(cudaDeviceGetDefaultMemPool)
UNSUPPORTED(cudaDeviceGetPCIBusId)
UNSUPPORTED(cudaFreeAsync)
UNSUPPORTED(cudaGetSymbolAddress)
UNSUPPORTED(cudaGraphDebugDotPrint)
UNSUPPORTED(cudaIpcCloseMemHandle)
UNSUPPORTED(cudaIpcGetEventHandle)
UNSUPPORTED(cudaIpcGetMemHandle)
UNSUPPORTED(cudaIpcOpenEventHandle)
UNSUPPORTED(cudaIpcOpenMemHandle)
UNSUPPORTED(cudaMallocAsync)
UNSUPPORTED(cudaMemPoolGetAttribute)
UNSUPPORTED(cudaMemPoolSetAccess)
UNSUPPORTED(cudaMemPoolSetAttribute)
UNSUPPORTED(cudaMemPoolTrimTo)
UNSUPPORTED(cudaMemcpy2DAsync)
UNSUPPORTED(cudaMemcpyToSymbol)
UNSUPPORTED(cudaProfilerStart)
UNSUPPORTED(cudaProfilerStop)
