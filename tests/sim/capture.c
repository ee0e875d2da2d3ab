#include "capture.h"

#include <pthread.h>

#include "call.h"
#include "context.h"
#include "graph.h"
#include "stream.h"

/* It is never freed, since events may refer to it after its end. */
struct capture {
	cuuint64_t id;
	CUstreamCaptureMode mode;
	pthread_t thread;
	CUstream origin;
	struct list streams;
	CUgraph graph;
	bool spoiled;
};

static struct list captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult capture_spoil(struct capture *capture, CUresult code, const char *reason)
{
	capture->spoiled = true;
	return refuse(code, "%s", reason);
}

CUresult capture_check_intact(const struct capture *capture)
{
	if (capture->spoiled)
		return refuse(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture");
	return CUDA_SUCCESS;
}

static bool bars_this_thread(const struct capture *capture)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	return pthread_equal(capture->thread, pthread_self()) ||
	       (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult capture_check_unsafe(void)
{
	CUresult result = CUDA_SUCCESS;
	EACH(struct capture *, capture, &captures)
		if (bars_this_thread(capture))
			result = capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
					       "unsafe during a capture, unless this thread's mode allows it");
	return result;
}

static bool has_stream(const struct capture *capture, CUcontext context, unsigned without_flags)
{
	EACH(CUstream, stream, &capture->streams)
		if (stream->context == context && !(stream->flags & without_flags))
			return true;
	return false;
}

CUresult capture_check_context(CUcontext context)
{
	CUresult result = CUDA_SUCCESS;
	EACH(struct capture *, capture, &captures)
		if (has_stream(capture, context, 0))
			result = capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
					       "a stream of this context is capturing");
	return result;
}

CUresult capture_check_outside(CUstream stream)
{
	if (stream->capture)
		return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
	return CUDA_SUCCESS;
}

static bool blocks_legacy(const struct capture *capture, CUstream stream)
{
	return stream == stream->context->legacy && has_stream(capture, stream->context, CU_STREAM_NON_BLOCKING);
}

CUresult capture_check_legacy(CUstream stream)
{
	CUresult result = CUDA_SUCCESS;
	EACH(struct capture *, capture, &captures)
		if (blocks_legacy(capture, stream))
			result = capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
					       "the legacy stream is used while a blocking stream captures");
	return result;
}

void capture_add(CUstream stream, const struct work *work)
{
	CUgraphNode node = graph_add(stream->capture->graph, work);
	EACH(CUgraphNode, before, &stream->frontier)
		graph_connect(before, node, NULL);
	stream->frontier.count = 0;
	list_add(&stream->frontier, node);
}

CUresult capture_join(CUstream stream, struct capture *capture, const struct list *nodes)
{
	if (!list_has(&captures, capture))
		return refuse(CUDA_ERROR_INVALID_VALUE, "the event was recorded in a capture that has ended");
	TRY(capture_check_intact(capture));
	if (stream == stream->context->legacy)
		return capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
				     "the legacy stream cannot join a capture");
	if (stream->capture && stream->capture != capture) {
		stream->capture->spoiled = true;
		return capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
	}
	if (!stream->capture)
		list_add(&capture->streams, stream);
	stream->capture = capture;
	list_merge(&stream->frontier, nodes);
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	ENTER(NEEDS_INIT);
	REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
	CUstreamCaptureMode old = thread_mode;
	thread_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	static cuuint64_t last_id;
	ENTER(NEEDS_CONTEXT);
	REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
	TRY(stream_resolve(&stream));
	if (stream == stream->context->legacy)
		return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
	if (stream->capture)
		return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
	struct capture *capture = allocate(sizeof(*capture));
	*capture = (struct capture){ ++last_id, mode, pthread_self(), stream, .graph = graph_new() };
	capture->graph->capturing = true;
	list_add(&capture->streams, stream);
	list_add(&captures, capture);
	stream->capture = capture;
	return CUDA_SUCCESS;
}

static CUresult check_ending(const struct capture *capture)
{
	if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
		return refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
			      "only a relaxed capture may end on another thread");
	TRY(capture_check_intact(capture));
	EACH(CUstream, stream, &capture->streams)
		EACH(CUgraphNode, node, &stream->frontier)
			if (!graph_leads_to(node, &capture->origin->frontier))
				return refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(graph);
	*graph = NULL;
	TRY(stream_resolve(&stream));
	struct capture *capture = stream->capture;
	if (!capture)
		return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
	if (stream != capture->origin)
		return capture_spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
				     "the capture began on another stream");
	CUresult result = check_ending(capture);
	EACH(CUstream, member, &capture->streams) {
		member->capture = NULL;
		list_clear(&member->frontier);
	}
	list_clear(&capture->streams);
	list_remove(&captures, capture);
	capture->graph->capturing = false;
	if (result)
		graph_release(capture->graph);
	else
		*graph = capture->graph;
	return result;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
				   const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *node_count)
{
	static const CUgraphEdgeData plain_edges[1024];
	ENTER(NEEDS_CONTEXT);
	REQUIRE(status && (nodes || !edges));
	TRY(stream_resolve(&stream));
	/* The one violation that spoils nothing. */
	EACH(const struct capture *, capture, &captures)
		if (blocks_legacy(capture, stream))
			return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	const struct capture *capture = stream->capture;
	if (!capture || capture->spoiled) {
		*status = capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
		return CUDA_SUCCESS;
	}
	REQUIRE(!edges || stream->frontier.count <= LENGTH(plain_edges));
	*status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	if (id)
		*id = capture->id;
	if (graph)
		*graph = capture->graph;
	if (nodes)
		*nodes = (CUgraphNode *)stream->frontier.items;
	if (edges)
		*edges = plain_edges;
	if (node_count)
		*node_count = stream->frontier.count;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
				   const CUgraphNode **nodes, size_t *node_count)
{
	ENTER(NEEDS_CONTEXT);
	return cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, NULL, node_count);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t node_count, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE((nodes || !node_count) && flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
	TRY(stream_resolve(&stream));
	if (!stream->capture)
		return refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
	TRY(capture_check_intact(stream->capture));
	for (size_t i = 0; i < node_count; i++) {
		TRY(handle_check(nodes[i], HANDLE_NODE));
		REQUIRE(nodes[i]->graph == stream->capture->graph);
	}
	if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
		stream->frontier.count = 0;
	for (size_t i = 0; i < node_count; i++)
		if (!list_has(&stream->frontier, nodes[i]))
			list_add(&stream->frontier, nodes[i]);
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	ENTER(NEEDS_CONTEXT);
	return cuStreamGetCaptureInfo_v3(stream, status, NULL, NULL, NULL, NULL, NULL);
}
