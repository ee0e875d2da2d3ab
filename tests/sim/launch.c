/* Launching kernels. */
#include <string.h>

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

bool launch_set_attribute(struct launch *launch, CUlaunchAttributeID attribute, const CUlaunchAttributeValue *value)
{
	switch (attribute) {
	case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
		launch->cooperative = value->cooperative;
		return true;
	case CU_LAUNCH_ATTRIBUTE_PRIORITY:
		launch->priority = value->priority;
		return true;
	case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
		memcpy(launch->cluster, &value->clusterDim, sizeof(launch->cluster));
		return true;
	case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
		launch->device_updatable = value->deviceUpdatableKernelNode.deviceUpdatable;
		return true;
	default:
		return false;
	}
}

/* Attributes that are not simulated are taken as hints. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(config && (config->attrs || !config->numAttrs));
	CUstream stream = config->hStream;
	TRY(stream_resolve(&stream));
	TRY(handle_check(function, HANDLE_FUNCTION));
	if (function->context != stream->context)
		return refuse(CUDA_ERROR_INVALID_HANDLE, "the function and the stream belong to different contexts");
	struct work work;
	TRY(work_launch(&work,
			&(CUDA_KERNEL_NODE_PARAMS){ function, config->gridDimX, config->gridDimY, config->gridDimZ,
						    config->blockDimX, config->blockDimY, config->blockDimZ,
						    config->sharedMemBytes, arguments, extra, NULL, NULL }));
	work.launch.priority = stream->priority;
	for (unsigned i = 0; i < config->numAttrs; i++)
		launch_set_attribute(&work.launch, config->attrs[i].id, &config->attrs[i].value);
	return stream_submit(stream, &work);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
			unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
			void **extra)
{
	ENTER(NEEDS_CONTEXT);
	CUlaunchConfig config = { grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, NULL, 0 };
	return cuLaunchKernelEx(&config, function, arguments, extra);
}
