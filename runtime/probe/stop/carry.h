/* Carrying the slice of a hit's rule over to other tensors: the culprit's inputs, and the operands in a rerun. */
#pragma once

#include "runtime/probe/device/fetch.h"
#include "runtime/probe/stop/hit.h"

/**
 * Digest the part of a tensor that answers to the slice. It has one if the dimensions that the slice narrows are as
 * long as in the hit's tensor, or if that is only the first one and the tensor has it merged with the next.
 * @return False if there is no hit, no slice or no such part.
 */
bool tcgd_slice_carry(struct runtime *runtime, const struct hit *hit, const struct tcgd_hook_tensor *tensor,
		      struct tcgd_window *window, struct fetched *part);
