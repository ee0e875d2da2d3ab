/* tcgd's nodes in one CUDA graph, and the memory that they use. That is kept until the graph is destroyed. */
#pragma once

#include <stdatomic.h>

#include "runtime/cuda/job.h"

struct tcgd_capture {
	struct tcgd_gpu *gpu;
	uint64_t id;
	size_t node_count;
	atomic_bool gone; /* set by the driver, when every copy of the graph is destroyed and has finished running */

	struct tcgd_block replay, queue, device_descs;
	struct tcgd_stream_scratches scratches;
	struct tcgd_block *outgrown;
	size_t outgrown_count;
	void **own; /* the handles of its nodes but the first, in the order of their launches */
	size_t own_count;
};

/** A stream's capture status. */
struct tcgd_stream_state {
	bool runs;   /* work that is sent to it is executed */
	uint64_t id; /* of the capture that it is in, or 0 */
	void *graph;
};

struct tcgd_stream_state tcgd_stream_state(const struct tcgd_gpu *gpu, void *stream);

/** Add the first node to a capture that has just begun. The driver keeps the address of `capture` for good. */
struct tcgd_error *tcgd_capture_begin(struct tcgd_capture *capture, struct tcgd_gpu *gpu, void *stream);
/** Add a probe's node, as number `node_count`. */
struct tcgd_error *tcgd_capture_add(struct tcgd_capture *capture, void *stream, const struct tcgd_view *view);
/** Record the last node on that stream as one of tcgd's. */
struct tcgd_error *tcgd_capture_claim(struct tcgd_capture *capture, void *stream);
/** How many replays the device has begun. */
uint64_t tcgd_capture_replays(const struct tcgd_capture *capture);

/** The descriptors for one replay, while they are being filled in. */
struct tcgd_batch {
	struct tcgd_block space;
	struct tcgd_descriptor *descs; /* by node, all idle at first; null if the device is too far behind */
	struct tcgd_job *first;
};

struct tcgd_error *tcgd_batch_begin(struct tcgd_capture *capture, struct tcgd_batch *batch);
void tcgd_batch_add(struct tcgd_batch *batch, size_t node, struct tcgd_job *job);
/** Queue a batch with at least one job for the replay of that number, which is about to be launched. */
void tcgd_batch_submit(struct tcgd_capture *capture, const struct tcgd_batch *batch, uint64_t replay);
/** After a failed graph launch, withdraw the last batch, whose jobs have the sequence numbers in that range. */
void tcgd_batch_cancel(struct tcgd_capture *capture, uint64_t first, uint64_t end);

/** Release the memory of a graph that has been destroyed. */
void tcgd_capture_clear(struct tcgd_capture *capture);
