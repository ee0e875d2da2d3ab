/* The runtime calls that PyTorch makes, apart from those for kernels. */
#include "runtime.h"

#include "context.h"
#include "device.h"
#include "pytorch.h"
#include "space.h"

static _Thread_local cudaError_t last_error;

cudaError_t runtime_leave(CUresult result)
{
	call_leave(&result);
	if (result && result != CUDA_ERROR_NOT_READY)
		last_error = (cudaError_t)result;
	return (cudaError_t)result;
}

cudaError_t cudaPeekAtLastError(void)
{
	return last_error;
}

cudaError_t cudaGetLastError(void)
{
	cudaError_t error = last_error;
	last_error = cudaSuccess;
	return error;
}

static CUresult answer(int *out, int value)
{
	REQUIRE(out);
	*out = value;
	return CUDA_SUCCESS;
}

static int attribute(CUdevice_attribute which, int device)
{
	int value = 0;
	cuDeviceGetAttribute(&value, which, device);
	return value;
}

static CUresult get_properties(struct cudaDeviceProp *properties, int device)
{
	REQUIRE(properties);
	TRY(device_check(device));
#define GET(name) attribute(CU_DEVICE_ATTRIBUTE_##name, device)
	*properties = (struct cudaDeviceProp){
		.uuid.bytes = { (char)(device + 1) },
		.major = GET(COMPUTE_CAPABILITY_MAJOR),
		.minor = GET(COMPUTE_CAPABILITY_MINOR),
		.multiProcessorCount = GET(MULTIPROCESSOR_COUNT),
		.warpSize = GET(WARP_SIZE),
		.maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK),
		.maxThreadsPerMultiProcessor = GET(MAX_THREADS_PER_MULTIPROCESSOR),
		.maxBlocksPerMultiProcessor = GET(MAX_BLOCKS_PER_MULTIPROCESSOR),
		.maxThreadsDim = { GET(MAX_BLOCK_DIM_X), GET(MAX_BLOCK_DIM_Y), GET(MAX_BLOCK_DIM_Z) },
		.maxGridSize = { GET(MAX_GRID_DIM_X), GET(MAX_GRID_DIM_Y), GET(MAX_GRID_DIM_Z) },
		.sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK),
		.sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
		.sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
		.regsPerBlock = GET(MAX_REGISTERS_PER_BLOCK),
		.regsPerMultiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR),
		.totalConstMem = GET(TOTAL_CONSTANT_MEMORY),
		.l2CacheSize = GET(L2_CACHE_SIZE),
		.memoryBusWidth = GET(GLOBAL_MEMORY_BUS_WIDTH),
		.concurrentKernels = GET(CONCURRENT_KERNELS),
		.unifiedAddressing = GET(UNIFIED_ADDRESSING),
		.canMapHostMemory = GET(CAN_MAP_HOST_MEMORY),
		.streamPrioritiesSupported = GET(STREAM_PRIORITIES_SUPPORTED),
		.hostRegisterSupported = GET(HOST_REGISTER_SUPPORTED),
		.pciBusID = GET(PCI_BUS_ID),
	};
#undef GET
	TRY(cuDeviceTotalMem(&properties->totalGlobalMem, device));
	return cuDeviceGetName(properties->name, sizeof(properties->name), device);
}

static CUresult get_priority_range(int *least, int *greatest)
{
	if (least)
		*least = 0;
	if (greatest)
		*greatest = GREATEST_PRIORITY;
	return CUDA_SUCCESS;
}

static CUresult deny_peer_access(int *can, int device, int peer)
{
	TRY(device_check(device));
	TRY(device_check(peer));
	return answer(can, 0);
}

static CUresult get_pointer_attributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
	REQUIRE(attributes);
	const struct region *region = region_at((uintptr_t)pointer);
	*attributes =
		(struct cudaPointerAttributes){ .type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId };
	if (!region)
		return CUDA_SUCCESS;
	attributes->type = region_is_host(region) ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
	attributes->device = region->context->device;
	attributes->hostPointer = region_is_host(region) ? (void *)pointer : NULL;
	cuPointerGetAttribute(&attributes->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (uintptr_t)pointer);
	return CUDA_SUCCESS;
}

/* The runtime gives NULL for an allocation of no bytes. */
static CUresult no_memory(void **data)
{
	REQUIRE(data);
	*data = NULL;
	return CUDA_SUCCESS;
}

static CUresult check_direction(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	if (!size || kind == cudaMemcpyDefault)
		return CUDA_SUCCESS;
	bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
	bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
	REQUIRE(to_device ? region_at((uintptr_t)to) != NULL : !space_contains((uintptr_t)to));
	REQUIRE(from_device ? region_at((uintptr_t)from) != NULL : !space_contains((uintptr_t)from));
	return CUDA_SUCCESS;
}

static CUresult copy_blocking(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	TRY(check_direction(to, from, size, kind));
	return cuMemcpy((uintptr_t)to, (uintptr_t)from, size);
}

static CUresult copy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, CUstream stream)
{
	TRY(check_direction(to, from, size, kind));
	return cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream);
}

static CUresult copy_peer(void *to, int to_device, const void *from, int from_device, size_t size, CUstream stream)
{
	TRY(device_check(to_device));
	TRY(device_check(from_device));
	return copy(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

static CUresult not_simulated(void)
{
	ENTER(NEEDS_NOTHING);
	return refuse(CUDA_ERROR_NOT_SUPPORTED, "a driver function from cudaGetDriverEntryPoint");
}

/* PyTorch insists on a pointer for each function that it might use. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
					     unsigned long long flags, enum cudaDriverEntryPointQueryResult *status)
{
	CUresult result = cuGetProcAddress_v2(name, function, (int)version, flags, NULL);
	if (result)
		return (cudaError_t)result;
	if (!*function)
		*function = (void *)not_simulated;
	if (status)
		*status = cudaDriverEntryPointSuccess;
	return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *status)
{
	return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}

cudaError_t cudaDriverGetVersion(int *version)
{
	FORWARD(NEEDS_NOTHING, cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
	FORWARD(NEEDS_NOTHING, answer(version, CUDART_VERSION));
}

/* PyTorch asks this once it is fully loaded, and before its first operation on a device. */
cudaError_t cudaGetDeviceCount(int *devices)
{
	static struct counter call = { .name = __func__ };
	const CUresult entered = call_enter(&call, NEEDS_INIT, true);
	cudaError_t result = runtime_leave(entered ? entered : cuDeviceGetCount(devices));
	if (!result)
		pytorch_load_arithmetic();
	return result;
}

cudaError_t cudaGetDevice(int *device)
{
	FORWARD(NEEDS_INIT, answer(device, context_current() ? context_current()->device : 0));
}

cudaError_t cudaSetDevice(int device)
{
	FORWARD(NEEDS_INIT, context_select(device));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
	FORWARD(NEEDS_INIT, get_properties(properties, device));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device)
{
	FORWARD(NEEDS_INIT, cuDeviceGetAttribute(value, (CUdevice_attribute)which, device));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	FORWARD(NEEDS_CONTEXT, get_priority_range(least, greatest));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	FORWARD(NEEDS_INIT, deny_peer_access(can, device, peer));
}

cudaError_t cudaDeviceSynchronize(void)
{
	FORWARD(NEEDS_CONTEXT, cuCtxSynchronize());
}

cudaError_t cudaMalloc(void **data, size_t size)
{
	FORWARD(NEEDS_CONTEXT, size ? cuMemAlloc((CUdeviceptr *)data, size) : no_memory(data));
}

cudaError_t cudaFree(void *data)
{
	FORWARD(NEEDS_CONTEXT, cuMemFree((uintptr_t)data));
}

cudaError_t cudaHostAlloc(void **data, size_t size, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, size ? cuMemHostAlloc(data, size, flags) : no_memory(data));
}

cudaError_t cudaFreeHost(void *data)
{
	FORWARD(NEEDS_CONTEXT, cuMemFreeHost(data));
}

cudaError_t cudaHostRegister(void *data, size_t size, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuMemHostRegister(data, size, flags));
}

cudaError_t cudaHostUnregister(void *data)
{
	FORWARD(NEEDS_CONTEXT, cuMemHostUnregister(data));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
	FORWARD(NEEDS_CONTEXT, cuMemGetInfo(available, total));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
	FORWARD(NEEDS_INIT, get_pointer_attributes(attributes, pointer));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	FORWARD(NEEDS_CONTEXT, copy_blocking(to, from, size, kind));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, copy(to, from, size, kind, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
				cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, copy_peer(to, to_device, from, from_device, size, stream));
}

cudaError_t cudaMemset(void *to, int value, size_t size)
{
	FORWARD(NEEDS_CONTEXT, cuMemsetD8((uintptr_t)to, value, size));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuMemsetD8Async((uintptr_t)to, value, size, stream));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
	FORWARD(NEEDS_CONTEXT, cuStreamCreate(stream, 0));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
	FORWARD(NEEDS_CONTEXT, cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuStreamDestroy(stream));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority)
{
	FORWARD(NEEDS_CONTEXT, cuStreamGetPriority(stream, priority));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuStreamQuery(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuStreamAddCallback(stream, (CUstreamCallback)function, data, flags));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data)
{
	FORWARD(NEEDS_CONTEXT, cuLaunchHostFunc(stream, function, data));
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
	FORWARD(NEEDS_CONTEXT, cuEventCreate(event, 0));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
	FORWARD(NEEDS_INIT, cuEventDestroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
	FORWARD(NEEDS_CONTEXT, cuEventRecordWithFlags(event, stream, flags));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
	FORWARD(NEEDS_INIT, cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
	FORWARD(NEEDS_INIT, cuEventSynchronize(event));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
	FORWARD(NEEDS_INIT, cuEventElapsedTime(milliseconds, start, end));
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
	FORWARD(NEEDS_INIT, cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
	FORWARD(NEEDS_CONTEXT, cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
	FORWARD(NEEDS_CONTEXT, cuStreamEndCapture(stream, graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
	FORWARD(NEEDS_CONTEXT, cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
					unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **nodes,
					size_t *node_count)
{
	FORWARD(NEEDS_CONTEXT, cuStreamGetCaptureInfo_v2(stream, (CUstreamCaptureStatus *)status, (cuuint64_t *)id,
							 graph, nodes, node_count));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *node_count)
{
	FORWARD(NEEDS_INIT, cuGraphGetNodes(graph, nodes, node_count));
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t *nodes, size_t *node_count)
{
	FORWARD(NEEDS_INIT, cuGraphNodeGetDependencies(node, nodes, node_count));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
{
	FORWARD(NEEDS_CONTEXT, cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
{
	FORWARD(NEEDS_CONTEXT, cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
	FORWARD(NEEDS_CONTEXT, cuGraphLaunch(executable, stream));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
	FORWARD(NEEDS_INIT, cuGraphDestroy(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
	FORWARD(NEEDS_INIT, cuGraphExecDestroy(executable));
}
