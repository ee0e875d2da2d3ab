/* How much more than its own size a file may come to. docs/limits.md lists these. */
#pragma once

#include "runtime/base/error.h"

/** Deflate can reach 1,032. Snapshots, which repeat their stacks, stay well under this. */
#define GROWTH_RATIO 256

/* What is allowed on top of the ratio. */
#define GROWTH_PARSED ((uint64_t)64 << 20)   /* a pickle or JSON, which takes several times its size to parse */
#define GROWTH_VALUES ((uint64_t)4 << 30)    /* an archive's tensors, which may be all zeros */
#define GROWTH_REPEATED ((uint64_t)64 << 30) /* tensors that are expanded, or that share their values */

/** Fail if `stored` bytes have become more than the ratio and an allowance permit. `verb` is as in "it inflates". */
struct tcgd_error *growth_check(uint64_t stored, uint64_t grown, uint64_t allowance, const char *verb);
