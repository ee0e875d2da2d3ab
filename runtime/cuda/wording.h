/* Expanded nodes (structure.h) in words. */
#pragma once

#include <stdio.h>

#include "runtime/base/json.h"

/* These return a new reference, or NULL if out of memory. */

/** The id of the node that has this index in the same graph as `node`. */
json_t *tcgd_node_sibling(const json_t *node, json_int_t index);
/** A node as users get it: without `nodes`, with ids in `after`, and with a `text` such as "memset of 64 bytes". */
json_t *tcgd_node_export(const json_t *node);
/** A C++ kernel's name without its result, parameters and namespaces, and cut to fit a line. */
json_t *tcgd_kernel_short_name(const char *name);

/** Print one of a node's members: a grid as 4x2, a list of ids with commas, a missing one as "none". */
void tcgd_node_print_value(FILE *file, const json_t *value);

/** Text that is printed to `file` in pieces. If it could be begun, it must be ended. */
struct tcgd_phrase {
	FILE *file;
	char *text;
	size_t size;
};

bool tcgd_phrase_begin(struct tcgd_phrase *phrase);
json_t *tcgd_phrase_end(struct tcgd_phrase *phrase);
