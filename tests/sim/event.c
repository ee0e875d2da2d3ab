#include "event.h"

#include "call.h"
#include "capture.h"
#include "context.h"
#include "settings.h"
#include "stream.h"

/* There is no clock. This is short enough to be plausible, and long enough that autotuners repeat little. */
#define ELAPSED_MILLISECONDS 5.0F

void event_record(CUevent event, CUstream stream)
{
	event->capture = stream->capture;
	event->mark = stream->capture ? (struct mark){ 0 } : queue_end(stream);
	event->awaited = false;
	list_clear(&event->frontier);
	list_merge(&event->frontier, &stream->frontier);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(event && flags < 2 * CU_EVENT_INTERPROCESS);
	*event = handle_new(HANDLE_EVENT, sizeof(**event));
	**event = (struct CUevent_st){ .context = context_current(), .flags = flags };
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(event, HANDLE_EVENT));
	list_clear(&event->frontier);
	handle_retire(event);
	return CUDA_SUCCESS;
}

static CUresult add_external_node(CUstream stream, CUgraphNodeType type, CUevent event)
{
	if (!stream->capture)
		return refuse(CUDA_ERROR_ILLEGAL_STATE, "the external flag is for capturing streams");
	capture_add(stream, &(struct work){ type, stream->context, .event = event });
	return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL);
	TRY(handle_check(event, HANDLE_EVENT));
	TRY(stream_resolve(&stream));
	if (event->context != stream->context)
		return refuse(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
	TRY(stream_prepare(stream));
	if (flags)
		return add_external_node(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
	event_record(event, stream);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	return cuEventRecordWithFlags(event, stream, 0);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL);
	TRY(handle_check(event, HANDLE_EVENT));
	TRY(stream_resolve(&stream));
	TRY(stream_prepare(stream));
	if (flags)
		return add_external_node(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
	if (event->capture)
		return capture_join(stream, event->capture, &event->frontier);
	if (stream->capture && event->mark.stream)
		return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
				     "a capturing stream may not wait for an event from outside its capture");
	queue_add_wait(stream, event->mark);
	return CUDA_SUCCESS;
}

static CUresult check_for_waiting(CUevent event)
{
	TRY(handle_check(event, HANDLE_EVENT));
	if (event->capture)
		return capture_spoil(event->capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
	return capture_check_unsafe();
}

CUresult cuEventQuery(CUevent event)
{
	ENTER(NEEDS_INIT);
	TRY(check_for_waiting(event));
	if (settings.hold_events && event->mark.stream && !event->awaited)
		return CUDA_ERROR_NOT_READY;
	queue_step_to(event->mark);
	TRY(event->context->error);
	return queue_reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER(NEEDS_INIT);
	TRY(check_for_waiting(event));
	queue_run_to(event->mark);
	event->awaited = true;
	return event->context->error;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
	ENTER(NEEDS_INIT);
	REQUIRE(milliseconds);
	TRY(check_for_waiting(start));
	TRY(check_for_waiting(end));
	if (!start->mark.stream || !end->mark.stream || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
		return refuse(CUDA_ERROR_INVALID_HANDLE, "both events must have been recorded, with timing");
	if (!queue_reached(start->mark) || !queue_reached(end->mark))
		return CUDA_ERROR_NOT_READY;
	*milliseconds = ELAPSED_MILLISECONDS;
	return CUDA_SUCCESS;
}
