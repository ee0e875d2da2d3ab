/* Reading a part, one record at a time. */
#include <fcntl.h>
#include <string.h>

#include "runtime/base/io.h"
#include "runtime/bundle/format.h"

#define READ_AHEAD (64 << 10)

/* It buffers for itself: at exit, a forked child's copy of a FILE would move the parent's file position. */
struct tcgd_reader {
	char *path; /* for messages */
	int folder, log;
	json_t *manifest, *json;
	char **names;
	uint32_t name_count;
	int64_t step;
	bool complete;
	uint64_t offset; /* in the log, of buffer[start] */
	unsigned char *buffer;
	size_t start, end, capacity;
};

void tcgd_reader_close(struct tcgd_reader *reader)
{
	if (!reader)
		return;
	tcgd_drop_fd(&reader->folder);
	tcgd_drop_fd(&reader->log);
	json_decref(reader->manifest);
	json_decref(reader->json);
	for (uint32_t i = 0; i < reader->name_count; i++)
		free(reader->names[i]);
	free(reader->names);
	free(reader->buffer);
	free(reader->path);
	free(reader);
}

static struct tcgd_error *read_manifest(struct tcgd_reader *reader)
{
	struct tcgd_error *error = tcgd_manifest_read(reader->folder, &reader->manifest);
	if (error)
		return error;
	json_auto_t *checksum = tcgd_manifest_checksum(reader->manifest);
	if (!json_equal(checksum, json_object_get(reader->manifest, CHECKSUM_KEY)))
		return tcgd_error_new(MANIFEST_FILE " does not match its checksum");
	json_object_del(reader->manifest, CHECKSUM_KEY);
	return NULL;
}

struct tcgd_error *tcgd_reader_open(const char *bundle, const char *part, struct tcgd_reader **reader)
{
	struct tcgd_reader *opened = malloc(sizeof(*opened));
	char *path;
	if (!opened || asprintf(&path, "%s/%s", bundle, part) < 0) {
		free(opened);
		return tcgd_error_memory();
	}
	*opened = (struct tcgd_reader){ .path = path, .folder = -1, .log = -1 };
	struct tcgd_error *error = tcgd_bundle_open_folder(bundle, part, &opened->folder);
	if (!error) {
		error = read_manifest(opened);
		if (!error && (opened->log = tcgd_bundle_open_file(opened->folder, LOG_FILE, O_RDONLY)) < 0)
			error = tcgd_error_os("cannot open " LOG_FILE);
		if (error)
			error = tcgd_error_wrap(error, "%s is damaged", path);
	}
	if (error)
		tcgd_reader_close(opened);
	else
		*reader = opened;
	return error;
}

/** Bring `size` unread bytes into the buffer. `*enough` is false if the log ends first. */
static struct tcgd_error *fill(struct tcgd_reader *reader, size_t size, bool *enough)
{
	size_t held = reader->end - reader->start;
	if (held < size) {
		if (reader->capacity < size + READ_AHEAD) {
			unsigned char *grown = realloc(reader->buffer, size + READ_AHEAD);
			if (!grown)
				return tcgd_error_memory();
			reader->buffer = grown;
			reader->capacity = size + READ_AHEAD;
		}
		memmove(reader->buffer, reader->buffer + reader->start, held);
		reader->start = 0;
		reader->end = held;
		ssize_t got = tcgd_read_full(reader->log, reader->buffer + held, reader->capacity - held);
		if (got < 0)
			return tcgd_error_os("cannot read %s/" LOG_FILE, reader->path);
		reader->end += (size_t)got;
	}
	*enough = reader->end - reader->start >= size;
	return NULL;
}

static bool parse_probe(struct tcgd_reader *reader, const unsigned char *payload, size_t size,
			struct tcgd_record *record)
{
	struct stored_probe head;
	if (size <= sizeof(head))
		return false;
	memcpy(&head, payload, sizeof(head));
	record->probe = head.id;
	record->excluded = head.excluded;
	if (head.id != reader->name_count)
		return head.id < reader->name_count;
	char **name = tcgd_array_extend(&reader->names, reader->name_count, sizeof(*name));
	if (!name || !(*name = strndup((const char *)payload + sizeof(head), size - sizeof(head))))
		return false;
	reader->name_count++;
	return true;
}

static bool advance_step(struct tcgd_reader *reader, int64_t step)
{
	bool in_order = step >= reader->step && step <= INT64_MAX / 2;
	reader->step = step;
	return in_order;
}

static bool parse(struct tcgd_reader *reader, const unsigned char *payload, size_t size, struct tcgd_record *record)
{
	switch (record->kind) {
	case TCGD_RECORD_PROBE:
		return parse_probe(reader, payload, size, record);
	case TCGD_RECORD_OBSERVATION:
		if (!tcgd_observation_decode(payload, size, &record->observation))
			return false;
		record->probe = record->observation.probe;
		record->step = record->observation.step;
		return record->probe < reader->name_count && advance_step(reader, record->step);
	case TCGD_RECORD_STEP_END:
		if (size < sizeof(record->step))
			return false;
		memcpy(&record->step, payload, sizeof(record->step));
		return advance_step(reader, record->step);
	case TCGD_RECORD_STOP:
	case TCGD_RECORD_STATE:
		json_decref(reader->json);
		record->json = reader->json = json_loadb((const char *)payload, size, 0, NULL);
		return json_is_object(record->json);
	case TCGD_RECORD_END:
		reader->complete = true;
		return true;
	default:
		return true;
	}
}

static struct tcgd_error *damage(const struct tcgd_reader *reader, const char *what)
{
	return tcgd_error_new("%s is damaged: the record at byte %ju of its " LOG_FILE " %s", reader->path,
			      (uintmax_t)reader->offset, what);
}

struct tcgd_error *tcgd_reader_next(struct tcgd_reader *reader, struct tcgd_record *record)
{
	record->kind = TCGD_RECORD_NONE;
	while (record->kind == TCGD_RECORD_NONE) {
		struct frame frame;
		bool enough = false;
		struct tcgd_error *error = fill(reader, sizeof(frame), &enough);
		if (error || !enough)
			return error;
		memcpy(&frame, reader->buffer + reader->start, sizeof(frame));
		if (frame.check != tcgd_frame_check(&frame, reader->offset) || frame.size > MAX_PAYLOAD)
			return damage(reader, "does not match its checksum");
		uint64_t check;
		size_t total = sizeof(frame) + frame.size + sizeof(check);
		if ((error = fill(reader, total, &enough)) || !enough)
			return error;
		const unsigned char *payload = reader->buffer + reader->start + sizeof(frame);
		memcpy(&check, payload + frame.size, sizeof(check));
		if (check != tcgd_payload_check(payload, frame.size, reader->offset))
			return damage(reader, "does not match its checksum");
		record->kind = frame.kind <= TCGD_RECORD_END ? frame.kind : TCGD_RECORD_NONE;
		if (!parse(reader, payload, frame.size, record))
			return damage(reader, "makes no sense");
		reader->start += total;
		reader->offset += total;
	}
	return NULL;
}

const json_t *tcgd_reader_manifest(const struct tcgd_reader *reader)
{
	return reader->manifest;
}

const char *tcgd_reader_probe_name(const struct tcgd_reader *reader, uint32_t probe)
{
	return reader->names[probe];
}

bool tcgd_reader_is_complete(const struct tcgd_reader *reader)
{
	return reader->complete;
}

uint64_t tcgd_reader_offset(const struct tcgd_reader *reader)
{
	return reader->offset;
}

struct tcgd_error *tcgd_reader_go_back(struct tcgd_reader *reader, uint64_t offset)
{
	if (lseek(reader->log, (off_t)offset, SEEK_SET) < 0)
		return tcgd_error_os("cannot read %s/" LOG_FILE, reader->path);
	reader->offset = offset;
	reader->start = reader->end = 0;
	reader->step = 0;
	reader->complete = false;
	return NULL;
}

struct tcgd_error *tcgd_reader_blob(const struct tcgd_reader *reader, const struct tcgd_blob_id *id, size_t size,
				    void **data)
{
	struct tcgd_error *error = tcgd_blob_read(reader->folder, id, size, data);
	return error ? tcgd_error_wrap(error, "%s is damaged", reader->path) : NULL;
}
