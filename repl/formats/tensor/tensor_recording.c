/* A .tcgd bundle as a set of tensors. One pass finds its points, and then each is read as a stream. */
#include "repl/formats/inputs.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

static void note_step(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	if (run->from_stop || run->head_count == run->log->step_count)
		return;
	run->labelled |= *label != NULL;
	tensor_run_add(run, json_string_value(*label), record->step, false);
	json_decref(*label);
	*label = NULL;
}

static void note(struct tensor_run *run, const struct tcgd_record *record, json_t **label)
{
	switch (record->kind) {
	case TCGD_RECORD_PROBE:
		if (record->probe >= json_array_size(run->names))
			json_array_append_new(run->names,
					      tcgd_json_text(tcgd_reader_probe_name(run->log->reader, record->probe)));
		break;
	case TCGD_RECORD_OBSERVATION:
		run->captures |= record->observation.flags & TCGD_OBSERVED_IN_CONTEXT
					 ? (record->observation.flags & TCGD_OBSERVED_AFTER_CAPTURE) != 0
					 : record->observation.replay != 0;
		__attribute__((fallthrough));
	case TCGD_RECORD_STEP_END:
		note_step(run, record, label);
		break;
	case TCGD_RECORD_STOP:
		if (!run->stop && tcgd_json_get_bool(record->json, "current"))
			run->stop = json_incref(record->json);
		break;
	case TCGD_RECORD_STATE:
		if (*tcgd_json_get_text(record->json, "label") && !*label)
			*label = json_incref(json_object_get(record->json, "label"));
		break;
	default:
		break;
	}
}

static struct tcgd_error *survey(struct tensor_run *run)
{
	struct tcgd_record record;
	json_auto_t *label = NULL;
	struct tcgd_error *error = tcgd_part_log_open(run->path, run->part, &run->log);
	while (!error && !(error = tcgd_part_log_next(run->log, &record)) && record.kind != TCGD_RECORD_NONE)
		note(run, &record, &label);
	if (error)
		return error;
	run->complete = tcgd_reader_is_complete(run->log->reader);
	for (size_t i = 0; i < run->head_count; i++)
		run->heads[i].whole = run->heads[i].step <= run->log->whole_through;
	run->trains = run->log->trains && run->source == SOURCE_RECORDING;
	run->manifest = json_incref((json_t *)run->log->manifest);
	run->rank = tcgd_json_get_int(run->manifest, "rank");
	tensor_run_rest(run);
	if (run->from_stop && run->stop)
		tensor_run_add(run, NULL, tcgd_json_get_int(run->stop, "step"), true);
	return NULL;
}

/** One of a stop's tensors, if it was kept whole and as its probe saw it. */
static void add_evidence(const struct tensor_run *run, const json_t *tensor, struct tensor_point *point)
{
	struct tcgd_blob_id blob;
	struct tcgd_view view;
	if (tcgd_json_get_bool(tensor, "overwritten") || !tcgd_blob_parse(tcgd_json_get_text(tensor, "blob"), &blob) ||
	    !tcgd_view_from_json(tensor, &view) || tcgd_view_numel(&view) != tcgd_json_get_int(tensor, "count"))
		return;
	struct tensor_entry *entry = tensor_point_add(point, run, tcgd_json_get_text(tensor, "name"));
	struct tcgd_observation *observation = &entry->observation;
	*observation = tcgd_observation_of(&view, 0);
	entry->has_values = observation->has_blob = true;
	observation->blob = blob;
	observation->call = (int32_t)tcgd_json_get_int(run->stop, "call");
	for (int phase = 0; phase < TCGD_PHASE_COUNT; phase++)
		observation->phase += tcgd_json_is(run->stop, "phase", tcgd_phase_names[phase]) ? phase : 0;
}

/** The inputs of the stop's call, and then the tensor that it is about. */
static struct tcgd_error *load_stop(struct tensor_run *run, struct tensor_point *point)
{
	static const char *const kinds[] = { "input", "value" };
	for (size_t kind = 0; kind < TCGD_LENGTH(kinds); kind++)
		FOR_EACH_ITEM(i, tensor, json_object_get(run->stop, "tensors"))
			if (tcgd_json_is(tensor, "kind", kinds[kind]))
				add_evidence(run, tensor, point);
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
	struct tcgd_error *error = run->log ? NULL : tcgd_part_log_open(run->path, run->part, &run->log);
	if (!error)
		tcgd_part_log_seek(run->log, point->head->step);
	while (!error && !(error = tcgd_part_log_next_in(run->log, point->head->step, &record)) &&
	       record.kind != TCGD_RECORD_NONE) {
		/* A recording that is still being written may have grown since its points were found. */
		const char *name = json_string_value(json_array_get(run->names, record.probe));
		if (!name)
			return NULL;
		struct tensor_entry *entry = tensor_point_add(point, run, name);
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
	*path = tcgd_text_format("%s/%s/" BLOB_FOLDER "/%s", run->path, run->part, name);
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
		run->names = json_array();
		tcgd_text_copy(run->part, sizeof(run->part), json_string_value(json_array_get(parts, i)));
		run->open_values = open_values;
		run->from_stop = set->source == SOURCE_DUMP && view == DUMP_EVIDENCE;
		run->load = run->from_stop ? load_stop : recording_load;
		error = survey(run);
	}
	return error;
}
