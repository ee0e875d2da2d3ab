/* The CUDA driver, loaded at run time. Its few types are declared here, so that building needs no toolkit. */
#pragma once

#include "runtime/base/error.h"

/* Functions are requested with their signatures of this version, which CUDA 13 provides too. */
#define TCGD_CUDA_VERSION 12000

enum {
	CU_OUT_OF_MEMORY = 2,
	CU_NOT_READY = 600,
	CU_CAPTURE_ACTIVE = 1,
	CU_CAPTURE_RELAXED = 2,
	CU_STREAM_NON_BLOCKING = 1,
	CU_STREAM_PER_THREAD = 2,
	CU_HOST_PORTABLE_MAPPED = 3,
	CU_ATTRIBUTE_PROCESSORS = 16,
	CU_ATTRIBUTE_MAJOR = 75,
	CU_ATTRIBUTE_MINOR = 76,
	CU_OBJECT_NO_DESTRUCTOR_SYNC = 1,
	CU_OBJECT_MOVE = 1
};

/* Handles and device addresses are `void *`. */
// clang-format off
#define TCGD_DRIVER_FUNCTIONS(X) \
	X(Init, unsigned) \
	X(DriverGetVersion, int *) \
	X(GetErrorName, int, const char **) \
	X(DeviceGetCount, int *) \
	X(DeviceGet, int *, int) \
	X(DeviceGetName, char *, int, int) \
	X(DeviceGetAttribute, int *, int, int) \
	X(DevicePrimaryCtxRetain, void **, int) \
	X(CtxGetCurrent, void **) \
	X(CtxPushCurrent, void *) \
	X(CtxPopCurrent, void **) \
	X(ThreadExchangeStreamCaptureMode, int *) \
	X(ModuleLoadData, void **, const void *) \
	X(ModuleGetFunction, void **, void *, const char *) \
	X(MemAlloc, void **, size_t) \
	X(MemHostAlloc, void **, size_t, unsigned) \
	X(MemHostGetDevicePointer, void **, void *, unsigned) \
	X(MemsetD8Async, void *, unsigned char, size_t, void *) \
	X(MemcpyHtoDAsync, void *, const void *, size_t, void *) \
	X(StreamCreate, void **, unsigned) \
	X(StreamQuery, void *) \
	X(StreamSynchronize, void *) \
	X(StreamGetCaptureInfo, void *, int *, uint64_t *, void **, void ***, size_t *) \
	X(LaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
	X(UserObjectCreate, void **, void *, void (*)(void *), unsigned, unsigned) \
	X(UserObjectRelease, void *, unsigned) \
	X(GraphRetainUserObject, void *, void *, unsigned, unsigned)
// clang-format on

struct tcgd_driver {
#define TCGD_DECLARE(name, ...) int (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses): it is a declarator
	TCGD_DRIVER_FUNCTIONS(TCGD_DECLARE)
#undef TCGD_DECLARE
};

/** Valid once tcgd_driver_load() has succeeded. */
extern struct tcgd_driver tcgd_cu;

/** Thread-safe and idempotent. */
struct tcgd_error *tcgd_driver_load(void);
/** Another function of a loaded driver, in the form that it had in `version`; or NULL. */
void *tcgd_driver_find(const char *name, int version);
/** NULL for success, else an error that names the function and the CUresult. Lack of memory has the number ENOSPC. */
struct tcgd_error *tcgd_driver_check(int result, const char *function);

/** Call a function of the driver, and give NULL or its error. */
#define TCGD_CU(name, ...) tcgd_driver_check(tcgd_cu.name(__VA_ARGS__), "cu" #name)
