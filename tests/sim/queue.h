/* The streams' queues. Work runs only when something waits for it, and then only what that needs. */
#ifndef SIM_QUEUE_H
#define SIM_QUEUE_H

#include "work.h"

/* A place in a stream: it is reached once that many operations have run. The zeroed mark is always reached. */
struct mark {
	CUstream stream;
	uint64_t position;
};

struct CUstream_st {
	CUcontext context;
	unsigned flags;
	int priority;
	struct operation *first, *last;
	uint64_t submitted, completed;
	/* How far the present wait needs it to run. */
	uint64_t needed;
	/* While it captures: the capture, and the nodes that the next one will follow. */
	struct capture *capture;
	struct list frontier;
};

CUstream stream_new(CUcontext context, unsigned flags, int priority);

struct mark queue_end(CUstream stream);
bool queue_reached(struct mark mark);
/* Takes the work over. */
void queue_add(CUstream stream, const struct work *work);
/* Hold the stream's later work until the mark is reached. */
void queue_add_wait(CUstream stream, struct mark mark);
/* Add the waits between the legacy stream and blocking streams that the stream's next work implies. */
void queue_add_implicit_waits(CUstream stream);

/* These block while the device is stalled. A NULL context means all. */
void queue_run_to(struct mark mark);
void queue_drain(CUcontext context);
/* Run one operation that has an effect: of any stream, or one that the mark needs. */
void queue_step(void);
void queue_step_to(struct mark mark);

#endif
