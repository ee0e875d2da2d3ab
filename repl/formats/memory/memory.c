#include "repl/formats/memory/memory.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/text.h"

#define LABELS_LISTED 12

const char *const window_status_names[WINDOW_STATUS_COUNT] = { "complete", "truncated", "disabled",
							       "boundary_unavailable", "invalid_boundary_order" };

struct memory_store memory_store_make(void)
{
	return (struct memory_store){ .frames = ROWSET_OF(struct memory_frame),
				      .kinds = ROWSET_OF(struct memory_event_kind),
				      .stacks = { .key_offset = offsetof(struct memory_stack, frames) } };
}

void memory_point_destroy(struct memory_point *point)
{
	for (size_t i = 0; !point->is_snapshot && i < point->window_count; i++)
		free(point->windows[i].events);
	for (size_t i = 0; i < point->trace_count; i++)
		free(point->traces[i].events);
	free(point->windows);
	free(point->traces);
	memory_state_destroy(point->state);
	rowset_clear(&point->observations);
	rowset_clear(&point->samples);
	json_decref(point->entry);
	free(point);
}

void memory_store_clear(struct memory_store *store)
{
	for (struct memory_run *run; (run = store->runs);) {
		store->runs = run->next;
		for (size_t i = 0; i < run->point_count; i++)
			memory_point_destroy(run->points[i]);
		free(run->points);
		json_decref(run->header);
		free(run);
	}
	FOR_EACH_ROW(struct memory_stack, stack, &store->stacks)
		json_decref(stack->description);
	FOR_EACH_ROW(struct memory_frame, frame, &store->frames)
		json_decref(frame->json);
	rowset_clear(&store->kinds);
	rowset_clear(&store->stacks);
	rowset_clear(&store->frames);
	rowset_clear(&store->texts);
}

const char *memory_intern(struct memory_store *store, const char *text)
{
	return rowset_get(&store->texts, text, strlen(text));
}

struct tcgd_error *memory_count_bytes(struct memory_store *store, int64_t size)
{
	if (size > MEMORY_MAX_BYTES - store->bytes_seen)
		return tcgd_error_new("with a size of %jd, the sizes add up to more than 2^61", (intmax_t)size);
	store->bytes_seen += size;
	return NULL;
}

struct memory_run *memory_run_add(struct memory_store *store, const char *path)
{
	struct memory_run *run = insist(calloc(1, sizeof(*run)));
	*run = (struct memory_run){ .store = store, .path = memory_intern(store, path), .next = store->runs };
	return store->runs = run;
}

struct memory_point *memory_point_add(struct memory_run *run, json_t *entry)
{
	struct memory_point *point = insist(calloc(1, sizeof(*point)));
	*point = (struct memory_point){ .run = run,
					.index = run->point_count,
					.label = tcgd_json_get_text(entry, "label"),
					.entry = entry,
					.observations = ROWSET_OF(struct memory_observation),
					.samples = ROWSET_OF(struct memory_sample) };
	return *APPEND(run->points, run->point_count) = point;
}

void memory_point_add_sample(struct memory_point *point, struct memory_sample sample)
{
	*(struct memory_sample *)rowset_get(&point->samples, &sample.device, sizeof(sample.device)) = sample;
}

struct tcgd_error *memory_point_find(const struct memory_run *run, const char *label, struct memory_point **point)
{
	struct tcgd_near near = { .word = label };
	char labels[512] = "";
	for (size_t i = 0; i < run->point_count; i++) {
		*point = run->points[i];
		if (strcmp((*point)->label, label) == 0)
			return NULL;
		tcgd_near_offer(&near, (*point)->label);
		size_t length = strlen(labels);
		snprintf(labels + length, sizeof(labels) - length, "%s%s", i ? ", " : "; it has ", (*point)->label);
	}
	*point = NULL;
	return tcgd_error_new("%s has no point '%s'%s", run->path, label,
			      run->point_count <= LABELS_LISTED ? labels : tcgd_near_hint(&near));
}

struct tcgd_error *memory_load_state(struct memory_point *point)
{
	return point->state ? NULL : point->run->read_state(point);
}

struct tcgd_error *memory_load_events(struct memory_point *point)
{
	struct tcgd_error *error = point->has_events || !point->index ? NULL : point->run->read_events(point);
	point->has_events = !error;
	return error;
}

const struct memory_window *memory_window_find(const struct memory_window *windows, size_t count, int64_t device)
{
	for (size_t i = 0; i < count; i++)
		if (windows[i].device == device)
			return &windows[i];
	return NULL;
}

static const struct memory_window *complete_window(const struct memory_point *point, int64_t device)
{
	const struct memory_window *window = memory_window_find(point->windows, point->window_count, device);
	return window && window->status == WINDOW_COMPLETE ? window : NULL;
}

struct tcgd_error *memory_history(struct memory_point *point, int64_t device, struct memory_window *history)
{
	const struct memory_window *known = memory_window_find(point->traces, point->trace_count, device), *window;
	*history = known ? *known : (struct memory_window){ .device = device };
	if (known || point->is_snapshot)
		return NULL;
	struct memory_point **points = point->run->points;
	size_t count = 0, first = point->index + 1;
	for (; first > 1 && (window = complete_window(points[first - 1], device)); first--) {
		struct tcgd_error *error = memory_load_events(points[first - 1]);
		if (error)
			return error;
		count += window->count;
	}
	if (!count)
		return NULL;
	struct memory_window *joined = APPEND(point->traces, point->trace_count);
	joined->events = new_array(count, sizeof(*joined->events));
	joined->device = device;
	for (size_t i = first; i <= point->index && (window = complete_window(points[i], device)); i++)
		for (size_t j = 0; j < window->count; j++)
			joined->events[joined->count++] = window->events[j];
	*history = *joined;
	return NULL;
}

static void keep_windows(struct memory_window *windows, size_t *count, const bool *wanted, bool owned)
{
	size_t kept = 0;
	for (size_t i = 0; i < *count; i++)
		if (wanted[windows[i].device])
			windows[kept++] = windows[i];
		else if (owned)
			free(windows[i].events);
	*count = kept;
}

static void keep_samples(struct memory_point *point, const bool *wanted)
{
	AUTO_ROWSET all = point->samples;
	point->samples = ROWSET_OF(struct memory_sample);
	FOR_EACH_ROW(struct memory_sample, sample, &all)
		if (wanted[sample->device])
			memory_point_add_sample(point, *sample);
}

struct tcgd_error *memory_keep_devices(struct memory_run *run, const bool *wanted)
{
	for (size_t i = 0; i < run->point_count; i++) {
		struct memory_point *point = run->points[i];
		struct tcgd_error *error = memory_load_state(point) ?: memory_load_events(point);
		if (error)
			return error;
		struct memory_state *state = point->state;
		size_t kept = 0;
		for (size_t j = 0; j < state->segment_count; j++)
			if (wanted[state->segments[j].key.device])
				state->segments[kept++] = state->segments[j];
			else
				free(state->segments[j].blocks);
		state->segment_count = kept;
		free(state->sorted);
		rowset_clear(&point->observations);
		keep_windows(point->windows, &point->window_count, wanted, !point->is_snapshot);
		keep_windows(point->traces, &point->trace_count, wanted, true);
		keep_samples(point, wanted);
		memory_state_index(state);
		if ((error = memory_state_observe(state, &point->observations)))
			return error;
	}
	return NULL;
}

bool memory_uses_device(const struct memory_point *point, int64_t device)
{
	FOR_EACH_ROW(struct memory_key, key, &point->observations)
		if (key->device == device)
			return true;
	return false;
}

int64_t memory_last_device(const struct memory_point *point)
{
	int64_t last = point->window_count ? point->windows[point->window_count - 1].device : 0;
	for (size_t i = 0; i < point->trace_count; i++)
		last = point->traces[i].device > last ? point->traces[i].device : last;
	FOR_EACH_ROW(struct memory_key, key, &point->observations)
		last = key->device > last ? key->device : last;
	return last;
}
