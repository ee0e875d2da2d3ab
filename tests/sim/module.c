#include "module.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "capture.h"
#include "context.h"
#include "device.h"
#include "image.h"
#include "lanes.h"

struct CUmod_st {
	CUcontext context;
	struct list functions;
};

static CUfunction function_new(const char *name, CUcontext context)
{
	CUfunction function = handle_new(HANDLE_FUNCTION, sizeof(*function));
	*function = (struct CUfunc_st){ name, context, .max_dynamic_shared = MAX_SHARED, .runs.name = name };
	return function;
}

CUkernel kernel_new(const char *name)
{
	CUkernel kernel = handle_new(HANDLE_KERNEL, sizeof(*kernel));
	kernel->name = name;
	return kernel;
}

CUfunction kernel_function(CUkernel kernel, CUcontext context)
{
	CUfunction *function = &kernel->functions[context->device];
	if (!*function || (*function)->context != context) {
		*function = function_new(kernel->name, context);
		(*function)->kernel = kernel;
	}
	return *function;
}

static const struct native_kernel *find_native(const char *name)
{
	for (const struct native_kernel *native = native_kernels; native->name; native++)
		if (strcmp(native->name, name) == 0)
			return native;
	return NULL;
}

/* What runs is the native copy, so that must be the image's kernel. */
static CUresult check_entry(const struct entry *entry)
{
	const struct native_kernel *native = find_native(entry->name);
	if (!native && strncmp(entry->name, "tcgd_", strlen("tcgd_")) == 0)
		return refuse(CUDA_ERROR_INVALID_IMAGE, "%s has no row in native.cu", entry->name);
	if (native && native->argument_size != entry->parameter_size)
		return refuse(CUDA_ERROR_INVALID_IMAGE,
			      "%s takes %zu bytes of parameters in the image, and %zu on the host", entry->name,
			      entry->parameter_size, native->argument_size);
	return CUDA_SUCCESS;
}

/* Functions keep their entries' names for good, since counters and stale graphs refer to them. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(module && image);
	TRY(capture_check_unsafe());
	__attribute__((cleanup(list_clear))) struct list entries = { 0 };
	TRY(image_read(image, &entries));
	EACH(const struct entry *, entry, &entries)
		TRY(check_entry(entry));
	*module = handle_new(HANDLE_MODULE, sizeof(**module));
	(*module)->context = context_current();
	EACH(const struct entry *, entry, &entries) {
		CUfunction function = function_new(entry->name, context_current());
		function->native = find_native(entry->name);
		list_add(&(*module)->functions, function);
	}
	return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(path);
	struct stat status;
	FILE *file = stat(path, &status) ? NULL : fopen(path, "re");
	if (!file)
		return refuse(CUDA_ERROR_FILE_NOT_FOUND, "cannot open %s", path);
	char *image = allocate(status.st_size + 1);
	bool whole = fread(image, 1, status.st_size, file) == (size_t)status.st_size;
	fclose(file);
	CUresult result = whole ? cuModuleLoadData(module, image) : CUDA_ERROR_INVALID_IMAGE;
	free(image);
	return result;
}

/* With lazy loading, looking a function up loads it, so that too is unsafe during a capture. */
static CUresult check_module(CUmodule module)
{
	TRY(handle_check(module, HANDLE_MODULE));
	if (module->context != context_current())
		return refuse(CUDA_ERROR_INVALID_HANDLE, "the module belongs to another context, of device %d",
			      module->context->device);
	return capture_check_unsafe();
}

CUresult cuModuleUnload(CUmodule module)
{
	ENTER(NEEDS_CONTEXT);
	TRY(check_module(module));
	queue_drain(module->context);
	EACH(CUfunction, function, &module->functions)
		handle_retire(function);
	list_clear(&module->functions);
	handle_retire(module);
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule module, const char *name)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(found && name);
	TRY(check_module(module));
	EACH(CUfunction, function, &module->functions) {
		if (strcmp(function->name, name) == 0) {
			*found = function;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
	static const int fixed[CU_FUNC_ATTRIBUTE_MAX] = {
		[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
		[CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
		[CU_FUNC_ATTRIBUTE_PTX_VERSION] = DEVICE_MAJOR * 10 + DEVICE_MINOR,
		[CU_FUNC_ATTRIBUTE_BINARY_VERSION] = DEVICE_MAJOR * 10 + DEVICE_MINOR,
	};
	ENTER(NEEDS_CONTEXT);
	REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
	TRY(handle_check(function, HANDLE_FUNCTION));
	if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
		*value = function->max_dynamic_shared;
	else if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK && function->native)
		*value = NATIVE_BLOCK_THREADS;
	else
		*value = fixed[attribute];
	return CUDA_SUCCESS;
}

/* The other attributes are hints. */
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
	ENTER(NEEDS_CONTEXT);
	TRY(handle_check(function, HANDLE_FUNCTION));
	if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
		REQUIRE(value >= 0 && value <= MAX_SHARED_OPT_IN);
		function->max_dynamic_shared = value;
	}
	return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(preference <= CU_FUNC_CACHE_PREFER_EQUAL);
	return handle_check(function, HANDLE_FUNCTION);
}

CUresult cuFuncGetName(const char **name, CUfunction function)
{
	ENTER(NEEDS_INIT);
	REQUIRE(name);
	TRY(handle_check(function, HANDLE_FUNCTION));
	*name = function->name;
	return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char **name, CUkernel kernel)
{
	ENTER(NEEDS_INIT);
	REQUIRE(name);
	TRY(handle_check(kernel, HANDLE_KERNEL));
	*name = kernel->name;
	return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared)
{
	ENTER(NEEDS_CONTEXT);
	REQUIRE(blocks && threads > 0);
	TRY(handle_check(function, HANDLE_FUNCTION));
	*blocks = threads > MAX_BLOCK_THREADS || shared > MAX_SHARED_OPT_IN ? 0 : 2;
	return CUDA_SUCCESS;
}
