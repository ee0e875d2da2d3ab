/* Dividing a pass among threads. */
#include "kernels/reduce.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/fpenv.h"
#include "kernels/packer.h"
#include "kernels/workers.h"

enum {
	MIN_CHUNK_BYTES = 32 * TCGD_STRIP_BYTES,
	MAX_CHUNKS = 64,
};

struct plan {
	const struct tcgd_reduction *reduction;
	int64_t chunk_numel;
	int chunks;
	/* For several threads. */
	atomic_int next;
	char *results;
};

static void scan_chunk(const struct plan *plan, int chunk, void *result)
{
	const struct tcgd_reduction *reduction = plan->reduction;
	int64_t start = chunk * plan->chunk_numel;
	reduction->scan(reduction, start, tcgd_min_count(reduction->layout->numel - start, plan->chunk_numel), result);
}

static void take_chunks(void *context)
{
	struct plan *plan = context;
	size_t size = plan->reduction->result_size;
	/* Neighbouring results share cache lines, so each is built elsewhere. */
	_Alignas(64) char result[TCGD_REDUCE_MAX_RESULT];
	tcgd_fpenv fpenv;
	tcgd_fpenv_enter(&fpenv);
	for (int chunk = plan->next++; chunk < plan->chunks; chunk = plan->next++) {
		scan_chunk(plan, chunk, result);
		memcpy(plan->results + chunk * size, result, size);
	}
	tcgd_fpenv_leave(&fpenv);
}

/* Returns false, having done nothing, if the work is for one thread or memory is short. */
static bool reduce_in_parallel(struct plan *plan, void *result)
{
	const struct tcgd_reduction *reduction = plan->reduction;
	/* Waking a thread takes about as long as the fastest scan of a chunk. */
	int threads = (int)tcgd_min_count(tcgd_workers_limit(), plan->chunks / 2);
	if (threads < 2)
		return false;
	plan->results = malloc(plan->chunks * reduction->result_size);
	if (!plan->results)
		return false;
	tcgd_workers_run(take_chunks, plan, threads - 1);
	memcpy(result, plan->results, reduction->result_size);
	for (int chunk = 1; chunk < plan->chunks; chunk++)
		reduction->merge(reduction, result, plan->results + chunk * reduction->result_size);
	free(plan->results);
	return true;
}

static void reduce_in_turn(const struct plan *plan, void *result)
{
	_Alignas(64) char next[TCGD_REDUCE_MAX_RESULT];
	scan_chunk(plan, 0, result);
	for (int chunk = 1; chunk < plan->chunks; chunk++) {
		scan_chunk(plan, chunk, next);
		plan->reduction->merge(plan->reduction, result, next);
	}
}

static int64_t divide_up(int64_t a, int64_t b)
{
	return a / b + (a % b != 0);
}

void tcgd_reduce(const struct tcgd_reduction *reduction, void *result)
{
	int saved_errno = errno;
	int64_t numel = reduction->layout->numel;
	int64_t unit = MIN_CHUNK_BYTES / reduction->layout->element_size;
	if (numel <= unit) {
		reduction->scan(reduction, 0, numel, result);
	} else {
		struct plan plan = { .reduction = reduction,
				     .chunk_numel = divide_up(numel, unit * MAX_CHUNKS) * unit };
		plan.chunks = (int)divide_up(numel, plan.chunk_numel);
		if (!reduce_in_parallel(&plan, result))
			reduce_in_turn(&plan, result);
	}
	errno = saved_errno;
}
