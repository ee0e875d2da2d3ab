/* A run's states at the ends of steps. A snapshot does not say what a step is, so that is read from its trace. */
#include <ctype.h>

#include "repl/analysis/memory/parts.h"

#define MAX_REWOUND 8
#define LEAST_STEPS 3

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
		if (!allocates && event->kind->action != ACTION_FREE_COMPLETED)
			continue;
		struct allocation *at = rowset_get(&allocations, &event->address, sizeof(int64_t));
		if (at->of && !allocates)
			at->of->freed++;
		at->of = allocates && event->stack ? rowset_get(stacks, &event->stack, sizeof(void *)) : NULL;
		if (at->of)
			at->of->count++;
	}
}

struct frequency {
	int64_t count, stacks;
	const struct memory_stack *first;
};

/** What starts a step in a trace: an allocation at a stack, and if need be only the first after a backward pass. */
struct anchor {
	const struct memory_stack *stack;
	bool after_backward;
	int64_t steps;
};

/**
 * Backward's allocations are those with no Python frames.
 * @param[out] starts The index of each step's first event, or NULL.
 * @param[out] backwards How many of the steps have such allocations.
 * @return The number of steps.
 */
static int64_t find_starts(const struct memory_window *window, const struct anchor *anchor, size_t *starts,
			   int64_t *backwards)
{
	int64_t count = 0;
	bool in_forward = false;
	*backwards = 0;
	for (size_t i = 0; i < window->count; i++) {
		const struct memory_event *event = &window->events[i];
		if (event->kind->action != ACTION_ALLOC)
			continue;
		if (event->stack == anchor->stack && !(anchor->after_backward && in_forward)) {
			if (starts)
				starts[count] = i;
			count++;
			in_forward = true;
		} else if (in_forward && !memory_stack_has_python(event->stack)) {
			++*backwards;
			in_forward = false;
		}
	}
	return count;
}

/** Whether all that recurs is inside one call of a module that another module makes, as in a loop over layers. */
static bool recurs_inside_model(const struct rowset *stacks, int64_t least)
{
	struct common_frames common = { 0 };
	FOR_EACH_ROW(struct recurrence, row, stacks)
		if (row->count >= least && memory_stack_has_python(row->stack))
			common_frames_narrow(&common, row->stack);
	int calls = 0;
	for (size_t i = common.count; i; i--)
		calls += strcmp(common.stack->frames[common.stack->count - i]->text[FRAME_NAME] ?: "", "_call_impl") ==
			 0;
	return calls > 1;
}

/**
 * A stack that allocates once in each step. A step has temporaries, which a loop that builds a model has not. Most of
 * their stacks come once for each layer, so this takes the least count that several share and that divides the
 * commonest. If only the layers recur, the backward passes tell the steps, and with none of those nothing does.
 */
static struct anchor find_recurrence(const struct memory_window *window, int64_t least)
{
	AUTO_ROWSET stacks = ROWSET_OF(struct recurrence);
	AUTO_ROWSET frequencies = ROWSET_OF(struct frequency);
	count_stacks(&stacks, window);
	struct frequency none = { 0 }, *commonest = &none;
	FOR_EACH_ROW(struct recurrence, stack, &stacks) {
		if (stack->count < least || !memory_stack_has_python(stack->stack) || 2 * stack->freed < stack->count)
			continue;
		struct frequency *row = rowset_get(&frequencies, &stack->count, sizeof(int64_t));
		row->first = row->first ?: stack->stack;
		commonest = ++row->stacks > commonest->stacks ? row : commonest;
	}
	const struct frequency *best = commonest;
	FOR_EACH_ROW(struct frequency, other, &frequencies)
		if (other->count > 1 && other->count < best->count && other->stacks > 1 &&
		    commonest->count % other->count == 0)
			best = other;
	struct anchor anchor = { best->first, false, best->count };
	int64_t backwards = 0;
	if (anchor.steps)
		find_starts(window, &anchor, NULL, &backwards);
	if (!backwards)
		return anchor.steps > 1 && recurs_inside_model(&stacks, least > 2 ? least : 2) ? (struct anchor){ 0 }
											       : anchor;
	/* The last step may not have reached its backward pass. */
	if (anchor.steps > backwards + 1 && anchor.steps >= 2 * backwards && (best == commonest || backwards < least)) {
		anchor.after_backward = true;
		anchor.steps = find_starts(window, &anchor, NULL, &backwards);
	}
	return anchor;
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
		int64_t steps = find_recurrence(longest(points[i]->windows, points[i]->window_count), 1).steps;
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
	TCGD_AUTO_FREE struct memory_point **points = new_array(run->point_count, sizeof(void *));
	series->samples = new_array(run->point_count, sizeof(*series->samples));
	/* Points within a step also hold its activations, so they count only if a probed process took no others. */
	size_t at_steps = 0;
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
static void sample_trace(const struct memory_point *point, struct step_series *series)
{
	const struct memory_window *trace = longest(point->traces, point->trace_count);
	struct anchor anchor = find_recurrence(trace, LEAST_STEPS);
	if (anchor.steps < LEAST_STEPS)
		return;
	TCGD_AUTO_FREE size_t *starts = new_array((size_t)anchor.steps, sizeof(*starts));
	series->samples = new_array(MAX_REWOUND, sizeof(*series->samples));
	int64_t backwards;
	find_starts(trace, &anchor, starts, &backwards);
	size_t count = anchor.steps - 1 < MAX_REWOUND ? anchor.steps - 1 : MAX_REWOUND,
	       stride = (anchor.steps - 2) / (count - 1), end = trace->count;
	const struct memory_state *later = point->state;
	series->count = count;
	series->source = "recurrence";
	for (size_t step = anchor.steps - 1; count; step -= stride) {
		size_t i = starts[step];
		struct step_sample *sample = &series->samples[--count];
		const struct memory_window undone = { trace->device, (int64_t)i, WINDOW_COMPLETE, trace->events + i,
						      end - i };
		later = sample->state = sample->owned = memory_rewind(later, &undone, 1);
		sample->step = (int64_t)step;
		end = i;
	}
}

struct tcgd_error *step_series_make(struct memory_run *run, int64_t steps, struct step_series *series)
{
	if (run->point_count != 1)
		return sample_points(run, steps, series);
	sample_trace(run->points[0], series);
	return NULL;
}

void step_series_clear(struct step_series *series)
{
	for (size_t i = 0; i < series->count; i++)
		memory_state_destroy(series->samples[i].owned);
	free(series->samples);
}
