/* Choosing events. Each filter narrows what the ones before it have left. */
#include "repl/analysis/trace/tally.h"
#include "repl/analysis/trace/tree.h"
#include "runtime/base/text.h"

enum relation {
	INSIDE,
	AFTER,
	BEFORE
};

bool filter_needs_spans(const struct trace_filter *filter)
{
	return filter->steps.count || filter->has_name || filter->side || filter->inside.name || filter->after.name ||
	       filter->before.name;
}

static size_t place_among(int64_t place, size_t count)
{
	return (size_t)(place < 0 ? place + (int64_t)count : place);
}

static bool is_chosen(const struct choice *choice, int64_t number, size_t place, size_t count)
{
	for (size_t i = 0; i < choice->count; i++) {
		const struct range *range = &choice->ranges[i];
		if (range->is_place ? place_among(range->first, count) == place
				    : number >= range->first && number < range->end)
			return true;
	}
	return !choice->count;
}

static void choose_ranks(struct study *study)
{
	struct trace_set *set = &study->set;
	intmax_t lowest = set->traces[0].rank, highest = set->traces[set->count - 1].rank;
	size_t kept = 0;
	for (size_t i = 0; i < set->count; i++) {
		if (is_chosen(&study->question->filter.ranks, set->traces[i].rank, i, set->count))
			set->traces[kept++] = set->traces[i];
		else
			trace_clear(&set->traces[i]);
	}
	set->count = kept;
	if (!kept)
		study_fail(study, tcgd_error_new("--rank matches no file: the lowest rank is %jd and the highest %jd",
						 lowest, highest));
}

/** Places are counted over the steps of all ranks, so that they mean the same step on each. */
static void choose_steps(struct study *study)
{
	AUTO_TALLIES seen = { 0 };
	AUTO_ORDER steps = { 0 };
	FOR_EACH_TRACE(trace, &study->set)
		FOR_EACH_EVENT(event, trace)
			if (event->step != NONE && !tally_of_pair(&seen, event->step, 0, event)->count++)
				order_add(&steps, (struct entry){ .group = event->step, .event = event });
	order_sort(&steps);
	bool found = false;
	FOR_EACH_TRACE(trace, &study->set) {
		FOR_EACH_EVENT(event, trace) {
			event->selected =
				event->step != NONE && is_chosen(&study->question->filter.steps, event->step,
								 order_search(&steps, event->step, 0), steps.count);
			found |= event->selected;
		}
	}
	if (!steps.count)
		study_fail(study, tcgd_error_new("--step needs ProfilerStep spans, and there are none: they come from "
						 "a profiler with a schedule, and its step()"));
	else if (!found)
		study_fail(study, tcgd_error_new("--step matches nothing: the first step is %jd and the last %jd",
						 (intmax_t)steps.entries[0].group,
						 (intmax_t)steps.entries[steps.count - 1].group));
}

static void keep_inside(struct study *study, struct trace *trace, const struct entry *spans, size_t count)
{
	AUTO_TREE tree = { 0 };
	TCGD_AUTO_FREE bool *inside = new_array(trace->count, sizeof(*inside));
	tree_build(study, trace, &tree);
	for (size_t i = 0; i < count; i++)
		inside[event_place(trace, spans[i].event)] = true;
	for (size_t i = 0; i < tree.order.count; i++) {
		int32_t place = event_place(trace, tree.order.entries[i].event), parent = tree.nodes[place].parent;
		inside[place] |= parent != NONE && inside[parent];
	}
	FOR_EACH_EVENT(event, trace)
		event->selected &= inside[event_place(trace, event_launch(trace, event) ?: event)];
}

static void keep_beside(struct trace *trace, const struct trace_event *span, enum relation relation)
{
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *host = event_launch(trace, event) ?: event;
		event->selected &= relation == AFTER ? host->start >= event_end(span) : event_end(host) <= span->start;
	}
}

static struct tcgd_error *explain_absence(const struct trace *trace, const char *name)
{
	struct tcgd_near near = { .word = name };
	if (strings_find(&trace->strings, name) != NO_STRING)
		return tcgd_error_new("no host span named '%s' in %s passes the other filters", name, trace->path);
	for (uint32_t i = 0; i < trace->strings.count; i++)
		tcgd_near_offer(&near, trace_text(trace, i));
	return tcgd_error_new("%s has no span named '%s'%s", trace->path, name, tcgd_near_hint(&near));
}

static void choose_by_operator(struct study *study, struct trace *trace, const struct operator_choice *choice,
			       enum relation relation)
{
	if (!choice->name || study->error)
		return;
	AUTO_ORDER spans = { 0 };
	uint32_t name = strings_find(&trace->strings, choice->name);
	FOR_EACH_EVENT(event, trace)
		if (event->name == name && event->selected && is_on_thread(event))
			order_add_span(&spans, 0, event);
	order_sort(&spans);
	size_t place = place_among(choice->has_place ? choice->place : relation == AFTER ? -1 : 0, spans.count);
	if (!spans.count)
		study_fail(study, explain_absence(trace, choice->name));
	else if (place >= spans.count)
		study_fail(study, tcgd_error_new("the places of '%s' in %s go from @0 to @%zu", choice->name,
						 trace->path, spans.count - 1));
	else if (relation == INSIDE)
		keep_inside(study, trace, &spans.entries[place], choice->has_place ? 1 : spans.count);
	else
		keep_beside(trace, spans.entries[place].event, relation);
}

static void choose_by_name(struct study *study, struct trace *trace)
{
	TCGD_AUTO_FREE bool *matches = new_array(trace->strings.count, sizeof(*matches));
	for (uint32_t i = 0; i < trace->strings.count; i++)
		matches[i] = regexec(&study->question->filter.name, trace_text(trace, i), 0, NULL, 0) == 0;
	FOR_EACH_EVENT(event, trace)
		event->selected &= matches[event->name];
}

static void choose_events(struct study *study, struct trace *trace)
{
	const struct trace_filter *filter = &study->question->filter;
	FOR_EACH_EVENT(event, trace)
		event->selected =
			(event->selected || !filter->steps.count) &&
			(!filter->has_time || (event->start >= filter->from && event_end(event) <= filter->until));
	choose_by_operator(study, trace, &filter->inside, INSIDE);
	choose_by_operator(study, trace, &filter->after, AFTER);
	choose_by_operator(study, trace, &filter->before, BEFORE);
	if (filter->has_name)
		choose_by_name(study, trace);
	bool found = false;
	FOR_EACH_EVENT(event, trace) {
		event->selected &= !filter->side || event->on_device == (filter->side == SIDE_DEVICE);
		found |= event->selected;
	}
	if (!found && trace->count)
		study_warn(study, "no span of %s passes the filters", trace->path);
}

void study_filter(struct study *study)
{
	choose_ranks(study);
	if (study->question->filter.steps.count)
		choose_steps(study);
	FOR_EACH_TRACE(trace, &study->set)
		choose_events(study, trace);
}
