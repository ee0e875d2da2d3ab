#include "repl/formats/cudagraph_debug/manifest.h"

#include <math.h>
#include <string.h>

#include "repl/formats/memory/memory.h"
#include "repl/formats/sha256.h"

// clang-format off
static const char *const type_names[] = {
	"a string that is not empty", "an integer that is not negative", "a number", "true or false", "an object",
	"an array", "an array of strings", "64 lower-case hexadecimal digits", "a device's index",
	"two integers that are not negative" };
static const struct field run_fields[] = {
	{ "schema", TEXT }, { "format_version", COUNT }, { "run_id", TEXT }, { "name", TEXT },
	{ "rank", COUNT | OR_NULL }, { "world_size", COUNT | OR_NULL }, { "group_id", TEXT | OR_NULL },
	{ "created_at", NUMBER }, { "finished_at", NUMBER | OR_NULL }, { "complete", BOOLEAN },
	{ "provenance", OBJECT }, { "run_metadata", OBJECT }, { "points", ARRAY }, { 0 } };
static const struct field point_fields[] = {
	{ "index", COUNT }, { "label", TEXT }, { "timestamp", NUMBER }, { "metadata", OBJECT },
	{ "observations", ARRAY }, { 0 } };
// clang-format on

bool field_has_type(const json_t *value, unsigned type)
{
	bool is_count = json_is_integer(value) && json_integer_value(value) >= 0, is_texts = json_is_array(value);
	size_t length = json_string_length(value), counts = 0;
	FOR_EACH_ITEM(i, item, type == TEXTS || type == PAIR ? value : NULL) {
		is_texts &= json_is_string(item);
		counts += json_is_integer(item) && json_integer_value(item) >= 0;
	}
	const bool fits[] = { [TEXT] = length > 0,
			      [COUNT] = is_count,
			      [NUMBER] = json_is_number(value),
			      [BOOLEAN] = json_is_boolean(value),
			      [OBJECT] = json_is_object(value),
			      [ARRAY] = json_is_array(value),
			      [TEXTS] = is_texts,
			      [DIGEST] = length == SHA256_TEXT_SIZE - 1 &&
					 strspn(json_string_value(value), "0123456789abcdef") == length,
			      [DEVICE] = is_count && json_integer_value(value) <= MEMORY_MAX_DEVICE,
			      [PAIR] = json_array_size(value) == 2 && counts == 2 };
	return fits[type & ~OR_NULL] || ((type & OR_NULL) && json_is_null(value));
}

static bool is_listed(const struct field *field, const char *key)
{
	while (field && field->key && strcmp(field->key, key) != 0)
		field++;
	return field && field->key;
}

static struct tcgd_error *check_listed(const json_t *object, const struct field *field)
{
	for (; field && field->key; field++) {
		const json_t *value = json_object_get(object, field->key);
		if (!value)
			return tcgd_error_new("%s is missing", field->key);
		if (!field_has_type(value, field->type))
			return tcgd_error_new("%s must be %s%s", field->key, type_names[field->type & ~OR_NULL],
					      field->type & OR_NULL ? ", or null" : "");
	}
	return NULL;
}

struct tcgd_error *manifest_check_fields(const json_t *object, const struct field *fields, const struct field *more)
{
	if (!json_is_object(object))
		return tcgd_error_new("it is not an object");
	struct tcgd_error *error = check_listed(object, fields) ?: check_listed(object, more);
	FOR_EACH_MEMBER(key, value, object)
		if (!error && !is_listed(fields, key) && !is_listed(more, key))
			error = tcgd_error_new("the format has no key '%s'", key);
	return error;
}

struct tcgd_error *manifest_check_run(const json_t *manifest, const char *schema, const struct field *own)
{
	if (!tcgd_json_is(manifest, "schema", schema))
		return tcgd_error_new("its schema is '%s', not %s", tcgd_json_get_text(manifest, "schema"), schema);
	if (tcgd_json_get_int(manifest, "format_version") != 1)
		return tcgd_error_new("its format_version is not 1, the one that this tcgd reads");
	struct tcgd_error *error = manifest_check_fields(manifest, run_fields, own);
	if (error)
		return error;
	int64_t world_size = tcgd_json_get_int(manifest, "world_size");
	if (!world_size || (world_size > 0 && tcgd_json_get_int(manifest, "rank") >= world_size))
		return tcgd_error_new("world_size must be above 0, and above rank");
	double end = tcgd_json_get_real(manifest, "finished_at");
	if (end < tcgd_json_get_real(manifest, "created_at") ||
	    (isnan(end) && tcgd_json_get_bool(manifest, "complete")))
		return tcgd_error_new("finished_at must not precede created_at, or be null in a complete run");
	return NULL;
}

struct tcgd_error *manifest_check_point(const json_t *manifest, size_t index, const struct field *own, json_t *labels)
{
	const json_t *points = json_object_get(manifest, "points"), *point = json_array_get(points, index);
	struct tcgd_error *error = manifest_check_fields(point, point_fields, own);
	if (error)
		return error;
	const char *label = tcgd_json_get_text(point, "label");
	double time = tcgd_json_get_real(point, "timestamp");
	if (tcgd_json_get_int(point, "index") != (int64_t)index)
		return tcgd_error_new("index must be its place in the list");
	if (json_object_get(labels, label))
		return tcgd_error_new("an earlier point has the label '%s' too", label);
	if (time < tcgd_json_get_real(manifest, "created_at") || time > tcgd_json_get_real(manifest, "finished_at") ||
	    (index && time < tcgd_json_get_real(json_array_get(points, index - 1), "timestamp")))
		return tcgd_error_new("timestamp must not fall, or lie outside created_at and finished_at");
	json_object_set_new(labels, label, json_null());
	return NULL;
}
