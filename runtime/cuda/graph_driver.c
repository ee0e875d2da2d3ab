#include "runtime/cuda/graph_driver.h"

#include <pthread.h>

struct tcgd_graph_driver tcgd_graph_cu;

static void resolve(void)
{
	int driver = TCGD_CUDA_VERSION;
	tcgd_cu.DriverGetVersion(&driver);
#define TCGD_RESOLVE(member, name, version, ...)                                                                       \
	tcgd_graph_cu.member = driver >= (version) ? tcgd_driver_find(name, version) : NULL;
	TCGD_GRAPH_FUNCTIONS(TCGD_RESOLVE)
}

struct tcgd_error *tcgd_graph_driver_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct tcgd_error *error = tcgd_driver_load();
	if (!error)
		pthread_once(&once, resolve);
	return error;
}

struct tcgd_error *tcgd_graph_nodes(void *graph, void ***nodes, size_t *count)
{
	*count = 0;
	struct tcgd_error *error = TCGD_GRAPH_CU(GraphGetNodes, graph, NULL, count);
	if (error)
		return error;
	if (!(*nodes = calloc(*count + 1, sizeof(**nodes))))
		return tcgd_error_memory();
	/* The driver refuses an array with room for nothing. */
	return *count ? TCGD_GRAPH_CU(GraphGetNodes, graph, *nodes, count) : NULL;
}

int tcgd_graph_by_handle(const void *a, const void *b)
{
	void *const *first = a, *const *second = b;
	return ((uintptr_t)*first > (uintptr_t)*second) - ((uintptr_t)*first < (uintptr_t)*second);
}

/** A driver that has edge data refuses to leave it out. */
static struct tcgd_error *get_edges(void *graph, struct tcgd_graph_edges *edges)
{
	if (!tcgd_graph_cu.GraphGetEdgesWithData)
		return TCGD_GRAPH_CU(GraphGetEdges, graph, edges->from, edges->to, &edges->count);
	return tcgd_driver_check(
		tcgd_graph_cu.GraphGetEdgesWithData(graph, edges->from, edges->to, edges->data, &edges->count),
		"cuGraphGetEdges");
}

struct tcgd_error *tcgd_graph_edges(void *graph, struct tcgd_graph_edges *edges)
{
	*edges = (struct tcgd_graph_edges){ 0 };
	struct tcgd_error *error = get_edges(graph, edges);
	if (error || !edges->count)
		return error;
	if (!(edges->from = calloc(edges->count, sizeof(*edges->from))) ||
	    !(edges->to = calloc(edges->count, sizeof(*edges->to))) ||
	    !(edges->data = calloc(edges->count, sizeof(*edges->data))))
		return tcgd_error_memory();
	return get_edges(graph, edges);
}

void tcgd_graph_edges_clear(const struct tcgd_graph_edges *edges)
{
	free(edges->from);
	free(edges->to);
	free(edges->data);
}

struct tcgd_error *tcgd_graph_capture_info(void *stream, int *status, void **graph, void ***last, size_t *count)
{
	struct cu_edge *data;
	if (!tcgd_graph_cu.StreamGetCaptureInfoWithData)
		return TCGD_CU(StreamGetCaptureInfo, stream, status, NULL, graph, last, count);
	return tcgd_driver_check(
		tcgd_graph_cu.StreamGetCaptureInfoWithData(stream, status, NULL, graph, last, &data, count),
		"cuStreamGetCaptureInfo");
}
