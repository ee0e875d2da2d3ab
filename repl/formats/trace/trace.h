/* PyTorch profiler (Kineto) traces in memory. Times are integer nanoseconds. */
#pragma once

#include "repl/formats/trace/strings.h"
#include "runtime/base/json.h"

/** No event, stream, step or correlation. */
#define NONE (-1)

/** What an event's `cat` means, whichever release or vendor spelled it. Those from CATEGORY_KERNEL on are a device's.
 */
enum trace_category {
	CATEGORY_OTHER,
	CATEGORY_OPERATOR,
	CATEGORY_ANNOTATION,
	CATEGORY_PYTHON,
	CATEGORY_CALL, /* into a device's runtime or driver */
	CATEGORY_KERNEL,
	CATEGORY_COPY,
	CATEGORY_FILL,
	CATEGORY_MTIA,
	CATEGORY_SYNC,
	CATEGORY_DEVICE_ANNOTATION,
	CATEGORY_COUNTERS
};

enum work_type {
	WORK_COMPUTE,
	WORK_COMMUNICATION,
	WORK_MEMORY,
	WORK_OTHER,
	WORK_TYPES
};

/** A span. */
struct trace_event {
	int64_t start, duration;
	int64_t stream, correlation, external;
	uint32_t index;                /* in the file's list */
	uint32_t name, cat, pid, tid;  /* in the trace's strings */
	uint32_t first_arg, arg_count; /* in the trace's args */
	uint8_t category;

	/* The reader leaves the rest to repl/analysis/trace. */
	uint8_t type;
	bool on_device : 1;
	bool is_work : 1;  /* it keeps a device busy */
	bool selected : 1; /* it passes the filters */
	int32_t step;
	int32_t partner; /* the call that launched a device's event, or the last event that a call launched */
};

struct trace_arg {
	uint32_t key; /* in the trace's keys */
	enum token_kind kind;
	union {
		int64_t integer;
		double real;   /* also if it is not finite */
		uint32_t text; /* of any other kind, in the trace's strings */
	};
};

#define MEMORY_CATEGORIES 8

/** An allocation or a release: a [memory] event of a trace, or a row of a raw memory timeline. */
struct trace_allocation {
	int64_t time, bytes;
	int64_t allocated, reserved;    /* of an event: the totals after it */
	int32_t device_type, device_id; /* of an event */
	uint32_t index, tid;            /* of an event */
	int32_t category;               /* of a row */
};

/** One file, which is one rank. */
struct trace {
	char *path;
	int64_t rank, base; /* `base` is baseTimeNanoseconds */
	int64_t shift;      /* what to add to a time here to get the file's */
	bool has_list, has_rank, is_cut, is_timeline, is_mtia;
	bool has_fractions; /* some `ts` is missing or is not written as an integer */
	size_t unusable;    /* spans that were left out for their times */
	struct strings strings, keys;
	struct trace_event *events; /* in the file's order */
	struct trace_arg *args;
	struct trace_allocation *allocations;
	size_t count, arg_count, allocation_count;
	json_t *problems; /* see trace_problem() */
};

struct trace_set {
	struct trace *traces; /* by rising rank */
	size_t count;
	json_t *warnings;
};

struct trace_reading {
	const char *args; /* more arguments to keep: a list of keys, "nccl", "triton", "shapes" or "all"; or null */
	bool strict;      /* an address for a stream is an error, not a warning */
};

/* read.c */

/** Read `trace->path`, with the rest of `trace` zero. Whatever the result, release it with trace_clear(). */
struct tcgd_error *trace_read(struct trace *trace, const struct trace_reading *reading);
void trace_clear(struct trace *trace);
/**
 * Count a fault of the event at `index`. `problems` maps each message to {check, severity, count, first_index}, where
 * the severity is "error" or "warning".
 */
TCGD_PRINTF(5)
void trace_problem(json_t *problems, const char *check, bool is_error, size_t index, const char *format, ...);

/** Whether a pid or a tid is a number. */
bool trace_id_number(const struct trace *trace, uint32_t string, int64_t *number);

/* set.c */

/** Read files, and the traces in folders, in parallel. Whatever the result, release the set with trace_set_clear(). */
struct tcgd_error *trace_set_read(struct trace_set *set, char *const *paths, size_t count,
				  const struct trace_reading *reading);
void trace_set_clear(struct trace_set *set);

/* args.c */

/** Whether a list as in `struct trace_reading` asks for a key. */
bool trace_args_include(const char *list, const char *key);
/** @return NULL if the event lacks it, or it was not kept. */
const struct trace_arg *trace_arg(const struct trace *trace, const struct trace_event *event, const char *key);
int64_t trace_arg_integer(const struct trace *trace, const struct trace_event *event, const char *key,
			  int64_t otherwise);
/** 0 unless it is a finite number. */
double trace_arg_number(const struct trace_arg *arg);
/** "" unless it is a string. */
const char *trace_arg_text(const struct trace *trace, const struct trace_event *event, const char *key);
json_t *trace_arg_json(const struct trace *trace, const struct trace_arg *arg);

static inline const char *trace_text(const struct trace *trace, uint32_t string)
{
	return trace->strings.items[string].text;
}

static inline const char *event_name(const struct trace *trace, const struct trace_event *event)
{
	return trace_text(trace, event->name);
}

static inline int64_t event_end(const struct trace_event *event)
{
	return event->start + event->duration;
}
