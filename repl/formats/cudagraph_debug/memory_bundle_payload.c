/* The state and event files of a .tcgd-memory bundle. */
#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/memory/snapshot.h"

struct label memory_bundle_state_name(size_t index)
{
	return label_of("states/%04zu.json.gz", index);
}

struct label memory_bundle_events_name(size_t index)
{
	return label_of("events/%04zu-%04zu.json.gz", index - 1, index);
}

static struct tcgd_error *read_payload(const struct memory_point *point, const char *name, const char *digest_key,
				       const struct json_fold *fold, struct data *data, uint32_t *root)
{
	char digest[SHA256_TEXT_SIZE];
	AUTO_BUNDLE_FILE file = { 0 };
	AUTO_STREAM stream = { 0 };
	struct stat status;
	int fd;
	struct tcgd_error *error = bundle_file_map(point->run->path, name, &file);
	if (error)
		return error;
	sha256_text(file.bytes ?: "", file.size, digest);
	if (!tcgd_json_is(point->entry, digest_key, digest))
		return tcgd_error_new("its SHA-256 is not the manifest's: it is damaged or truncated");
	if ((error = bundle_file_open(point->run->path, name, &fd, &status)) || (error = stream_open(&stream, fd)))
		return error;
	if (gzdirect(stream.source))
		return tcgd_error_new("it is not compressed with gzip");
	error = json_data_parse(&stream, fold, data, root);
	return error || data->nodes[*root].kind == DATUM_DICT ? error : tcgd_error_new("it is not a JSON object");
}

static struct tcgd_error *check_against_manifest(const struct memory_point *point, const struct memory_state *state)
{
	AUTO_ROWSET found = ROWSET_OF(struct memory_observation);
	struct tcgd_error *error = memory_state_observe(state, &found);
	if (error)
		return error;
	for (size_t i = 0; i < point->observations.count; i++) {
		const struct memory_observation *listed = point->observations.rows[i];
		const struct memory_observation *actual = rowset_find(&found, &listed->key, sizeof(listed->key));
		for (int j = 0; j < METRIC_COUNT; j++)
			if (!actual || actual->metrics.of[j] != listed->metrics.of[j])
				return tcgd_error_new(
					"%s has %s %jd, but the manifest says %jd",
					key_json_label(json_array_get(json_object_get(point->entry, "observations"), i))
						.text,
					memory_metric_names[j], (intmax_t)(actual ? actual->metrics.of[j] : 0),
					(intmax_t)listed->metrics.of[j]);
	}
	return found.count == point->observations.count
		       ? NULL
		       : tcgd_error_new("it has a pool or stream that the manifest lacks");
}

struct tcgd_error *memory_bundle_read_state(struct memory_point *point)
{
	AUTO_DATA data = { 0 };
	struct label name = memory_bundle_state_name(point->index);
	struct memory_state *state = NULL;
	uint32_t root = 0, traces = 0;
	struct tcgd_error *error = read_payload(point, name.text, "state_sha256", NULL, &data, &root);
	if (!error && !(error = snapshot_read_state(point->run->store, &data, root, &state, &traces)))
		error = traces ? tcgd_error_new("a state must not have \"device_traces\"")
			       : check_against_manifest(point, state);
	if (!error) {
		point->state = state;
		return NULL;
	}
	memory_state_destroy(state);
	return tcgd_error_wrap(error, "%s/%s", point->run->path, name.text);
}

static int64_t listed_count(const struct memory_point *point, size_t window)
{
	return tcgd_json_get_int(json_array_get(json_object_get(point->entry, "history"), window), "event_count");
}

static struct tcgd_error *take_event(void *context, struct data *data, uint32_t item, size_t list)
{
	struct memory_point *point = context;
	if (list >= point->window_count || (int64_t)point->windows[list].count == listed_count(point, list))
		return tcgd_error_new("it has more events than the manifest says");
	struct memory_window *window = &point->windows[list];
	struct memory_event *event = tcgd_array_extend(&window->events, window->count, sizeof(*event));
	struct tcgd_error *error =
		event ? snapshot_read_event(point->run->store, data, item, event) : tcgd_error_memory();
	if (error)
		return tcgd_error_wrap(error, "event %zu of device %jd", window->count, (intmax_t)window->device);
	window->count++;
	return NULL;
}

/** Whether a dict has just three members: two given integers, and a list. */
static bool is_frame_of(const struct data *data, uint32_t dict, const char *const names[4], int64_t first,
			int64_t second, uint32_t *list)
{
	uint32_t values[3];
	struct tcgd_error *error = data_members(data, dict, names, values);
	const struct datum *a = &data->nodes[values[0]], *b = &data->nodes[values[1]];
	bool sound = !error && data->nodes[dict].count == 6 && a->kind == DATUM_INTEGER && a->integer == first &&
		     b->kind == DATUM_INTEGER && b->integer == second && data->nodes[values[2]].kind == DATUM_LIST;
	tcgd_error_free(error);
	*list = values[2];
	return sound;
}

static struct tcgd_error *check_windows(const struct memory_point *point, const struct data *data, uint32_t root)
{
	static const char *const outer[] = { "start_index", "end_index", "devices", NULL };
	static const char *const inner[] = { "device_index", "trace_index_offset", "entries", NULL };
	uint32_t devices, entries;
	if (!is_frame_of(data, root, outer, (int64_t)point->index - 1, point->index, &devices) ||
	    data->nodes[devices].count != point->window_count)
		return tcgd_error_new("its points or devices are not the manifest's");
	for (size_t i = 0; i < point->window_count; i++) {
		const struct memory_window *window = &point->windows[i];
		if (!is_frame_of(data, data_item(data, devices, i), inner, window->device, window->offset, &entries) ||
		    (int64_t)window->count != listed_count(point, i))
			return tcgd_error_new("its events of device %jd are not those that the manifest counts",
					      (intmax_t)window->device);
	}
	return NULL;
}

struct tcgd_error *memory_bundle_read_events(struct memory_point *point)
{
	AUTO_DATA data = { 0 };
	struct label name = memory_bundle_events_name(point->index);
	struct json_fold fold = { "entries", 3, take_event, point };
	uint32_t root = 0;
	for (size_t i = 0; i < point->window_count; i++)
		point->windows[i].count = 0;
	struct tcgd_error *error = read_payload(point, name.text, "event_sha256", &fold, &data, &root)
					   ?: check_windows(point, &data, root);
	return error ? tcgd_error_wrap(error, "%s/%s", point->run->path, name.text) : NULL;
}
