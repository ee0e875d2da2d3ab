/* Reading a part, one record at a time. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "runtime/bundle/format.h"

#define READ_AHEAD (64 << 10)

/* It buffers for itself, and never uses the file's position, which a forked child shares. */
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
		error = tcgd_manifest_read(opened->folder, &opened->manifest) ?: tcgd_manifest_verify(opened->manifest);
		if (!error && (opened->log = tcgd_bundle_open_file(opened->folder, LOG_FILE, O_RDONLY)) < 0)
			error = tcgd_bundle_open_error(opened->folder, LOG_FILE, LOG_FILE);
		if (error)
			error = tcgd_bundle_blame(error, path);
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
	}
	for (ssize_t got = 1; got && reader->end - reader->start < size; reader->end += (size_t)got) {
		got = TEMP_FAILURE_RETRY(pread(reader->log, reader->buffer + reader->end,
					       reader->capacity - reader->end, (off_t)(reader->offset + reader->end)));
		if (got < 0)
			return tcgd_error_os("cannot read %s/" LOG_FILE, reader->path);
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
		tcgd_error_free(tcgd_json_parse((const char *)payload, size, &reader->json));
		record->json = reader->json;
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
		if (frame.check != tcgd_frame_check(&frame, reader->offset))
			return damage(reader, "does not match its checksum");
		if (frame.size > MAX_PAYLOAD)
			return damage(reader, "is over 16 MiB");
		uint64_t check;
		size_t total = sizeof(frame) + frame.size + sizeof(check);
		if ((error = fill(reader, total, &enough)) || !enough)
			return error;
		const unsigned char *payload = reader->buffer + reader->start + sizeof(frame);
		memcpy(&check, payload + frame.size, sizeof(check));
		if (check != tcgd_payload_check(payload, frame.size, reader->offset))
			return damage(reader, "does not match its checksum");
		record->kind = frame.kind <= TCGD_RECORD_END ? frame.kind : TCGD_RECORD_NONE;
		record->offset = reader->offset;
		errno = 0;
		if (!parse(reader, payload, frame.size, record))
			return errno == ENOMEM ? tcgd_error_os("cannot read %s/" LOG_FILE, reader->path)
					       : damage(reader, "makes no sense");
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

void tcgd_reader_seek(struct tcgd_reader *reader, uint64_t offset)
{
	if (offset < reader->offset)
		reader->step = 0;
	reader->start += offset - reader->offset;
	if (reader->start > reader->end)
		reader->start = reader->end = 0;
	reader->offset = offset;
}

struct tcgd_error *tcgd_reader_blob(const struct tcgd_reader *reader, const struct tcgd_blob_id *id, size_t size,
				    void **data)
{
	struct tcgd_error *error = tcgd_blob_read(reader->folder, id, size, data);
	return error ? tcgd_bundle_blame(error, reader->path) : NULL;
}
