/* A trace written again with additions, as strict JSON that trace viewers open. */
#pragma once

#include "repl/formats/trace/trace.h"

/** A moment on a thread or a stream. Its ids are in the trace's strings. */
struct trace_anchor {
	uint32_t pid, tid;
	int64_t time;
};

/** Start from all zeros. Times are counted as the trace's are. */
struct trace_overlay {
	struct overlay_mark *marks;
	struct overlay_event *events;
	size_t mark_count, event_count;
	struct strings names;
};

/** Add to an event's arguments. An event takes one set of them. */
void overlay_mark(struct trace_overlay *overlay, const struct trace_event *event, json_t *args);
void overlay_add_counter(struct trace_overlay *overlay, uint32_t pid, const char *name, const char *unit, int64_t time,
			 double value);
void overlay_add_arrow(struct trace_overlay *overlay, const char *category, const char *name, struct trace_anchor from,
		       struct trace_anchor to);
void trace_overlay_clear(struct trace_overlay *overlay);

/** It reads the trace's file again. */
struct tcgd_error *trace_write(const struct trace *trace, struct trace_overlay *overlay, const char *path);
