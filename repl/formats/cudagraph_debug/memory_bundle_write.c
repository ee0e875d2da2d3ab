/* Writing a .tcgd-memory bundle. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/memory/snapshot.h"
#include "runtime/base/io.h"

typedef bool payload_writer(gzFile file, const struct memory_point *point);

/** Write an item of a list, and release it. */
static bool put(gzFile file, size_t index, json_t *json)
{
	TCGD_AUTO_FREE char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
	json_decref(json);
	return text && (!index || gzputc(file, ',') >= 0) && gzputs(file, text) >= 0;
}

static bool put_state(gzFile file, const struct memory_point *point)
{
	bool sound = gzputs(file, "{\"segments\":[") >= 0;
	for (size_t i = 0; sound && i < point->state->segment_count; i++)
		sound = put(file, i, snapshot_segment_json(&point->state->segments[i]));
	sound = sound && gzputc(file, ']') >= 0;
	FOR_EACH_MEMBER(key, value, point->state->extras)
		sound = sound && put(file, 1, json_string(key)) && gzputc(file, ':') >= 0 &&
			put(file, 0, json_incref(value));
	return sound && gzputc(file, '}') >= 0;
}

static bool put_events(gzFile file, const struct memory_point *point)
{
	bool sound = gzprintf(file, "{\"start_index\":%zu,\"end_index\":%zu,\"devices\":[", point->index - 1,
			      point->index) > 0;
	for (size_t i = 0; sound && i < point->window_count; i++) {
		const struct memory_window *window = &point->windows[i];
		sound = gzprintf(file, "%s{\"device_index\":%jd,\"trace_index_offset\":%jd,\"entries\":[", i ? "," : "",
				 (intmax_t)window->device, (intmax_t)window->offset) > 0;
		for (size_t j = 0; sound && j < window->count; j++)
			sound = put(file, j, snapshot_event_json(&window->events[j]));
		sound = sound && gzputs(file, "]}") >= 0;
	}
	return sound && gzputs(file, "]}") >= 0;
}

static struct tcgd_error *write_payload(int folder, const char *name, payload_writer *write,
					const struct memory_point *point, char digest[SHA256_TEXT_SIZE])
{
	TCGD_AUTO_CLOSE int fd = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	gzFile file = fd < 0 ? NULL : gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "wb1");
	bool written = file && write(file, point);
	TCGD_AUTO_FREE char *bytes = NULL;
	size_t size;
	if (!file || gzclose(file) != Z_OK || !written || lseek(fd, 0, SEEK_SET) ||
	    !tcgd_read_text(fd, UINT32_MAX, &bytes, &size))
		return tcgd_error_os("cannot write %s", name);
	sha256_text(bytes, size, digest);
	return NULL;
}

static json_t *observations_json(const struct memory_point *point)
{
	json_t *list = json_array();
	FOR_EACH_ROW(struct memory_observation, observation, &point->observations) {
		const struct memory_key *key = &observation->key;
		json_t *row = json_pack("{sI sI s[II] so}", "order", (json_int_t)json_array_size(list), "device_index",
					(json_int_t)key->device, "pool_id", (json_int_t)key->pool[0],
					(json_int_t)key->pool[1], "stream", tcgd_json_optional(key->stream));
		for (int j = 0; j < METRIC_COUNT; j++)
			if (!metric_is_derived(j))
				json_object_set_new(row, memory_metric_names[j],
						    json_integer(observation->metrics.of[j]));
		json_array_append_new(list, row);
	}
	return list;
}

static json_t *history_json(const struct memory_point *point)
{
	json_t *list = point->index ? json_array() : json_null();
	for (size_t i = 0; i < point->window_count; i++) {
		const struct memory_window *window = &point->windows[i];
		json_array_append_new(list, json_pack("{sI ss s[] sI sI}", "device_index", (json_int_t)window->device,
						      "status", window_status_names[window->status], "warnings",
						      "event_count", (json_int_t)window->count, "trace_index_offset",
						      (json_int_t)window->offset));
	}
	return list;
}

static json_t *samples_json(const struct memory_point *point)
{
	json_t *samples = json_object();
	FOR_EACH_ROW(struct memory_sample, sample, &point->samples)
		json_object_set_new(samples, label_of("%jd", (intmax_t)sample->device).text,
				    json_pack("{sI sI}", "free_bytes", (json_int_t)sample->free, "total_bytes",
					      (json_int_t)sample->total));
	return samples;
}

static struct tcgd_error *write_point(int folder, struct memory_point *point, json_t *points)
{
	struct label state = memory_bundle_state_name(point->index), events = memory_bundle_events_name(point->index);
	char state_digest[SHA256_TEXT_SIZE], events_digest[SHA256_TEXT_SIZE];
	struct tcgd_error *error;
	if ((error = memory_load_state(point)) || (error = memory_load_events(point)) ||
	    (error = write_payload(folder, state.text, put_state, point, state_digest)) ||
	    (point->index && (error = write_payload(folder, events.text, put_events, point, events_digest))))
		return error;
	json_auto_t *entry =
		json_pack("{sI so so so}", "index", (json_int_t)point->index, "history", history_json(point),
			  "observations", observations_json(point), "device_memory", samples_json(point));
	json_object_update(entry, point->entry);
	json_object_update_new(entry, json_pack("{ss ss ss? ss?}", "state_file", state.text, "state_sha256",
						state_digest, "event_file", point->index ? events.text : NULL,
						"event_sha256", point->index ? events_digest : NULL));
	return json_array_append(points, entry) ? tcgd_error_memory() : NULL;
}

static struct tcgd_error *fill_bundle(const char *folder, const void *argument)
{
	const struct memory_run *run = argument;
	TCGD_AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0 || mkdirat(fd, "states", 0700) || mkdirat(fd, "events", 0700))
		return tcgd_error_os("cannot make its folders");
	json_auto_t *manifest = json_pack("{ss si}", "schema", MEMORY_BUNDLE_SCHEMA, "format_version", 1);
	json_auto_t *points = json_array();
	json_object_update(manifest, run->header);
	json_object_set(manifest, "points", points);
	for (size_t i = 0; i < run->point_count; i++) {
		struct tcgd_error *error = write_point(fd, run->points[i], points);
		if (error)
			return error;
	}
	TCGD_AUTO_FREE char *text = json_dumps(manifest, JSON_INDENT(2));
	TCGD_AUTO_CLOSE int file =
		text ? openat(fd, BUNDLE_MANIFEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
	if (file < 0 || !tcgd_write_all(file, text, strlen(text)) || !tcgd_write_all(file, "\n", 1))
		return tcgd_error_os("cannot write manifest.json");
	return NULL;
}

struct tcgd_error *memory_bundle_write(const struct memory_run *run, const char *path)
{
	return whole_folder_write(path, fill_bundle, run);
}
