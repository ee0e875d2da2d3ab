#include "runtime/cuda/job.h"

#include <math.h>
#include <string.h>
#include <time.h>

#include "runtime/cuda/buffers.h"

#define SPINS 2000

/* A device that is still being opened runs its self-test on a thread of its own. */
static _Atomic uint64_t sequence;

uint64_t tcgd_job_next_sequence(void)
{
	return sequence + 1;
}

static void copy_values(struct tcgd_job *job, const char *from, int64_t first_tile, uint64_t bytes)
{
	int64_t item = tcgd_element_size(job->dtype), start = first_tile * TCGD_DEVICE_TILE / item;
	int64_t count = (int64_t)bytes / item < job->numel - start ? (int64_t)bytes / item : job->numel - start;
	if (!job->released && count > 0 && (job->values.data = malloc((size_t)(count * item)))) {
		memcpy(job->values.data, from, (size_t)(count * item));
		job->values.start = start;
		job->values.count = count;
	}
}

static void take_report(struct tcgd_job *job)
{
	const struct tcgd_report *report = job->report;
	const struct tcgd_descriptor *desc = &job->desc;
	job->state = TCGD_JOB_DONE;
	job->replay = report->replay;
	job->digest.summary = report->summary;
	memcpy(job->slices, report->slices, (size_t)__builtin_popcountll(desc->sliced) * sizeof(*job->slices));
	if (desc->parts & TCGD_PART_SKETCH)
		memcpy(job->digest.sketch, report->sketch, sizeof(report->sketch));
	if (job->copy)
		copy_values(job, job->copy, desc->copy_first,
			    (uint64_t)(desc->copy_end - desc->copy_first) * TCGD_DEVICE_TILE);
	if (report->ring_end) {
		copy_values(job, tcgd_ring_at(job->ring, report->ring_at), report->first_tile,
			    report->ring_end - report->ring_at);
		tcgd_ring_free(job->ring, report->ring_from, report->ring_end);
	}
}

static void destroy(struct tcgd_job *job)
{
	free(job->values.data);
	free(job);
}

/** Read the reports of finished jobs and unlink those jobs, oldest first. @return Whether there was one. */
static bool collect(struct tcgd_gpu *gpu)
{
	bool any = false;
	for (struct tcgd_job *job; (job = gpu->first) && job->state != TCGD_JOB_PREPARED; any = true) {
		if (job->state == TCGD_JOB_QUEUED) {
			if (__atomic_load_n(&job->report->sequence, __ATOMIC_ACQUIRE) == job->desc.sequence)
				take_report(job);
			else if (gpu->fault)
				job->state = TCGD_JOB_LOST;
			else
				break;
		}
		gpu->first = job->next;
		gpu->stalled = job->listed = false;
		job->staging->tail = job->staging_end;
		if (job->released)
			destroy(job);
	}
	return any;
}

double tcgd_gpu_back_off(struct tcgd_gpu *gpu, unsigned turn)
{
	double start = tcgd_now();
	if (!tcgd_gpu_has_failed(gpu) && turn > SPINS)
		nanosleep(&(struct timespec){ 0, TCGD_SLEEP_NANOSECONDS }, NULL);
	return fmin(tcgd_now() - start, TCGD_LONGEST_PAUSE);
}

/** Wait for the oldest job, until the device has finished nothing for TCGD_STALL_SECONDS. */
static bool advance(struct tcgd_gpu *gpu)
{
	double waited = 0;
	for (unsigned turn = 0; !collect(gpu); turn++) {
		if (!gpu->first || gpu->first->state == TCGD_JOB_PREPARED)
			return false;
		if ((gpu->stalled |= waited > TCGD_STALL_SECONDS) && turn)
			return false;
		waited += tcgd_gpu_back_off(gpu, turn);
	}
	return true;
}

bool tcgd_stream_await(struct tcgd_gpu *gpu, void *stream)
{
	TCGD_CONTEXT_GUARD(gpu);
	double waited = 0;
	for (unsigned turn = 0; tcgd_cu.StreamQuery(stream) == CU_NOT_READY; turn++) {
		if (collect(gpu))
			waited = 0;
		gpu->stalled |= waited > TCGD_STALL_SECONDS;
		if (gpu->stalled)
			return false;
		waited += tcgd_gpu_back_off(gpu, turn);
	}
	gpu->stalled &= gpu->first != NULL;
	return !tcgd_gpu_has_failed(gpu);
}

bool tcgd_job_is_over(struct tcgd_job *job)
{
	if (job->listed)
		collect(job->gpu);
	return !job->listed;
}

static bool await_job(struct tcgd_job *job)
{
	while (job->listed && advance(job->gpu))
		continue;
	return !job->listed;
}

void tcgd_job_release(struct tcgd_job *job)
{
	if (job && job->listed) {
		job->released = true;
		job->state = job->state == TCGD_JOB_PREPARED ? TCGD_JOB_LOST : job->state;
	} else if (job) {
		destroy(job);
	}
}

struct tcgd_error *tcgd_job_reserve_staging(struct tcgd_gpu *gpu, size_t size, struct tcgd_block *space)
{
	*space = (struct tcgd_block){ 0 };
	while (!gpu->fault && !tcgd_staging_allocate(gpu->staging, size, space)) {
		/* Jobs that are not launched yet never free their space, so the ring must grow instead. */
		bool can_wait =
			gpu->first && gpu->first->state != TCGD_JOB_PREPARED && size <= gpu->staging->block.size / 2;
		struct tcgd_error *error = can_wait ? NULL : tcgd_staging_grow(gpu, size);
		if (error || (can_wait && !advance(gpu)))
			return error;
	}
	return NULL;
}

static size_t copy_size(const struct tcgd_descriptor *desc, int dtype, int64_t numel)
{
	int64_t end = desc->copy_end * TCGD_DEVICE_TILE, all = (numel * tcgd_element_size(dtype) + 15) / 16 * 16;
	return (size_t)((end < all ? end : all) - desc->copy_first * TCGD_DEVICE_TILE);
}

struct tcgd_error *tcgd_job_prepare(struct tcgd_gpu *gpu, const struct tcgd_request *request, int dtype, int64_t numel,
				    struct tcgd_job **job)
{
	struct tcgd_descriptor desc = request->desc;
	size_t hints = desc.hint_count * sizeof(struct tcgd_hint), copy = copy_size(&desc, dtype, numel);
	size_t fixed = (sizeof(struct tcgd_report) + hints + 15) / 16 * 16;
	struct tcgd_block space;
	struct tcgd_error *error = tcgd_buffers_provide(gpu, request, &desc);
	*job = NULL;
	copy = copy <= TCGD_MAX_COPY ? copy : 0;
	if (error || (error = tcgd_job_reserve_staging(gpu, fixed + copy, &space)) || !space.host)
		return error;
	struct tcgd_job *made = *job = malloc(sizeof(*made));
	if (!made)
		return tcgd_error_memory();
	desc.sequence = ++sequence;
	desc.report = (void *)space.device;
	desc.hints = (void *)(space.device + sizeof(struct tcgd_report));
	desc.copy = copy ? space.device + fixed : NULL;
	((struct tcgd_report *)space.host)->sequence = 0;
	if (hints)
		memcpy(space.host + sizeof(struct tcgd_report), request->hints, hints);
	*made = (struct tcgd_job){ .gpu = gpu,
				   .listed = true,
				   .desc = desc,
				   .dtype = dtype,
				   .numel = numel,
				   .staging = gpu->staging,
				   .staging_end = gpu->staging->head,
				   .report = (void *)space.host,
				   .copy = copy ? space.host + fixed : NULL,
				   .ring = gpu->ring };
	*(gpu->first ? &gpu->last->next : &gpu->first) = made;
	gpu->last = made;
	return NULL;
}

struct tcgd_error *tcgd_job_queue(struct tcgd_job *job, void *stream, const struct tcgd_view *view,
				  struct tcgd_kernel_call *call)
{
	struct tcgd_block outgrown;
	*call = (struct tcgd_kernel_call){ job->gpu, stream, { .desc = job->desc, .view = *view }, 0 };
	job->state = TCGD_JOB_QUEUED;
	return tcgd_kernel_call_prepare(call, &job->gpu->scratches, &outgrown);
}

void tcgd_job_lose(struct tcgd_job *job)
{
	job->state = TCGD_JOB_LOST;
}

static struct tcgd_error *launch(struct tcgd_job *job, void *stream, const struct tcgd_view *view)
{
	struct tcgd_kernel_call call;
	struct tcgd_error *error = tcgd_job_queue(job, stream, view, &call);
	if (error || (error = tcgd_kernel_call_make(&call)))
		tcgd_job_lose(job);
	return error;
}

struct tcgd_error *tcgd_job_run(struct tcgd_gpu *gpu, void *stream, const struct tcgd_view *view, unsigned parts,
				int64_t start, int64_t count, struct tcgd_job **job)
{
	struct tcgd_request request = { .desc.parts = (uint8_t)parts, .last_seen = -1 };
	if (count) {
		request.desc.copy_first = start * tcgd_element_size(view->dtype) / TCGD_DEVICE_TILE;
		request.desc.copy_end = tcgd_tile_count(view->dtype, start + count);
	}
	*job = NULL;
	/* A launch into a full queue would wait without a limit. */
	if (!tcgd_stream_await(gpu, stream) || gpu->stalled)
		return NULL;
	struct tcgd_error *error = tcgd_job_prepare(gpu, &request, view->dtype, tcgd_view_numel(view), job);
	if (*job && ((error = launch(*job, stream, view)) || !await_job(*job) || (*job)->state != TCGD_JOB_DONE)) {
		tcgd_job_release(*job);
		*job = NULL;
	}
	return error;
}
