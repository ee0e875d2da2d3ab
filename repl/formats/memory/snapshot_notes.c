/* What a probed process adds to a snapshot, under the key "tcgd". docs/formats.md lists it. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "repl/formats/memory/snapshot.h"

static json_t *notes_of(const struct memory_point *point)
{
	return json_object_get(point->state->extras, "tcgd");
}

struct tcgd_error *snapshot_take_notes(struct memory_point *point)
{
	json_t *notes = notes_of(point);
	FOR_EACH_ITEM(i, row, json_object_get(notes, "devices")) {
		json_int_t device, free, total;
		if (json_unpack(row, "[III]", &device, &free, &total) || device < 0 || device > MEMORY_MAX_DEVICE ||
		    free < 0 || free > total)
			return tcgd_error_new("its note of a device's memory is damaged");
		memory_point_add_sample(point, (struct memory_sample){ device, free, total });
		struct tcgd_error *error = memory_count_bytes(point->run->store, total);
		if (error)
			return error;
	}
	json_t *metadata = json_object_get(point->entry, "metadata");
	json_object_set(metadata, "kind", json_object_get(notes, "kind"));
	json_object_set(metadata, "step", json_object_get(notes, "step"));
	return NULL;
}

static enum window_status status_of(const struct memory_point *point, int64_t device)
{
	const json_t *notes = notes_of(point), *before = notes_of(point->run->points[point->index - 1]);
	const char *name = json_string_value(json_array_get(json_object_get(notes, "history"), device)) ?: "";
	enum window_status status = WINDOW_DISABLED;
	for (int i = 0; i < WINDOW_STATUS_COUNT; i++)
		status = strcmp(name, window_status_names[i]) == 0 ? (enum window_status)i : status;
	bool follows = tcgd_json_get_bool(before, "kept") &&
		       tcgd_json_get_int(notes, "after") - 1 == tcgd_json_get_int(before, "after");
	return status == WINDOW_COMPLETE && !follows ? WINDOW_TRUNCATED : status;
}

/** Its traces hold the events since the point before. A whole one becomes a window; any other stays as history. */
static void make_windows(struct memory_point *point, bool repeats)
{
	const struct memory_point *before = point->run->points[point->index - 1];
	int64_t last = MAX(memory_last_device(point), memory_last_device(before));
	for (int64_t device = 0; device <= last; device++) {
		struct memory_window *trace =
			(struct memory_window *)memory_window_find(point->traces, point->trace_count, device);
		if (device && !memory_uses_device(point, device) && !memory_uses_device(before, device) &&
		    (!trace || trace->count < 2))
			continue;
		struct memory_window *window = APPEND(point->windows, point->window_count);
		*window = (struct memory_window){ .device = device,
						  .status = repeats ? WINDOW_COMPLETE : status_of(point, device) };
		if (!trace || window->status != WINDOW_COMPLETE)
			continue;
		window->events = trace->events;
		window->count = repeats ? 0 : trace->count;
		*trace = point->traces[--point->trace_count];
	}
}

/** The clock may have been set back, and a bundle's times must not fall. */
static void stamp(struct memory_point *point)
{
	json_t *header = point->run->header, *notes = notes_of(point);
	double time = fmax(tcgd_json_get_real(notes, "time"), tcgd_json_get_real(header, "finished_at"));
	json_object_set_new(point->entry, "timestamp", json_real(time));
	json_object_set_new(header, "finished_at", json_real(time));
	if (!point->index)
		json_object_set_new(header, "created_at", json_real(time));
	if (*tcgd_json_get_text(notes, "run"))
		json_object_set(header, "run_id", json_object_get(notes, "run"));
	if (tcgd_json_get_int(notes, "world_size") > 0 &&
	    tcgd_json_get_int(notes, "world_size") > tcgd_json_get_int(header, "rank"))
		json_object_set(header, "world_size", json_object_get(notes, "world_size"));
}

struct tcgd_error *snapshot_run_add_noted(struct memory_run *run, const char *repeat_as, char **bytes, size_t size)
{
	struct memory_point *point = NULL;
	struct tcgd_error *error = snapshot_read_point(run, repeat_as, bytes, size, &point);
	if (error)
		return error;
	point->is_snapshot = false;
	if (repeat_as)
		json_object_set_new(json_object_get(point->entry, "metadata"), "kind", json_string("mark"));
	stamp(point);
	if (point->index)
		make_windows(point, repeat_as);
	return NULL;
}

void snapshot_run_keep_lasting(struct memory_run *run)
{
	while (run->point_count && !tcgd_json_get_bool(notes_of(run->points[run->point_count - 1]), "kept"))
		memory_point_destroy(run->points[--run->point_count]);
}
