/* Dry runs: PyTorch's CUDA code makes its launches to no effect, and the last one carries the computation. */
#ifndef SIM_DRY_RUN_H
#define SIM_DRY_RUN_H

#include "work.h"

/* Whether the work is part of this thread's dry run. */
bool dry_run_covers(const struct work *work);
/* As stream_submit, for such work. */
CUresult dry_run_submit(CUstream stream, struct work *work);

#endif
