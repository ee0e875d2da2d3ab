/* Faults in a trace. The reader has checked types and times; here are nesting and links. */
#include "repl/analysis/trace/analyses.h"
#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/tree.h"

/* A device's clock is mapped to the host's only roughly. Beyond this, delays and causes come out wrong. */
#define CLOCK_SLACK (1000 * MICROSECOND)

/** Annotations and Python calls may end anywhere, so only operators and calls must nest. */
static void check_nesting(const struct trace *trace)
{
	AUTO_ORDER spans = { 0 };
	FOR_EACH_EVENT(event, trace)
		if (event->category == CATEGORY_OPERATOR || event->category == CATEGORY_CALL)
			order_add_span(&spans, thread_of(event), event);
	order_sort(&spans);
	/* The first entries serve as the stack of open spans. */
	for (size_t i = 0, depth = 0; i < spans.count; i++) {
		struct entry entry = spans.entries[i];
		const struct trace_event *event = entry.event;
		for (; depth; depth--) {
			const struct trace_event *outer = order_at(&spans, depth - 1, entry.group);
			if (outer && is_nested(outer, event, false))
				break;
			bool are_operators =
				outer && outer->category == CATEGORY_OPERATOR && event->category == CATEGORY_OPERATOR;
			if (outer && event->selected && event_end(outer) > event->start + MICROSECOND)
				trace_problem(trace->problems, "nesting", are_operators, event->index,
					      are_operators ? "an operator starts inside another and ends after it"
							    : "a call and another span of its thread overlap in part");
		}
		spans.entries[depth++] = entry;
	}
}

static void check_links(const struct trace *trace)
{
	AUTO_ORDER calls = { 0 };
	FOR_EACH_EVENT(event, trace) {
		if (!event->on_device && event->correlation > 0)
			order_add(&calls, (struct entry){ .group = event->correlation, .event = event });
		if (!event->selected || !event->on_device || !is_stream_work(event) || event->correlation < 0)
			continue;
		const struct trace_event *launch = event_launch(trace, event);
		if (!launch)
			trace_problem(trace->problems, "links", false, event->index,
				      "a device's event has no launch in the file");
		else if (event->start < launch->start - CLOCK_SLACK)
			trace_problem(trace->problems, "links", true, event->index,
				      "a device's event starts more than 1 ms before its launch");
		else if (event->start < launch->start)
			trace_problem(trace->problems, "links", false, event->index,
				      "a device's event starts just before its launch");
	}
	order_sort(&calls);
	for (size_t i = 0; i < calls.count; i++) {
		const struct trace_event *call = calls.entries[i].event;
		bool is_shared =
			order_at(&calls, i - 1, call->correlation) || order_at(&calls, i + 1, call->correlation);
		if (!call->selected)
			continue;
		if (is_shared && call->partner != NONE)
			trace_problem(trace->problems, "links", false, call->index,
				      "several calls have one correlation");
		else if (!is_shared && call->partner == NONE && is_kernel_launch(event_name(trace, call)))
			trace_problem(trace->problems, "links", false, call->index,
				      "a launch has no kernel in the file");
	}
}

void analyse_validity(struct study *study, const struct trace *trace, json_t *rank)
{
	check_nesting(trace);
	check_links(trace);
	if (trace->is_cut)
		trace_problem(trace->problems, "file", true,
			      trace->count ? trace->events[trace->count - 1].index + 1 : 0, "the file is cut off");
	if (!trace->count && !trace->allocation_count)
		trace_problem(trace->problems, "file", false, 0, "it has no spans");
	json_t *problems = table_add(study, rank, "problems");
	bool valid = true;
	FOR_EACH_MEMBER(message, problem, trace->problems) {
		valid &= !tcgd_json_is(problem, "severity", "error");
		row_extend(study, row_add(study, problems, "o", json_copy(problem)), "{ss}", "message", message);
	}
	row_extend(study, rank, "{so sI sb}", "file", tcgd_json_text(trace->path), "spans", (json_int_t)trace->count,
		   "valid", valid);
}
