#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

struct tcgd_driver tcgd_cu;

static int (*get_address)(const char *, void **, int, uint64_t, int *);
static struct tcgd_error *failure;

void *tcgd_driver_find(const char *name, int version)
{
	void *function = NULL;
	return get_address(name, &function, version, 0, NULL) ? NULL : function;
}

struct tcgd_error *tcgd_driver_check(int result, const char *function)
{
	if (!result)
		return NULL;
	const char *name = NULL;
	if (tcgd_cu.GetErrorName(result, &name) || !name)
		name = "an unknown CUresult";
	return tcgd_error_numbered(tcgd_error_new("%s gave %s (%d)", function, name, result),
				   result == CU_OUT_OF_MEMORY ? ENOSPC : 0);
}

static struct tcgd_error *load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	if (!library)
		return tcgd_error_new("cannot load the CUDA driver: %s", dlerror());
	/* A bare name from dlsym() would give the function's oldest signature. */
	if (!(get_address = dlsym(library, "cuGetProcAddress_v2")))
		return tcgd_error_new("the driver is older than CUDA 12");
#define TCGD_RESOLVE(name, ...)                                                                                        \
	if (!(tcgd_cu.name = tcgd_driver_find("cu" #name, TCGD_CUDA_VERSION)))                                         \
		return tcgd_error_new("the CUDA driver has no cu" #name);
	TCGD_DRIVER_FUNCTIONS(TCGD_RESOLVE)
	return TCGD_CU(Init, 0);
}

static void load_once(void)
{
	failure = load();
}

struct tcgd_error *tcgd_driver_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load_once);
	return failure ? tcgd_error_new("%s", tcgd_error_message(failure)) : NULL;
}
