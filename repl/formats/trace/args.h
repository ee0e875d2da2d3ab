/* What the reader does with the `args` of events. */
#pragma once

#include "repl/formats/trace/file.h"
#include "repl/formats/trace/trace.h"

/** Start from `{ .trace = TRACE, .reading = READING }`, and free `rules` and `followers` at the end. */
struct arg_reader {
	struct trace *trace;
	const struct trace_reading *reading;
	struct arg_rule *rules; /* one for each of the trace's keys */
	uint32_t *followers;    /* for each key, the one that came after it the last time */
	uint32_t last_key;
};

/** Check the types of a span's arguments, and keep those that are needed. @return False if out of memory. */
bool arg_reader_take(struct arg_reader *reader, const struct piece *piece, struct trace_event *event);
