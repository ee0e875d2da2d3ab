/* tcgd's nodes in one CUDA graph, and the memory that they use. That lasts until the graph has died. */
#ifndef TCGD_CUDA_CAPTURE_H
#define TCGD_CUDA_CAPTURE_H

#include <stdatomic.h>

#include "runtime/cuda/job.h"

struct tcgd_capture {
	struct tcgd_station *station;
	uint64_t id;
	size_t node_count;
	atomic_bool gone; /* set by the driver, when every copy of the graph is destroyed and has finished running */

	struct tcgd_block replay, mailbox, mirror;
	struct tcgd_lanes lanes;
	struct tcgd_block *outgrown;
	size_t outgrown_count;
	void **own; /* the handles of its nodes but the first, in the order of their launches */
	size_t own_count;
};

/** What a stream is doing. */
struct tcgd_stream_state {
	bool runs;   /* work that is sent to it is executed */
	uint64_t id; /* of the capture that takes its work, or 0 */
	void *graph;
};

struct tcgd_stream_state tcgd_stream_state(const struct tcgd_station *station, void *stream);

/** Add the first node to a capture that has just begun. The structure must stay where it is, for good. */
struct tcgd_error *tcgd_capture_begin(struct tcgd_capture *capture, struct tcgd_station *station, void *stream);
/** Add a probe's node, as number `node_count`. */
struct tcgd_error *tcgd_capture_add(struct tcgd_capture *capture, void *stream, const struct tcgd_view *view);
/** The node that has just been launched on that stream is tcgd's. */
struct tcgd_error *tcgd_capture_claim(struct tcgd_capture *capture, void *stream);
/** How many replays the device has begun. */
uint64_t tcgd_capture_replays(const struct tcgd_capture *capture);

/** The orders for one replay, while they are being put together. */
struct tcgd_posting {
	struct tcgd_block room;
	struct tcgd_order *orders; /* by node, all idle at first; null if the device is too far behind */
	struct tcgd_job *first;
};

struct tcgd_error *tcgd_posting_begin(struct tcgd_capture *capture, struct tcgd_posting *posting);
void tcgd_posting_add(struct tcgd_posting *posting, size_t node, struct tcgd_job *draft);
/** Hand them to the replay of that number, which is about to be launched. There must be at least one. */
void tcgd_posting_send(struct tcgd_capture *capture, const struct tcgd_posting *posting, uint64_t replay);
/** Take back the last orders, whose jobs have the sequence numbers in that range: the launch has failed. */
void tcgd_posting_recall(struct tcgd_capture *capture, uint64_t first, uint64_t end);

/** Reuse the memory of a graph that is gone. */
void tcgd_capture_clear(struct tcgd_capture *capture);

#endif
