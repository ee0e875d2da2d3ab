/* Reading a .tcgd-memory manifest. Each object in it must have exactly its keys. */
#include <string.h>

#include "repl/formats/cudagraph_debug/manifest.h"
#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/inputs.h"

// clang-format off
static const struct field point_fields[] = {
	{ "boundary_marker", TEXT }, { "boundary_recorded", BOOLEAN }, { "state_file", TEXT },
	{ "state_sha256", DIGEST }, { "event_file", TEXT | OR_NULL }, { "event_sha256", DIGEST | OR_NULL },
	{ "history", ARRAY | OR_NULL }, { "warnings", TEXTS }, { "device_memory", OBJECT }, { 0 } };
static const struct field key_fields[] = {
	{ "order", COUNT }, { "device_index", DEVICE }, { "pool_id", PAIR }, { "stream", COUNT | OR_NULL }, { 0 } };
static const struct field sample_fields[] = { { "free_bytes", COUNT }, { "total_bytes", COUNT }, { 0 } };
static const struct field window_fields[] = {
	{ "device_index", DEVICE }, { "status", TEXT }, { "warnings", TEXTS }, { "event_count", COUNT },
	{ "trace_index_offset", COUNT }, { 0 } };
// clang-format on

static struct tcgd_error *read_observation(struct memory_point *point, const json_t *json)
{
	struct field metrics[METRIC_COUNT + 1] = { 0 }, *next = metrics;
	for (int i = 0; i < METRIC_COUNT; i++)
		if (!metric_is_derived(i))
			*next++ = (struct field){ memory_metric_names[i], COUNT };
	struct tcgd_error *error = manifest_check_fields(json, key_fields, metrics);
	if (error)
		return error;
	size_t order = point->observations.count;
	if (order == MEMORY_MAX_KEYS)
		return tcgd_error_new("there are more than %d pools and streams", MEMORY_MAX_KEYS);
	if ((size_t)tcgd_json_get_int(json, "order") != order)
		return tcgd_error_new("\"order\" is not its position");
	const json_t *pool = json_object_get(json, "pool_id");
	struct memory_key key = { tcgd_json_get_int(json, "device_index"),
				  { json_integer_value(json_array_get(pool, 0)),
				    json_integer_value(json_array_get(pool, 1)) },
				  tcgd_json_get_int(json, "stream") };
	struct memory_observation *observation = rowset_get(&point->observations, &key, sizeof(key));
	if (point->observations.count == order)
		return tcgd_error_new("%s is there twice", key_json_label(json).text);
	for (int i = 0; !error && i < METRIC_COUNT; i++)
		if (!metric_is_derived(i))
			error = memory_count_bytes(point->run->store, observation->metrics.of[i] = tcgd_json_get_int(
									      json, memory_metric_names[i]));
	return error ?: metrics_complete(&observation->metrics);
}

static struct tcgd_error *read_sample(struct memory_point *point, const char *name, const json_t *json)
{
	struct memory_sample read = { strtoll(name, NULL, 10), tcgd_json_get_int(json, "free_bytes"),
				      tcgd_json_get_int(json, "total_bytes") };
	if (read.device < 0 || read.device > MEMORY_MAX_DEVICE ||
	    strcmp(label_of("%jd", (intmax_t)read.device).text, name) != 0)
		return tcgd_error_new("that is not a device's index");
	struct tcgd_error *error = manifest_check_fields(json, sample_fields, NULL);
	if (error || (error = memory_count_bytes(point->run->store, read.total)))
		return error;
	if (read.free > read.total)
		return tcgd_error_new("free_bytes exceeds total_bytes");
	memory_point_add_sample(point, read);
	return NULL;
}

static int compare_samples(const void *a, const void *b)
{
	return order_of(((const struct memory_sample *)a)->device, ((const struct memory_sample *)b)->device);
}

static struct tcgd_error *read_window(struct memory_point *point, const json_t *json)
{
	struct tcgd_error *error = manifest_check_fields(json, window_fields, NULL);
	if (error)
		return error;
	struct memory_window read = { .device = tcgd_json_get_int(json, "device_index"),
				      .offset = tcgd_json_get_int(json, "trace_index_offset") };
	while (read.status < WINDOW_STATUS_COUNT && !tcgd_json_is(json, "status", window_status_names[read.status]))
		read.status++;
	if (read.status == WINDOW_STATUS_COUNT)
		return tcgd_error_new("the status \"%s\" is unknown", tcgd_json_get_text(json, "status"));
	if (read.status != WINDOW_COMPLETE && tcgd_json_get_int(json, "event_count"))
		return tcgd_error_new("it counts events, but is not complete");
	if (point->window_count && read.device <= point->windows[point->window_count - 1].device)
		return tcgd_error_new("the devices are not in rising order");
	*APPEND(point->windows, point->window_count) = read;
	return NULL;
}

static struct tcgd_error *check_files(const struct memory_point *point)
{
	static const char *const event_keys[] = { "event_file", "event_sha256", "history" };
	for (size_t i = 0; i < TCGD_LENGTH(event_keys); i++)
		if (json_is_null(json_object_get(point->entry, event_keys[i])) != !point->index)
			return tcgd_error_new("\"%s\" must be null at the first point, and only there", event_keys[i]);
	struct label state = memory_bundle_state_name(point->index), events = memory_bundle_events_name(point->index);
	if (!tcgd_json_is(point->entry, "state_file", state.text))
		return tcgd_error_new("\"state_file\" is not %s", state.text);
	if (point->index && !tcgd_json_is(point->entry, "event_file", events.text))
		return tcgd_error_new("\"event_file\" is not %s", events.text);
	struct tcgd_error *error = bundle_file_check(point->run->path, state.text, NULL);
	return error || !point->index ? error : bundle_file_check(point->run->path, events.text, NULL);
}

static struct tcgd_error *read_point(struct memory_run *run, json_t *entry)
{
	struct memory_point *point = memory_point_add(run, json_incref(entry));
	struct tcgd_error *error;
	FOR_EACH_ITEM(i, item, json_object_get(entry, "observations"))
		if ((error = read_observation(point, item)))
			return tcgd_error_wrap(error, "observation %zu", i);
	FOR_EACH_ITEM(i, item, json_object_get(entry, "history"))
		if ((error = read_window(point, item)))
			return tcgd_error_wrap(error, "history %zu", i);
	FOR_EACH_MEMBER(name, item, json_object_get(entry, "device_memory"))
		if ((error = read_sample(point, name, item)))
			return tcgd_error_wrap(error, "device_memory \"%s\"", name);
	rowset_sort(&point->samples, compare_samples);
	return check_files(point);
}

bool memory_bundle_is(const char *path)
{
	json_auto_t *manifest = NULL;
	tcgd_error_free(bundle_manifest_read(path, &manifest));
	return tcgd_json_is(manifest, "schema", MEMORY_BUNDLE_SCHEMA);
}

struct tcgd_error *memory_bundle_open(struct memory_store *store, const char *path, struct memory_run **run)
{
	inputs_add(path);
	*run = memory_run_add(store, path);
	(*run)->read_state = memory_bundle_read_state;
	(*run)->read_events = memory_bundle_read_events;
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = bundle_manifest_read(path, &manifest);
	if (error)
		return error;
	if ((error = manifest_check_run(manifest, MEMORY_BUNDLE_SCHEMA, NULL)))
		return tcgd_error_wrap(error, "%s/" BUNDLE_MANIFEST, path);
	(*run)->header = bundle_manifest_header(manifest);
	json_auto_t *labels = json_object();
	FOR_EACH_ITEM(i, entry, json_object_get(manifest, "points"))
		if ((error = manifest_check_point(manifest, i, point_fields, labels) ?: read_point(*run, entry)))
			return tcgd_error_wrap(error, "%s/" BUNDLE_MANIFEST ": point %zu", path, i);
	return NULL;
}
