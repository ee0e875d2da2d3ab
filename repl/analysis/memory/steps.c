/* A run's states at the ends of steps. A snapshot does not say what a step is, so that is read from its trace. */
#include <ctype.h>

#include "repl/analysis/memory/parts.h"

#define MAX_REWOUND 8

/** The N of "step=N", "step_N", "iteration N" and the like, or -1. */
static int64_t step_in(const char *text)
{
	const char *at = strcasestr(text, "step") ?: strcasestr(text, "iter");
	while (at && isalpha((unsigned char)*at))
		at++;
	at = at ? at + strspn(at, " =:_-#") : "";
	return isdigit((unsigned char)*at) && strspn(at, "0123456789") <= 12 ? strtoll(at, NULL, 10) : -1;
}

static const struct memory_window *longest(const struct memory_window *windows, size_t count)
{
	const struct memory_window *best = NULL;
	for (size_t i = 0; i < count; i++)
		best = windows[i].count > (best ? best->count : 0) ? &windows[i] : best;
	return best;
}

static int64_t step_in_metadata(const struct memory_point *point)
{
	const struct memory_window *trace =
		longest(point->traces, point->trace_count) ?: longest(point->windows, point->window_count);
	int64_t step = -1;
	for (size_t i = trace ? trace->count : 0; step < 0 && i--;)
		step = step_in(trace->events[i].kind->metadata);
	return step;
}

static int64_t step_in_label(const struct memory_point *point)
{
	return step_in(point->label);
}

struct recurrence {
	const struct memory_stack *stack;
	int64_t count, freed;
};

struct allocation {
	int64_t address;
	struct recurrence *of;
};

static void count_stacks(struct rowset *stacks, const struct memory_window *window)
{
	AUTO_ROWSET allocations = ROWSET_OF(struct allocation);
	for (size_t i = 0; window && i < window->count; i++) {
		const struct memory_event *event = &window->events[i];
		bool allocates = event->kind->action == ACTION_ALLOC;
		struct allocation *at = allocates || event->kind->action == ACTION_FREE_COMPLETED
						? rowset_get(&allocations, &event->address, sizeof(int64_t))
						: NULL;
		if (at && at->of && !allocates)
			at->of->freed++;
		if (at &&
		    (at->of = allocates && event->stack ? rowset_get(stacks, &event->stack, sizeof(void *)) : NULL))
			at->of->count++;
	}
}

struct frequency {
	int64_t count, stacks;
	const struct memory_stack *first;
};

/**
 * A stack that allocates once in each step. A step has temporaries, which a loop that builds a model has not. Most of
 * their stacks come once for each layer, so this takes the least count that several share and that divides the
 * commonest.
 */
static struct recurrence find_recurrence(const struct memory_window *window, int64_t least)
{
	AUTO_ROWSET stacks = ROWSET_OF(struct recurrence);
	AUTO_ROWSET frequencies = ROWSET_OF(struct frequency);
	count_stacks(&stacks, window);
	struct frequency none = { 0 }, *commonest = &none, *row;
	FOR_EACH_ROW(struct recurrence, stack, &stacks) {
		if (stack->count < least || 2 * stack->freed < stack->count ||
		    !(row = rowset_get(&frequencies, &stack->count, sizeof(int64_t))))
			continue;
		row->first = row->first ?: stack->stack;
		commonest = ++row->stacks > commonest->stacks ? row : commonest;
	}
	const struct frequency *best = commonest;
	FOR_EACH_ROW(struct frequency, other, &frequencies)
		if (other->count > 1 && other->count < best->count && other->stacks > 1 &&
		    commonest->count % other->count == 0)
			best = other;
	return (struct recurrence){ best->first, best->count, 0 };
}

static bool number_by(struct step_series *series, struct memory_point *const *points,
		      int64_t (*number)(const struct memory_point *))
{
	for (size_t i = 0; i < series->count; i++)
		if ((series->samples[i].step = number(points[i])) <= (i ? series->samples[i - 1].step : -1))
			return false;
	return true;
}

static bool number_by_recurrence(struct step_series *series, struct memory_point *const *points)
{
	series->samples[0].step = 0;
	for (size_t i = 1; i < series->count; i++) {
		int64_t steps = find_recurrence(longest(points[i]->windows, points[i]->window_count), 1).count;
		series->samples[i].step = series->samples[i - 1].step + steps;
		if (!steps)
			return false;
	}
	return true;
}

static bool is_of_kind(const struct memory_point *point, const char *kind)
{
	return tcgd_json_is(json_object_get(point->entry, "metadata"), "kind", kind);
}

static struct tcgd_error *sample_points(struct memory_run *run, int64_t steps, struct step_series *series)
{
	TCGD_AUTO_FREE struct memory_point **points = calloc(run->point_count + 1, sizeof(void *));
	if (!points || !(series->samples = calloc(run->point_count + 1, sizeof(*series->samples))))
		return tcgd_error_memory();
	/* Points within a step also hold its activations, so they count only if a probed process took no others. */
	size_t at_steps = 0;
	series->count = 0;
	for (size_t i = 0; i < run->point_count; i++)
		at_steps += is_of_kind(run->points[i], "step");
	for (size_t i = 0; i < run->point_count; i++) {
		struct memory_point *point = run->points[i];
		if (at_steps ? !is_of_kind(point, "step")
			     : is_of_kind(point, "stop") || is_of_kind(point, "capture") || is_of_kind(point, "query"))
			continue;
		struct tcgd_error *error = memory_load_state(point)
						   ?: at_steps || steps ? NULL
									: memory_load_events(point);
		if (error)
			return error;
		points[series->count] = point;
		series->samples[series->count++] = (struct step_sample){ .state = point->state, .label = point->label };
	}
	series->source = steps                                         ? NULL
			 : number_by(series, points, step_of)          ? "recorded"
			 : number_by(series, points, step_in_metadata) ? "metadata"
			 : number_by(series, points, step_in_label)    ? "labels"
			 : number_by_recurrence(series, points)        ? "recurrence"
								       : NULL;
	for (size_t i = 0; !series->source && i < series->count; i++)
		series->samples[i].step = (int64_t)i * (steps ?: 1);
	series->source = steps ? "given" : series->source;
	return NULL;
}

/** Undo a lone snapshot's trace, back to where each of its last steps began. The first step, which sets up, is left
 * out. */
static struct tcgd_error *sample_trace(const struct memory_point *point, struct step_series *series)
{
	const struct memory_window *trace = longest(point->traces, point->trace_count);
	struct recurrence anchor = find_recurrence(trace, 3);
	if (!anchor.count)
		return NULL;
	if (!(series->samples = calloc(MAX_REWOUND, sizeof(*series->samples))))
		return tcgd_error_memory();
	size_t count = anchor.count - 1 < MAX_REWOUND ? anchor.count - 1 : MAX_REWOUND,
	       stride = (anchor.count - 2) / (count - 1), end = trace->count;
	const struct memory_state *later = point->state;
	series->count = count;
	series->source = "recurrence";
	for (size_t i = trace->count, passed = 0; count && i--;) {
		if (trace->events[i].kind->action != ACTION_ALLOC || trace->events[i].stack != anchor.stack ||
		    passed++ % stride)
			continue;
		struct step_sample *sample = &series->samples[--count];
		struct tcgd_error *error =
			memory_rewind(later,
				      &(struct memory_window){ trace->device, (int64_t)i, WINDOW_COMPLETE,
							       trace->events + i, end - i },
				      1, &sample->owned);
		if (error)
			return error;
		later = sample->state = sample->owned;
		sample->step = anchor.count - (int64_t)passed;
		end = i;
	}
	return NULL;
}

struct tcgd_error *step_series_make(struct memory_run *run, int64_t steps, struct step_series *series)
{
	return run->point_count == 1 ? sample_trace(run->points[0], series) : sample_points(run, steps, series);
}

void step_series_clear(struct step_series *series)
{
	for (size_t i = 0; i < series->count; i++)
		memory_state_destroy(series->samples[i].owned);
	free(series->samples);
}
