/* Copies and memsets. */
#include "call.h"
#include "capture.h"
#include "context.h"
#include "space.h"
#include "stream.h"

static CUresult check_range(uintptr_t address, size_t size)
{
	if (!address || ((space_contains(address) || region_at(address)) && !region_covering(address, size)))
		return refuse(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %p are not in one allocation", size,
			      (void *)address);
	return CUDA_SUCCESS;
}

static CUresult check_device(uintptr_t address)
{
	const struct region *region = region_at(address);
	if (!region || (region_is_host(region) && region->device_address != region->start))
		return refuse(CUDA_ERROR_INVALID_VALUE, "%p is not a device address", (void *)address);
	if (!call_is_runtime() && !region->portable && region->context != context_current())
		return refuse(CUDA_ERROR_INVALID_CONTEXT, "the memory belongs to device %d", region->context->device);
	return CUDA_SUCCESS;
}

static CUresult check_host(const void *data)
{
	if (space_contains((uintptr_t)data))
		return refuse(CUDA_ERROR_INVALID_VALUE, "%p is not a host address", data);
	return CUDA_SUCCESS;
}

CUresult work_copy(struct work *work, CUcontext context, uintptr_t to, uintptr_t from, size_t size)
{
	TRY(check_range(to, size));
	TRY(check_range(from, size));
	*work = (struct work){ CU_GRAPH_NODE_TYPE_MEMCPY, context,
			       .copy = { to, from, size, NULL, region_at(to), region_at(from) } };
	return CUDA_SUCCESS;
}

CUresult work_fill(struct work *work, CUcontext context, struct fill fill)
{
	REQUIRE(region_at(fill.to) && fill.to % fill.element_size == 0);
	TRY(check_range(fill.to, fill.elements * fill.element_size));
	*work = (struct work){ CU_GRAPH_NODE_TYPE_MEMSET, context, .fill = fill };
	return CUDA_SUCCESS;
}

/* Outside a capture, a pageable source is read at once, and a pageable destination makes the call wait. */
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(stream_resolve(&stream));
	if (!size)
		return CUDA_SUCCESS;
	struct work work;
	TRY(work_copy(&work, stream->context, to, from, size));
	if (!stream->capture && !region_at(from))
		work.copy.staged = duplicate((void *)from, size);
	TRY(stream_submit(stream, &work));
	return stream->capture || region_at(to) ? CUDA_SUCCESS : stream_wait(stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_device(to));
	TRY(check_host(from));
	return cuMemcpyAsync(to, (uintptr_t)from, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_host(to));
	TRY(check_device(from));
	return cuMemcpyAsync((uintptr_t)to, from, size, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_device(to));
	TRY(check_device(from));
	return cuMemcpyAsync(to, from, size, stream);
}

/* As in CUDA, a copy from pageable or device memory to the device may still be in flight when this returns. */
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	ENTER(NEEDS_CONTEXT);
	CUstream legacy = context_current()->legacy;
	TRY(capture_check_legacy(legacy));
	TRY(capture_check_unsafe());
	if (!region_at(from))
		TRY(stream_wait(legacy));
	TRY(cuMemcpyAsync(to, from, size, NULL));
	bool in_flight = space_contains(to) && (space_contains(from) || !region_at(from));
	return in_flight ? CUDA_SUCCESS : stream_wait(legacy);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_device(to));
	TRY(check_host(from));
	return cuMemcpy(to, (uintptr_t)from, size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_host(to));
	TRY(check_device(from));
	return cuMemcpy((uintptr_t)to, from, size);
}

static CUresult submit_fill(struct fill fill, CUstream stream)
{
	TRY(stream_resolve(&stream));
	if (!fill.elements)
		return CUDA_SUCCESS;
	TRY(check_device(fill.to));
	struct work work;
	TRY(work_fill(&work, stream->context, fill));
	return stream_submit(stream, &work);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t elements, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	return submit_fill((struct fill){ to, value, 1, elements }, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t elements, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	return submit_fill((struct fill){ to, value, 4, elements }, stream);
}

/* Despite its name, it does not wait. */
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t elements)
{
	ENTER(NEEDS_CONTEXT);
	return cuMemsetD8Async(to, value, elements, NULL);
}
