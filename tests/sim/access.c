/* The kernels are compiled with the sanitizers' instrumentation, and these functions stand in for their libraries. */
#include "access.h"

#include "context.h"
#include "lanes.h"
#include "space.h"

/* The linker's bounds of this library, which holds the kernels' shared and constant variables. */
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_end") __attribute__((visibility("hidden")));

static CUcontext running;
static struct span own_stacks, own_argument;
/* The allocations that the kernel used last. */
static struct span recent[4];
static unsigned replaced;

void access_begin(CUcontext context, struct span stacks, struct span argument)
{
	running = context;
	own_stacks = stacks;
	own_argument = argument;
	for (size_t i = 0; i < LENGTH(recent); i++)
		recent[i] = (struct span){ 0 };
}

static inline bool within(struct span span, uintptr_t address, size_t size)
{
	return address - span.start < span.size && size <= span.size - (address - span.start);
}

static const char *objection(const struct region *region, uintptr_t address)
{
	if (!region)
		return space_contains(address) ? "which is freed or out of bounds"
					       : "which is not device or pinned memory";
	if (region_is_host(region) && region->device_address != region->start)
		return "which is a host address, not a device address";
	return region->portable || region->context == running ? NULL : "which belongs to another device";
}

static __attribute__((noinline)) void look_up(uintptr_t address, size_t size, const char *verb)
{
	const struct region *region = region_covering(address, size);
	const char *wrong = objection(region, address);
	if (wrong)
		lane_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s %zu bytes at %p, %s", verb, size, (void *)address, wrong);
	recent[replaced++ % LENGTH(recent)] = (struct span){ region->start, region->size };
}

static inline void check(uintptr_t address, size_t size, const char *verb)
{
	struct span library = { (uintptr_t)library_start, library_end - library_start };
	if (address - own_stacks.start < own_stacks.size || address - library.start < library.size ||
	    within(own_argument, address, size))
		return;
	for (size_t i = 0; i < LENGTH(recent); i++)
		if (within(recent[i], address, size))
			return;
	look_up(address, size, verb);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses these names. */

#define CHECKS(size)                                                                                                   \
	void __asan_load##size##_noabort(uintptr_t address)                                                            \
	{                                                                                                              \
		check(address, size, "reads");                                                                         \
	}                                                                                                              \
	void __asan_store##size##_noabort(uintptr_t address)                                                           \
	{                                                                                                              \
		check(address, size, "writes");                                                                        \
	}

CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)

void __asan_loadN_noabort(uintptr_t address, size_t size)
{
	check(address, size, "reads");
}

void __asan_storeN_noabort(uintptr_t address, size_t size)
{
	check(address, size, "writes");
}

/* There is no shadow memory to clear. */
void __asan_handle_no_return(void)
{
}

struct source_location {
	const char *file;
	uint32_t line, column;
};

void __ubsan_handle_type_mismatch_v1_abort(const struct source_location *where, void *address)
{
	lane_fault(CUDA_ERROR_MISALIGNED_ADDRESS, "%p is misaligned at %s:%u", address, where->file, where->line);
}

/* NOLINTEND(bugprone-reserved-identifier) */
