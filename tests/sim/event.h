/* Events, in streams, captures and graphs. */
#ifndef SIM_EVENT_H
#define SIM_EVENT_H

#include "queue.h"

/* Its last record is either a mark, or the frontier of a capturing stream. */
struct CUevent_st {
	CUcontext context;
	unsigned flags;
	struct mark mark;
	struct capture *capture;
	struct list frontier;
	/* Whether the host has waited for that record. */
	bool awaited;
};

/* Record it after the stream's work so far. */
void event_record(CUevent event, CUstream stream);

#endif
