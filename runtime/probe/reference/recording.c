#include "runtime/probe/reference/recording.h"

static struct recording {
	uint64_t serial; /* of the request */
	bool wanted;
	bool in_step; /* it holds part of a step that has not ended */
	int64_t first_step;
	struct tcgd_writer *writer;
	uint32_t probe_count;
} recording;

/** After a failed write the part stays incomplete, and opens up to its last whole step. */
static bool check(struct runtime *runtime, struct tcgd_error *error)
{
	if (!error)
		return true;
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "recording stopped"));
	tcgd_writer_close(recording.writer);
	recording.writer = NULL;
	recording.wanted = false;
	return false;
}

/** A run that sees inside compiled code must not take what this one could not see for a difference. */
static bool note_hidden(struct runtime *runtime)
{
	for (size_t i = 0; recording.writer && i < runtime->site_count; i++) {
		struct site *site = &runtime->sites[i];
		if (site->noted_in == recording.serial || !tcgd_site_is_hidden(runtime, (int)i))
			continue;
		site->noted_in = recording.serial;
		json_auto_t *state = json_pack("{so}", "hidden", tcgd_json_text(site->path));
		check(runtime, state ? tcgd_writer_state(recording.writer, state) : tcgd_error_memory());
	}
	return recording.writer;
}

/** A step in which tcgd has missed something must not be called whole. */
static bool may_end_step(struct runtime *runtime)
{
	return note_hidden(runtime) && check(runtime, runtime->out_of_memory ? tcgd_error_memory() : NULL);
}

void tcgd_recording_end(struct runtime *runtime, bool at_exit)
{
	if (may_end_step(runtime) && (at_exit || !recording.in_step))
		check(runtime, tcgd_writer_end(recording.writer));
	tcgd_writer_close(recording.writer);
	recording = (struct recording){ .serial = recording.serial };
}

static void configure(struct runtime *runtime)
{
	const struct tcgd_record_request *request = &runtime->config.record;
	if (recording.serial == request->serial)
		return;
	tcgd_recording_end(runtime, false);
	/* Half a step would later read as a step with probes missing. */
	int64_t first = runtime->steps.step + (runtime->last_step.begun == runtime->steps.step);
	recording = (struct recording){ .serial = request->serial,
					.wanted = request->path[0],
					.first_step = first > request->first_step ? first : request->first_step };
}

bool tcgd_recording_is_wanted(void)
{
	return recording.wanted;
}

bool tcgd_recording_is_on(const struct runtime *runtime, int64_t step)
{
	return recording.wanted && step >= recording.first_step && step < runtime->config.record.end_step;
}

static struct tcgd_error *begin(struct runtime *runtime)
{
	const struct tcgd_record_request *request = &runtime->config.record;
	/* A memory point can come while an earlier step is still being judged. */
	int64_t first = runtime->step > recording.first_step ? runtime->step : recording.first_step;
	json_auto_t *manifest = json_pack("{si sI so sb sO?}", "rank", runtime->rank, "first_step", (json_int_t)first,
					  "pattern", tcgd_json_text(request->pattern), "full", request->full != 0,
					  "environment", runtime->environment);
	if (runtime->world.size > 1 && json_object_set_new(manifest, "world_size", json_integer(runtime->world.size)))
		return tcgd_error_memory();
	return manifest ? tcgd_writer_create(request->path, runtime->part, manifest, &recording.writer)
			: tcgd_error_memory();
}

static struct tcgd_error *name_probe(struct probe *probe, bool excluded)
{
	if (probe->in_log.serial != recording.serial) {
		probe->in_log.serial = recording.serial;
		probe->in_log.id = recording.probe_count++;
	} else if (probe->in_log.excluded == excluded) {
		return NULL;
	}
	probe->in_log.excluded = excluded;
	return tcgd_writer_probe(recording.writer, probe->in_log.id, probe->name, excluded);
}

void tcgd_recording_add(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			const struct tcgd_view *view)
{
	if (!check(runtime, runtime->out_of_memory ? tcgd_error_memory() : NULL) ||
	    (!recording.writer && !check(runtime, begin(runtime))) ||
	    !check(runtime, name_probe(probe, !observation)) || !observation)
		return;
	recording.in_step = true;
	observation->probe = probe->in_log.id;
	check(runtime, runtime->config.record.full && view ? tcgd_writer_tensor(recording.writer, observation, view)
							   : tcgd_writer_observation(recording.writer, observation));
}

void tcgd_recording_add_memory(struct runtime *runtime, const void *bytes, size_t size)
{
	if (tcgd_recording_is_on(runtime, runtime->steps.step) && (recording.writer || check(runtime, begin(runtime))))
		check(runtime, tcgd_writer_memory(recording.writer, bytes, size));
}

static bool end_step(struct runtime *runtime, uint64_t turn)
{
	(void)turn;
	recording.in_step = false;
	if (may_end_step(runtime) && check(runtime, tcgd_writer_step_end(recording.writer, runtime->step)) &&
	    runtime->step + 1 >= runtime->config.record.end_step)
		tcgd_recording_end(runtime, false);
	return false;
}

static void reset(struct runtime *runtime)
{
	if (runtime->board.header)
		tcgd_recording_end(runtime, false);
	tcgd_writer_close(recording.writer);
	recording = (struct recording){ 0 };
}

const struct feature tcgd_recording_feature = { configure, end_step, reset };
