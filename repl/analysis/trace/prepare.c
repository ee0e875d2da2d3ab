/* From a file's spans to events that know their side, their partner and their step. */
#include <math.h>

#include "repl/analysis/trace/kinds.h"
#include "repl/analysis/trace/order.h"

/** The double that a JSON reader would make of the file's digits. */
static double as_double(int64_t nanoseconds)
{
	return (double)((long double)nanoseconds / MICROSECOND);
}

static void round_inwards(struct trace *trace)
{
	FOR_EACH_EVENT(event, trace) {
		double start = as_double(event->start), end = start + as_double(event->duration);
		event->start = (int64_t)ceil(start) * MICROSECOND;
		event->duration = (int64_t)floor(end) * MICROSECOND - event->start;
	}
}

static void link_events(struct trace *trace)
{
	AUTO_ORDER calls = { 0 };
	FOR_EACH_EVENT(event, trace) {
		event->partner = NONE;
		if (!event->on_device && event->correlation >= 0)
			order_add(&calls, (struct entry){ .group = event->correlation, .event = event });
	}
	order_sort(&calls);
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *call = event->on_device ? order_last(&calls, event->correlation) : NULL;
		if (!call)
			continue;
		event->partner = event_place(trace, call);
		trace->events[event->partner].partner = event_place(trace, event);
	}
}

static bool is_step(const struct trace *trace, const struct trace_event *event)
{
	return !event->on_device && step_named(event_name(trace, event)) != NONE;
}

/** The spans of steps by their starts. Each `tie` is the latest end so far, since they may overlap. */
static void find_steps(const struct trace *trace, struct order *steps)
{
	FOR_EACH_EVENT(event, trace)
		if (is_step(trace, event))
			order_add_span(steps, 0, event);
	order_sort(steps);
	for (size_t i = 0; i < steps->count; i++)
		steps->entries[i].tie =
			later(event_end(steps->entries[i].event), i ? steps->entries[i - 1].tie : INT64_MIN);
}

/** The first moment from `place` on that has no step yet. Each entry of `ahead` leads some way towards it. */
static size_t first_free(size_t *ahead, size_t place)
{
	while (ahead[place]) {
		ahead[place] += ahead[place + ahead[place]];
		place += ahead[place];
	}
	return place;
}

/** The moments at which a step starts or ends. Each `tie` is the step from then on: of several, the file's last. */
static void find_moments(const struct trace *trace, struct order *moments)
{
	FOR_EACH_EVENT(event, trace) {
		if (!is_step(trace, event))
			continue;
		order_add(moments, (struct entry){ 0, event->start, NONE, event });
		order_add(moments, (struct entry){ 0, event_end(event), NONE, event });
	}
	order_sort(moments);
	TCGD_AUTO_FREE size_t *ahead = new_array(moments->count, sizeof(*ahead));
	for (size_t i = trace->count; moments->count && i--;) {
		const struct trace_event *span = &trace->events[i];
		if (!is_step(trace, span))
			continue;
		size_t place = order_search(moments, 0, span->start), end = order_search(moments, 0, event_end(span));
		while ((place = first_free(ahead, place)) < end) {
			moments->entries[place].tie = step_named(event_name(trace, span));
			ahead[place] = 1;
		}
	}
}

static int32_t step_at(const struct order *moments, int64_t time)
{
	size_t after = order_search(moments, 0, time + 1);
	return after ? (int32_t)moments->entries[after - 1].tie : NONE;
}

/** A device runs behind its host, so its events belong to the step that asked for them. */
static void number_steps(struct study *study, struct trace *trace)
{
	AUTO_ORDER annotations = { 0 };
	AUTO_ORDER moments = { 0 };
	find_moments(trace, &moments);
	FOR_EACH_EVENT(event, trace)
		if (event->category == CATEGORY_ANNOTATION && event->external > 0)
			order_add(&annotations, (struct entry){ .group = event->external, .event = event });
	order_sort(&annotations);
	FOR_EACH_EVENT(event, trace) {
		const struct trace_event *cause = event_launch(trace, event);
		if (event->on_device && event->category == CATEGORY_DEVICE_ANNOTATION)
			cause = order_last(&annotations, event->external);
		bool is_orphan = !cause && (study->question->hta ? event->stream > 0
								 : event->correlation >= 0 && event->on_device);
		event->step = is_orphan ? NONE : step_at(&moments, (cause ? cause : event)->start);
	}
}

static bool has_several_steps(const struct trace_set *set)
{
	int32_t first = NONE;
	FOR_EACH_TRACE(trace, set) {
		for (uint32_t i = 0; i < trace->strings.count; i++) {
			int32_t step = step_named(trace_text(trace, i));
			if (step != NONE && first != NONE && step != first)
				return true;
			first = step == NONE ? first : step;
		}
	}
	return false;
}

static bool hta_keeps(const struct trace *trace, const struct trace_event *event, struct interval kept, bool is_mtia)
{
	if (is_mtia && event->type == WORK_MEMORY)
		return event->start >= kept.start && event->start < kept.end;
	const struct trace_event *host = event->on_device ? event_partner(trace, event) : event;
	return host && host->start >= kept.start && (is_mtia ? event_end(host) <= kept.end : host->start < kept.end);
}

/** HolisticTraceAnalysis distrusts the last step, and work whose launch it has not seen. */
static void drop_as_hta(struct study *study, struct trace *trace, const struct order *steps)
{
	const char *vendor = trace_vendor(trace, true);
	bool is_mtia = vendor && strcmp(vendor, "MTIA") == 0;
	const struct entry *last = &steps->entries[steps->count - 1];
	struct interval kept = { INT64_MIN, study->question->keep_last_step ? INT64_MAX : last->time };
	if (is_mtia)
		kept = (struct interval){ steps->entries[0].time, last->tie };
	FOR_EACH_EVENT(event, trace)
		event->selected = hta_keeps(trace, event, kept, is_mtia);
	size_t count = 0;
	FOR_EACH_EVENT(event, trace)
		if (event->selected)
			trace->events[count++] = *event;
	trace->count = count;
	link_events(trace);
}

/** A timeline gives what was there before it began the time -1. */
static int64_t first_time(const struct trace *trace)
{
	int64_t first = INT64_MAX;
	FOR_EACH_EVENT(event, trace)
		first = earlier(first, event->start);
	for (size_t i = 0; !trace->count && i < trace->allocation_count; i++)
		if (trace->allocations[i].time >= 0)
			first = earlier(first, trace->allocations[i].time);
	return first;
}

/** Ranks may count from different bases, which HolisticTraceAnalysis does not heed. */
static int64_t base_of(const struct study *study, const struct trace *trace)
{
	return study->question->hta ? study->set.traces[0].base : trace->base;
}

int64_t study_prepare(struct study *study)
{
	const struct question *question = study->question;
	int64_t origin = INT64_MAX;
	FOR_EACH_TRACE(trace, &study->set) {
		if (question->hta && trace->has_fractions && !question->keep_nanoseconds)
			round_inwards(trace);
		int64_t first = first_time(trace);
		if (first != INT64_MAX)
			origin = earlier(origin, first + base_of(study, trace));
	}
	origin = origin == INT64_MAX ? 0 : origin;
	bool drops = question->hta && !question->keep_everything && has_several_steps(&study->set);
	FOR_EACH_TRACE(trace, &study->set) {
		trace->shift = origin - base_of(study, trace);
		FOR_EACH_EVENT(event, trace)
			event->start -= trace->shift;
		for (size_t i = 0; i < trace->allocation_count; i++) {
			int64_t *time = &trace->allocations[i].time;
			*time = trace->is_timeline && *time < 0 ? NONE : *time - trace->shift;
		}
		AUTO_ORDER steps = { 0 };
		classify_events(trace, question->hta);
		link_events(trace);
		find_steps(trace, &steps);
		if (steps.count)
			number_steps(study, trace);
		if (steps.count && drops)
			drop_as_hta(study, trace, &steps);
	}
	return origin;
}
