/* Launching kernels. */
#include "context.h"
#include "device.h"
#include "lanes.h"
#include "module.h"
#include "stream.h"

static CUresult check_limits(const struct launch *launch)
{
	const unsigned *grid = launch->grid, *block = launch->block;
	uint64_t threads = (uint64_t)block[0] * block[1] * block[2];
	REQUIRE(grid[0] && grid[1] && grid[2] && threads);
	REQUIRE(grid[0] <= MAX_GRID_X && grid[1] <= MAX_GRID_YZ && grid[2] <= MAX_GRID_YZ);
	REQUIRE(threads <= MAX_BLOCK_THREADS && block[2] <= MAX_BLOCK_Z);
	REQUIRE(launch->shared <= (unsigned)launch->function->max_dynamic_shared);
	if (!launch->function->native)
		return CUDA_SUCCESS;
	if (threads > NATIVE_BLOCK_THREADS)
		return refuse(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block exceeds the kernel's launch bounds");
	if (grid[1] > 1 || grid[2] > 1 || threads != block[0] || threads % WARP_SIZE)
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "kernels run only in one dimension, and in whole warps");
	return CUDA_SUCCESS;
}

CUresult work_launch(struct work *work, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
	TRY(handle_check(parameters->func, HANDLE_FUNCTION));
	struct launch launch = {
		.function = parameters->func,
		.grid = { parameters->gridDimX, parameters->gridDimY, parameters->gridDimZ },
		.block = { parameters->blockDimX, parameters->blockDimY, parameters->blockDimZ },
		.shared = parameters->sharedMemBytes,
	};
	TRY(check_limits(&launch));
	if (launch.function->native) {
		REQUIRE(parameters->kernelParams && parameters->kernelParams[0] && !parameters->extra);
		launch.argument = duplicate(parameters->kernelParams[0], launch.function->native->argument_size);
	}
	*work = (struct work){ CU_GRAPH_NODE_TYPE_KERNEL, launch.function->context, .launch = launch };
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
			unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
			void **extra)
{
	ENTER(NEEDS_CONTEXT);
	TRY(stream_resolve(&stream));
	TRY(handle_check(function, HANDLE_FUNCTION));
	if (function->context != stream->context)
		return refuse(CUDA_ERROR_INVALID_HANDLE, "the function and the stream belong to different contexts");
	struct work work;
	TRY(work_launch(&work, &(CUDA_KERNEL_NODE_PARAMS){ function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
							   shared, arguments, extra, NULL, NULL }));
	return stream_submit(stream, &work);
}

/* Launch attributes are ignored. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(config);
	return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
			      config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, arguments,
			      extra);
}
