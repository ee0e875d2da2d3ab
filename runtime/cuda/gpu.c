#include "runtime/cuda/gpu.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "runtime/cuda/compile.h"
#include "runtime/cuda/describe.h"

/* As many as the probe kernel's launch bounds let a multiprocessor hold. */
#define BLOCKS_PER_PROCESSOR 3
#define LEAST_CAPABILITY 70

static struct tcgd_gpu *gpus[TCGD_MAX_DEVICES];
static struct tcgd_error *failures[TCGD_MAX_DEVICES];
static bool is_forked;

static struct tcgd_error *identify(struct tcgd_gpu *gpu)
{
	int device, major, minor, processors;
	struct tcgd_error *error;
	if ((error = tcgd_driver_load()) || (error = TCGD_CU(DeviceGet, &device, gpu->ordinal)) ||
	    (error = TCGD_CU(DeviceGetName, gpu->name, sizeof(gpu->name), device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &major, CU_ATTRIBUTE_MAJOR, device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &minor, CU_ATTRIBUTE_MINOR, device)) ||
	    (error = TCGD_CU(DeviceGetAttribute, &processors, CU_ATTRIBUTE_PROCESSORS, device)))
		return error;
	gpu->capability = 10 * major + minor;
	gpu->max_blocks = (unsigned)processors * BLOCKS_PER_PROCESSOR;
	if (gpu->capability < LEAST_CAPABILITY)
		return tcgd_error_new("its compute capability is %d.%d, and the kernels need 7.0", major, minor);
	return gpu->context ? NULL : TCGD_CU(DevicePrimaryCtxRetain, &gpu->context, device);
}

static struct tcgd_error *load_module(struct tcgd_gpu *gpu)
{
	TCGD_AUTO_FREE void *image = NULL;
	void *module;
	struct tcgd_error *error = tcgd_compile_kernels(gpu->capability, &image);
	if (!error && !(error = TCGD_CU(ModuleLoadData, &module, image)))
		gpu->module = module;
	return error;
}

/** After a failure, it goes on from where that was. */
static struct tcgd_error *load_kernels(struct tcgd_gpu *gpu)
{
	struct tcgd_error *error;
	TCGD_CONTEXT_GUARD(gpu);
	if ((!gpu->module && (error = load_module(gpu))) ||
	    (error = TCGD_CU(ModuleGetFunction, &gpu->probe_kernel, gpu->module, "tcgd_probe_kernel")) ||
	    (error = TCGD_CU(ModuleGetFunction, &gpu->replay_kernel, gpu->module, "tcgd_replay_kernel")) ||
	    (!gpu->stream && (error = TCGD_CU(StreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING))) ||
	    (!gpu->keep_state.size &&
	     (error = tcgd_block_device(gpu, sizeof(struct tcgd_keep_state), &gpu->keep_state))))
		return error;
	tcgd_graph_name_kernel(gpu->probe_kernel, "tcgd_probe_kernel");
	tcgd_graph_name_kernel(gpu->replay_kernel, "tcgd_replay_kernel");
	return tcgd_gpu_self_test(gpu);
}

struct tcgd_error *tcgd_gpu_get(int ordinal, struct tcgd_gpu **gpu)
{
	if ((*gpu = tcgd_gpu_find(ordinal)))
		return NULL;
	if (is_forked || ordinal < 0 || ordinal >= TCGD_MAX_DEVICES)
		return tcgd_error_new("this process cannot use CUDA device %d", ordinal);
	if (!failures[ordinal]) {
		/* One that fails is kept too: the device may still be writing to its memory. */
		static struct tcgd_gpu storage[TCGD_MAX_DEVICES];
		struct tcgd_gpu *opened = &storage[ordinal];
		opened->ordinal = ordinal;
		if (!(failures[ordinal] = identify(opened)) && !(failures[ordinal] = load_kernels(opened))) {
			*gpu = gpus[ordinal] = opened;
			return NULL;
		}
	}
	return tcgd_error_new("cannot probe CUDA device %d: %s", ordinal, tcgd_error_message(failures[ordinal]));
}

bool tcgd_gpu_forget_shortage(int ordinal)
{
	if (ordinal < 0 || ordinal >= TCGD_MAX_DEVICES || !failures[ordinal] ||
	    tcgd_error_number(failures[ordinal]) != ENOSPC)
		return false;
	tcgd_error_free(failures[ordinal]);
	failures[ordinal] = NULL;
	return true;
}

struct tcgd_gpu *tcgd_gpu_find(int ordinal)
{
	return ordinal >= 0 && ordinal < TCGD_MAX_DEVICES ? gpus[ordinal] : NULL;
}

void tcgd_gpus_after_fork(void)
{
	is_forked |= tcgd_cu.Init != NULL;
	memset(gpus, 0, sizeof(gpus));
}

static struct tcgd_stream_scratch *find_scratch(struct tcgd_stream_scratches *scratches, void *stream)
{
	unsigned long thread = (uintptr_t)stream == CU_STREAM_PER_THREAD ? pthread_self() : 0;
	for (size_t i = 0; i < scratches->count; i++)
		if (scratches->items[i].stream == stream && scratches->items[i].thread == thread)
			return &scratches->items[i];
	struct tcgd_stream_scratch *entry = tcgd_array_extend(&scratches->items, scratches->count, sizeof(*entry));
	if (entry) {
		*entry = (struct tcgd_stream_scratch){ .stream = stream, .thread = thread };
		scratches->count++;
	}
	return entry;
}

struct tcgd_error *tcgd_kernel_call_prepare(struct tcgd_kernel_call *call, struct tcgd_stream_scratches *scratches,
					    struct tcgd_block *outgrown)
{
	struct tcgd_gpu *gpu = call->gpu;
	int64_t tiles = tcgd_tile_count(call->arguments.view.dtype, tcgd_view_numel(&call->arguments.view));
	call->blocks = tiles < 1 ? 1 : tiles < gpu->max_blocks ? (unsigned)tiles : gpu->max_blocks;
	if (call->blocks == 1)
		return NULL;
	struct tcgd_stream_scratch *entry = find_scratch(scratches, call->stream);
	size_t size = sizeof(struct tcgd_scratch) + call->blocks * sizeof(struct tcgd_block_result);
	if (!entry)
		return tcgd_error_memory();
	if (entry->scratch.size < size) {
		struct tcgd_block larger;
		struct tcgd_error *error = tcgd_block_device(gpu, size, &larger);
		if (error)
			return error;
		*outgrown = entry->scratch;
		entry->scratch = larger;
	}
	call->arguments.scratch = (void *)entry->scratch.device;
	return NULL;
}

struct tcgd_error *tcgd_kernel_call_make(struct tcgd_kernel_call *call)
{
	TCGD_CONTEXT_GUARD(call->gpu);
	return TCGD_CU(LaunchKernel, call->gpu->probe_kernel, call->blocks, 1, 1, TCGD_DEVICE_THREADS, 1, 1, 0,
		       call->stream, (void *[]){ &call->arguments }, NULL);
}
