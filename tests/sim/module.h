/* Modules and their functions. */
#ifndef SIM_MODULE_H
#define SIM_MODULE_H

#include "base.h"
#include "call.h"
#include "settings.h"

struct CUfunc_st {
	const char *name;
	CUcontext context;
	/* NULL if it does nothing. */
	const struct native_kernel *native;
	/* NULL if it came from a module. */
	CUkernel kernel;
	int max_dynamic_shared;
	struct counter runs;
};

/* A kernel of the runtime API or cuBLAS. It does nothing, and has a function in each context. */
struct CUkern_st {
	const char *name;
	CUfunction functions[MAX_DEVICES];
};

/* The name must outlast it. */
CUkernel kernel_new(const char *name);
CUfunction kernel_function(CUkernel kernel, CUcontext context);

#endif
