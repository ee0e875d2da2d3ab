/* What the devices say about themselves. */
#include "device.h"

#include <stdio.h>
#include <string.h>

#include "call.h"
#include "context.h"
#include "settings.h"

#define ATTRIBUTE(name) [CU_DEVICE_ATTRIBUTE_##name]

/* The others are zero. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
	ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR) = DEVICE_MAJOR,
	ATTRIBUTE(COMPUTE_CAPABILITY_MINOR) = DEVICE_MINOR,
	ATTRIBUTE(MULTIPROCESSOR_COUNT) = 2,
	ATTRIBUTE(WARP_SIZE) = WARP_SIZE,
	ATTRIBUTE(MAX_THREADS_PER_BLOCK) = MAX_BLOCK_THREADS,
	ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR) = 2048,
	ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR) = 32,
	ATTRIBUTE(MAX_BLOCK_DIM_X) = MAX_BLOCK_THREADS,
	ATTRIBUTE(MAX_BLOCK_DIM_Y) = MAX_BLOCK_THREADS,
	ATTRIBUTE(MAX_BLOCK_DIM_Z) = MAX_BLOCK_Z,
	ATTRIBUTE(MAX_GRID_DIM_X) = MAX_GRID_X,
	ATTRIBUTE(MAX_GRID_DIM_Y) = MAX_GRID_YZ,
	ATTRIBUTE(MAX_GRID_DIM_Z) = MAX_GRID_YZ,
	ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK) = MAX_SHARED,
	ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = MAX_SHARED_OPT_IN,
	ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = 228 * 1024,
	ATTRIBUTE(MAX_REGISTERS_PER_BLOCK) = 65536,
	ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
	ATTRIBUTE(TOTAL_CONSTANT_MEMORY) = 65536,
	ATTRIBUTE(L2_CACHE_SIZE) = 1 << 20,
	ATTRIBUTE(CLOCK_RATE) = 1000000,
	ATTRIBUTE(MEMORY_CLOCK_RATE) = 1000000,
	ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH) = 256,
	ATTRIBUTE(CONCURRENT_KERNELS) = 1,
	ATTRIBUTE(UNIFIED_ADDRESSING) = 1,
	ATTRIBUTE(CAN_MAP_HOST_MEMORY) = 1,
	ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED) = 1,
	ATTRIBUTE(HOST_REGISTER_SUPPORTED) = 1,
	ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
};

CUresult cuDriverGetVersion(int *version)
{
	ENTER(NEEDS_NOTHING);
	REQUIRE(version);
	*version = settings.driver;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *devices)
{
	ENTER(NEEDS_INIT);
	REQUIRE(devices);
	*devices = settings.devices;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(NEEDS_INIT);
	REQUIRE(device);
	TRY(device_check(ordinal));
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	ENTER(NEEDS_INIT);
	REQUIRE(name && size > 0);
	TRY(device_check(device));
	snprintf(name, size, "tcgd simulated GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	ENTER(NEEDS_INIT);
	REQUIRE(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
	TRY(device_check(device));
	*value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? device + 1 : attributes[attribute];
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
	ENTER(NEEDS_INIT);
	REQUIRE(bytes);
	TRY(device_check(device));
	*bytes = settings.memory;
	return CUDA_SUCCESS;
}
