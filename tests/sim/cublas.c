/*
 * The cuBLAS calls behind PyTorch's matrix products. Each product launches a kernel that has its name and does nothing.
 * Trailing arguments that are not needed are left off.
 */
#include <string.h>

#include "context.h"
#include "module.h"

enum {
	STATUS_SUCCESS = 0,
	STATUS_EXECUTION_FAILED = 13
};
/* sizeof(cublasLtMatmulHeuristicResult_t) */
#define HEURISTIC_SIZE 96

struct blas {
	CUstream stream;
	int math_mode, pointer_mode;
};

static int launch(struct counter *call, CUkernel *kernel, CUstream stream)
{
	__attribute__((cleanup(call_leave))) const CUresult entered = call_enter(call, NEEDS_CONTEXT, true);
	if (entered)
		return STATUS_EXECUTION_FAILED;
	if (!*kernel)
		*kernel = kernel_new(call->name);
	CUfunction function = kernel_function(*kernel, context_current());
	return cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, stream, NULL, NULL) ? STATUS_EXECUTION_FAILED
										   : STATUS_SUCCESS;
}

#define LAUNCH(stream)                                                                                                 \
	static struct counter call = { .name = __func__ };                                                             \
	static CUkernel kernel;                                                                                        \
	return launch(&call, &kernel, stream)

#define PRODUCT(name)                                                                                                  \
	int name(const struct blas *blas)                                                                              \
	{                                                                                                              \
		LAUNCH(blas->stream);                                                                                  \
	}

#define PRODUCTS(letter)                                                                                               \
	PRODUCT(cublas##letter##gemm_v2)                                                                               \
	PRODUCT(cublas##letter##gemv_v2)                                                                               \
	PRODUCT(cublas##letter##gemmStridedBatched)

PRODUCTS(S)
PRODUCTS(D)
PRODUCTS(C)
PRODUCTS(Z)
PRODUCT(cublasSdot_v2)
PRODUCT(cublasDdot_v2)
PRODUCT(cublasDotEx)
PRODUCT(cublasSgemmEx)
PRODUCT(cublasGemmEx)
PRODUCT(cublasGemmStridedBatchedEx)

#define UNUSED __attribute__((unused)) const void *

int cublasLtMatmul(UNUSED handle, UNUSED operation, UNUSED alpha, UNUSED a, UNUSED a_layout, UNUSED b, UNUSED b_layout,
		   UNUSED beta, UNUSED c, UNUSED c_layout, UNUSED d, UNUSED d_layout, UNUSED algorithm,
		   UNUSED workspace, UNUSED workspace_size, CUstream stream)
{
	LAUNCH(stream);
}

int cublasLtMatmulAlgoGetHeuristic(UNUSED handle, UNUSED operation, UNUSED a, UNUSED b, UNUSED c, UNUSED d,
				   UNUSED preference, int wanted, void *results, int *found)
{
	*found = wanted > 0;
	memset(results, 0, *found * HEURISTIC_SIZE);
	return STATUS_SUCCESS;
}

int cublasCreate_v2(struct blas **blas)
{
	*blas = allocate(sizeof(**blas));
	return STATUS_SUCCESS;
}

int cublasDestroy_v2(struct blas *blas)
{
	free(blas);
	return STATUS_SUCCESS;
}

int cublasSetStream_v2(struct blas *blas, CUstream stream)
{
	blas->stream = stream;
	return STATUS_SUCCESS;
}

#define MODE(getter, setter, field)                                                                                    \
	int getter(const struct blas *blas, int *mode)                                                                 \
	{                                                                                                              \
		*mode = blas->field;                                                                                   \
		return STATUS_SUCCESS;                                                                                 \
	}                                                                                                              \
	int setter(struct blas *blas, int mode)                                                                        \
	{                                                                                                              \
		blas->field = mode;                                                                                    \
		return STATUS_SUCCESS;                                                                                 \
	}

MODE(cublasGetMathMode, cublasSetMathMode, math_mode)
MODE(cublasGetPointerMode_v2, cublasSetPointerMode_v2, pointer_mode)

#define IGNORED(name)                                                                                                  \
	int name(void)                                                                                                 \
	{                                                                                                              \
		return STATUS_SUCCESS;                                                                                 \
	}

/* Nothing reads a descriptor, so one object serves for all. */
#define DESCRIPTOR(name)                                                                                               \
	int name##Create(void **descriptor)                                                                            \
	{                                                                                                              \
		static char only;                                                                                      \
		*descriptor = &only;                                                                                   \
		return STATUS_SUCCESS;                                                                                 \
	}                                                                                                              \
	IGNORED(name##SetAttribute)                                                                                    \
	IGNORED(name##Destroy)

IGNORED(cublasSetWorkspace_v2)
DESCRIPTOR(cublasLtMatmulDesc)
DESCRIPTOR(cublasLtMatmulPreference)
DESCRIPTOR(cublasLtMatrixLayout)
