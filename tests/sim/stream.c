#include "stream.h"

#include "call.h"
#include "capture.h"
#include "context.h"
#include "device.h"
#include "dry_run.h"
#include "settings.h"

static CUstream own_stream(CUcontext context)
{
	static _Thread_local CUstream streams[MAX_DEVICES];
	CUstream *stream = &streams[context->device];
	if (!*stream || (*stream)->context != context)
		*stream = stream_new(context, CU_STREAM_DEFAULT, 0);
	return *stream;
}

CUresult stream_resolve(CUstream *stream)
{
	if (*stream == CU_STREAM_PER_THREAD)
		*stream = own_stream(context_current());
	if (!*stream || *stream == CU_STREAM_LEGACY)
		*stream = context_current()->legacy;
	TRY(handle_check(*stream, HANDLE_STREAM));
	CUcontext owner = (*stream)->context;
	if (owner != context_current() && !call_is_runtime())
		return refuse(CUDA_ERROR_INVALID_HANDLE, "the stream belongs to another context, of device %d",
			      owner->device);
	return owner->error;
}

CUresult stream_prepare(CUstream stream)
{
	if (stream->capture)
		return capture_check_intact(stream->capture);
	TRY(capture_check_legacy(stream));
	queue_add_implicit_waits(stream);
	return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, struct work *work)
{
	static struct counter idle_kernels = { .name = "idle kernels" };
	if (dry_run_covers(work))
		return dry_run_submit(stream, work);
	if (work_is_inert(work))
		count(&idle_kernels);
	return stream_place(stream, work);
}

CUresult stream_place(CUstream stream, struct work *work)
{
	CUresult result = stream_prepare(stream);
	if (result)
		work_release(work);
	else if (stream->capture)
		capture_add(stream, work);
	else
		queue_add(stream, work);
	return result;
}

CUresult stream_wait(CUstream stream)
{
	if (stream == stream->context->legacy)
		queue_add_implicit_waits(stream);
	queue_run_to(queue_end(stream));
	return stream->context->error;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
	priority = priority > 0 ? 0 : priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
	*stream = stream_new(context_current(), flags, priority);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	return cuStreamCreateWithPriority(stream, flags, 0);
}

/* Its queued work still runs. */
CUresult cuStreamDestroy(CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(handle_check(stream, HANDLE_STREAM));
	TRY(stream_resolve(&stream));
	TRY(capture_check_outside(stream));
	handle_retire(stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(priority);
	TRY(stream_resolve(&stream));
	*priority = stream->priority;
	return CUDA_SUCCESS;
}

static CUresult resolve_for_waiting(CUstream *stream)
{
	TRY(stream_resolve(stream));
	TRY(capture_check_outside(*stream));
	TRY(capture_check_legacy(*stream));
	return capture_check_unsafe();
}

CUresult cuStreamSynchronize(CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(resolve_for_waiting(&stream));
	return stream_wait(stream);
}

/* A query through the driver API stands for time passing, so any stream may advance. */
CUresult cuStreamQuery(CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(resolve_for_waiting(&stream));
	if (call_is_runtime())
		queue_step_to(queue_end(stream));
	else
		queue_step();
	TRY(stream->context->error);
	return queue_reached(queue_end(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(function);
	TRY(stream_resolve(&stream));
	return stream_submit(stream,
			     &(struct work){ CU_GRAPH_NODE_TYPE_HOST, stream->context, .host = { function, data } });
}

struct stream_callback {
	CUstreamCallback function;
	CUstream handle;
	CUcontext context;
	void *data;
};

static void run_stream_callback(void *data)
{
	struct stream_callback *callback = data;
	callback->function(callback->handle, callback->context->error, callback->data);
	free(callback);
}

/* Unlike a host function, it cannot be captured, and it runs even after a fault: hence its work has no context. */
CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback function, void *data, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(function && flags == 0);
	CUstream stream = handle;
	TRY(stream_resolve(&stream));
	TRY(capture_check_outside(stream));
	TRY(stream_prepare(stream));
	struct stream_callback callback = { function, handle, stream->context, data };
	CUDA_HOST_NODE_PARAMS host = { run_stream_callback, duplicate(&callback, sizeof(callback)) };
	queue_add(stream, &(struct work){ CU_GRAPH_NODE_TYPE_HOST, .host = host });
	return CUDA_SUCCESS;
}
