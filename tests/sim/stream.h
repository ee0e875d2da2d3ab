/* Handing work to a stream, which queues or captures it. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "queue.h"

/* Check a handle, and replace NULL by the legacy stream. The driver API takes only the current context's streams. */
CUresult stream_resolve(CUstream *stream);
/* Check that the stream can take work now, and order it against the legacy stream. */
CUresult stream_prepare(CUstream stream);
/* Takes the work over, even if it fails. */
CUresult stream_submit(CUstream stream, struct work *work);
/* The same, even during a dry run. */
CUresult stream_place(CUstream stream, struct work *work);
/* Run all its work. Gives the context's error. */
CUresult stream_wait(CUstream stream);

#endif
