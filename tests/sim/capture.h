/* Stream capture and what it forbids. Each check that fails also spoils the captures concerned. */
#ifndef SIM_CAPTURE_H
#define SIM_CAPTURE_H

#include "queue.h"

/* For "potentially unsafe" calls, which depend on the captures' modes and the calling thread's. */
CUresult capture_check_unsafe(void);
/* No stream of the context may be capturing. */
CUresult capture_check_context(CUcontext context);
/* The stream may not be capturing. */
CUresult capture_check_outside(CUstream stream);
/* If it is the legacy stream, no blocking stream of its context may be capturing. */
CUresult capture_check_legacy(CUstream stream);
CUresult capture_check_intact(const struct capture *capture);
CUresult capture_spoil(struct capture *capture, CUresult code, const char *reason);

/* Make a node of the work, and take it over. */
void capture_add(CUstream stream, const struct work *work);
/* Make the stream's next node follow those nodes too, drawing the stream into the capture if need be. */
CUresult capture_join(CUstream stream, struct capture *capture, const struct list *nodes);

#endif
