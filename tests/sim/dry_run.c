#include "dry_run.h"

#include "arithmetic.h"
#include "call.h"
#include "settings.h"
#include "space.h"
#include "stream.h"

static _Thread_local struct {
	bool active, needs_values;
	/* The latest work is held back, since it may turn out to be the last. */
	CUstream stream;
	struct work held;
} dry;

/* tcgd's own work, from a hook of the allocator's, goes through the driver API and takes effect. */
bool dry_run_covers(const struct work *work)
{
	if (!dry.active)
		return false;
	if (work->type == CU_GRAPH_NODE_TYPE_KERNEL)
		return work_is_inert(work);
	return call_is_runtime() &&
	       (work->type == CU_GRAPH_NODE_TYPE_MEMCPY || work->type == CU_GRAPH_NODE_TYPE_MEMSET);
}

static CUresult submit_held(void)
{
	CUstream stream = dry.stream;
	dry.stream = NULL;
	return stream ? stream_place(stream, &dry.held) : CUDA_SUCCESS;
}

CUresult dry_run_submit(CUstream stream, struct work *work)
{
	CUresult result = submit_held();
	if (!result && work->type == CU_GRAPH_NODE_TYPE_MEMCPY && !space_contains(work->copy.to) && !stream->capture) {
		dry.needs_values = true;
		/* The one error that the runtime does not keep for cudaGetLastError. */
		result = CUDA_ERROR_NOT_READY;
	}
	if (result) {
		work_release(work);
		return result;
	}
	dry.stream = stream;
	dry.held = *work;
	dry.held.dry = true;
	return CUDA_SUCCESS;
}

void tcgd_sim_begin_dry_run(void)
{
	dry.active = true;
	dry.needs_values = false;
}

enum dry_run tcgd_sim_dry_run_state(void)
{
	return dry.needs_values ? DRY_RUN_NEEDS_VALUES : dry.stream ? DRY_RUN_LAUNCHED : DRY_RUN_IDLE;
}

int tcgd_sim_end_dry_run(struct computation *computation)
{
	dry.active = false;
	if (!dry.stream)
		return CUDA_SUCCESS;
	static struct counter call = { .name = "dry runs" };
	__attribute__((cleanup(call_leave))) const CUresult entered = call_enter(&call, NEEDS_NOTHING, true);
	if (computation)
		computation->references = 1;
	dry.held.computation = computation;
	return (int)(entered ? entered : submit_held());
}

bool tcgd_sim_uses_host_generator(void)
{
	return settings.host_generator;
}
