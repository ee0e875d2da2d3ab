/*
 * Reading a graph's structure, which may come from a damaged file.
 *
 * An expanded node has the stored node's keys, but `kernel` is the name itself. It also has `id`, such as "3" or
 * "3.0" inside the child graph at node 3; `after`, a [node's index, edge's kind or null] for each dependency, by index;
 * `probe` if it is one; and `nodes` if it is a child graph.
 */
#pragma once

#include "runtime/base/json.h"

/**
 * @param probes The names of the probes in the order of their nodes, or NULL.
 * @param[out] nodes An array of expanded nodes. Set only on success.
 */
struct tcgd_error *tcgd_structure_expand(const json_t *structure, const json_t *probes, json_t **nodes);
/** Whether tcgd put this node into the graph. */
bool tcgd_node_is_ours(const json_t *node);
