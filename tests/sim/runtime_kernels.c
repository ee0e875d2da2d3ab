/* The kernels that nvcc compiled into a program, such as PyTorch's. They have names, and do nothing. */
#include <pthread.h>
#include <uthash.h>

#include "context.h"
#include "module.h"
#include "runtime.h"

struct registration {
	const void *stub;
	const char *name;
	CUkernel kernel;
	UT_hash_handle hh;
};

/* Libraries register as they load, which must neither initialise CUDA nor wait for its lock. */
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct registration *registry;

/* What <<<...>>> said. Launches nest when one is made while another's arguments are evaluated. */
static _Thread_local cudaLaunchConfig_t configurations[8];
static _Thread_local size_t configuration_count;

/* NOLINTBEGIN(bugprone-reserved-identifier): nvcc chooses these names. Arguments that are not needed are left off. */

void **__cudaRegisterFatBinary(void)
{
	static void *handle;
	return &handle;
}

void __cudaRegisterFatBinaryEnd(void)
{
}

void __cudaUnregisterFatBinary(void)
{
}

char __cudaInitModule(void)
{
	return 1;
}

void __cudaRegisterVar(void)
{
}

void __cudaRegisterFunction(void **binary, const void *stub, const char *device_function, const char *name)
{
	(void)binary;
	(void)device_function;
	struct registration *entry = allocate(sizeof(*entry));
	entry->stub = stub;
	entry->name = name;
	pthread_mutex_lock(&registry_lock);
	HASH_ADD_PTR(registry, stub, entry);
	pthread_mutex_unlock(&registry_lock);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream)
{
	if (configuration_count == LENGTH(configurations))
		die("launches are nested too deeply");
	configurations[configuration_count++] = (cudaLaunchConfig_t){ grid, block, shared, stream, NULL, 0 };
	return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream)
{
	if (!configuration_count)
		return cudaErrorMissingConfiguration;
	const cudaLaunchConfig_t *top = &configurations[--configuration_count];
	*grid = top->gridDim;
	*block = top->blockDim;
	*shared = top->dynamicSmemBytes;
	*stream = top->stream;
	return cudaSuccess;
}

/* NOLINTEND(bugprone-reserved-identifier) */

/* NULL, which the driver refuses, if it was never registered. */
static CUfunction function_of(const void *stub)
{
	struct registration *entry;
	pthread_mutex_lock(&registry_lock);
	HASH_FIND_PTR(registry, &stub, entry);
	pthread_mutex_unlock(&registry_lock);
	if (!entry)
		return NULL;
	if (!entry->kernel)
		entry->kernel = kernel_new(entry->name);
	return kernel_function(entry->kernel, context_current());
}

static CUresult launch(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, CUstream stream)
{
	return cuLaunchKernel(function_of(stub), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream,
			      arguments, NULL);
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
			     cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, launch(stub, grid, block, arguments, shared, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub, void **arguments)
{
	FORWARD(NEEDS_CONTEXT,
		launch(stub, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream));
}

static CUresult get_attributes(struct cudaFuncAttributes *attributes, CUfunction function)
{
	REQUIRE(attributes);
	*attributes = (struct cudaFuncAttributes){ 0 };
	TRY(cuFuncGetAttribute(&attributes->maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
	TRY(cuFuncGetAttribute(&attributes->numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
	TRY(cuFuncGetAttribute(&attributes->ptxVersion, CU_FUNC_ATTRIBUTE_PTX_VERSION, function));
	TRY(cuFuncGetAttribute(&attributes->binaryVersion, CU_FUNC_ATTRIBUTE_BINARY_VERSION, function));
	attributes->maxDynamicSharedSizeBytes = function->max_dynamic_shared;
	return CUDA_SUCCESS;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub)
{
	FORWARD(NEEDS_CONTEXT, get_attributes(attributes, function_of(stub)));
}

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute attribute, int value)
{
	FORWARD(NEEDS_CONTEXT, cuFuncSetAttribute(function_of(stub), (CUfunction_attribute)attribute, value));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
								   size_t shared, unsigned flags)
{
	(void)flags;
	FORWARD(NEEDS_CONTEXT, cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function_of(stub), threads, shared));
}
