/* tcgd.h: recording labelled points. Each is one step of an ordinary recording, so that it can be a reference. */
#include <stdio.h>
#include <string.h>

#include "runtime/api/api.h"

struct tcgd_recorder {
	struct tcgd_writer *writer; /* null in memory, and after a failed write */
	bool broken;
	json_t *calls; /* in the open point, by name */
	struct tcgd_point *open;
	int64_t step;
	uint64_t sequence;
};

static struct tcgd_error *start_part(const struct tcgd_recorder_options *options, struct tcgd_writer **writer)
{
	const char *text = options->metadata ? options->metadata : "{}";
	json_auto_t *metadata = NULL;
	struct tcgd_error *error = tcgd_json_parse(text, strlen(text), &metadata);
	if (error)
		return tcgd_error_wrap(error, "cannot read the metadata as a JSON object");
	if (!json_is_object(metadata))
		return tcgd_error_new("the metadata is not a JSON object");
	if (options->rank < 0)
		return tcgd_error_new("the rank is negative");
	char part[32];
	snprintf(part, sizeof(part), "rank-%d", options->rank);
	error = options->shared ? tcgd_bundle_join(options->path, part, options->force)
				: tcgd_bundle_create(options->path, TCGD_BUNDLE_RECORDING, options->force);
	json_auto_t *manifest =
		json_pack("{si si ss sO}", "rank", options->rank, "first_step", 0, "pattern", "", "metadata", metadata);
	return error ? error : tcgd_writer_create(options->path, part, manifest, writer);
}

struct tcgd_recorder *tcgd_recorder_open(const struct tcgd_recorder_options *options)
{
	struct tcgd_recorder_options own = { .size = sizeof(own) };
	if (options)
		tcgd_api_copy(&own, options);
	struct tcgd_recorder *recorder = calloc(1, sizeof(*recorder));
	struct tcgd_error *error = !recorder  ? tcgd_error_memory()
				   : own.path ? start_part(&own, &recorder->writer)
					      : NULL;
	if (tcgd_api_result(error) || !recorder) {
		free(recorder);
		return NULL;
	}
	recorder->calls = json_object();
	return recorder;
}

int tcgd_recorder_begin(struct tcgd_recorder *recorder, const char *label)
{
	if (recorder->broken)
		return tcgd_api_result(tcgd_error_new("the recording has stopped, after a failed write"));
	if (recorder->open)
		return tcgd_api_result(tcgd_error_new("the point '%s' is still open", recorder->open->label));
	if (!label || !*label)
		return tcgd_api_result(tcgd_error_new("a point needs a label"));
	json_object_clear(recorder->calls);
	recorder->open = tcgd_point_create(label, recorder->step, NULL);
	return tcgd_api_result(recorder->open ? NULL : tcgd_error_memory());
}

static struct tcgd_error *add(struct tcgd_recorder *recorder, const char *probe, const struct tcgd_view *view,
			      bool full, bool gradient)
{
	struct tcgd_observation observation = tcgd_observation_of(view, TCGD_PART_ALL);
	observation.sequence = ++recorder->sequence;
	observation.step = recorder->step;
	observation.phase = gradient ? TCGD_PHASE_BACKWARD : TCGD_PHASE_FORWARD;
	observation.call = (int32_t)tcgd_json_get_int(recorder->calls, probe) + 1;
	int64_t numel = observation.digest.summary.numel;
	void *values = full ? malloc((size_t)numel * tcgd_dtype_size(view->dtype) + 1) : NULL;
	struct held *held = NULL;
	if ((values || !full) && !json_object_set_new_nocheck(recorder->calls, probe, json_integer(observation.call)))
		held = tcgd_point_add(recorder->open, probe, &observation);
	if (!held) {
		free(values);
		return tcgd_error_memory();
	}
	if ((held->values = values))
		tcgd_view_gather(view, 0, numel, values);
	return NULL;
}

int tcgd_recorder_observe(struct tcgd_recorder *recorder, const char *name, const struct tcgd_tensor *tensor,
			  enum tcgd_payload payload, unsigned flags)
{
	struct tcgd_view view;
	TCGD_AUTO_FREE char *probe = NULL;
	struct tcgd_error *error =
		recorder->open ? tcgd_api_probe_name(name, flags, &probe) : tcgd_error_new("no point is open");
	if (!error && !(error = tcgd_api_view(tensor, &view)))
		error = add(recorder, probe, &view, payload == TCGD_PAYLOAD_FULL, flags & TCGD_PROBE_GRADIENT);
	return tcgd_api_result(error);
}

static struct tcgd_error *write_point(struct tcgd_recorder *recorder, const struct tcgd_point *point)
{
	json_auto_t *state = json_pack("{so}", "label", tcgd_json_text(point->label));
	struct tcgd_error *error = state ? tcgd_writer_state(recorder->writer, state) : tcgd_error_memory();
	for (size_t i = 0; !error && i < point->count; i++) {
		const struct held *held = &point->items[i];
		struct tcgd_observation observation = held->observation;
		struct tcgd_view view = tcgd_observation_view(&observation, held->values);
		error = tcgd_writer_add(recorder->writer, held->name, &observation, held->values ? &view : NULL);
	}
	return error ? error : tcgd_writer_step_end(recorder->writer, point->step);
}

int tcgd_recorder_end(struct tcgd_recorder *recorder, bool keep, struct tcgd_point **point)
{
	struct tcgd_point *ended = recorder->open;
	if (!ended)
		return tcgd_api_result(tcgd_error_new("no point is open"));
	recorder->open = NULL;
	recorder->step += keep;
	struct tcgd_error *error = keep && recorder->writer ? write_point(recorder, ended) : NULL;
	if (error) {
		tcgd_writer_close(recorder->writer);
		recorder->writer = NULL;
		recorder->broken = true;
	}
	if (point && !error)
		*point = ended;
	else
		tcgd_point_free(ended);
	return tcgd_api_result(error);
}

int tcgd_recorder_close(struct tcgd_recorder *recorder, bool complete)
{
	if (!recorder)
		return 0;
	struct tcgd_error *error = complete && recorder->writer ? tcgd_writer_end(recorder->writer) : NULL;
	tcgd_writer_close(recorder->writer);
	tcgd_point_free(recorder->open);
	json_decref(recorder->calls);
	free(recorder);
	return tcgd_api_result(error);
}
