/*
 * One warp runs as far as it can, until all its lanes are at a block's barrier, before the next one starts. That is the
 * order most likely to expose a missing barrier. Blocks, warps and lanes each go in a shuffled order.
 */
#include "lanes.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "access.h"
#include "base.h"
#include "call.h"
#include "device.h"
#include "fiber.h"
#include "ordering.h"

#define STACK_SIZE ((size_t)128 << 10)
#define MAX_WARPS (NATIVE_BLOCK_THREADS / WARP_SIZE)
#define SHARED_POISON 0xcb

/* Where a lane waits: a barrier's line (positive), a kind of warp operation (negative), or the kernel's end. */
#define AT_EXIT 0

struct lane_index threadIdx, blockIdx, blockDim, gridDim;

/* The linker's bounds of the section that holds every __shared__ variable. */
extern char shared_start[] __asm__("__start_sim_shared"), shared_end[] __asm__("__stop_sim_shared");

static char *stacks;

static struct {
	const struct native_kernel *kernel;
	const void *argument;
	CUresult fault;
	struct fiber scheduler, fibers[NATIVE_BLOCK_THREADS];
	/* The running warp: its first thread, the order of its lanes, how many have had their turn, and where they
	 * wait. */
	unsigned first_thread;
	uint32_t lane_order[WARP_SIZE];
	unsigned turn;
	int place;
	/* A lane may offer its next value before the others have read the last, so two sets take turns. */
	uint64_t values[2][WARP_SIZE];
	unsigned round;
	int votes, last_votes;
} run;

void lane_fault(int code, const char *format, ...)
{
	char reason[256];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	run.fault = refuse(code, "%s, block %u, thread %u: %s", run.kernel->name, blockIdx.x, threadIdx.x, reason);
	fiber_switch(&run.fibers[threadIdx.x], &run.scheduler);
	__builtin_unreachable();
}

static const char *describe(int place, char text[static 32])
{
	snprintf(text, 32, "the barrier of line %d", place);
	return place > 0 ? text : place == AT_EXIT ? "the kernel's end" : "a warp operation";
}

static _Noreturn void diverge(int place, int other)
{
	char one[32], another[32];
	lane_fault(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: it is at %s, and others are elsewhere, at %s",
		   describe(place, one), describe(other, another));
}

/* Where the block's earlier warps wait, once there are any. */
static int block_place;
static bool block_has_place;

/* Hand over to the warp's next lane. After the last, a warp operation is complete, and anything else ends the turn. */
static inline void wait_at(int place)
{
	if (run.turn && place != run.place)
		diverge(place, run.place);
	if (place >= 0 && block_has_place && place != block_place)
		diverge(place, block_place);
	run.place = place;
	struct fiber *self = &run.fibers[threadIdx.x];
	if (++run.turn == WARP_SIZE) {
		run.turn = 0;
		if (place >= 0) {
			fiber_switch(self, &run.scheduler);
			return;
		}
		run.round++;
	}
	threadIdx.x = run.first_thread + run.lane_order[run.turn];
	fiber_switch(self, &run.fibers[threadIdx.x]);
}

int lane_barrier(int line, int vote)
{
	run.votes += vote != 0;
	wait_at(line);
	return run.last_votes;
}

const uint64_t *lane_exchange(int kind, unsigned mask, uint64_t value)
{
	if (mask != UINT32_MAX)
		lane_fault(CUDA_ERROR_NOT_SUPPORTED, "warp operations are simulated only with the full mask");
	uint64_t *values = run.values[run.round % 2];
	values[threadIdx.x % WARP_SIZE] = value;
	wait_at(-kind);
	return values;
}

/* A fiber that has reached the kernel's end goes on with the next block. */
static void lane_main(void)
{
	for (;;) {
		run.kernel->run(run.argument);
		wait_at(AT_EXIT);
	}
}

static void run_block(void)
{
	memset(shared_start, SHARED_POISON, shared_end - shared_start);
	unsigned warps = blockDim.x / WARP_SIZE;
	do {
		uint32_t warp_order[MAX_WARPS];
		random_order(warp_order, warps);
		random_order(run.lane_order, WARP_SIZE);
		run.last_votes = run.votes;
		run.votes = 0;
		block_has_place = false;
		ordering_barrier();
		for (unsigned i = 0; i < warps && !run.fault; i++) {
			run.first_thread = warp_order[i] * WARP_SIZE;
			threadIdx.x = run.first_thread + run.lane_order[0];
			fiber_switch(&run.scheduler, &run.fibers[threadIdx.x]);
			block_place = run.place;
			block_has_place = true;
		}
	} while (block_place != AT_EXIT && !run.fault);
	if (ordering_end_block() > 1 && run.kernel->polled && !run.fault)
		run.fault =
			refuse(CUDA_ERROR_LAUNCH_FAILED, "%s, block %u: its stores to host memory lack a system fence",
			       run.kernel->name, blockIdx.x);
}

static void start_fibers(unsigned threads)
{
	if (!stacks) {
		stacks = reserve(NATIVE_BLOCK_THREADS * STACK_SIZE, PROT_READ | PROT_WRITE);
		for (size_t i = 0; i < NATIVE_BLOCK_THREADS; i++)
			mprotect(stacks + i * STACK_SIZE, PAGE, PROT_NONE);
	}
	/* The tops are staggered, or they would all fall into the same sets of the CPU's cache. */
	for (size_t i = 0; i < threads; i++)
		fiber_start(&run.fibers[i], stacks + (i + 1) * STACK_SIZE - i * 5 % 256 * 64, lane_main);
}

int lanes_run(const struct native_kernel *kernel, const void *argument, unsigned blocks, unsigned threads,
	      CUcontext context)
{
	run.kernel = kernel;
	run.argument = argument;
	run.fault = CUDA_SUCCESS;
	run.turn = 0;
	gridDim.x = blocks;
	blockDim.x = threads;
	start_fibers(threads);
	ordering_begin_kernel();
	access_begin(context, (struct span){ (uintptr_t)stacks, NATIVE_BLOCK_THREADS * STACK_SIZE },
		     (struct span){ (uintptr_t)argument, kernel->argument_size });
	uint32_t *order = allocate(blocks * sizeof(*order));
	random_order(order, blocks);
	unsigned host_mode = fiber_set_float_mode(FLOAT_MODE_DEFAULT);
	for (unsigned i = 0; i < blocks && !run.fault; i++) {
		blockIdx.x = order[i];
		run_block();
	}
	fiber_set_float_mode(host_mode);
	free(order);
	return run.fault;
}
