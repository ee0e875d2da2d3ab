/* Tensors and pairs as the rows of answers. */
#pragma once

#include "repl/analysis/tensor/pairs.h"

/** Where an entry is: "rank", "step", "point", "phase", "probe" and "call". `run` gives the rank. */
json_t *row_of_place(const struct tensor_run *run, const struct point_head *head, const struct tensor_entry *entry);
/** `index` is the pair's point in the plan. */
json_t *row_of_pair(const struct plan *plan, size_t index, const struct pair *pair);
