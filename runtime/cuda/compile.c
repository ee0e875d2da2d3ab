#include "runtime/cuda/compile.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/text.h"
#include "runtime/cuda/cache.h"

#define MAX_FILES 32
#define MAX_CAPABILITIES 128

// clang-format off
#define NVRTC_FUNCTIONS(X) \
	X(Version, int *, int *) \
	X(GetNumSupportedArchs, int *) \
	X(GetSupportedArchs, int *) \
	X(CreateProgram, void **, const char *, const char *, int, const char **, const char **) \
	X(DestroyProgram, void **) \
	X(CompileProgram, void *, int, const char **) \
	X(GetProgramLogSize, void *, size_t *) \
	X(GetProgramLog, void *, char *) \
	X(GetCUBINSize, void *, size_t *) \
	X(GetCUBIN, void *, char *) \
	X(GetPTXSize, void *, size_t *) \
	X(GetPTX, void *, char *)
// clang-format on

static struct {
	struct tcgd_compiler found;
#define DECLARE(name, ...) int (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses): it is a declarator
	NVRTC_FUNCTIONS(DECLARE)
} nvrtc;

struct loaded {
	const char *prefix;
	char path[PATH_MAX];
};

static int match_loaded(struct dl_phdr_info *info, size_t size, void *context)
{
	struct loaded *loaded = context;
	const char *name = strrchr(info->dlpi_name, '/');
	(void)size;
	return name && strncmp(name + 1, loaded->prefix, strlen(loaded->prefix)) == 0 &&
	       tcgd_text_copy(loaded->path, sizeof(loaded->path), info->dlpi_name);
}

/** Load the first library that a glob under a folder matches. */
static void *open_under(const char *folder, size_t length, const char *pattern)
{
	char path[2 * PATH_MAX], *end = path;
	for (size_t i = 0; i < length && i < PATH_MAX - 64; *end++ = folder[i++])
		if (strchr("*?[\\", folder[i]))
			*end++ = '\\';
	snprintf(end, sizeof(path) - (size_t)(end - path), "/%s", pattern);
	glob_t matches;
	void *library = glob(path, 0, NULL, &matches) ? NULL : dlopen(matches.gl_pathv[0], RTLD_NOW);
	globfree(&matches);
	return library;
}

static void *open_library(const char *folder)
{
	static const char *const names[] = { "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so" };
	struct loaded own = { .prefix = "libnvrtc.so" }, runtime = { .prefix = "libcudart.so" };
	const char *chosen = getenv("TCGD_NVRTC");
	if (chosen)
		return dlopen(chosen, RTLD_NOW);
	void *library = dl_iterate_phdr(match_loaded, &own) ? dlopen(own.path, RTLD_NOW) : NULL;
	if (!library && dl_iterate_phdr(match_loaded, &runtime)) {
		size_t length = (size_t)(strrchr(runtime.path, '/') - runtime.path);
		library = open_under(runtime.path, length, "libnvrtc.so.*");
		library = library ? library : open_under(runtime.path, length, "../../cuda_nvrtc/lib/libnvrtc.so.*");
	}
	if (!library && folder)
		library = open_under(folder, strlen(folder), "*/lib/libnvrtc.so.*");
	for (size_t i = 0; !library && i < TCGD_LENGTH(names); i++)
		library = dlopen(names[i], RTLD_NOW);
	return library;
}

static struct tcgd_error *load(const char *folder)
{
	void *library = open_library(folder);
	if (!library)
		return tcgd_error_new("cannot load NVRTC (%s): set TCGD_NVRTC to the path of libnvrtc.so", dlerror());
#define RESOLVE(name, ...)                                                                                             \
	if (!(nvrtc.name = dlsym(library, "nvrtc" #name)))                                                             \
		return tcgd_error_new("NVRTC has no nvrtc" #name ": it takes version 12 or later");
	NVRTC_FUNCTIONS(RESOLVE)
	Dl_info info;
	nvrtc.Version(&nvrtc.found.major, &nvrtc.found.minor);
	nvrtc.found.path = dladdr(nvrtc.Version, &info) ? info.dli_fname : "libnvrtc";
	/* NVRTC looks for this part of itself on the library path, where a wheel's folder is not. */
	const char *slash = strrchr(nvrtc.found.path, '/');
	if (slash)
		open_under(nvrtc.found.path, (size_t)(slash - nvrtc.found.path), "libnvrtc-builtins.so.*");
	return NULL;
}

struct tcgd_error *tcgd_compiler_find(const char *folder, struct tcgd_compiler *compiler)
{
	struct tcgd_error *error = nvrtc.found.path ? NULL : load(folder);
	*compiler = nvrtc.found;
	return error;
}

/** The latest capability that NVRTC knows and a device of this one can run, or 0. */
static int nearest_capability(int capability)
{
	int count = 0, known[MAX_CAPABILITIES], nearest = 0;
	if (nvrtc.GetNumSupportedArchs(&count) || count > MAX_CAPABILITIES || nvrtc.GetSupportedArchs(known))
		return 0;
	for (int i = 0; i < count; i++) {
		/* Code for these embedded chips runs on no other. */
		bool is_special = known[i] == 72 || known[i] == 87 || known[i] == 101;
		if (known[i] == capability || (!is_special && known[i] < capability && known[i] > nearest))
			nearest = known[i];
	}
	return nearest;
}

static struct tcgd_error *explain(void *program, int result)
{
	size_t size = 0;
	nvrtc.GetProgramLogSize(program, &size);
	TCGD_AUTO_FREE char *log = calloc(size + 1, 1);
	if (log)
		nvrtc.GetProgramLog(program, log);
	return tcgd_error_new("NVRTC %d.%d cannot compile the kernels (%d): %.600s", nvrtc.found.major,
			      nvrtc.found.minor, result, log ? log : "");
}

static struct tcgd_error *compile(const char *target, bool native, void **image, size_t *size)
{
	const char *names[MAX_FILES], *texts[MAX_FILES], *options[] = { target, "--std=c++17" };
	int count = 0;
	for (; count < MAX_FILES && tcgd_kernel_source[count].name; count++) {
		names[count] = tcgd_kernel_source[count].name;
		texts[count] = (const char *)tcgd_kernel_source[count].text;
	}
	void *program = NULL;
	if (!count || nvrtc.CreateProgram(&program, texts[0], names[0], count - 1, texts + 1, names + 1))
		return tcgd_error_new("NVRTC cannot take the kernels' source");
	int result = nvrtc.CompileProgram(program, TCGD_LENGTH(options), options);
	result = result ? result : (native ? nvrtc.GetCUBINSize : nvrtc.GetPTXSize)(program, size);
	struct tcgd_error *error = result ? explain(program, result) : NULL;
	if (!error && (!(*image = malloc(*size)) || (native ? nvrtc.GetCUBIN : nvrtc.GetPTX)(program, *image)))
		error = tcgd_error_memory();
	nvrtc.DestroyProgram(&program);
	return error;
}

struct tcgd_error *tcgd_compile_kernels(int capability, void **image)
{
	struct tcgd_compiler compiler;
	struct tcgd_error *error = tcgd_compiler_find(NULL, &compiler);
	if (error)
		return error;
	int nearest = nearest_capability(capability);
	if (!nearest)
		return tcgd_error_new("NVRTC %d.%d cannot compile for compute capability %d.%d", compiler.major,
				      compiler.minor, capability / 10, capability % 10);
	bool native = nearest / 10 == capability / 10;
	uint64_t hash = 0;
	for (const struct tcgd_source_file *file = tcgd_kernel_source; file->name; file++)
		hash = XXH3_64bits_withSeed(file->text, strlen((const char *)file->text), hash);
	char target[64], key[128];
	snprintf(target, sizeof(target), "--gpu-architecture=%s_%d", native ? "sm" : "compute", nearest);
	snprintf(key, sizeof(key), "kernels-%016jx-nvrtc%d.%d-%s", (uintmax_t)hash, compiler.major, compiler.minor,
		 strchr(target, '=') + 1);
	size_t size = 0;
	if (!(*image = tcgd_cache_get(key)) && !(error = compile(target, native, image, &size)))
		tcgd_cache_put(key, *image, size);
	return error;
}
