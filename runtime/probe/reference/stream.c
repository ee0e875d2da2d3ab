#include "runtime/probe/reference/stream.h"

#include "runtime/base/hash.h"
#include "runtime/bundle/divergence.h"

#define LOOK_AHEAD 65536

struct waiting {
	struct waiting *prev, *next;             /* in the log's order */
	struct waiting *probe_prev, *probe_next; /* among those of its probe */
	struct tcgd_observation observation;
};

struct channel {
	UT_hash_handle hh;
	bool excluded;
	struct waiting *queue;
};

struct tcgd_stream {
	struct tcgd_reader *reader;
	struct channel **channels, *by_name;
	size_t channel_count;
	struct waiting *queue;
	size_t waiting_count;
	json_t *with_ops;      /* the set of modules whose operations the recorded run probed */
	json_t *hidden;        /* the set of modules that the recorded run could not see into */
	int64_t whole_through; /* every observation of this step and those before has been read */
	uint64_t last_taken;   /* the highest sequence number */
	uint64_t first_wanted; /* observations with lower ones are passed over */
	bool ended;
	bool partial; /* it offers tensors in no order, and says nothing of those that it lacks or that go untaken */
};

struct tcgd_error *tcgd_stream_open(const char *bundle, const char *part, struct tcgd_stream **stream)
{
	struct tcgd_stream *opened = calloc(1, sizeof(*opened));
	if (!opened)
		return tcgd_error_memory();
	opened->whole_through = -1;
	opened->with_ops = json_object();
	opened->hidden = json_object();
	struct tcgd_error *error = tcgd_reader_open(bundle, part, &opened->reader);
	if (error) {
		tcgd_stream_close(opened);
		return error;
	}
	opened->partial = tcgd_json_get_bool(tcgd_reader_manifest(opened->reader), "partial");
	*stream = opened;
	return NULL;
}

static void discard(struct tcgd_stream *stream, struct waiting *waiting)
{
	DL_DELETE2(stream->channels[waiting->observation.probe]->queue, waiting, probe_prev, probe_next);
	DL_DELETE(stream->queue, waiting);
	stream->waiting_count--;
	free(waiting);
}

void tcgd_stream_close(struct tcgd_stream *stream)
{
	if (!stream)
		return;
	for (struct waiting *waiting = stream->queue, *next; waiting; waiting = next) {
		next = waiting->next;
		free(waiting);
	}
	TCGD_HASH_RELEASE(stream->by_name, free);
	free(stream->channels);
	json_decref(stream->with_ops);
	json_decref(stream->hidden);
	tcgd_reader_close(stream->reader);
	free(stream);
}

const struct tcgd_reader *tcgd_stream_reader(const struct tcgd_stream *stream)
{
	return stream->reader;
}

static struct tcgd_error *add_channel(struct tcgd_stream *stream, const char *name)
{
	struct channel **slot = tcgd_array_extend(&stream->channels, stream->channel_count, sizeof(struct channel *));
	struct channel *channel = slot ? calloc(1, sizeof(*channel)) : NULL;
	if (channel)
		HASH_ADD_KEYPTR(hh, stream->by_name, name, strlen(name), channel);
	if (!channel || !channel->hh.tbl) {
		free(channel);
		return tcgd_error_memory();
	}
	*slot = channel;
	stream->channel_count++;
	size_t length;
	if (tcgd_name_role(name, &length) == TCGD_ROLE_OP &&
	    json_object_setn_new_nocheck(stream->with_ops, name, length, json_null()))
		return tcgd_error_memory();
	return NULL;
}

/** Read one record. An observation joins the queues unless it is from before `step`. */
static struct tcgd_error *read_record(struct tcgd_stream *stream, int64_t step)
{
	struct tcgd_record record;
	struct tcgd_error *error = tcgd_reader_next(stream->reader, &record);
	stream->ended = error || record.kind == TCGD_RECORD_NONE;
	if (stream->ended)
		return error;
	if (record.kind == TCGD_RECORD_STEP_END)
		stream->whole_through = record.step;
	if (record.kind == TCGD_RECORD_STATE && json_object_get(record.json, "hidden") &&
	    json_object_set_new(stream->hidden, tcgd_json_get_text(record.json, "hidden"), json_null()))
		return tcgd_error_memory();
	if (record.kind == TCGD_RECORD_PROBE) {
		if (record.probe == stream->channel_count &&
		    (error = add_channel(stream, tcgd_reader_probe_name(stream->reader, record.probe))))
			return error;
		stream->channels[record.probe]->excluded = record.excluded;
	}
	if (record.kind != TCGD_RECORD_OBSERVATION || record.step < step ||
	    record.observation.sequence < stream->first_wanted)
		return NULL;
	if (record.step - 1 > stream->whole_through)
		stream->whole_through = record.step - 1;
	struct waiting *waiting = malloc(sizeof(*waiting));
	if (!waiting)
		return tcgd_error_memory();
	waiting->observation = record.observation;
	DL_APPEND(stream->queue, waiting);
	DL_APPEND2(stream->channels[record.probe]->queue, waiting, probe_prev, probe_next);
	stream->waiting_count++;
	return NULL;
}

static void drop_before(struct tcgd_stream *stream, int64_t step)
{
	while (stream->queue && stream->queue->observation.step < step)
		discard(stream, stream->queue);
}

static void take(struct tcgd_stream *stream, struct waiting *waiting, struct tcgd_observation *observation)
{
	*observation = waiting->observation;
	discard(stream, waiting);
}

/** Whether the recorded run may have had such a tensor without probing it. */
static bool is_optional(const struct tcgd_stream *stream, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	if (role == TCGD_ROLE_OP || role == TCGD_ROLE_GRAD_OP)
		return !json_object_getn(stream->with_ops, name, length);
	return role == TCGD_ROLE_ATTR || json_object_getn(stream->hidden, name, length);
}

static enum tcgd_lookup explain_absence(const struct tcgd_stream *stream, int64_t step)
{
	/* In a recording's last step, only what it went on to observe shows that this one was not just cut off. */
	bool went_on = stream->queue && tcgd_reader_is_complete(stream->reader);
	if (stream->whole_through >= step || went_on)
		return TCGD_LOOKUP_ABSENT;
	return stream->ended ? TCGD_LOOKUP_AFTER : TCGD_LOOKUP_FAR;
}

struct tcgd_error *tcgd_stream_take(struct tcgd_stream *stream, const char *name, int64_t step, int32_t call,
				    enum tcgd_lookup *lookup, struct tcgd_observation *observation)
{
	const json_t *manifest = tcgd_reader_manifest(stream->reader);
	*lookup = TCGD_LOOKUP_BEFORE;
	if (step < tcgd_json_get_int(manifest, "first_step"))
		return NULL;
	drop_before(stream, step);
	struct channel *channel = NULL;
	for (struct waiting *seen = NULL;;) {
		if (!channel)
			HASH_FIND_STR(stream->by_name, name, channel);
		struct waiting *waiting = seen ? seen->probe_next : channel ? channel->queue : NULL;
		if (waiting && waiting->observation.step == step &&
		    (call == TCGD_ANY_CALL || waiting->observation.call == call)) {
			take(stream, waiting, observation);
			if (observation->sequence > stream->last_taken)
				stream->last_taken = observation->sequence;
			*lookup = TCGD_LOOKUP_FOUND;
			return NULL;
		}
		if (waiting) {
			seen = waiting;
			continue;
		}
		if (stream->ended || stream->whole_through >= step || stream->waiting_count >= LOOK_AHEAD)
			break;
		struct tcgd_error *error = read_record(stream, step);
		if (error)
			return error;
	}
	bool excluded =
		channel ? channel->excluded : !tcgd_pattern_matches(tcgd_json_get_text(manifest, "pattern"), name);
	*lookup = excluded || is_optional(stream, name) ? TCGD_LOOKUP_EXCLUDED : explain_absence(stream, step);
	if (stream->partial && (!channel || *lookup == TCGD_LOOKUP_ABSENT))
		*lookup = TCGD_LOOKUP_EXCLUDED;
	return NULL;
}

struct tcgd_error *tcgd_stream_take_any(struct tcgd_stream *stream, int64_t step, const char **name,
					struct tcgd_observation *observation)
{
	*name = NULL;
	if (stream->partial)
		return NULL;
	drop_before(stream, step);
	struct tcgd_error *error = NULL;
	while (!error && !stream->queue && !stream->ended && stream->whole_through < step)
		error = read_record(stream, step);
	if (!error && stream->queue && stream->queue->observation.step == step) {
		take(stream, stream->queue, observation);
		*name = tcgd_reader_probe_name(stream->reader, observation->probe);
	}
	return error;
}

void tcgd_stream_go_to(struct tcgd_stream *stream, const struct tcgd_position *position)
{
	while (stream->queue)
		discard(stream, stream->queue);
	stream->first_wanted = position->sequence;
	stream->last_taken = 0;
	/* Going forward means reading on, since probes are named on the way. */
	if (position->offset >= tcgd_reader_offset(stream->reader))
		return;
	stream->whole_through = position->step - 1;
	stream->ended = false;
	tcgd_reader_go_back(stream->reader, position->offset);
}

uint64_t tcgd_stream_last_taken(const struct tcgd_stream *stream)
{
	return stream->last_taken;
}

uint64_t tcgd_stream_reached(const struct tcgd_stream *stream)
{
	return stream->first_wanted > stream->last_taken ? stream->first_wanted - 1 : stream->last_taken;
}

const char *tcgd_stream_passed_over(const struct tcgd_stream *stream)
{
	if (stream->partial || !stream->queue || stream->queue->observation.sequence > stream->last_taken)
		return NULL;
	return tcgd_reader_probe_name(stream->reader, stream->queue->observation.probe);
}

bool tcgd_stream_has_for_recomputation(const struct tcgd_stream *stream, const char *name, int64_t step)
{
	const struct channel *channel;
	size_t length;
	HASH_FIND_STR(stream->by_name, name, channel);
	if (!channel || !channel->queue || channel->queue->observation.step != step)
		return false;
	tcgd_name_role(name, &length);
	for (const struct waiting *waiting = stream->queue; waiting != channel->queue; waiting = waiting->next) {
		const char *other = tcgd_reader_probe_name(stream->reader, waiting->observation.probe);
		if (waiting->observation.call == channel->queue->observation.call &&
		    strncmp(other, name, length + 1) == 0 && tcgd_is_recomputed(other, &waiting->observation))
			return true;
	}
	return false;
}

struct tcgd_error *tcgd_stream_has_more(struct tcgd_stream *stream, bool *more)
{
	struct tcgd_error *error = NULL;
	while (!error && !stream->queue && !stream->ended)
		error = read_record(stream, 0);
	*more = stream->queue && !stream->partial;
	return error;
}
