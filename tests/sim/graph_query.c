/* Looking into graphs. */
#include <string.h>

#include "call.h"
#include "graph.h"
#include "module.h"
#include "space.h"

/* With no array, these calls give the count. With one, they fill it, pad it with NULL and give the number filled. */

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *node_count)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	REQUIRE(node_count && (!nodes || *node_count));
	for (size_t i = 0; nodes && i < *node_count; i++)
		nodes[i] = i < graph->nodes.count ? graph->nodes.items[i] : NULL;
	if (!nodes || *node_count > graph->nodes.count)
		*node_count = graph->nodes.count;
	return CUDA_SUCCESS;
}

static CUresult list_edges(const struct list *edges, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
			   size_t *edge_count)
{
	static const struct edge none;
	bool wanted = from || to;
	REQUIRE(edge_count && (wanted ? *edge_count : !data));
	for (size_t i = 0; wanted && i < *edge_count; i++) {
		const struct edge *edge = i < edges->count ? edges->items[i] : &none;
		if (!data && memcmp(&edge->data, &none.data, sizeof(none.data)) != 0)
			return CUDA_ERROR_LOSSY_QUERY;
		if (from)
			from[i] = edge->from;
		if (to)
			to[i] = edge->to;
		if (data)
			data[i] = edge->data;
	}
	if (!wanted || *edge_count > edges->count)
		*edge_count = edges->count;
	return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data,
			    size_t *edge_count)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(graph, HANDLE_GRAPH));
	REQUIRE(!from == !to);
	return list_edges(&graph->edges, from, to, data, edge_count);
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *edge_count)
{
	ENTER(NEEDS_INIT);
	return cuGraphGetEdges_v2(graph, from, to, NULL, edge_count);
}

CUresult cuGraphNodeGetDependencies_v2(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *data, size_t *node_count)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(node, HANDLE_NODE));
	return list_edges(&node->in, nodes, NULL, data, node_count);
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *nodes, size_t *node_count)
{
	ENTER(NEEDS_INIT);
	return cuGraphNodeGetDependencies_v2(node, nodes, NULL, node_count);
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(node, HANDLE_NODE));
	REQUIRE(type);
	*type = node->work.type;
	return CUDA_SUCCESS;
}

static CUresult check_query(CUgraphNode node, CUgraphNodeType type, const void *answer)
{
	TRY(handle_check(node, HANDLE_NODE));
	REQUIRE(answer && node->work.type == type);
	return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *parameters)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_KERNEL, parameters));
	struct launch *launch = &node->work.launch;
	*parameters = (CUDA_KERNEL_NODE_PARAMS){
		.func = launch->function,
		.gridDimX = launch->grid[0],
		.gridDimY = launch->grid[1],
		.gridDimZ = launch->grid[2],
		.blockDimX = launch->block[0],
		.blockDimY = launch->block[1],
		.blockDimZ = launch->block[2],
		.sharedMemBytes = launch->shared,
		.kernelParams = launch->argument ? &launch->argument : NULL,
		.kern = launch->function->kernel,
		.ctx = launch->function->context,
	};
	return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute, CUkernelNodeAttrValue *value)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_KERNEL, value));
	const struct launch *launch = &node->work.launch;
	if (attribute == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
		value->cooperative = launch->cooperative;
	else if (attribute == CU_LAUNCH_ATTRIBUTE_PRIORITY)
		value->priority = launch->priority;
	else if (attribute == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
		memcpy(&value->clusterDim, launch->cluster, sizeof(launch->cluster));
	else
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
	return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *parameters)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_MEMCPY, parameters));
	const struct copy *copy = &node->work.copy;
	bool from_device = space_contains(copy->from), to_device = space_contains(copy->to);
	*parameters = (CUDA_MEMCPY3D){
		.srcMemoryType = from_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
		.srcDevice = from_device ? copy->from : 0,
		.srcHost = from_device ? NULL : (void *)copy->from,
		.dstMemoryType = to_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST,
		.dstDevice = to_device ? copy->to : 0,
		.dstHost = to_device ? NULL : (void *)copy->to,
		.WidthInBytes = copy->size,
		.Height = 1,
		.Depth = 1,
	};
	return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *parameters)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_MEMSET, parameters));
	const struct fill *fill = &node->work.fill;
	*parameters = (CUDA_MEMSET_NODE_PARAMS){ fill->to, 0, fill->value, fill->element_size, fill->elements, 1 };
	return CUDA_SUCCESS;
}

CUresult cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS *parameters)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_HOST, parameters));
	*parameters = node->work.host;
	return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph)
{
	ENTER(NEEDS_INIT);
	TRY(check_query(node, CU_GRAPH_NODE_TYPE_GRAPH, graph));
	*graph = node->work.graph;
	return CUDA_SUCCESS;
}
