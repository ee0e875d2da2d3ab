/* The nodes of a PyTorch execution trace, in the flat schema 1.0.1 or a later one. */
#pragma once

#include "runtime/base/json.h"

/** `*nodes` is set only on success, and the caller releases it. */
struct tcgd_error *execution_trace_read(const char *path, json_t **nodes, bool *is_cut);
/**
 * The node of a record function, or NULL: {"node", "node_parent", "node_name", "schema", "input_shapes", "input_types",
 * "output_shapes", "output_types"}.
 */
const json_t *execution_trace_node(const json_t *nodes, int64_t function);
