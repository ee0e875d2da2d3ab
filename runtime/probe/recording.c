/* Writing this process's part of a recording. */
#include "runtime/probe/runtime.h"

/** After a failed write the part stays incomplete, and opens up to its last whole step. */
static bool check(struct runtime *runtime, struct tcgd_error *error)
{
	if (!error)
		return true;
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "recording stopped"));
	tcgd_writer_close(runtime->recording.writer);
	runtime->recording.writer = NULL;
	runtime->recording.wanted = false;
	return false;
}

void tcgd_recording_end(struct runtime *runtime)
{
	struct recording *recording = &runtime->recording;
	if (recording->writer)
		check(runtime, tcgd_writer_end(recording->writer));
	tcgd_writer_close(recording->writer);
	*recording = (struct recording){ .serial = recording->serial };
}

void tcgd_recording_configure(struct runtime *runtime)
{
	const struct tcgd_record_request *request = &runtime->config.record;
	if (runtime->recording.serial == request->serial)
		return;
	tcgd_recording_end(runtime);
	/* Half a step would later read as a step with probes missing. */
	int64_t first = runtime->steps.step + (runtime->observed_step == runtime->steps.step);
	runtime->recording =
		(struct recording){ .serial = request->serial,
				    .wanted = request->path[0],
				    .first_step = first > request->first_step ? first : request->first_step };
}

bool tcgd_recording_is_on(const struct runtime *runtime)
{
	return runtime->recording.wanted && runtime->steps.step >= runtime->recording.first_step &&
	       runtime->steps.step < runtime->config.record.end_step;
}

static struct tcgd_error *begin(struct runtime *runtime)
{
	const struct tcgd_record_request *request = &runtime->config.record;
	json_auto_t *manifest = json_pack("{si sI so sb sO?}", "rank", runtime->rank, "first_step",
					  (json_int_t)runtime->steps.step, "pattern", tcgd_json_text(request->pattern),
					  "full", request->full != 0, "environment", runtime->environment);
	return manifest ? tcgd_writer_create(request->path, runtime->part, manifest, &runtime->recording.writer)
			: tcgd_error_memory();
}

static struct tcgd_error *name_probe(struct recording *recording, struct probe *probe, bool excluded)
{
	if (probe->in_log.serial != recording->serial) {
		probe->in_log.serial = recording->serial;
		probe->in_log.id = recording->probe_count++;
	} else if (probe->in_log.excluded == excluded) {
		return NULL;
	}
	probe->in_log.excluded = excluded;
	return tcgd_writer_probe(recording->writer, probe->in_log.id, probe->name, excluded);
}

void tcgd_recording_add(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			const struct tcgd_view *view)
{
	struct recording *recording = &runtime->recording;
	if ((!recording->writer && !check(runtime, begin(runtime))) ||
	    !check(runtime, name_probe(recording, probe, !view)) || !view)
		return;
	observation->probe = probe->in_log.id;
	observation->has_blob = runtime->config.record.full;
	if (!observation->has_blob || check(runtime, tcgd_writer_blob(recording->writer, view, &observation->blob)))
		check(runtime, tcgd_writer_observation(recording->writer, observation));
}

void tcgd_recording_end_step(struct runtime *runtime, int64_t step)
{
	if (runtime->recording.writer && check(runtime, tcgd_writer_step_end(runtime->recording.writer, step)) &&
	    step + 1 >= runtime->config.record.end_step)
		tcgd_recording_end(runtime);
}
