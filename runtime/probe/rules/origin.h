/*
 * Following bad values through operations, to the one that first made them.
 *
 * Healthy code makes NaN and then masks it, so the first operation with a bad result need not be to blame. Instead a
 * bad result inherits the origin of its bad inputs, and the stop's tensor is asked for its own.
 */
#pragma once

#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_origin_feature;

/** On the thread of a hit's rerun: judge by that hit's rule, and follow good values too. NULL ends that. */
void tcgd_origin_follow(const struct hit *hit);
/** The operation that first made the bad values under a key, or NULL. The caller releases it. */
json_t *tcgd_origin_describe(int key, bool only_bad);

/* A key stands for a storage, or for an edge of the autograd graph. An operation is a JSON object. */

/** `deliberate`: it was given an infinite scalar, as when a mask is filled in. */
void tcgd_hook_op_begin(const char *op, int deliberate);
/** Each input comes before the operation runs, and each result after. @return Whether it is bad, with no origin. */
bool tcgd_hook_op_input(int key, const struct tcgd_hook_tensor *tensor);
/** @return Whether the result is bad, and this operation is its origin. */
bool tcgd_hook_op_result(int key, const struct tcgd_hook_tensor *tensor);
/** If the origin of the bad values under this key is known, and the open hit has none yet, give it that. */
void tcgd_hook_op_blame(int key);
