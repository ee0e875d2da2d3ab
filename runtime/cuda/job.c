#include "runtime/cuda/job.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "runtime/cuda/supplies.h"

#define SPINS 2000
#define NAP_NANOSECONDS 50000
/* A longer pause was spent in a debugger. */
#define LONGEST_PAUSE 0.1

static uint64_t sequence;

uint64_t tcgd_job_next_sequence(void)
{
	return sequence + 1;
}

static void hold(struct tcgd_job *job, const char *from, int64_t first_tile, uint64_t bytes)
{
	int64_t item = tcgd_element_size(job->dtype), start = first_tile * TCGD_DEVICE_TILE / item;
	int64_t count = (int64_t)bytes / item < job->numel - start ? (int64_t)bytes / item : job->numel - start;
	if (!job->released && count > 0 && (job->held.data = malloc((size_t)(count * item)))) {
		memcpy(job->held.data, from, (size_t)(count * item));
		job->held.start = start;
		job->held.count = count;
	}
}

static void take_report(struct tcgd_job *job)
{
	const struct tcgd_report *report = job->report;
	const struct tcgd_order *order = &job->order;
	job->state = TCGD_JOB_DONE;
	job->replay = report->replay;
	job->digest.summary = report->summary;
	memcpy(job->slices, report->slices, (size_t)__builtin_popcountll(order->sliced) * sizeof(*job->slices));
	if (order->parts & TCGD_PART_SKETCH)
		memcpy(job->digest.sketch, report->sketch, sizeof(report->sketch));
	if (job->copy)
		hold(job, job->copy, order->copy_first,
		     (uint64_t)(order->copy_end - order->copy_first) * TCGD_DEVICE_TILE);
	if (report->shelf_end) {
		hold(job, tcgd_shelf_at(job->shelf, report->shelf_at), report->first_tile,
		     report->shelf_end - report->shelf_at);
		tcgd_shelf_clear(job->shelf, report->shelf_from, report->shelf_end);
	}
}

static void destroy(struct tcgd_job *job)
{
	free(job->held.data);
	free(job);
}

/** Take the jobs that are over off the station's list, in order. @return Whether there was one. */
static bool collect(struct tcgd_station *station)
{
	bool any = false;
	for (struct tcgd_job *job; (job = station->first) && job->state != TCGD_JOB_DRAFT; any = true) {
		if (job->state == TCGD_JOB_QUEUED) {
			if (__atomic_load_n(&job->report->sequence, __ATOMIC_ACQUIRE) == job->order.sequence)
				take_report(job);
			else if (station->fault)
				job->state = TCGD_JOB_LOST;
			else
				break;
		}
		station->first = job->next;
		station->stalled = job->listed = false;
		tcgd_tray_clear(job->tray, job->tray_end);
		if (job->released)
			destroy(job);
	}
	return any;
}

double tcgd_station_pause(struct tcgd_station *station, unsigned turn)
{
	double start = tcgd_now();
	if (!tcgd_station_has_failed(station) && turn > SPINS)
		nanosleep(&(struct timespec){ 0, NAP_NANOSECONDS }, NULL);
	return fmin(tcgd_now() - start, LONGEST_PAUSE);
}

/** Wait for the oldest job. */
static bool advance(struct tcgd_station *station, double patience)
{
	double waited = 0;
	for (unsigned turn = 0; !collect(station); turn++) {
		if (!station->first || station->first->state == TCGD_JOB_DRAFT)
			return false;
		if ((station->stalled |= waited > patience) && turn)
			return false;
		waited += tcgd_station_pause(station, turn);
	}
	return true;
}

bool tcgd_job_is_over(struct tcgd_job *job)
{
	if (job->listed)
		collect(job->station);
	return !job->listed;
}

bool tcgd_job_await(struct tcgd_job *job, double patience)
{
	while (job->listed && advance(job->station, patience))
		continue;
	return !job->listed;
}

void tcgd_job_release(struct tcgd_job *job)
{
	if (job && job->listed) {
		job->released = true;
		job->state = job->state == TCGD_JOB_DRAFT ? TCGD_JOB_LOST : job->state;
	} else if (job) {
		destroy(job);
	}
}

struct tcgd_error *tcgd_station_lend(struct tcgd_station *station, size_t size, struct tcgd_block *room)
{
	*room = (struct tcgd_block){ 0 };
	while (!station->fault && !tcgd_tray_take(station->tray, size, room)) {
		/* Waiting cannot free what the replay that is being prepared has taken. */
		bool can_wait = station->first && station->first->state != TCGD_JOB_DRAFT &&
				size <= tcgd_tray_size(station->tray) / 2;
		struct tcgd_error *error = can_wait ? NULL : tcgd_tray_grow(station, size);
		if (error || (can_wait && !advance(station, TCGD_PATIENCE_SECONDS)))
			return error;
	}
	return NULL;
}

static size_t copy_size(const struct tcgd_order *order, int dtype, int64_t numel)
{
	int64_t end = order->copy_end * TCGD_DEVICE_TILE, all = (numel * tcgd_element_size(dtype) + 15) / 16 * 16;
	return (size_t)((end < all ? end : all) - order->copy_first * TCGD_DEVICE_TILE);
}

struct tcgd_error *tcgd_job_draft(struct tcgd_station *station, const struct tcgd_request *request, int dtype,
				  int64_t numel, struct tcgd_job **job)
{
	struct tcgd_order order = request->order;
	size_t hints = order.hint_count * sizeof(struct tcgd_hint), copy = copy_size(&order, dtype, numel);
	size_t fixed = (sizeof(struct tcgd_report) + hints + 15) / 16 * 16;
	struct tcgd_block room;
	struct tcgd_error *error = tcgd_supplies_provide(station, request, &order);
	*job = NULL;
	copy = copy <= TCGD_MAX_COPY ? copy : 0;
	if (error || (error = tcgd_station_lend(station, fixed + copy, &room)) || !room.host)
		return error;
	struct tcgd_job *made = *job = malloc(sizeof(*made));
	if (!made)
		return tcgd_error_memory();
	order.sequence = ++sequence;
	order.report = (void *)room.device;
	order.hints = (void *)(room.device + sizeof(struct tcgd_report));
	order.copy = copy ? room.device + fixed : NULL;
	((struct tcgd_report *)room.host)->sequence = 0;
	if (hints)
		memcpy(room.host + sizeof(struct tcgd_report), request->hints, hints);
	*made = (struct tcgd_job){ .station = station,
				   .listed = true,
				   .order = order,
				   .dtype = dtype,
				   .numel = numel,
				   .tray = station->tray,
				   .tray_end = tcgd_tray_head(station->tray),
				   .report = (void *)room.host,
				   .copy = copy ? room.host + fixed : NULL,
				   .shelf = station->shelf };
	*(station->first ? &station->last->next : &station->first) = made;
	station->last = made;
	return NULL;
}

struct tcgd_error *tcgd_job_launch(struct tcgd_job *job, void *stream, const struct tcgd_view *view)
{
	struct tcgd_station *station = job->station;
	struct tcgd_probe_arguments arguments = { .order = job->order, .view = *view };
	struct tcgd_block outgrown;
	struct tcgd_error *error = tcgd_station_launch(station, stream, &station->lanes, &arguments, &outgrown);
	job->state = error ? TCGD_JOB_LOST : TCGD_JOB_QUEUED;
	return error;
}

struct tcgd_error *tcgd_job_run(struct tcgd_station *station, void *stream, const struct tcgd_view *view,
				unsigned parts, int64_t start, int64_t count, struct tcgd_job **job)
{
	struct tcgd_request request = { .order.parts = (uint8_t)parts, .past = -1 };
	if (count) {
		request.order.copy_first = start * tcgd_element_size(view->dtype) / TCGD_DEVICE_TILE;
		request.order.copy_end = tcgd_tile_count(view->dtype, start + count);
	}
	*job = NULL;
	struct tcgd_error *error =
		station->stalled ? NULL : tcgd_job_draft(station, &request, view->dtype, tcgd_view_numel(view), job);
	if (*job && ((error = tcgd_job_launch(*job, stream, view)) || !tcgd_job_await(*job, TCGD_PATIENCE_SECONDS) ||
		     (*job)->state != TCGD_JOB_DONE)) {
		tcgd_job_release(*job);
		*job = NULL;
	}
	return error;
}
