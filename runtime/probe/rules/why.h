/* `why`: recognising the stop's tensor in a rerun, and giving the origin that it has there. */
#pragma once

#include "runtime/probe/state/tensor.h"

enum tcgd_likeness {
	TCGD_LIKENESS_NONE,
	TCGD_LIKENESS_SIMILAR,  /* as many bad elements, from the same one on */
	TCGD_LIKENESS_IDENTICAL /* bit for bit */
};

/* On the thread that is at a stop. */

/** Make the open hit the subject of the reruns that follow. @return Its probe, or "". */
const char *tcgd_hook_why_open(void);
int64_t tcgd_hook_why_step(void);

/* On the thread of a rerun. */

/** Begin or end following operations, apart from those of `probe --ops`. */
void tcgd_hook_why_follow(int is_on);
/** @return An enum tcgd_likeness. */
int tcgd_hook_why_compare(int key, const struct tcgd_hook_tensor *tensor);
/** The origin of the values under a key, as JSON; or "null". It lasts until the next call. */
const char *tcgd_hook_why_origin(int key);
