/* What an event is, from its category and its name. With `hta`, as HolisticTraceAnalysis decides it. */
#pragma once

#include "repl/formats/trace/trace.h"

extern const char *const work_type_names[WORK_TYPES];

static inline bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static inline bool equals(const char *text, const char *other)
{
	return strcmp(text, other) == 0;
}

static inline bool any_word(bool (*test)(const char *, const char *), const char *name, const char *const *words)
{
	while (*words && !test(name, *words))
		words++;
	return *words;
}

/** Whether `test(name, word)` holds for one of the words. */
#define ANY(test, name, ...) any_word(test, name, (const char *const[]){ __VA_ARGS__, NULL })

/** Set each event's `on_device`, `is_work` and `type`. */
void classify_events(struct trace *trace, bool hta);
/** "NVIDIA", "AMD", "MTIA" or NULL. */
const char *trace_vendor(const struct trace *trace, bool hta);
/** The N of a span that is named ProfilerStep#N, or NONE. */
int32_t step_named(const char *name);
/** The name to add a span up under: its own, but "ProfilerStep" for every step. */
const char *common_name(const char *name);
/** Whether it is a kernel, a copy or a fill, which takes a turn on its stream. */
bool is_stream_work(const struct trace_event *event);
/** The call that put this work in its stream's queue, or NULL. */
const struct trace_event *queueing_call(const struct trace *trace, const struct trace_event *event, bool hta);
/** Whether a call is one of the few that HolisticTraceAnalysis has launch statistics for. */
bool is_plain_launch(const char *name);
bool is_kernel_launch(const char *name);
bool is_graph_launch(const char *name);
bool is_from_graph(const struct trace *trace, const struct trace_event *event);
/** Whether a call holds its thread until a device has caught up. */
bool is_synchronisation(const char *name);
/** A name without its result type, template arguments and parameters. The caller frees it. */
char *short_name(const char *name);
