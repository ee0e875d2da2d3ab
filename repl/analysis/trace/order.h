/* Events sorted by keys of the caller's choice, and the time that they cover. */
#pragma once

#include "repl/analysis/trace/study.h"
#include "repl/formats/rows.h"

/** Entries with equal keys are in the file's order. */
struct entry {
	int64_t group, time, tie;
	const struct trace_event *event;
};

/** Start from all zeros. */
struct order {
	struct entry *entries;
	size_t count;
};

#define AUTO_ORDER TCGD_CLEANUP(order_clear) struct order

void order_add(struct order *order, struct entry entry);
/** By its start, and before the spans that it holds. */
void order_add_span(struct order *order, int64_t group, const struct trace_event *event);
void order_sort(struct order *order);
void order_clear(struct order *order);
/** The place of the first entry that is not before these keys. */
size_t order_search(const struct order *order, int64_t group, int64_t time);
/** The event at a place if it is in the group, and otherwise NULL. Any place will do. */
const struct trace_event *order_at(const struct order *order, size_t place, int64_t group);
/** The group's last event, or NULL. */
const struct trace_event *order_last(const struct order *order, int64_t group);
/** The place after the group that `place` is in. */
size_t order_group_end(const struct order *order, size_t place);

/** Groups: a host's thread or a device's track, and a device's stream. */
static inline int64_t thread_of(const struct trace_event *event)
{
	return (int64_t)((uint64_t)event->pid << 32 | event->tid);
}

static inline int64_t lane_at(uint32_t pid, int64_t stream)
{
	return (int64_t)((uint64_t)pid << 32 | (uint32_t)stream);
}

static inline int64_t lane_of(const struct trace_event *event)
{
	return lane_at(event->pid, event->stream);
}

/** {"device", "stream"} */
json_t *lane_json(const struct trace *trace, const struct trace_event *event);

struct interval {
	int64_t start, end;
};

/** A union of spans. Start from all zeros. */
struct cover {
	struct interval *parts;
	size_t count;
};

#define AUTO_COVER TCGD_CLEANUP(cover_clear) struct cover

/** Spans must come in the order of their starts. */
void cover_add(struct cover *cover, const struct trace_event *event);
int64_t cover_length(const struct cover *cover);
bool cover_holds(const struct cover *cover, int64_t time);
void cover_clear(struct cover *cover);

static inline int64_t later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

static inline int64_t earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}
