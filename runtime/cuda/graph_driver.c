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
