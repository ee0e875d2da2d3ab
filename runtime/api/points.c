/* tcgd.h: reading a bundle as points. A recording has one for each step, and a dump one for each stop. */
#include <stdio.h>
#include <string.h>

#include "runtime/api/api.h"

struct tcgd_points {
	struct shared_reader *shared;
	bool is_dump;
	char *metadata;
	struct tcgd_point *open; /* the step that is being read */
};

void tcgd_points_close(struct tcgd_points *points)
{
	if (!points)
		return;
	tcgd_point_free(points->open);
	tcgd_shared_reader_release(points->shared);
	free(points->metadata);
	free(points);
}

static struct tcgd_error *open_part(struct tcgd_points *points, const char *path, int rank)
{
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = path ? tcgd_bundle_inspect(path, &manifest) : tcgd_error_new("the path is null");
	if (error)
		return error;
	char part[32];
	snprintf(part, sizeof(part), "rank-%d", rank);
	const char *first = json_string_value(json_array_get(json_object_get(manifest, "parts"), 0));
	if (!first)
		return tcgd_error_new("%s holds no observation", path);
	if (!(points->shared = calloc(1, sizeof(*points->shared))))
		return tcgd_error_memory();
	points->shared->users = 1;
	points->is_dump = tcgd_json_is(manifest, "kind", TCGD_BUNDLE_DUMP);
	if ((error = tcgd_reader_open(path, rank < 0 ? first : part, &points->shared->reader)))
		return error;
	const json_t *metadata = json_object_get(tcgd_reader_manifest(points->shared->reader), "metadata");
	points->metadata = json_is_object(metadata) ? tcgd_json_dump(metadata, 0) : strdup("{}");
	return points->metadata ? NULL : tcgd_error_memory();
}

struct tcgd_points *tcgd_points_open(const char *path, int rank)
{
	struct tcgd_points *points = calloc(1, sizeof(*points));
	if (!tcgd_api_result(points ? open_part(points, path, rank) : tcgd_error_memory()))
		return points;
	tcgd_points_close(points);
	return NULL;
}

bool tcgd_points_complete(const struct tcgd_points *points)
{
	return tcgd_reader_is_complete(points->shared->reader);
}

const char *tcgd_points_metadata(const struct tcgd_points *points)
{
	return points->metadata;
}

static struct tcgd_error *begin(struct tcgd_points *points, const char *kind, int64_t number, int64_t step)
{
	char label[48];
	snprintf(label, sizeof(label), "%s %jd", kind, (intmax_t)number);
	if (!points->open)
		points->open = tcgd_point_create(label, step, points->shared);
	return points->open ? NULL : tcgd_error_memory();
}

/** A stop has no sketches, so its tensors are digested again. Those kept only in part are left out. */
static struct tcgd_error *add_evidence(struct tcgd_points *points, const json_t *stop, const json_t *tensor)
{
	struct tcgd_view view;
	struct tcgd_blob_id blob;
	if (!tcgd_view_from_json(tensor, &view) || tcgd_json_get_bool(tensor, "partial") ||
	    tcgd_json_is(tensor, "kind", "reference") || !tcgd_blob_parse(tcgd_json_get_text(tensor, "blob"), &blob))
		return NULL;
	TCGD_AUTO_FREE void *values = NULL;
	size_t size = (size_t)tcgd_view_numel(&view) * tcgd_dtype_size(view.dtype);
	struct tcgd_error *error = tcgd_reader_blob(points->shared->reader, &blob, size, &values);
	if (error)
		return error;
	view.data = values;
	struct tcgd_observation observation = tcgd_observation_of(&view, TCGD_PART_ALL);
	observation.call = tcgd_json_is(tensor, "kind", "value") ? (int32_t)tcgd_json_get_int(stop, "call") : 0;
	observation.has_blob = true;
	observation.blob = blob;
	return tcgd_point_add(points->open, tcgd_json_get_text(tensor, "name"), &observation) ? NULL
											      : tcgd_error_memory();
}

static struct tcgd_error *read_stop(struct tcgd_points *points, const json_t *stop)
{
	const json_t *tensors = json_object_get(stop, "tensors");
	int64_t number = tcgd_json_get_int(stop, "number"), step = tcgd_json_get_int(stop, "step");
	struct tcgd_error *error = begin(points, number < 0 ? "step" : "stop", number < 0 ? step : number, step);
	for (size_t i = 0; !error && i < json_array_size(tensors); i++)
		error = add_evidence(points, stop, json_array_get(tensors, i));
	return error;
}

/** `*ends` is set if the record is the last of a point. */
static struct tcgd_error *take_record(struct tcgd_points *points, const struct tcgd_record *record, bool *ends)
{
	struct tcgd_error *error;
	*ends = points->is_dump
			? record->kind == TCGD_RECORD_STOP
			: points->open && (record->kind == TCGD_RECORD_STEP_END || record->kind == TCGD_RECORD_END);
	if (points->is_dump)
		return *ends ? read_stop(points, record->json) : NULL;
	if (record->kind == TCGD_RECORD_STATE && json_object_get(record->json, "label") && !points->open &&
	    !(points->open = tcgd_point_create(tcgd_json_get_text(record->json, "label"), 0, points->shared)))
		return tcgd_error_memory();
	if (record->kind == TCGD_RECORD_STEP_END && points->open)
		points->open->step = record->step;
	if (record->kind != TCGD_RECORD_OBSERVATION)
		return NULL;
	if ((error = begin(points, "step", record->step, record->step)))
		return error;
	const char *name = tcgd_reader_probe_name(points->shared->reader, record->probe);
	return tcgd_point_add(points->open, name, &record->observation) ? NULL : tcgd_error_memory();
}

int tcgd_points_next(struct tcgd_points *points, struct tcgd_point **point)
{
	struct tcgd_record record;
	struct tcgd_error *error = NULL;
	bool ends = false;
	while (!error && !ends && !(error = tcgd_reader_next(points->shared->reader, &record)) &&
	       record.kind != TCGD_RECORD_NONE)
		error = take_record(points, &record, &ends);
	/* What is left of a step that was cut off is no point. */
	*point = ends && !error ? points->open : NULL;
	if (!*point)
		tcgd_point_free(points->open);
	points->open = NULL;
	return tcgd_api_result(error);
}
