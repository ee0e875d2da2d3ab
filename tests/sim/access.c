/* The kernels are compiled with the sanitizers' instrumentation, and these functions stand in for their libraries. */
#include "access.h"

#include "context.h"
#include "lanes.h"
#include "ordering.h"
#include "space.h"

/* The linker's bounds of this library, which holds the kernels' shared and constant variables. */
extern const char library_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] __asm__("_end") __attribute__((visibility("hidden")));

static CUcontext running;
static struct span own_stacks, own_argument;
/* The allocations that the kernel used last. */
static struct allocation {
	struct span span;
	bool on_host;
} recent[4];
static unsigned replaced;

void access_begin(CUcontext context, struct span stacks, struct span argument)
{
	running = context;
	own_stacks = stacks;
	own_argument = argument;
	for (size_t i = 0; i < LENGTH(recent); i++)
		recent[i] = (struct allocation){ 0 };
}

static inline bool within(struct span span, uintptr_t address, size_t size)
{
	return address - span.start < span.size && size <= span.size - (address - span.start);
}

static inline bool is_own(uintptr_t address)
{
	return address - own_stacks.start < own_stacks.size ||
	       address - (uintptr_t)library_start < (size_t)(library_end - library_start);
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

static const struct allocation *look_up(uintptr_t address, size_t size, const char *verb)
{
	for (size_t i = 0; i < LENGTH(recent); i++)
		if (within(recent[i].span, address, size))
			return &recent[i];
	const struct region *region = region_covering(address, size);
	const char *wrong = objection(region, address);
	if (wrong)
		lane_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s %zu bytes at %p, %s", verb, size, (void *)address, wrong);
	struct allocation *found = &recent[replaced++ % LENGTH(recent)];
	*found = (struct allocation){ { region->start, region->size },
				      region_is_host(region) || region->kind == REGION_ALIAS };
	return found;
}

static void check_load(uintptr_t address, size_t size)
{
	if (within(own_argument, address, size))
		return;
	look_up(address, size, "reads");
	if (ordering_is_unpublished(address, size))
		lane_fault(CUDA_ERROR_LAUNCH_FAILED, "reads %p, which another block wrote without a fence",
			   (void *)address);
}

static void check_store(uintptr_t address, size_t size)
{
	ordering_store(address, size, look_up(address, size, "writes")->on_host);
}

void lane_atomic(const void *address, size_t size)
{
	if (is_own((uintptr_t)address))
		return;
	if (look_up((uintptr_t)address, size, "updates")->on_host)
		lane_fault(CUDA_ERROR_NOT_SUPPORTED, "this device has no atomics on host memory, as at %p", address);
	ordering_atomic();
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses these names. */

#define CHECKS(size)                                                                                                   \
	void __asan_load##size##_noabort(uintptr_t address)                                                            \
	{                                                                                                              \
		if (!is_own(address))                                                                                  \
			check_load(address, size);                                                                     \
	}                                                                                                              \
	void __asan_store##size##_noabort(uintptr_t address)                                                           \
	{                                                                                                              \
		if (!is_own(address))                                                                                  \
			check_store(address, size);                                                                    \
	}

CHECKS(1)
CHECKS(2)
CHECKS(4)
CHECKS(8)
CHECKS(16)

void __asan_loadN_noabort(uintptr_t address, size_t size)
{
	if (!is_own(address))
		check_load(address, size);
}

void __asan_storeN_noabort(uintptr_t address, size_t size)
{
	if (!is_own(address))
		check_store(address, size);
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
