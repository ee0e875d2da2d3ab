/* The simulated device's limits. */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

enum {
	DEVICE_MAJOR = 9,
	DEVICE_MINOR = 0,
	WARP_SIZE = 32,
	MAX_BLOCK_THREADS = 1024,
	MAX_BLOCK_Z = 64,
	MAX_GRID_X = 0x7fffffff,
	MAX_GRID_YZ = 65535,
	MAX_SHARED = 48 * 1024,
	MAX_SHARED_OPT_IN = 227 * 1024,
	GREATEST_PRIORITY = -5,
};

#endif
