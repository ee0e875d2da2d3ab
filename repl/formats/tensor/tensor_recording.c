/* A .tcgd bundle as a set of tensors. One pass finds its points, and then each is read as a stream. */
#include <string.h>

#include "repl/formats/inputs.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

static bool note_probe(struct tensor_run *run, const struct tcgd_record *record)
{
	if (record->probe == json_array_size(run->names) &&
	    json_array_append_new(run->names, tcgd_json_text(tcgd_reader_probe_name(run->reader, record->probe))))
		return false;
	const char *name = json_string_value(json_array_get(run->names, record->probe));
	size_t length;
	if (tcgd_name_role(name, &length) == TCGD_ROLE_OP &&
	    json_object_setn_new(run->with_ops, name, length, json_null()))
		return false;
	return !record->excluded || !json_object_set_new(run->left_out, name, json_null());
}

static bool note_step(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	struct point_head *last = run->head_count ? &run->heads[run->head_count - 1] : NULL;
	bool ends = record->kind == TCGD_RECORD_STEP_END;
	if (last)
		last->whole |= ends || record->step > last->step;
	if (last && last->step == record->step)
		return true;
	json_auto_t *taken = *label;
	*label = NULL;
	run->labelled |= taken != NULL;
	return tensor_run_add(run, json_string_value(taken), record->step, ends);
}

static bool note(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	switch (record->kind) {
	case TCGD_RECORD_PROBE:
		return note_probe(run, record);
	case TCGD_RECORD_OBSERVATION:
	case TCGD_RECORD_STEP_END:
		return run->from_stop || note_step(run, record, label);
	case TCGD_RECORD_STOP:
		if (!run->stop && tcgd_json_get_bool(record->json, "current"))
			run->stop = json_incref(record->json);
		return true;
	case TCGD_RECORD_STATE:
		if (*tcgd_json_get_text(record->json, "label") && !*label)
			*label = json_incref(json_object_get(record->json, "label"));
		return !json_object_get(record->json, "hidden") ||
		       !json_object_set_new(run->hidden, tcgd_json_get_text(record->json, "hidden"), json_null());
	default:
		return true;
	}
}

static struct tcgd_error *survey(struct tensor_run *run)
{
	struct tcgd_record record;
	json_auto_t *label = NULL;
	struct tcgd_error *error = tcgd_reader_open(run->path, run->part, &run->reader);
	while (!error && !(error = tcgd_reader_next(run->reader, &record)) && record.kind != TCGD_RECORD_NONE)
		error = note(run, &record, &label) ? NULL : tcgd_error_memory();
	if (error)
		return error;
	run->complete = tcgd_reader_is_complete(run->reader);
	run->manifest = json_incref((json_t *)tcgd_reader_manifest(run->reader));
	run->rank = tcgd_json_get_int(run->manifest, "rank");
	tensor_run_rest(run);
	if (run->from_stop && run->stop && !tensor_run_add(run, NULL, tcgd_json_get_int(run->stop, "step"), true))
		return tcgd_error_memory();
	return NULL;
}

/** One of a stop's tensors, if it was kept whole and as its probe saw it. @return False if out of memory. */
static bool add_evidence(const struct tensor_run *run, const json_t *tensor, struct tensor_point *point)
{
	struct tcgd_blob_id blob;
	struct tcgd_view view;
	if (tcgd_json_get_bool(tensor, "overwritten") || !tcgd_blob_parse(tcgd_json_get_text(tensor, "blob"), &blob) ||
	    !tcgd_view_from_json(tensor, &view) || tcgd_view_numel(&view) != tcgd_json_get_int(tensor, "count"))
		return true;
	struct tensor_entry *entry = tensor_point_add(point, run, tcgd_json_get_text(tensor, "name"));
	if (!entry)
		return false;
	struct tcgd_observation *observation = &entry->observation;
	*observation = tcgd_observation_of(&view, 0);
	entry->has_values = observation->has_blob = true;
	observation->blob = blob;
	observation->call = (int32_t)tcgd_json_get_int(run->stop, "call");
	for (int phase = 0; phase < TCGD_PHASE_COUNT; phase++)
		observation->phase += tcgd_json_is(run->stop, "phase", tcgd_phase_names[phase]) ? phase : 0;
	return true;
}

/** The inputs of the stop's call, and then the tensor that it is about. */
static struct tcgd_error *load_stop(const struct tensor_run *run, struct tensor_point *point)
{
	static const char *const kinds[] = { "input", "value" };
	const json_t *tensors = json_object_get(run->stop, "tensors");
	for (size_t kind = 0; kind < TCGD_LENGTH(kinds); kind++)
		for (size_t i = 0; i < json_array_size(tensors); i++)
			if (tcgd_json_is(json_array_get(tensors, i), "kind", kinds[kind]) &&
			    !add_evidence(run, json_array_get(tensors, i), point))
				return tcgd_error_memory();
	return NULL;
}

static struct tcgd_error *add_observation(struct tensor_run *run, struct tensor_point *point)
{
	/* A recording that is still being written may have grown since its points were found. */
	const char *name = json_string_value(json_array_get(run->names, run->ahead.probe));
	struct tensor_entry *entry = name ? tensor_point_add(point, run, name) : NULL;
	if (!entry)
		return name ? tcgd_error_memory() : NULL;
	entry->observation = run->ahead.observation;
	entry->has_values = entry->observation.has_blob;
	return NULL;
}

static struct tcgd_error *recording_load(struct tensor_run *run, struct tensor_point *point)
{
	int64_t step = point->head->step;
	struct tcgd_error *error = NULL;
	if (run->from_stop)
		return load_stop(run, point);
	if (!run->reader || step <= run->read_through) {
		tensor_run_rest(run);
		if (!(error = tcgd_reader_open(run->path, run->part, &run->reader)))
			error = tcgd_reader_next(run->reader, &run->ahead);
	}
	run->read_through = step;
	while (!error && run->ahead.kind != TCGD_RECORD_NONE) {
		bool observed = run->ahead.kind == TCGD_RECORD_OBSERVATION;
		if (observed && run->ahead.step > step)
			break;
		if (!observed || run->ahead.step < step || !(error = add_observation(run, point)))
			error = tcgd_reader_next(run->reader, &run->ahead);
	}
	return error;
}

bool recording_would_hold(const struct tensor_run *run, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	if (run->source != SOURCE_RECORDING || json_object_get(run->left_out, name) ||
	    !tcgd_pattern_matches(tcgd_json_get_text(run->manifest, "pattern"), name))
		return false;
	if (role == TCGD_ROLE_OP || role == TCGD_ROLE_GRAD_OP)
		return json_object_getn(run->with_ops, name, length);
	return role != TCGD_ROLE_ATTR && !json_object_getn(run->hidden, name, length);
}

static struct tcgd_error *open_values(const struct tensor_entry *entry, char **path, int *fd)
{
	const struct tensor_run *run = entry->run;
	char name[TCGD_BLOB_NAME_SIZE];
	tcgd_blob_name(&entry->observation.blob, name);
	if (!(*path = tcgd_text_format("%s/%s/" BLOB_FOLDER "/%s", run->path, run->part, name)))
		return tcgd_error_memory();
	TCGD_AUTO_CLOSE int part = -1;
	struct tcgd_error *error = tcgd_bundle_open_folder(run->path, run->part, &part);
	if (error || !(error = tcgd_blob_open(part, &entry->observation.blob, tensor_entry_size(entry), fd)))
		return error;
	return tcgd_bundle_blame(tcgd_error_wrap(error, "%s, the values of %s", run->part, entry->name), run->path);
}

struct tcgd_error *recording_open(const char *path, enum dump_view view, struct tensor_set *set)
{
	inputs_add(path);
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(path, &manifest);
	const json_t *parts = json_object_get(manifest, "parts");
	set->source = tcgd_json_is(manifest, "kind", TCGD_BUNDLE_DUMP) ? SOURCE_DUMP : SOURCE_RECORDING;
	for (size_t i = 0; !error && i < json_array_size(parts); i++) {
		struct tensor_run *run = tensor_set_add(set, path);
		if (!run || !(run->names = json_array()) || !(run->left_out = json_object()) ||
		    !(run->hidden = json_object()) || !(run->with_ops = json_object()))
			return tcgd_error_memory();
		tcgd_text_copy(run->part, sizeof(run->part), json_string_value(json_array_get(parts, i)));
		run->load = recording_load;
		run->open_values = open_values;
		run->from_stop = set->source == SOURCE_DUMP && view == DUMP_EVIDENCE;
		error = survey(run);
	}
	return error;
}
