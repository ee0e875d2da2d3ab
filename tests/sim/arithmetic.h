/* What aten/ needs of the simulator. README.md describes dry runs. */
#ifndef SIM_ARITHMETIC_H
#define SIM_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One call of an ATen operation, with its addresses and host values frozen. Its functions may not call CUDA. */
struct computation {
	const char *name;
	/* Gives NULL, or why it failed. */
	const char *(*run)(struct computation *computation);
	void (*destroy)(struct computation *computation);
	/* The device memory that it touches. */
	const struct extent {
		const void *start;
		size_t size;
	} * extents;
	size_t extent_count;
	/* The simulator's own. */
	unsigned references;
};

enum dry_run {
	DRY_RUN_IDLE,
	DRY_RUN_LAUNCHED,
	/* It tried to read device memory, and that copy failed. */
	DRY_RUN_NEEDS_VALUES,
};

/* Until the end, this thread's copies and memsets through the runtime API do nothing, like its kernels. */
void tcgd_sim_begin_dry_run(void);
enum dry_run tcgd_sim_dry_run_state(void);
/* The last launch takes the computation over, and runs it. It may be NULL. Gives a CUresult. */
int tcgd_sim_end_dry_run(struct computation *computation);
bool tcgd_sim_uses_host_generator(void);

#ifdef __cplusplus
}
#endif

#endif
