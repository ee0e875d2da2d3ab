/* Compiling the kernels with NVRTC, which every CUDA build of PyTorch brings, and keeping the result. */
#pragma once

#include "runtime/base/error.h"

/** A file of the kernels' source. The list ends with a null name, and the first file includes the others. */
struct tcgd_source_file {
	const char *name;
	const unsigned char *text;
};

extern const struct tcgd_source_file tcgd_kernel_source[];

struct tcgd_compiler {
	const char *path;
	int major, minor;
};

/**
 * Load NVRTC, once: $TCGD_NVRTC, one that the process has loaded, one beside its CUDA runtime or under `folder`, or the
 * system's.
 * @param folder The `nvidia` folder of a Python environment, or NULL.
 */
struct tcgd_error *tcgd_compiler_find(const char *folder, struct tcgd_compiler *compiler);
/** Machine code for a compute capability such as 90 or, if NVRTC is older than that, PTX. The caller frees it. */
struct tcgd_error *tcgd_compile_kernels(int capability, void **image);
