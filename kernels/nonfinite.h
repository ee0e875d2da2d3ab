/* The scan for NaN and Inf alone. */
#ifndef TCGD_KERNELS_NONFINITE_H
#define TCGD_KERNELS_NONFINITE_H

#include "kernels/partial.h"

/** Set `tally` from a view, of which it reads nothing if the dtype is exact. Call it inside tcgd_fpenv_enter(). */
void tcgd_nonfinite_scan(const struct tcgd_view *view, struct tcgd_tally *tally);

#endif
