/* A .tcgd bundle as a set of tensors. One pass finds its points, and then each is read as a stream. */
#include <string.h>

#include "repl/formats/inputs.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

static bool note_step(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	if (run->head_count == run->log->step_count)
		return true;
	json_auto_t *taken = *label;
	*label = NULL;
	run->labelled |= taken != NULL;
	return tensor_run_add(run, json_string_value(taken), record->step, false);
}

static bool note(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	switch (record->kind) {
	case TCGD_RECORD_PROBE:
		return record->probe < json_array_size(run->names) ||
		       !json_array_append_new(run->names,
					      tcgd_json_text(tcgd_reader_probe_name(run->log->reader, record->probe)));
	case TCGD_RECORD_OBSERVATION:
		run->captures |= record->observation.flags & TCGD_OBSERVED_IN_CONTEXT
					 ? (record->observation.flags & TCGD_OBSERVED_AFTER_CAPTURE) != 0
					 : record->observation.replay != 0;
		__attribute__((fallthrough));
	case TCGD_RECORD_STEP_END:
		return run->from_stop || note_step(run, record, label);
	case TCGD_RECORD_STOP:
		if (!run->stop && tcgd_json_get_bool(record->json, "current"))
			run->stop = json_incref(record->json);
		return true;
	case TCGD_RECORD_STATE:
		if (*tcgd_json_get_text(record->json, "label") && !*label)
			*label = json_incref(json_object_get(record->json, "label"));
		return true;
	default:
		return true;
	}
}

static struct tcgd_error *survey(struct tensor_run *run)
{
	struct tcgd_record record;
	json_auto_t *label = NULL;
	struct tcgd_error *error = tcgd_part_log_open(run->path, run->part, &run->log);
	while (!error && !(error = tcgd_part_log_next(run->log, &record)) && record.kind != TCGD_RECORD_NONE)
		error = note(run, &record, &label) ? NULL : tcgd_error_memory();
	if (error)
		return error;
	run->complete = tcgd_reader_is_complete(run->log->reader);
	for (size_t i = 0; i < run->head_count; i++)
		run->heads[i].whole = run->heads[i].step <= run->log->whole_through;
	run->trains = run->log->trains && run->source == SOURCE_RECORDING;
	run->manifest = json_incref((json_t *)run->log->manifest);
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

/** The flags of an observation that was stored without them, as far as the rest of the recording shows them. */
static uint32_t infer_flags(const struct tensor_run *run, const struct tensor_point *point,
			    const struct tensor_entry *entry)
{
	bool first_replay = entry->observation.replay == 1 && (point->count == 1 || entry[-1].observation.replay != 1);
	return (run->log->leaves_out ? TCGD_OBSERVED_AFTER_GAP : 0) | (run->captures ? TCGD_OBSERVED_ON_DEVICE : 0) |
	       (first_replay ? TCGD_OBSERVED_AFTER_CAPTURE : 0);
}

static struct tcgd_error *recording_load(struct tensor_run *run, struct tensor_point *point)
{
	struct tcgd_record record;
	if (run->from_stop)
		return load_stop(run, point);
	struct tcgd_error *error = run->log ? NULL : tcgd_part_log_open(run->path, run->part, &run->log);
	if (!error)
		tcgd_part_log_seek(run->log, point->head->step);
	while (!error && !(error = tcgd_part_log_next_in(run->log, point->head->step, &record)) &&
	       record.kind != TCGD_RECORD_NONE) {
		/* A recording that is still being written may have grown since its points were found. */
		const char *name = json_string_value(json_array_get(run->names, record.probe));
		struct tensor_entry *entry = name ? tensor_point_add(point, run, name) : NULL;
		if (!entry)
			return name ? tcgd_error_memory() : NULL;
		entry->observation = record.observation;
		entry->has_values = entry->observation.has_blob;
		if (!(entry->observation.flags & TCGD_OBSERVED_IN_CONTEXT))
			entry->observation.flags = infer_flags(run, point, entry);
	}
	return error;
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
		if (!run || !(run->names = json_array()))
			return tcgd_error_memory();
		tcgd_text_copy(run->part, sizeof(run->part), json_string_value(json_array_get(parts, i)));
		run->load = recording_load;
		run->open_values = open_values;
		run->from_stop = set->source == SOURCE_DUMP && view == DUMP_EVIDENCE;
		error = survey(run);
	}
	return error;
}
