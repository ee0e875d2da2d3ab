/* Replacing an event's reading, which another stream may have raced with. _tracking/_rereads.py decides when. */
#pragma once

#include "runtime/probe/state/tensor.h"

/** Keep a queued event, and so all after it, from being judged. */
void tcgd_hook_hold(int64_t number);
/** Let it be judged. NaN or +Inf in a first reading that is not confirmed is the gap `pending`, and no hit. */
void tcgd_hook_release(int64_t number, bool is_confirmed);
/** Read the tensor of a queued or captured event again, in its place. @return False if it has been judged. */
bool tcgd_hook_reread(int64_t number, const struct tcgd_hook_tensor *tensor);
