/* Reading a .tcgd-memory manifest. Each object in it must have exactly its keys. */
#include <stdio.h>
#include <string.h>

#include "repl/formats/cudagraph_debug/memory_bundle.h"
#include "repl/formats/inputs.h"
#include "runtime/base/text.h"

static bool is_count(const json_t *json)
{
	return json_is_integer(json) && json_integer_value(json) >= 0;
}

static bool is_name(const json_t *json)
{
	return json_string_length(json) > 0;
}

static bool is_digest(const json_t *json)
{
	return json_string_length(json) == 64 && strspn(json_string_value(json), "0123456789abcdef") == 64;
}

static bool is_texts(const json_t *json)
{
	for (size_t i = 0; i < json_array_size(json); i++)
		if (!json_is_string(json_array_get(json, i)))
			return false;
	return json_is_array(json);
}

static bool is_of_type(const json_t *json, char type)
{
	switch (type) {
	case 'i':
		return is_count(json);
	case 'g':
		return is_count(json) && json_integer_value(json) <= MEMORY_MAX_DEVICE;
	case 's':
		return is_name(json);
	case 'n':
		return json_is_number(json);
	case 'b':
		return json_is_boolean(json);
	case 'o':
		return json_is_object(json);
	case 'a':
		return json_is_array(json);
	case 'w':
		return is_texts(json);
	case 'd':
		return is_digest(json);
	default:
		return json_array_size(json) == 2 && is_count(json_array_get(json, 0)) &&
		       is_count(json_array_get(json, 1));
	}
}

/** Each of the `fields` is a letter for its type, '?' if it may be null or else ':', and its key. */
static struct tcgd_error *check_fields(const json_t *object, const char *const *fields, size_t count)
{
	static const char types[] = "igsnboawdp";
	static const char *const phrases[] = { "a whole number from 0",
					       "a device's index",
					       "a string that is not empty",
					       "a number",
					       "true or false",
					       "an object",
					       "an array",
					       "an array of strings",
					       "a SHA-256 digest",
					       "a pair of whole numbers" };
	if (!json_is_object(object))
		return tcgd_error_new("it is not an object");
	for (size_t i = 0; i < count; i++) {
		const json_t *member = json_object_get(object, fields[i] + 2);
		if (!member)
			return tcgd_error_new("\"%s\" is missing", fields[i] + 2);
		if (!is_of_type(member, *fields[i]) && !(fields[i][1] == '?' && json_is_null(member)))
			return tcgd_error_new("\"%s\" is not %s", fields[i] + 2,
					      phrases[strchr(types, *fields[i]) - types]);
	}
	const char *key;
	json_t *member;
	json_object_foreach((json_t *)object, key, member) {
		size_t i = 0;
		while (i < count && strcmp(fields[i] + 2, key) != 0)
			i++;
		if (i == count)
			return tcgd_error_new("the key \"%s\" is unknown", key);
	}
	return NULL;
}

static struct tcgd_error *read_observation(struct memory_point *point, const json_t *json)
{
	static const char *const fields[] = { "i:order",
					      "g:device_index",
					      "p:pool_id",
					      "i?stream",
					      "i:reserved_bytes",
					      "i:allocated_bytes",
					      "i:active_bytes",
					      "i:requested_bytes",
					      "i:segment_count",
					      "i:block_count",
					      "i:inactive_block_count",
					      "i:largest_inactive_block_bytes",
					      "i:expandable_segment_count",
					      "i:expandable_reserved_bytes",
					      "i:expandable_inactive_bytes" };
	struct tcgd_error *error = check_fields(json, fields, TCGD_LENGTH(fields));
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
	if (!observation)
		return tcgd_error_memory();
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
	static const char *const fields[] = { "i:free_bytes", "i:total_bytes" };
	struct memory_sample read = { strtoll(name, NULL, 10), tcgd_json_get_int(json, "free_bytes"),
				      tcgd_json_get_int(json, "total_bytes") };
	char canonical[24];
	snprintf(canonical, sizeof(canonical), "%jd", (intmax_t)read.device);
	if (read.device < 0 || read.device > MEMORY_MAX_DEVICE || strcmp(canonical, name) != 0)
		return tcgd_error_new("that is not a device's index");
	struct tcgd_error *error = check_fields(json, fields, TCGD_LENGTH(fields));
	if (error || (error = memory_count_bytes(point->run->store, read.total)))
		return error;
	if (read.free > read.total)
		return tcgd_error_new("free_bytes exceeds total_bytes");
	struct memory_sample *sample = rowset_get(&point->samples, &read.device, sizeof(read.device));
	if (sample)
		*sample = read;
	return sample ? NULL : tcgd_error_memory();
}

static int compare_samples(const void *a, const void *b)
{
	return order_of(((const struct memory_sample *)a)->device, ((const struct memory_sample *)b)->device);
}

static struct tcgd_error *read_window(struct memory_point *point, const json_t *json)
{
	static const char *const fields[] = { "g:device_index", "s:status", "w:warnings", "i:event_count",
					      "i:trace_index_offset" };
	struct tcgd_error *error = check_fields(json, fields, TCGD_LENGTH(fields));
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
	struct memory_window *window = tcgd_array_extend(&point->windows, point->window_count, sizeof(*window));
	if (!window)
		return tcgd_error_memory();
	point->window_count++;
	*window = read;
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

static struct tcgd_error *read_point(struct memory_run *run, json_t *entry, struct rowset *labels)
{
	static const char *const fields[] = { "i:index",        "s:label",           "n:timestamp",
					      "o:metadata",     "s:boundary_marker", "b:boundary_recorded",
					      "s:state_file",   "d:state_sha256",    "s?event_file",
					      "d?event_sha256", "a?history",         "w:warnings",
					      "a:observations", "o:device_memory" };
	struct tcgd_error *error = check_fields(entry, fields, TCGD_LENGTH(fields));
	if (error)
		return error;
	struct memory_point *point = memory_point_add(run, json_incref(entry));
	if (!point || !rowset_get(labels, point->label, strlen(point->label)))
		return tcgd_error_memory();
	if (labels->count != run->point_count)
		return tcgd_error_new("the label \"%s\" is there twice", point->label);
	if ((size_t)tcgd_json_get_int(entry, "index") != point->index)
		return tcgd_error_new("\"index\" is not its position");
	double time = tcgd_json_get_real(entry, "timestamp");
	if (time > tcgd_json_get_real(run->header, "finished_at") ||
	    time < (point->index ? tcgd_json_get_real(run->points[point->index - 1]->entry, "timestamp")
				 : tcgd_json_get_real(run->header, "created_at")))
		return tcgd_error_new("\"timestamp\" is out of order");
	size_t i;
	const char *name;
	json_t *item;
	json_array_foreach(json_object_get(entry, "observations"), i, item)
		if ((error = read_observation(point, item)))
			return tcgd_error_wrap(error, "observation %zu", i);
	json_array_foreach(json_object_get(entry, "history"), i, item)
		if ((error = read_window(point, item)))
			return tcgd_error_wrap(error, "history %zu", i);
	json_object_foreach(json_object_get(entry, "device_memory"), name, item)
		if ((error = read_sample(point, name, item)))
			return tcgd_error_wrap(error, "device_memory \"%s\"", name);
	rowset_sort(&point->samples, compare_samples);
	return check_files(point);
}

static struct tcgd_error *read_header(struct memory_run *run, json_t *manifest)
{
	static const char *const fields[] = { "s:run_id",     "s:name",         "i?rank",        "s?group_id",
					      "i?world_size", "n:created_at",   "n?finished_at", "b:complete",
					      "o:provenance", "o:run_metadata", "s:schema",      "i:format_version",
					      "a:points" };
	if (!tcgd_json_is(manifest, "schema", MEMORY_BUNDLE_SCHEMA))
		return tcgd_error_new("its schema is not " MEMORY_BUNDLE_SCHEMA);
	if (tcgd_json_get_int(manifest, "format_version") != 1)
		return tcgd_error_new("its format_version is not 1, the one that this tcgd reads");
	struct tcgd_error *error = check_fields(manifest, fields, TCGD_LENGTH(fields));
	if (error)
		return error;
	int64_t size = tcgd_json_get_int(manifest, "world_size");
	if (size == 0 || (size > 0 && tcgd_json_get_int(manifest, "rank") >= size))
		return tcgd_error_new("\"world_size\" leaves no room for the rank");
	if (tcgd_json_get_bool(manifest, "complete") && json_is_null(json_object_get(manifest, "finished_at")))
		return tcgd_error_new("it is complete, but \"finished_at\" is null");
	if (tcgd_json_get_real(manifest, "finished_at") < tcgd_json_get_real(manifest, "created_at"))
		return tcgd_error_new("\"finished_at\" is before \"created_at\"");
	run->header = json_object();
	for (size_t i = 0; strcmp(fields[i], "s:schema") != 0; i++)
		if (json_object_set(run->header, fields[i] + 2, json_object_get(manifest, fields[i] + 2)))
			return tcgd_error_memory();
	return NULL;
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
	TCGD_AUTO_FREE char *file = tcgd_text_format("%s/" BUNDLE_MANIFEST, path);
	if (!file || !(*run = memory_run_add(store, path)))
		return tcgd_error_memory();
	(*run)->read_state = memory_bundle_read_state;
	(*run)->read_events = memory_bundle_read_events;
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = bundle_manifest_read(path, &manifest);
	if (error)
		return error;
	if ((error = read_header(*run, manifest)))
		return tcgd_error_wrap(error, "%s", file);
	AUTO_ROWSET labels = { 0 };
	size_t i;
	json_t *entry;
	json_array_foreach(json_object_get(manifest, "points"), i, entry)
		if ((error = read_point(*run, entry, &labels)))
			return tcgd_error_wrap(error, "%s: point %zu", file, i);
	return NULL;
}
