#include "runtime/cuda/describe.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "runtime/cuda/graph_driver.h"

/* By CUgraphNodeType and CUmemorytype. */
static const char *const node_types[] = {
	"kernel",       "memcpy",           "memset",         "host",  "graph", "empty",      "event-wait",
	"event-record", "semaphore-signal", "semaphore-wait", "alloc", "free",  "memory-ops", "conditional"
};
static const char *const memory_types[] = { "unknown", "host", "device", "array", "unified" };

static struct own_kernel {
	void *function;
	const char *name;
} * own_kernels;
static size_t own_kernel_count;
static pthread_mutex_t own_kernel_lock = PTHREAD_MUTEX_INITIALIZER;

/** Names run to a thousand bytes and recur, so each is stored once and nodes hold its index. */
struct kernel_table {
	json_t *names;   /* an array */
	json_t *indices; /* by name */
};

struct numbered_node {
	void *handle;
	size_t index;
};

void tcgd_graph_name_kernel(void *function, const char *name)
{
	pthread_mutex_lock(&own_kernel_lock);
	struct own_kernel *added = tcgd_array_extend(&own_kernels, own_kernel_count, sizeof(*added));
	if (added) {
		*added = (struct own_kernel){ function, name };
		own_kernel_count++;
	}
	pthread_mutex_unlock(&own_kernel_lock);
}

static const char *kernel_name(const struct cu_kernel_node *launch)
{
	const char *name = NULL;
	if ((launch->function && TCGD_GRAPH_TRY(FuncGetName, &name, launch->function)) ||
	    (launch->kernel && TCGD_GRAPH_TRY(KernelGetName, &name, launch->kernel)))
		return name;
	name = NULL;
	pthread_mutex_lock(&own_kernel_lock);
	for (size_t i = 0; i < own_kernel_count; i++)
		if (own_kernels[i].function == launch->function)
			name = own_kernels[i].name;
	pthread_mutex_unlock(&own_kernel_lock);
	return name;
}

/** A C++ name as it was written, if the process has a C++ library. None is loaded for this. */
static json_t *demangled(const char *name)
{
	void *library = strncmp(name, "_Z", 2) == 0 ? dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD) : NULL;
	char *(*demangle)(const char *, char *, size_t *, int *) = library ? dlsym(library, "__cxa_demangle") : NULL;
	TCGD_AUTO_FREE char *plain = demangle ? demangle(name, NULL, NULL, NULL) : NULL;
	if (library)
		dlclose(library);
	return tcgd_json_text(plain ? plain : name);
}

/** @return A new reference, or NULL if out of memory. */
static json_t *kernel_index(struct kernel_table *table, const char *name)
{
	if (!name)
		return json_null();
	if (!json_object_get(table->indices, name) &&
	    (json_object_set_new_nocheck(table->indices, name,
					 json_integer((json_int_t)json_array_size(table->names))) ||
	     json_array_append_new(table->names, demangled(name))))
		return NULL;
	return json_incref(json_object_get(table->indices, name));
}

static json_t *triple(const unsigned dims[3])
{
	return json_pack("[III]", (json_int_t)dims[0], (json_int_t)dims[1], (json_int_t)dims[2]);
}

/** All zeros if the driver or the device knows no such attribute. */
static union cu_launch_attribute attribute_of(void *handle, int attribute)
{
	union cu_launch_attribute value = { .room = { 0 } }, none = value;
	return TCGD_GRAPH_TRY(GraphKernelNodeGetAttribute, handle, attribute, &value) ? value : none;
}

/* A node whose parameters the driver will not give keeps just its type. These return NULL if out of memory. */

static json_t *kernel_details(struct kernel_table *table, void *handle)
{
	struct cu_kernel_node launch = { 0 };
	if (!TCGD_GRAPH_TRY(GraphKernelNodeGetParams, handle, &launch))
		return json_object();
	union cu_launch_attribute cluster = attribute_of(handle, CU_LAUNCH_CLUSTER);
	int priority = attribute_of(handle, CU_LAUNCH_PRIORITY).number;
	return json_pack("{so so so sI so* so* so*}", "kernel", kernel_index(table, kernel_name(&launch)), "grid",
			 triple(launch.grid), "block", triple(launch.block), "shared_bytes",
			 (json_int_t)launch.shared_bytes, "cluster",
			 cluster.dims[0] * cluster.dims[1] * cluster.dims[2] > 1 ? triple(cluster.dims) : NULL,
			 "cooperative", attribute_of(handle, CU_LAUNCH_COOPERATIVE).number ? json_true() : NULL,
			 "priority", priority ? json_integer(priority) : NULL);
}

/** Such as "host" or "device 1". */
static json_t *place_of(int memory_type, void *address)
{
	unsigned type = (unsigned)memory_type, found = 0;
	int ordinal;
	if (type == CU_MEMORY_UNIFIED && TCGD_GRAPH_TRY(PointerGetAttribute, &found, CU_POINTER_MEMORY_TYPE, address))
		type = found;
	if (type == CU_MEMORY_DEVICE && TCGD_GRAPH_TRY(PointerGetAttribute, &ordinal, CU_POINTER_DEVICE, address))
		return json_sprintf("device %d", ordinal);
	return json_string(memory_types[type < TCGD_LENGTH(memory_types) ? type : 0]);
}

static json_t *rows_of(size_t count)
{
	return count > 1 ? json_integer((json_int_t)count) : NULL;
}

static json_t *copy_details(void *handle)
{
	struct cu_copy_node copy = { 0 };
	if (!TCGD_GRAPH_TRY(GraphMemcpyNodeGetParams, handle, &copy))
		return json_object();
	size_t rows = (copy.height ? copy.height : 1) * (copy.depth ? copy.depth : 1), bytes = copy.width * rows;
	return json_pack("{sI so* so so}", "bytes", (json_int_t)bytes, "rows", rows_of(rows), "from",
			 place_of(copy.from.memory_type, copy.from.device), "to",
			 place_of(copy.to.memory_type, copy.to.device));
}

static json_t *memset_details(void *handle)
{
	struct cu_memset_node fill = { 0 };
	if (!TCGD_GRAPH_TRY(GraphMemsetNodeGetParams, handle, &fill))
		return json_object();
	size_t rows = fill.height ? fill.height : 1, bytes = fill.width * rows * fill.element_size;
	return json_pack("{sI so* so sI sI}", "bytes", (json_int_t)bytes, "rows", rows_of(rows), "to",
			 place_of(CU_MEMORY_UNIFIED, fill.address), "value", (json_int_t)fill.value, "element_size",
			 (json_int_t)fill.element_size);
}

static json_t *alloc_details(void *handle)
{
	struct cu_alloc_node allocation = { 0 };
	if (!TCGD_GRAPH_TRY(GraphMemAllocNodeGetParams, handle, &allocation))
		return json_object();
	return json_pack("{sI}", "bytes", (json_int_t)allocation.bytes);
}

static struct tcgd_error *describe_level(struct kernel_table *table, void *graph, int depth, json_t *level);

static struct tcgd_error *describe_node(struct kernel_table *table, void *handle, int depth, json_t *nodes)
{
	int type = -1;
	if (!TCGD_GRAPH_TRY(GraphNodeGetType, handle, &type))
		type = -1;
	json_t *node = type == CU_NODE_KERNEL      ? kernel_details(table, handle)
		       : type == CU_NODE_MEMCPY    ? copy_details(handle)
		       : type == CU_NODE_MEMSET    ? memset_details(handle)
		       : type == CU_NODE_MEM_ALLOC ? alloc_details(handle)
						   : json_object();
	const char *name = (size_t)type < TCGD_LENGTH(node_types) ? node_types[type] : "unknown";
	if (json_array_append_new(nodes, node) || json_object_set_new(node, "type", json_string(name)))
		return tcgd_error_memory();
	void *child;
	if (type != CU_NODE_GRAPH || depth == TCGD_GRAPH_MAX_DEPTH ||
	    !TCGD_GRAPH_TRY(GraphChildGraphNodeGetGraph, handle, &child))
		return NULL;
	return describe_level(table, child, depth + 1, node);
}

static const char *edge_kind(const struct cu_edge *edge)
{
	return edge->type == CU_EDGE_PROGRAMMATIC ? "programmatic" : edge->from_port ? "launch-order" : NULL;
}

static struct tcgd_error *describe_edges(void *graph, void **handles, size_t node_count, json_t *edges)
{
	TCGD_CLEANUP(tcgd_graph_edges_clear) struct tcgd_graph_edges all = { 0 };
	struct tcgd_error *error = tcgd_graph_edges(graph, &all);
	if (error)
		return error;
	TCGD_AUTO_FREE struct numbered_node *sorted = calloc(node_count + 1, sizeof(*sorted));
	if (!sorted)
		return tcgd_error_memory();
	for (size_t i = 0; i < node_count; i++)
		sorted[i] = (struct numbered_node){ handles[i], i };
	qsort(sorted, node_count, sizeof(*sorted), tcgd_graph_by_handle);
	for (size_t i = 0; i < all.count; i++) {
		const struct numbered_node *tail =
			bsearch(&all.from[i], sorted, node_count, sizeof(*sorted), tcgd_graph_by_handle);
		const struct numbered_node *head =
			bsearch(&all.to[i], sorted, node_count, sizeof(*sorted), tcgd_graph_by_handle);
		if (!tail || !head)
			return tcgd_error_new("the graph changed while it was being read");
		if (json_array_append_new(edges, json_pack("[IIs*]", (json_int_t)tail->index, (json_int_t)head->index,
							   edge_kind(&all.data[i]))))
			return tcgd_error_memory();
	}
	return NULL;
}

/** Give `level` the graph's "nodes" and "edges". */
static struct tcgd_error *describe_level(struct kernel_table *table, void *graph, int depth, json_t *level)
{
	if (json_object_set_new(level, "nodes", json_array()) || json_object_set_new(level, "edges", json_array()))
		return tcgd_error_memory();
	TCGD_AUTO_FREE void **handles = NULL;
	size_t count;
	struct tcgd_error *error = tcgd_graph_nodes(graph, &handles, &count);
	for (size_t i = 0; !error && i < count; i++)
		error = describe_node(table, handles[i], depth, json_object_get(level, "nodes"));
	return error ? error : describe_edges(graph, handles, count, json_object_get(level, "edges"));
}

/** Describe a graph or, if that is null, one node. */
static struct tcgd_error *describe(void *graph, void *node, json_t **structure)
{
	struct tcgd_error *error = tcgd_graph_driver_load();
	if (error)
		return error;
	json_auto_t *whole = json_pack("{s[] s[] s[]}", "kernels", "nodes", "edges");
	json_auto_t *indices = json_object();
	if (!whole || !indices)
		return tcgd_error_memory();
	struct kernel_table table = { json_object_get(whole, "kernels"), indices };
	error = graph ? describe_level(&table, graph, 0, whole)
		      : describe_node(&table, node, 0, json_object_get(whole, "nodes"));
	if (error)
		return tcgd_error_wrap(error, "cannot describe the graph");
	*structure = json_incref(whole);
	return NULL;
}

struct tcgd_error *tcgd_graph_describe(void *graph, json_t **structure)
{
	return graph ? describe(graph, NULL, structure) : tcgd_error_new("there is no graph to describe");
}

struct tcgd_error *tcgd_graph_describe_node(void *node, json_t **structure)
{
	return describe(NULL, node, structure);
}
