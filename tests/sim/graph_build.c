/* Building graphs by hand. */
#include "call.h"
#include "context.h"
#include "event.h"
#include "graph.h"
#include "module.h"
#include "space.h"

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
	ENTER(NEEDS_INIT);
	REQUIRE(graph && flags == 0);
	*graph = graph_new();
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	if (graph->capturing || graph->embedded)
		return refuse(CUDA_ERROR_ILLEGAL_STATE, "the graph belongs to a capture or to a node");
	graph_release(graph);
	return CUDA_SUCCESS;
}

static CUresult check_clonable(CUgraph graph)
{
	TRY(handle_check(graph, HANDLE_GRAPH));
	if (graph_has_conditional(graph))
		return refuse(CUDA_ERROR_NOT_SUPPORTED,
			      "a graph with a conditional node cannot be cloned or be a child");
	return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph)
{
	ENTER(NEEDS_INIT);
	REQUIRE(clone);
	TRY(check_clonable(graph));
	*clone = graph_clone(graph);
	return CUDA_SUCCESS;
}

/* Where a new node goes. */
struct place {
	CUgraphNode *node;
	CUgraph graph;
	const CUgraphNode *after;
	size_t count;
	const CUgraphEdgeData *edges;
};

static CUresult check_member(CUgraphNode node, CUgraph graph)
{
	TRY(handle_check(node, HANDLE_NODE));
	REQUIRE(node->graph == graph);
	return CUDA_SUCCESS;
}

static CUresult check_place(struct place place)
{
	REQUIRE(place.node && (place.after || !place.count));
	TRY(handle_check(place.graph, HANDLE_GRAPH));
	for (size_t i = 0; i < place.count; i++) {
		TRY(check_member(place.after[i], place.graph));
		for (size_t j = 0; j < i; j++)
			REQUIRE(place.after[i] != place.after[j]);
	}
	return CUDA_SUCCESS;
}

/* Takes the work over, even if it fails. */
static CUresult add(struct place place, struct work *work)
{
	CUresult result = check_place(place);
	if (result) {
		work_release(work);
		return result;
	}
	CUgraphNode node = graph_add(place.graph, work);
	for (size_t i = 0; i < place.count; i++)
		graph_connect(place.after[i], node, place.edges ? &place.edges[i] : NULL);
	*place.node = node;
	return CUDA_SUCCESS;
}

static CUresult add_kernel(struct place place, CUDA_KERNEL_NODE_PARAMS parameters)
{
	if (!parameters.func) {
		CUcontext context = parameters.ctx ? parameters.ctx : context_current();
		TRY(handle_check(context, HANDLE_CONTEXT));
		TRY(handle_check(parameters.kern, HANDLE_KERNEL));
		parameters.func = kernel_function(parameters.kern, context);
	}
	struct work work;
	TRY(work_launch(&work, &parameters));
	return add(place, &work);
}

static CUresult operand(CUmemorytype type, const void *host, CUdeviceptr device, uintptr_t *address)
{
	REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED);
	*address = type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device;
	REQUIRE(type == CU_MEMORYTYPE_UNIFIED || space_contains(*address) == (type == CU_MEMORYTYPE_DEVICE));
	return CUDA_SUCCESS;
}

static CUresult add_copy(struct place place, const CUDA_MEMCPY3D *copy, CUcontext context)
{
	REQUIRE(copy && copy->WidthInBytes && copy->Height && copy->Depth);
	TRY(handle_check(context, HANDLE_CONTEXT));
	if (copy->Height > 1 || copy->Depth > 1 || copy->srcY || copy->srcZ || copy->dstY || copy->dstZ)
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "only one-dimensional copies are simulated");
	uintptr_t to, from;
	TRY(operand(copy->dstMemoryType, copy->dstHost, copy->dstDevice, &to));
	TRY(operand(copy->srcMemoryType, copy->srcHost, copy->srcDevice, &from));
	struct work work;
	TRY(work_copy(&work, context, to + copy->dstXInBytes, from + copy->srcXInBytes, copy->WidthInBytes));
	return add(place, &work);
}

static CUresult add_fill(struct place place, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context)
{
	REQUIRE(fill && fill->width && fill->height);
	REQUIRE(fill->elementSize == 1 || fill->elementSize == 2 || fill->elementSize == 4);
	TRY(handle_check(context, HANDLE_CONTEXT));
	if (fill->height > 1)
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "only one-dimensional memsets are simulated");
	struct work work;
	TRY(work_fill(&work, context, (struct fill){ fill->dst, fill->value, fill->elementSize, fill->width }));
	return add(place, &work);
}

static CUresult add_host(struct place place, CUhostFn function, void *data)
{
	REQUIRE(function);
	return add(place, &(struct work){ CU_GRAPH_NODE_TYPE_HOST, context_current(), .host = { function, data } });
}

static CUresult add_event(struct place place, CUgraphNodeType type, CUevent event)
{
	TRY(handle_check(event, HANDLE_EVENT));
	return add(place, &(struct work){ type, event->context, .event = event });
}

static CUresult add_child(struct place place, CUgraph child)
{
	TRY(check_clonable(child));
	struct work work = work_clone(&(struct work){ CU_GRAPH_NODE_TYPE_GRAPH, .graph = child });
	return add(place, &work);
}

static CUresult add_conditional(struct place place, CUDA_CONDITIONAL_NODE_PARAMS *parameters)
{
	struct condition *condition = (struct condition *)parameters->handle;
	TRY(check_place(place));
	TRY(handle_check(condition, HANDLE_CONDITION));
	TRY(handle_check(parameters->ctx, HANDLE_CONTEXT));
	REQUIRE(!condition->used && (condition->graph == place.graph || place.graph->embedded));
	REQUIRE(parameters->type <= CU_GRAPH_COND_TYPE_SWITCH && parameters->size >= 1);
	REQUIRE(parameters->type != CU_GRAPH_COND_TYPE_IF || parameters->size <= 2);
	REQUIRE(parameters->type != CU_GRAPH_COND_TYPE_WHILE || parameters->size == 1);
	struct conditional conditional = { .type = parameters->type, .condition = condition };
	for (unsigned i = 0; i < parameters->size; i++) {
		CUgraph body = graph_new();
		body->embedded = true;
		list_add(&conditional.bodies, body);
	}
	condition->used = true;
	parameters->phGraph_out = (CUgraph *)conditional.bodies.items;
	return add(place,
		   &(struct work){ CU_GRAPH_NODE_TYPE_CONDITIONAL, parameters->ctx, .conditional = conditional });
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
			      const CUDA_KERNEL_NODE_PARAMS *parameters)
{
	ENTER(NEEDS_INIT);
	REQUIRE(parameters);
	return add_kernel((struct place){ node, graph, after, after_count, NULL }, *parameters);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
				       const CUkernelNodeAttrValue *value)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(node, HANDLE_NODE));
	REQUIRE(value && node->work.type == CU_GRAPH_NODE_TYPE_KERNEL);
	if (!launch_set_attribute(&node->work.launch, attribute, value))
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
	return CUDA_SUCCESS;
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
			      const CUDA_MEMCPY3D *parameters, CUcontext context)
{
	ENTER(NEEDS_INIT);
	return add_copy((struct place){ node, graph, after, after_count, NULL }, parameters, context);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
			      const CUDA_MEMSET_NODE_PARAMS *parameters, CUcontext context)
{
	ENTER(NEEDS_INIT);
	return add_fill((struct place){ node, graph, after, after_count, NULL }, parameters, context);
}

CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
			    const CUDA_HOST_NODE_PARAMS *parameters)
{
	ENTER(NEEDS_INIT);
	REQUIRE(parameters);
	return add_host((struct place){ node, graph, after, after_count, NULL }, parameters->fn, parameters->userData);
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
				   CUevent event)
{
	ENTER(NEEDS_INIT);
	return add_event((struct place){ node, graph, after, after_count, NULL }, CU_GRAPH_NODE_TYPE_EVENT_RECORD,
			 event);
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
				 CUevent event)
{
	ENTER(NEEDS_INIT);
	return add_event((struct place){ node, graph, after, after_count, NULL }, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count)
{
	ENTER(NEEDS_INIT);
	return add((struct place){ node, graph, after, after_count, NULL },
		   &(struct work){ .type = CU_GRAPH_NODE_TYPE_EMPTY });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
				  CUgraph child)
{
	ENTER(NEEDS_INIT);
	return add_child((struct place){ node, graph, after, after_count, NULL }, child);
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
			   size_t after_count, CUgraphNodeParams *parameters)
{
	ENTER(NEEDS_INIT);
	REQUIRE(parameters);
	struct place place = { node, graph, after, after_count, edges };
	const CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &parameters->kernel;
	const CUDA_MEMSET_NODE_PARAMS_v2 *fill = &parameters->memset;
	switch (parameters->type) {
	case CU_GRAPH_NODE_TYPE_KERNEL:
		return add_kernel(place, (CUDA_KERNEL_NODE_PARAMS){ kernel->func, kernel->gridDimX, kernel->gridDimY,
								    kernel->gridDimZ, kernel->blockDimX,
								    kernel->blockDimY, kernel->blockDimZ,
								    kernel->sharedMemBytes, kernel->kernelParams,
								    kernel->extra, kernel->kern, kernel->ctx });
	case CU_GRAPH_NODE_TYPE_MEMCPY:
		return add_copy(place, &parameters->memcpy.copyParams, parameters->memcpy.copyCtx);
	case CU_GRAPH_NODE_TYPE_MEMSET:
		return add_fill(place,
				&(CUDA_MEMSET_NODE_PARAMS){ fill->dst, fill->pitch, fill->value, fill->elementSize,
							    fill->width, fill->height },
				fill->ctx);
	case CU_GRAPH_NODE_TYPE_HOST:
		return add_host(place, parameters->host.fn, parameters->host.userData);
	case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
		return add_event(place, parameters->type, parameters->eventRecord.event);
	case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
		return add_event(place, parameters->type, parameters->eventWait.event);
	case CU_GRAPH_NODE_TYPE_GRAPH:
		return add_child(place, parameters->graph.graph);
	case CU_GRAPH_NODE_TYPE_EMPTY:
		return add(place, &(struct work){ .type = CU_GRAPH_NODE_TYPE_EMPTY });
	case CU_GRAPH_NODE_TYPE_CONDITIONAL:
		return add_conditional(place, &parameters->conditional);
	default:
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "nodes of type %d are not simulated", parameters->type);
	}
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t after_count,
			CUgraphNodeParams *parameters)
{
	ENTER(NEEDS_INIT);
	return cuGraphAddNode_v2(node, graph, after, NULL, after_count, parameters);
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *handle, CUgraph graph, CUcontext context,
					unsigned value, unsigned flags)
{
	ENTER(NEEDS_INIT);
	REQUIRE(handle && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	TRY(handle_check(context, HANDLE_CONTEXT));
	struct condition *condition = handle_new(HANDLE_CONDITION, sizeof(*condition));
	*condition = (struct condition){ .graph = graph, .value = flags ? value : 0 };
	*handle = (uintptr_t)condition;
	return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
				   const CUgraphEdgeData *data, size_t edge_count)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	REQUIRE(!edge_count || (from && to));
	for (size_t i = 0; i < edge_count; i++) {
		TRY(check_member(from[i], graph));
		TRY(check_member(to[i], graph));
		REQUIRE(from[i] != to[i]);
		EACH(const struct edge *, existing, &to[i]->in)
			REQUIRE(existing->from != from[i]);
		graph_connect(from[i], to[i], data ? &data[i] : NULL);
	}
	return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t edge_count)
{
	ENTER(NEEDS_INIT);
	return cuGraphAddDependencies_v2(graph, from, to, NULL, edge_count);
}
