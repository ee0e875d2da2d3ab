/* The threads that help with large tensors. They never exit, so the code must stay mapped (link with -z nodelete). */
#ifndef TCGD_KERNELS_WORKERS_H
#define TCGD_KERNELS_WORKERS_H

#define TCGD_MAX_THREADS 64

/** What tcgd_kernels_set_threads() allows, from 1 to TCGD_MAX_THREADS. */
int tcgd_workers_limit(void);

/**
 * Call `work` in this thread, and in up to `helpers` others if they wake before that call returns; then wait for those
 * that began. So `work` must take its tasks from a shared queue until none is left. No helper comes if they are busy
 * with another caller or cannot be started. It may change errno.
 */
void tcgd_workers_run(void (*work)(void *), void *context, int helpers);

#endif
