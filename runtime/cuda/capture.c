#include "runtime/cuda/capture.h"

#include <string.h>

#include "runtime/cuda/supplies.h"

struct tcgd_stream_state tcgd_stream_state(const struct tcgd_station *station, void *stream)
{
	TCGD_VISIT(station);
	struct tcgd_stream_state state = { 0 };
	int status = 0;
	if (tcgd_cu.StreamGetCaptureInfo(stream, &status, &state.id, &state.graph, NULL, NULL))
		return (struct tcgd_stream_state){ 0 };
	return status == CU_CAPTURE_ACTIVE ? state : (struct tcgd_stream_state){ .runs = !status };
}

/* It runs on a thread of the driver's, and may not call it. */
static void note_gone(void *capture)
{
	atomic_store(&((struct tcgd_capture *)capture)->gone, true);
}

struct tcgd_error *tcgd_capture_begin(struct tcgd_capture *capture, struct tcgd_station *station, void *stream)
{
	struct tcgd_stream_state state = tcgd_stream_state(station, stream);
	void *object;
	struct tcgd_error *error;
	capture->station = station;
	if (!state.id)
		return tcgd_error_new("the stream is not capturing");
	TCGD_VISIT(station);
	if ((error = tcgd_block_device(station, sizeof(struct tcgd_replay), &capture->replay)) ||
	    (error = tcgd_block_pinned(station, sizeof(struct tcgd_mailbox), &capture->mailbox)) ||
	    (error = TCGD_CU(UserObjectCreate, &object, capture, note_gone, 1, CU_OBJECT_NO_DESTRUCTOR_SYNC)))
		return error;
	if ((error = TCGD_CU(GraphRetainUserObject, state.graph, object, 1, CU_OBJECT_MOVE))) {
		tcgd_cu.UserObjectRelease(object, 1);
		return error;
	}
	struct tcgd_replay_arguments arguments = { (void *)capture->replay.device, (void *)capture->mailbox.device };
	error = TCGD_CU(LaunchKernel, station->replay_kernel, 1, 1, 1, TCGD_DEVICE_THREADS, 1, 1, 0, stream,
			(void *[]){ &arguments }, NULL);
	capture->id = error ? 0 : state.id;
	return error;
}

struct tcgd_error *tcgd_capture_add(struct tcgd_capture *capture, void *stream, const struct tcgd_view *view)
{
	struct tcgd_probe_arguments arguments = { .replay = (void *)capture->replay.device,
						  .node = capture->node_count,
						  .view = *view };
	struct tcgd_block *outgrown = tcgd_array_extend(&capture->outgrown, capture->outgrown_count, sizeof(*outgrown));
	if (!outgrown)
		return tcgd_error_memory();
	struct tcgd_error *error = tcgd_station_launch(capture->station, stream, &capture->lanes, &arguments, outgrown);
	capture->outgrown_count += outgrown->size != 0;
	capture->node_count += !error;
	return error ? error : tcgd_capture_claim(capture, stream);
}

struct tcgd_error *tcgd_capture_claim(struct tcgd_capture *capture, void *stream)
{
	TCGD_VISIT(capture->station);
	void **last = NULL;
	size_t count = 0;
	int status = 0;
	struct tcgd_error *error = TCGD_CU(StreamGetCaptureInfo, stream, &status, NULL, NULL, &last, &count);
	if (error || status != CU_CAPTURE_ACTIVE || count != 1)
		return error;
	if (!tcgd_array_extend(&capture->own, capture->own_count, sizeof(*capture->own)))
		return tcgd_error_memory();
	capture->own[capture->own_count++] = last[0];
	return NULL;
}

static struct tcgd_mailbox *mailbox_of(const struct tcgd_capture *capture)
{
	return (void *)capture->mailbox.host;
}

uint64_t tcgd_capture_replays(const struct tcgd_capture *capture)
{
	return mailbox_of(capture) ? __atomic_load_n(&mailbox_of(capture)->replays, __ATOMIC_ACQUIRE) : 0;
}

/** A ticket's place is free once a replay after its own has begun. */
static bool await_ticket(struct tcgd_capture *capture)
{
	const struct tcgd_mailbox *mailbox = mailbox_of(capture);
	struct tcgd_station *station = capture->station;
	uint64_t last = mailbox->tickets[mailbox->posted % TCGD_DEVICE_TICKETS].replay;
	double waited = 0;
	for (unsigned turn = 0; last && tcgd_capture_replays(capture) <= last; turn++) {
		if (station->fault || ((station->stalled |= waited > TCGD_PATIENCE_SECONDS) && turn))
			return false;
		waited += tcgd_station_pause(station, turn);
	}
	return true;
}

struct tcgd_error *tcgd_posting_begin(struct tcgd_capture *capture, struct tcgd_posting *posting)
{
	size_t size = capture->node_count * sizeof(struct tcgd_order);
	*posting = (struct tcgd_posting){ 0 };
	/* A posting that got no job has left its room behind. */
	if (!capture->station->first && capture->station->tray)
		tcgd_tray_clear(capture->station->tray, tcgd_tray_head(capture->station->tray));
	struct tcgd_error *error =
		capture->mirror.size ? NULL : tcgd_block_device(capture->station, size, &capture->mirror);
	if (error || !await_ticket(capture) || (error = tcgd_station_lend(capture->station, size, &posting->room)))
		return error;
	posting->orders = (void *)posting->room.host;
	for (size_t i = 0; posting->orders && i < capture->node_count; i++)
		posting->orders[i].sequence = 0;
	return NULL;
}

void tcgd_posting_add(struct tcgd_posting *posting, size_t node, struct tcgd_job *draft)
{
	posting->orders[node] = draft->order;
	posting->first = posting->first ? posting->first : draft;
}

void tcgd_posting_send(struct tcgd_capture *capture, const struct tcgd_posting *posting, uint64_t replay)
{
	struct tcgd_mailbox *mailbox = mailbox_of(capture);
	mailbox->tickets[mailbox->posted % TCGD_DEVICE_TICKETS] =
		(struct tcgd_ticket){ replay, capture->node_count, (void *)posting->room.device,
				      (void *)capture->mirror.device };
	__atomic_store_n(&mailbox->posted, mailbox->posted + 1, __ATOMIC_RELEASE);
	for (struct tcgd_job *job = posting->first; job; job = job->next)
		job->state = job->state == TCGD_JOB_DRAFT ? TCGD_JOB_QUEUED : job->state;
}

void tcgd_posting_recall(struct tcgd_capture *capture, uint64_t first, uint64_t end)
{
	struct tcgd_mailbox *mailbox = mailbox_of(capture);
	__atomic_store_n(&mailbox->posted, mailbox->posted - 1, __ATOMIC_RELEASE);
	mailbox->tickets[mailbox->posted % TCGD_DEVICE_TICKETS].replay = 0;
	for (struct tcgd_job *job = capture->station->first; job; job = job->next)
		if (job->order.sequence >= first && job->order.sequence < end)
			job->state = TCGD_JOB_LOST;
}

void tcgd_capture_clear(struct tcgd_capture *capture)
{
	struct tcgd_station *station = capture->station;
	if (capture->id)
		tcgd_loans_clear(station, capture->id);
	tcgd_block_release(station, &capture->replay);
	tcgd_block_release(station, &capture->mailbox);
	tcgd_block_release(station, &capture->mirror);
	while (capture->lanes.count)
		tcgd_block_release(station, &capture->lanes.items[--capture->lanes.count].scratch);
	while (capture->outgrown_count)
		tcgd_block_release(station, &capture->outgrown[--capture->outgrown_count]);
	free(capture->lanes.items);
	free(capture->outgrown);
	free(capture->own);
	capture->own = NULL;
	capture->own_count = 0;
	capture->lanes.items = NULL;
	capture->outgrown = NULL;
}
