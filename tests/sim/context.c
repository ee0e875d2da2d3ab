#include "context.h"

#include "base.h"
#include "call.h"
#include "capture.h"
#include "memory.h"
#include "queue.h"
#include "settings.h"

#define MAX_NESTING 32

static CUcontext primaries[MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_NESTING];
static _Thread_local int depth;

CUcontext context_current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

CUcontext context_of(int device)
{
	return primaries[device];
}

CUresult device_check(int device)
{
	if (device < 0 || device >= settings.devices)
		return refuse(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
	return CUDA_SUCCESS;
}

CUresult context_select(int device)
{
	TRY(device_check(device));
	CUcontext context = primaries[device];
	if (!context || !context->held_by_runtime) {
		TRY(cuDevicePrimaryCtxRetain(&context, device));
		context->held_by_runtime = true;
	}
	return cuCtxSetCurrent(context);
}

CUresult context_require(void)
{
	if (call_is_runtime() && !(depth && context_current()->held_by_runtime))
		TRY(context_select(depth ? context_current()->device : 0));
	if (!depth)
		return refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
	if (!context_current()->references)
		return refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released");
	return context_current()->error;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER(NEEDS_INIT);
	REQUIRE(context);
	TRY(device_check(device));
	if (!primaries[device]) {
		primaries[device] = handle_new(HANDLE_CONTEXT, sizeof(struct CUctx_st));
		primaries[device]->device = device;
		primaries[device]->legacy = stream_new(primaries[device], CU_STREAM_DEFAULT, 0);
	}
	*context = primaries[device];
	(*context)->references++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	ENTER(NEEDS_INIT);
	TRY(device_check(device));
	CUcontext context = primaries[device];
	if (!context || context->references == (unsigned)context->held_by_runtime)
		return refuse(CUDA_ERROR_INVALID_CONTEXT, "the context was released more often than retained");
	if (--context->references)
		return CUDA_SUCCESS;
	context->error = CUDA_ERROR_CONTEXT_IS_DESTROYED;
	memory_free_all(context);
	handle_retire(context);
	primaries[device] = NULL;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	ENTER(NEEDS_INIT);
	REQUIRE(flags && active);
	TRY(device_check(device));
	*flags = 0;
	*active = primaries[device] != NULL;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(NEEDS_INIT);
	REQUIRE(context);
	*context = context_current();
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(NEEDS_INIT);
	if (context)
		TRY(handle_check(context, HANDLE_CONTEXT));
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(context, HANDLE_CONTEXT));
	if (depth == MAX_NESTING)
		return refuse(CUDA_ERROR_INVALID_VALUE, "%d contexts were pushed and not popped", depth);
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	ENTER(NEEDS_INIT);
	if (!depth)
		return refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
	if (context)
		*context = context_current();
	depth--;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(device);
	*device = context_current()->device;
	return CUDA_SUCCESS;
}

static CUresult synchronise(CUcontext context)
{
	TRY(capture_check_context(context));
	TRY(capture_check_unsafe());
	queue_drain(context);
	return context->error;
}

CUresult cuCtxSynchronize(void)
{
	ENTER(NEEDS_CONTEXT);
	return synchronise(context_current());
}

/* The forms of CUDA 13, where NULL means the current context. */

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
	ENTER(NEEDS_INIT);
	if (!context)
		return cuCtxGetDevice(device);
	REQUIRE(device);
	TRY(handle_check(context, HANDLE_CONTEXT));
	*device = context->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
	ENTER(NEEDS_INIT);
	if (!context)
		return cuCtxSynchronize();
	TRY(handle_check(context, HANDLE_CONTEXT));
	return synchronise(context);
}
