#include "runtime/probe/reference/recording.h"

static struct recording {
	uint64_t serial; /* of the request */
	bool wanted;
	bool in_step; /* it holds part of a step that has not ended */
	int64_t first_step;
	struct tcgd_writer *writer;
	size_t site_count, shard_count;
	unsigned flags;    /* the enum tcgd_observation_flag that earlier events give the next observation */
	int returned_site; /* of the outermost call, if that has returned; otherwise TCGD_SITE_UNKNOWN */
} recording;

/* Dynamic shapes can make new shards without end. */
#define MAX_SHARDS 16384

static json_t *shards; /* by number, each as a state record */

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

/** It takes over the state, which is null if out of memory. */
static void write_state(struct runtime *runtime, json_t *state)
{
	check(runtime, state ? tcgd_writer_state(recording.writer, state) : tcgd_error_memory());
	json_decref(state);
}

/** A run that sees inside compiled code must not take what this one could not see for a difference. */
static bool note_hidden(struct runtime *runtime)
{
	for (size_t i = 0; recording.writer && i < runtime->site_count; i++) {
		struct site *site = &runtime->sites[i];
		if (site->noted_in == recording.serial || !tcgd_site_is_hidden(runtime, (int)i))
			continue;
		site->noted_in = recording.serial;
		write_state(runtime, json_pack("{so}", "hidden", tcgd_json_text(site->path)));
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
					.flags = runtime->has_graphs ? TCGD_OBSERVED_AFTER_CAPTURE : 0,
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

/** Write what must come before an observation: the manifest, and new modules and shards. */
static bool prepare(struct runtime *runtime)
{
	if (!check(runtime, runtime->out_of_memory ? tcgd_error_memory() : NULL) ||
	    (!recording.writer && !check(runtime, begin(runtime))))
		return false;
	while (recording.writer && recording.site_count < runtime->site_count) {
		const struct site *site = &runtime->sites[recording.site_count++];
		write_state(runtime, json_pack("{s{so si si}}", "module", "path", tcgd_json_text(site->path), "parent",
					       site->parent, "flags", (int)site->flags));
	}
	while (recording.writer && recording.shard_count < json_array_size(shards))
		write_state(runtime, json_incref(json_array_get(shards, recording.shard_count++)));
	return recording.writer;
}

void tcgd_recording_follow(struct runtime *runtime, const struct event *event)
{
	const unsigned mode = TCGD_OBSERVED_NO_GRAD | TCGD_OBSERVED_TRAINING;
	struct probe *probe = event->probe;
	if (!tcgd_recording_is_on(runtime, event->step))
		return;
	/* Only an outermost call's inputs show its mode, and the pattern may leave those out. */
	if (event->phase == TCGD_PHASE_FORWARD && probe->role <= TCGD_ROLE_OUT) {
		bool outermost = event->caller == TCGD_SITE_SCRIPT;
		if ((outermost && probe->role == TCGD_ROLE_IN) ||
		    (recording.returned_site != TCGD_SITE_UNKNOWN && recording.returned_site != probe->site))
			recording.flags = (recording.flags & ~mode) | (tcgd_event_context(event) & mode);
		recording.returned_site = outermost && probe->role == TCGD_ROLE_OUT ? probe->site : TCGD_SITE_UNKNOWN;
	}
	bool left_out = !probe->plan.recorded || event->skipped;
	recording.flags |= left_out || event->gap != TCGD_GAP_COUNT ? TCGD_OBSERVED_AFTER_GAP : 0;
	if (left_out && prepare(runtime))
		check(runtime, tcgd_writer_add(recording.writer, probe->name, NULL, NULL));
}

void tcgd_recording_add(struct runtime *runtime, struct scan *scan)
{
	struct tcgd_observation *observation = &scan->observation;
	bool digested = observation->digest.summary.parts == TCGD_PART_ALL, full = runtime->config.record.full;
	if (full && digested && !scan->readable)
		tcgd_runtime_fail(runtime,
				  tcgd_error_new("%s is recorded without its values, which the device could not send",
						 scan->probe->name));
	observation->flags |= recording.flags;
	recording.flags = digested ? recording.flags & ~(unsigned)TCGD_OBSERVED_AFTER_CAPTURE
				   : recording.flags | TCGD_OBSERVED_AFTER_GAP;
	recording.in_step |= digested;
	if (prepare(runtime))
		check(runtime, tcgd_writer_add(recording.writer, scan->probe->name, digested ? observation : NULL,
					       full && scan->readable ? &scan->view : NULL));
}

void tcgd_recording_add_state(struct runtime *runtime, int64_t step, json_t *state)
{
	if (tcgd_recording_is_on(runtime, step) && prepare(runtime))
		write_state(runtime, state);
	else
		json_decref(state);
}

void tcgd_recording_note_capture(void)
{
	recording.flags |= TCGD_OBSERVED_AFTER_CAPTURE;
}

int tcgd_hook_shard(int ndim, const int64_t *shape, const int64_t *offset, bool is_block)
{
	LOCK_RUNTIME(runtime);
	if (json_array_size(shards) == MAX_SHARDS)
		return 0;
	shards = shards ? shards : json_array();
	json_t *state = json_pack("{s{so so}}", "shard", "shape", tcgd_shape_json(shape, ndim), "offset",
				  is_block ? tcgd_shape_json(offset, ndim) : json_null());
	bool failed = tcgd_runtime_fail(runtime, json_array_append_new(shards, state) ? tcgd_error_memory() : NULL);
	return failed ? 0 : (int)json_array_size(shards);
}

const json_t *tcgd_recording_shard(uint32_t number)
{
	return json_object_get(json_array_get(shards, (size_t)number - 1), "shard");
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
	recording.flags &= ~(unsigned)TCGD_OBSERVED_AFTER_GAP;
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
