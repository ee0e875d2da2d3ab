/* Dividing a pass among threads. */
#include "kernels/reduce.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/fpenv.h"
#include "kernels/workers.h"

enum {
	MIN_CHUNK_BYTES = 8 * TCGD_STRIP_BYTES,
	MAX_CHUNKS = 128,
	MAX_LAYOUTS = 2,
};

struct plan {
	const struct tcgd_reducer *reducer;
	const void *context;
	const struct tcgd_layout *layouts[MAX_LAYOUTS];
	int layout_count;
	int64_t numel, chunk_numel;
	int chunks;
	/* For several threads, each of which takes `task` chunks at a time. */
	int task;
	atomic_int next;
	char *results;
};

/* Reads consecutive chunks. */
struct cursor {
	struct tcgd_packer packers[MAX_LAYOUTS];
	const struct plan *plan;
	bool wanted;
};

static int64_t divide_up(int64_t a, int64_t b)
{
	return a / b + (a % b != 0);
}

static void cursor_init(struct cursor *cursor, const struct plan *plan, int first, int chunks)
{
	int64_t start = first * plan->chunk_numel;
	int64_t count = first + chunks == plan->chunks ? plan->numel - start : chunks * plan->chunk_numel;
	cursor->plan = plan;
	cursor->wanted = true;
	for (int i = 0; i < plan->layout_count; i++)
		tcgd_packer_init(&cursor->packers[i], plan->layouts[i], start, count);
}

static void cursor_scan_chunk(struct cursor *cursor, void *result)
{
	const struct plan *plan = cursor->plan;
	struct tcgd_strip strips[MAX_LAYOUTS] = { 0 };
	plan->reducer->init(result);
	for (int64_t done = 0; done < plan->chunk_numel && cursor->wanted; done += strips[0].count) {
		for (int i = 0; i < plan->layout_count; i++)
			if (!tcgd_packer_next(&cursor->packers[i], &strips[i]))
				return;
		cursor->wanted = plan->reducer->add(plan->context, strips, result);
	}
}

static void cursor_deinit(struct cursor *cursor)
{
	for (int i = 0; i < cursor->plan->layout_count; i++)
		tcgd_packer_deinit(&cursor->packers[i]);
}

static void take_tasks(void *context)
{
	struct plan *plan = context;
	size_t size = plan->reducer->result_size;
	/* Neighbouring results share cache lines, so each is built in a local buffer. */
	_Alignas(64) char result[TCGD_REDUCE_MAX_RESULT];
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	for (int first; (first = atomic_fetch_add(&plan->next, plan->task)) < plan->chunks;) {
		int chunks = (int)tcgd_min_count(plan->chunks - first, plan->task);
		struct cursor cursor;
		cursor_init(&cursor, plan, first, chunks);
		for (int chunk = first; chunk < first + chunks; chunk++) {
			cursor_scan_chunk(&cursor, result);
			memcpy(plan->results + chunk * size, result, size);
		}
		cursor_deinit(&cursor);
	}
	tcgd_fpenv_leave(&fpenv);
}

/* Enough chunks to fill a packer's panel, as long as each thread can expect two tasks. */
static int task_size(const struct plan *plan, int threads)
{
	int64_t task = 1;
	for (int i = 0; i < plan->layout_count; i++) {
		int64_t chunks = divide_up(tcgd_packer_panel_numel(plan->layouts[i]), plan->chunk_numel);
		task = chunks > task ? chunks : task;
	}
	return (int)tcgd_min_count(task, divide_up(plan->chunks, 2 * threads));
}

/* Returns false, having done nothing, if the work is for one thread or memory is short. */
static bool reduce_in_parallel(struct plan *plan, void *result)
{
	const struct tcgd_reducer *reducer = plan->reducer;
	int64_t numel_per_thread = reducer->bytes_per_thread / plan->layouts[0]->element_size;
	int threads = (int)tcgd_min_count(tcgd_workers_limit(), plan->numel / numel_per_thread);
	if (threads < 2)
		return false;
	plan->task = task_size(plan, threads);
	plan->results = malloc(plan->chunks * reducer->result_size);
	if (!plan->results)
		return false;
	tcgd_workers_run(take_tasks, plan, threads - 1);
	memcpy(result, plan->results, reducer->result_size);
	for (int chunk = 1; chunk < plan->chunks; chunk++)
		reducer->merge(result, plan->results + chunk * reducer->result_size);
	free(plan->results);
	return true;
}

/* Out of line, so that its buffers are not on the stack twice in a caller that takes tasks. */
static __attribute__((noinline)) void reduce_serially(const struct plan *plan, void *result)
{
	_Alignas(64) char next[TCGD_REDUCE_MAX_RESULT];
	struct cursor cursor;
	cursor_init(&cursor, plan, 0, plan->chunks);
	cursor_scan_chunk(&cursor, result);
	for (int chunk = 1; chunk < plan->chunks; chunk++) {
		cursor_scan_chunk(&cursor, next);
		plan->reducer->merge(result, next);
	}
	cursor_deinit(&cursor);
}

void tcgd_reduce(const struct tcgd_reducer *reducer, const void *context, const struct tcgd_layout *layout,
		 const struct tcgd_layout *other, void *result)
{
	int saved_errno = errno;
	struct plan plan = {
		.reducer = reducer,
		.context = context,
		.layouts = { layout, other },
		.layout_count = other ? 2 : 1,
		.numel = layout->numel,
		.chunk_numel = MIN_CHUNK_BYTES / layout->element_size,
		.chunks = 1,
	};
	if (plan.numel > plan.chunk_numel) {
		plan.chunk_numel *= divide_up(plan.numel, plan.chunk_numel * MAX_CHUNKS);
		plan.chunks = (int)divide_up(plan.numel, plan.chunk_numel);
	}
	if (plan.chunks == 1 || !reduce_in_parallel(&plan, result))
		reduce_serially(&plan, result);
	errno = saved_errno;
}
