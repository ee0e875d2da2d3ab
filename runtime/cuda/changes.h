/* How one graph differs from another. */
#pragma once

#include "runtime/base/json.h"

enum tcgd_node_pairing {
	TCGD_PAIR_ALIKE,   /* so that the changes are few */
	TCGD_PAIR_IN_ORDER /* as an update does, wherever the numbers of nodes agree */
};

/**
 * Compare two arrays of expanded nodes (structure.h).
 * @param[out] changes An array, which docs/formats.md describes. Set only on success.
 */
struct tcgd_error *tcgd_graph_changes(const json_t *was, const json_t *now, enum tcgd_node_pairing pairing,
				      json_t **changes);
