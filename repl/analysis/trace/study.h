/* One question about a job's traces, and its answer. */
#pragma once

#include <regex.h>

#include "repl/formats/trace/write.h"

#define MICROSECOND 1000

/** The numbers from `first` up to, but without, `end`. */
struct range {
	int64_t first, end;
	bool is_place; /* `first` is a place among the numbers that there are; a negative one counts from the end */
};

/** With no ranges, everything is chosen. */
struct choice {
	struct range *ranges;
	size_t count;
};

struct operator_choice {
	char *name; /* or null */
	int64_t place;
	bool has_place;
};

enum side {
	SIDE_BOTH,
	SIDE_HOST,
	SIDE_DEVICE
};

struct trace_filter {
	struct choice ranks, steps;
	bool has_time, has_name;
	int64_t from, until;
	regex_t name;
	enum side side;
	struct operator_choice inside, after, before;
};

/** A null text or a zero number asks for the default. */
struct question {
	struct trace_filter filter;
	bool hta, keep_last_step, keep_nanoseconds;
	bool keep_everything; /* with `hta`, drop no event at all */
	const char *args;     /* as in struct trace_reading */
	const char *table;    /* a table to add, of those that are too long to give unasked */
	size_t limit;         /* how many rows of a table will be looked at */
	bool wants_overlay, short_names;
	int64_t gap, queue_limit, length, candidates;
	const char *execution_trace, *annotation, *data_loading, *save, *restore;
	struct range instances;
};

/** Where the rows of one long table go, a batch at a time, instead of staying in the answer. */
struct outlet {
	const char *table; /* or null */
	/** It gets an answer with one rank, of whose rows it is to take at most `limit`. */
	void (*take)(void *context, const json_t *answer, size_t limit);
	void *context;
};

/**
 * The first failure is kept in `error`, and later work is harmless, so an analysis checks only what it needs in order
 * to go on. The answer is {"ranks": [{"rank": N, ...}], ...}. Its times are microseconds from the job's first event.
 */
struct study {
	const struct question *question;
	struct trace_set set;
	json_t *answer;
	struct trace_overlay overlay;
	struct outlet outlet;
	json_t *flowing, *flowing_rank; /* the outlet's table in the present rank, and that rank */
	size_t flowed;                  /* its rows so far */
	struct tcgd_error *error;
};

typedef void rank_analysis(struct study *study, const struct trace *trace, json_t *rank);

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared
#define FOR_EACH_TRACE(name, set) for (struct trace *name = (set)->traces; name < (set)->traces + (set)->count; name++)
#define FOR_EACH_EVENT(name, trace)                                                                                    \
	for (struct trace_event *name = (trace)->events; name != trace_events_end(trace); name++)
// NOLINTEND(bugprone-macro-parentheses)

static inline struct trace_event *trace_events_end(const struct trace *trace)
{
	return trace->count ? trace->events + trace->count : trace->events;
}

static inline int32_t event_place(const struct trace *trace, const struct trace_event *event)
{
	return (int32_t)(event - trace->events);
}

static inline const struct trace_event *event_partner(const struct trace *trace, const struct trace_event *event)
{
	return event->partner == NONE ? NULL : &trace->events[event->partner];
}

/** The call that launched a device's event, or NULL. */
static inline const struct trace_event *event_launch(const struct trace *trace, const struct trace_event *event)
{
	return event->on_device ? event_partner(trace, event) : NULL;
}

/* study.c */

/** Read, prepare and filter the traces. Whatever the result, release the study with study_clear(). */
void study_open(struct study *study, const struct question *question, char *const *paths, size_t count);
void study_clear(struct study *study);
/** Give each rank its object in the answer. */
void study_each_rank(struct study *study, rank_analysis *analysis);
/** It takes over `error`, which may be null. */
void study_fail(struct study *study, struct tcgd_error *error);
TCGD_PRINTF(2) void study_warn(struct study *study, const char *format, ...);
/** Whether any work on a device passes the filters. If none does, it warns. */
bool study_expects_work(struct study *study, const struct trace *trace);
bool study_wants(const struct study *study, const char *table);

/** A new, empty table in an object of the answer. */
json_t *table_add(struct study *study, json_t *owner, const char *key);
/** Add a row, given as to json_pack(), and return it for more members, which must come before the next row. */
json_t *row_add(struct study *study, json_t *table, const char *format, ...);
/** Add the members of an object, given as to json_pack(). */
void row_extend(struct study *study, json_t *row, const char *format, ...);
/** Put the largest magnitudes first. Equal rows keep their order. */
void table_sort(json_t *table, const char *key);
json_t *micros(int64_t nanoseconds);
/** An integer, if it is one. */
json_t *amount_json(double value);
/** Null if there is no whole. */
json_t *percent(int64_t part, int64_t whole);
json_t *name_json(const struct trace *trace, const struct trace_event *event);
/** A pid or a tid: a number, if it is one. */
json_t *id_json(const struct trace *trace, uint32_t string);

/* prepare.c */

/** Classify, link and number the events, and count time from the first. @return The answer's "origin_ns". */
int64_t study_prepare(struct study *study);

/* filter.c */

/** Drop the ranks that are not chosen, and set each event's `selected`. */
void study_filter(struct study *study);
/** Whether the filter looks at spans, and not only at ranks and times. */
bool filter_needs_spans(const struct trace_filter *filter);
