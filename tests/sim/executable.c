/* Executable graphs: instantiating, launching and updating them. */
#include "call.h"
#include "capture.h"
#include "context.h"
#include "graph.h"
#include "space.h"
#include "stream.h"

#include <string.h>

static CUresult check_finished(CUgraph graph)
{
	TRY(handle_check(graph, HANDLE_GRAPH));
	if (graph->capturing)
		return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the graph is still being captured");
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(executable && flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
	TRY(check_finished(graph));
	REQUIRE(!graph_has_cycle(graph));
	*executable = handle_new(HANDLE_EXECUTABLE, sizeof(**executable));
	(*executable)->graph = graph_clone(graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
	ENTER(NEEDS_INIT);
	TRY(handle_check(executable, HANDLE_EXECUTABLE));
	graph_release(executable->graph);
	handle_retire(executable);
	return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	TRY(handle_check(executable, HANDLE_EXECUTABLE));
	TRY(stream_resolve(&stream));
	TRY(capture_check_outside(stream));
	TRY(stream_prepare(stream));
	/* Launches of one executable graph never overlap. */
	queue_add_wait(stream, executable->last_launch);
	executable->graph->references++;
	queue_add(stream, &(struct work){ CU_GRAPH_NODE_TYPE_GRAPH, stream->context, .graph = executable->graph });
	executable->last_launch = queue_end(stream);
	return CUDA_SUCCESS;
}

/* The context of device memory, or NULL for host memory. */
static CUcontext home_of(uintptr_t address)
{
	const struct region *region = region_at(address);
	return region && (region->kind == REGION_DEVICE || region->kind == REGION_MAPPED) ? region->context : NULL;
}

/* An operand that has been freed since can no longer be told from any other on a device. */
static bool same_home(uintptr_t old, uintptr_t new)
{
	return space_contains(old) && !region_at(old) ? home_of(new) != NULL : home_of(old) == home_of(new);
}

static bool can_update(CUgraph old, CUgraph new, CUgraphExecUpdateResultInfo *info);

static bool fail(CUgraphExecUpdateResultInfo *info, CUgraphExecUpdateResult result, CUgraphNode node, CUgraphNode from)
{
	*info = (CUgraphExecUpdateResultInfo){ result, node, from };
	return false;
}

static bool can_update_conditional(const struct conditional *old, CUgraphNode node, CUgraphExecUpdateResultInfo *info)
{
	const struct conditional *new = &node->work.conditional;
	if (old->type != new->type || old->bodies.count != new->bodies.count)
		return fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, node, NULL);
	for (size_t i = 0; i < old->bodies.count; i++)
		if (!can_update(old->bodies.items[i], new->bodies.items[i], info))
			return false;
	return true;
}

static bool can_update_work(const struct work *old, CUgraphNode node, CUgraphExecUpdateResultInfo *info)
{
	const struct work *new = &node->work;
	if (old->type != new->type)
		return fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, node, NULL);
	switch (new->type) {
	case CU_GRAPH_NODE_TYPE_KERNEL:
		return old->context == new->context ||
		       fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE, node, NULL);
	case CU_GRAPH_NODE_TYPE_MEMCPY:
		return (same_home(old->copy.to, new->copy.to) && same_home(old->copy.from, new->copy.from)) ||
		       fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, node, NULL);
	case CU_GRAPH_NODE_TYPE_MEMSET:
		return same_home(old->fill.to, new->fill.to) ||
		       fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, node, NULL);
	case CU_GRAPH_NODE_TYPE_GRAPH:
		return can_update(old->graph, new->graph, info);
	case CU_GRAPH_NODE_TYPE_CONDITIONAL:
		return can_update_conditional(&old->conditional, node, info);
	default:
		return true;
	}
}

static bool same_dependencies(CUgraphNode old, CUgraphNode new, CUgraphExecUpdateResultInfo *info)
{
	if (old->in.count != new->in.count)
		return fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, new, NULL);
	for (size_t i = 0; i < new->in.count; i++) {
		const struct edge *was = old->in.items[i], *is = new->in.items[i];
		if (was->from->index != is->from->index || memcmp(&was->data, &is->data, sizeof(is->data)) != 0)
			return fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, new, is->from);
	}
	return true;
}

/* Nodes pair up in the order in which they were made. */
static bool can_update(CUgraph old, CUgraph new, CUgraphExecUpdateResultInfo *info)
{
	if (old->nodes.count != new->nodes.count)
		return fail(info, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, NULL, NULL);
	EACH(CUgraphNode, node, &new->nodes)
		if (!same_dependencies(old->nodes.items[node->index], node, info))
			return false;
	EACH(CUgraphNode, node, &old->nodes)
		if (!can_update_work(&node->work, new->nodes.items[node->index], info))
			return false;
	return true;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
	ENTER(NEEDS_INIT);
	REQUIRE(info);
	*info = (CUgraphExecUpdateResultInfo){ .result = CU_GRAPH_EXEC_UPDATE_ERROR };
	TRY(handle_check(executable, HANDLE_EXECUTABLE));
	TRY(check_finished(graph));
	if (!can_update(executable->graph, graph, info))
		return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
	info->result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
	CUgraph old = executable->graph;
	executable->graph = graph_clone(graph);
	graph_release(old);
	return CUDA_SUCCESS;
}
