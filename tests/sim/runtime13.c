/* The runtime calls whose form differs in CUDA 13. The assembler names avoid the macros of CUDA 12's headers. */
#include <stddef.h>
#include <string.h>

#include "base.h"
#include "runtime.h"

/* CUDA 13 has dropped some members of cudaDeviceProp, which moves the others. */
#define PROPERTIES_SIZE 1008
#define FIELD(name, offset)                                                                                            \
	{                                                                                                              \
		offsetof(struct cudaDeviceProp, name), sizeof(((struct cudaDeviceProp *)0)->name), offset              \
	}

static const struct {
	size_t from, size, to;
} fields[] = {
	FIELD(name, 0),
	FIELD(uuid, 256),
	FIELD(totalGlobalMem, 288),
	FIELD(sharedMemPerBlock, 296),
	FIELD(regsPerBlock, 304),
	FIELD(warpSize, 308),
	FIELD(maxThreadsPerBlock, 320),
	FIELD(maxThreadsDim, 324),
	FIELD(maxGridSize, 336),
	FIELD(totalConstMem, 352),
	FIELD(major, 360),
	FIELD(minor, 364),
	FIELD(multiProcessorCount, 384),
	FIELD(canMapHostMemory, 392),
	FIELD(concurrentKernels, 560),
	FIELD(pciBusID, 568),
	FIELD(unifiedAddressing, 588),
	FIELD(memoryBusWidth, 592),
	FIELD(l2CacheSize, 596),
	FIELD(maxThreadsPerMultiProcessor, 604),
	FIELD(streamPrioritiesSupported, 608),
	FIELD(sharedMemPerMultiprocessor, 624),
	FIELD(regsPerMultiprocessor, 632),
	FIELD(sharedMemPerBlockOptin, 672),
	FIELD(maxBlocksPerMultiProcessor, 688),
	FIELD(hostRegisterSupported, 704),
};

cudaError_t get_properties(char *properties, int device) __asm__("cudaGetDeviceProperties");
cudaError_t get_properties(char *properties, int device)
{
	struct cudaDeviceProp old;
	cudaError_t error = cudaGetDeviceProperties(properties ? &old : NULL, device);
	if (error || !properties)
		return error;
	memset(properties, 0, PROPERTIES_SIZE);
	for (size_t i = 0; i < LENGTH(fields); i++)
		memcpy(properties + fields[i].to, (char *)&old + fields[i].from, fields[i].size);
	return cudaSuccess;
}

__typeof__(cuStreamGetCaptureInfo_v3) get_capture_info __asm__("cudaStreamGetCaptureInfo");
CUresult get_capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
			  const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *node_count)
{
	static struct counter call = { .name = "cudaStreamGetCaptureInfo" };
	const CUresult entered = call_enter(&call, NEEDS_CONTEXT, true);
	return (CUresult)runtime_leave(
		entered ? entered : cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, node_count));
}

/* NOLINTBEGIN(bugprone-reserved-identifier): nvcc chooses these names. A kernel's stub serves as its handle. */

cudaError_t __cudaGetKernel(const void **kernel, const void *stub)
{
	*kernel = stub;
	return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
			       cudaStream_t stream)
{
	return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

/* NOLINTEND(bugprone-reserved-identifier) */
