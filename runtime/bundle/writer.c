/* Appending to a part. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"

struct tcgd_writer {
	char *path; /* for messages */
	int folder, log;
	uint64_t offset;
	pid_t owner;
	json_t *probes; /* by name: twice its number, plus 1 if it is left out */
};

void tcgd_writer_close(struct tcgd_writer *writer)
{
	if (!writer)
		return;
	tcgd_drop_fd(&writer->folder);
	tcgd_drop_fd(&writer->log);
	json_decref(writer->probes);
	free(writer->path);
	free(writer);
}

/** Open the log in the folder `name`, which is the part's or its draft's. */
static struct tcgd_error *open_part(const char *bundle, const char *part, const char *name, int flags,
				    struct tcgd_writer **out)
{
	struct tcgd_writer *writer = malloc(sizeof(*writer));
	if (!writer)
		return tcgd_error_memory();
	*writer = (struct tcgd_writer){ tcgd_text_format("%s/%s", bundle, part), -1, -1, 0, getpid(), json_object() };
	struct tcgd_error *error =
		writer->path ? tcgd_bundle_open_folder(bundle, name, &writer->folder) : tcgd_error_memory();
	if (!error && (writer->log = tcgd_bundle_open_file(writer->folder, LOG_FILE, O_WRONLY | O_APPEND | flags)) < 0)
		error = tcgd_error_os("cannot open %s/" LOG_FILE, writer->path);
	if (error)
		tcgd_writer_close(writer);
	else
		*out = writer;
	return error;
}

static struct tcgd_error *complete_draft(const struct tcgd_writer *writer, const char *draft, const json_t *manifest)
{
	if (mkdirat(writer->folder, BLOB_FOLDER, 0700))
		return tcgd_error_os("cannot create %s/" BLOB_FOLDER, writer->path);
	struct tcgd_error *error = tcgd_manifest_write(writer->folder, manifest);
	if (error)
		return tcgd_error_wrap(error, "%s", writer->path);
	if (rename(draft, writer->path) == 0)
		return NULL;
	errno = errno == ENOTEMPTY ? EEXIST : errno;
	return tcgd_error_os("cannot create %s", writer->path);
}

/* A part gets its name only once it can be read, so that no kill and no full disk leaves a damaged bundle. */
struct tcgd_error *tcgd_writer_create(const char *bundle, const char *part, const json_t *manifest,
				      struct tcgd_writer **writer)
{
	TCGD_AUTO_FREE char *draft = tcgd_text_format("%s/" PART_DRAFT "XXXXXX", bundle);
	if (!draft || !mkdtemp(draft))
		return tcgd_error_os("cannot create %s/%s", bundle, part);
	struct tcgd_writer *created = NULL;
	struct tcgd_error *error = open_part(bundle, part, draft + strlen(bundle) + 1, O_CREAT | O_EXCL, &created)
					   ?: complete_draft(created, draft, manifest);
	if (error) {
		tcgd_writer_close(created);
		tcgd_remove_tree(draft);
	} else {
		*writer = created;
	}
	return error;
}

static struct tcgd_error *check_owner(const struct tcgd_writer *writer)
{
	return writer->owner == getpid() ? NULL
					 : tcgd_error_new("%s is written by process %d, and not by its forked child",
							  writer->path, writer->owner);
}

/** Write a record whose payload is `head` followed by `tail`, in one system call. */
static struct tcgd_error *append(struct tcgd_writer *writer, enum tcgd_record_kind kind, const void *head,
				 size_t head_size, const char *tail)
{
	size_t size = head_size + strlen(tail);
	struct tcgd_error *error = check_owner(writer);
	if (error)
		return error;
	if (size > MAX_PAYLOAD)
		return tcgd_error_new("%s: a record of %zu bytes is too long", writer->path, size);
	size_t total = sizeof(struct frame) + size + sizeof(uint64_t);
	TCGD_AUTO_FREE char *record = malloc(total);
	if (!record)
		return tcgd_error_memory();
	struct frame frame = { .size = (uint32_t)size, .kind = kind };
	frame.check = tcgd_frame_check(&frame, writer->offset);
	char *payload = mempcpy(record, &frame, sizeof(frame));
	char *end = mempcpy(mempcpy(payload, head, head_size), tail, size - head_size);
	uint64_t check = tcgd_payload_check(payload, size, writer->offset);
	memcpy(end, &check, sizeof(check));
	if (!tcgd_write_all(writer->log, record, total))
		return tcgd_error_os("cannot write %s/" LOG_FILE, writer->path);
	writer->offset += total;
	return NULL;
}

struct tcgd_error *tcgd_writer_probe(struct tcgd_writer *writer, uint32_t id, const char *name, bool excluded)
{
	struct stored_probe head = { id, excluded };
	return append(writer, TCGD_RECORD_PROBE, &head, sizeof(head), name);
}

struct tcgd_error *tcgd_writer_blob(struct tcgd_writer *writer, const struct tcgd_view *view, struct tcgd_blob_id *id)
{
	struct tcgd_error *error = check_owner(writer);
	if (!error && (error = tcgd_blob_write(writer->folder, view, id)))
		return tcgd_error_wrap(error, "%s", writer->path);
	return error;
}

struct tcgd_error *tcgd_writer_observation(struct tcgd_writer *writer, const struct tcgd_observation *observation)
{
	unsigned char payload[MAX_OBSERVATION];
	return append(writer, TCGD_RECORD_OBSERVATION, payload, tcgd_observation_encode(observation, payload), "");
}

struct tcgd_error *tcgd_writer_add(struct tcgd_writer *writer, const char *name, struct tcgd_observation *observation,
				   const struct tcgd_view *view)
{
	int64_t known = tcgd_json_get_int(writer->probes, name);
	int64_t id = known < 0 ? (int64_t)json_object_size(writer->probes) : known / 2, state = 2 * id + !observation;
	struct tcgd_error *error = NULL;
	if (state != known)
		error = json_object_set_new_nocheck(writer->probes, name, json_integer(state))
				? tcgd_error_memory()
				: tcgd_writer_probe(writer, (uint32_t)id, name, !observation);
	if (error || !observation || (view && (error = tcgd_writer_blob(writer, view, &observation->blob))))
		return error;
	observation->probe = (uint32_t)id;
	observation->has_blob |= view != NULL;
	return tcgd_writer_observation(writer, observation);
}

struct tcgd_error *tcgd_writer_step_end(struct tcgd_writer *writer, int64_t step)
{
	return append(writer, TCGD_RECORD_STEP_END, &step, sizeof(step), "");
}

static struct tcgd_error *append_json(struct tcgd_writer *writer, enum tcgd_record_kind kind, const json_t *json)
{
	TCGD_AUTO_FREE char *text = tcgd_json_dump(json, JSON_COMPACT);
	return text ? append(writer, kind, "", 0, text) : tcgd_error_memory();
}

struct tcgd_error *tcgd_writer_stop(struct tcgd_writer *writer, const json_t *stop)
{
	return append_json(writer, TCGD_RECORD_STOP, stop);
}

struct tcgd_error *tcgd_writer_state(struct tcgd_writer *writer, const json_t *state)
{
	return append_json(writer, TCGD_RECORD_STATE, state);
}

struct tcgd_error *tcgd_writer_memory(struct tcgd_writer *writer, const void *bytes, size_t size)
{
	struct tcgd_view view = { bytes, TCGD_UINT8, 1, { (int64_t)size }, { 1 } };
	struct tcgd_blob_id id;
	char name[TCGD_BLOB_NAME_SIZE];
	struct tcgd_error *error = tcgd_writer_blob(writer, &view, &id);
	if (error)
		return error;
	tcgd_blob_name(&id, name);
	json_auto_t *state = json_pack("{s{ss sI}}", "memory", "blob", name, "bytes", (json_int_t)size);
	return state ? tcgd_writer_state(writer, state) : tcgd_error_memory();
}

struct tcgd_error *tcgd_writer_end(struct tcgd_writer *writer)
{
	struct tcgd_error *error = append(writer, TCGD_RECORD_END, "", 0, "");
	/* A network file system tells of a full disk only when a descriptor is closed. */
	int copy = error ? -1 : fcntl(writer->log, F_DUPFD_CLOEXEC, 0);
	return copy >= 0 && close(copy) && errno != EINTR ? tcgd_error_os("cannot write %s/" LOG_FILE, writer->path)
							  : error;
}

struct tcgd_error *tcgd_bundle_finish_part(const char *bundle, const char *part)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_error *error = tcgd_reader_open(bundle, part, &reader);
	if (error)
		return error;
	struct tcgd_record record;
	do
		error = tcgd_reader_next(reader, &record);
	while (!error && record.kind != TCGD_RECORD_NONE);
	bool complete = tcgd_reader_is_complete(reader);
	uint64_t offset = tcgd_reader_offset(reader);
	tcgd_reader_close(reader);

	struct tcgd_writer *writer = NULL;
	if (error || complete || (error = open_part(bundle, part, part, 0, &writer)))
		return error;
	/* A torn record means that the writer was cut off, so the part stays incomplete. */
	if (lseek(writer->log, 0, SEEK_END) == (off_t)offset) {
		writer->offset = offset;
		error = tcgd_writer_end(writer);
	}
	tcgd_writer_close(writer);
	return error;
}
