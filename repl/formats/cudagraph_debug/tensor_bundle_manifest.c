/* The rules of a .tcgd-tensor manifest. Whatever has passed them can be read without further checks. */
#include <math.h>

#include "repl/formats/cudagraph_debug/manifest.h"
#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/sha256.h"

// clang-format off
static const struct field run_fields[] = { { "execution", TEXT }, { "default_payload", TEXT }, { 0 } };
static const struct field point_fields[] = { { "replay_index", COUNT | OR_NULL }, { 0 } };
static const struct field observation_fields[] = {
	{ "order", COUNT }, { "name", TEXT }, { "invocation_index", COUNT }, { "shape", ARRAY }, { "stride", ARRAY },
	{ "dtype", TEXT }, { "source_device", TEXT }, { "nbytes", COUNT }, { "payload", TEXT }, { "sha256", DIGEST },
	{ "summary", OBJECT }, { "blob_file", TEXT | OR_NULL }, { 0 } };
static const struct field summary_fields[] = {
	{ "numel", COUNT }, { "finite_count", COUNT }, { "nan_count", COUNT }, { "pos_inf_count", COUNT },
	{ "neg_inf_count", COUNT }, { "zero_count", COUNT }, { "minimum", NUMBER | OR_NULL },
	{ "maximum", NUMBER | OR_NULL }, { "mean", NUMBER | OR_NULL }, { "std", NUMBER | OR_NULL },
	{ "l2_norm", NUMBER | OR_NULL }, { 0 } };
// clang-format on

bool tensor_bundle_has_dtype(int dtype)
{
	return (dtype >= TCGD_FLOAT16 && dtype <= TCGD_FLOAT64) || dtype == TCGD_BOOL || dtype == TCGD_UINT8 ||
	       dtype == TCGD_INT8 || dtype == TCGD_INT16 || dtype == TCGD_INT32 || dtype == TCGD_INT64;
}

static struct tcgd_error *check_choice(const json_t *object, const char *key, const char *one, const char *other)
{
	if (tcgd_json_is(object, key, one) || tcgd_json_is(object, key, other))
		return NULL;
	return tcgd_error_new("%s must be %s or %s, not '%s'", key, one, other, tcgd_json_get_text(object, key));
}

/** A null statistic reads as NaN, which passes every comparison here. */
static struct tcgd_error *check_summary(const json_t *summary, int64_t numel)
{
	static const char *const kinds[] = { "finite_count", "nan_count", "pos_inf_count", "neg_inf_count" };
	struct tcgd_error *error = manifest_check_fields(summary, summary_fields, NULL);
	if (error)
		return error;
	int64_t left = numel, finite = tcgd_json_get_int(summary, "finite_count");
	for (size_t i = 0; i < TCGD_LENGTH(kinds) && left >= 0; i++)
		left -= tcgd_json_get_int(summary, kinds[i]);
	int64_t zeros = tcgd_json_get_int(summary, "zero_count");
	if (left || tcgd_json_get_int(summary, "numel") != numel || zeros > finite)
		return tcgd_error_new("its counts do not add up to the shape's %jd elements", (intmax_t)numel);
	double min = tcgd_json_get_real(summary, "minimum"), max = tcgd_json_get_real(summary, "maximum");
	double std = tcgd_json_get_real(summary, "std"), l2 = tcgd_json_get_real(summary, "l2_norm");
	bool none = isnan(min) && isnan(max) && isnan(std) && isnan(l2) && isnan(tcgd_json_get_real(summary, "mean"));
	if (!(finite ? min <= max : none) || std < 0 || l2 < 0 || (zeros && (min > 0 || max < 0)))
		return tcgd_error_new("its statistics contradict each other");
	return NULL;
}

static struct tcgd_error *check_blob(const json_t *observation, const char *folder)
{
	char name[SHA256_TEXT_SIZE + 16];
	snprintf(name, sizeof(name), "blobs/%s.bin", tcgd_json_get_text(observation, "sha256"));
	if (tcgd_json_is(observation, "payload", "summary"))
		return *tcgd_json_get_text(observation, "blob_file") ? tcgd_error_new("a summary has no blob_file")
								     : NULL;
	if (!tcgd_json_is(observation, "blob_file", name))
		return tcgd_error_new("blob_file must be %s", name);
	int64_t size = 0, needed = tcgd_json_get_int(observation, "nbytes");
	struct tcgd_error *error = bundle_file_check(folder, name, &size);
	return error || size == needed
		       ? error
		       : tcgd_error_new("%s has %jd bytes, not %jd", name, (intmax_t)size, (intmax_t)needed);
}

static struct tcgd_error *check_observation(const json_t *observation, size_t order, json_t *calls, const char *folder)
{
	struct tcgd_view view;
	struct tcgd_error *error;
	if ((error = manifest_check_fields(observation, observation_fields, NULL)) ||
	    (error = check_choice(observation, "payload", "full", "summary")))
		return error;
	const char *name = tcgd_json_get_text(observation, "name");
	int64_t call = tcgd_json_get_int(calls, name) + 1;
	if (tcgd_json_get_int(observation, "order") != (int64_t)order ||
	    tcgd_json_get_int(observation, "invocation_index") != call)
		return tcgd_error_new("order must be %zu, and invocation_index %jd", order, (intmax_t)call);
	if (!tensor_bundle_has_dtype(tcgd_dtype_from_name(tcgd_json_get_text(observation, "dtype"))))
		return tcgd_error_new("the format has no dtype '%s'", tcgd_json_get_text(observation, "dtype"));
	const json_t *stride = json_object_get(observation, "stride");
	bool sound = tcgd_view_from_json(observation, &view) && json_array_size(stride) == (size_t)view.ndim;
	FOR_EACH_ITEM(i, item, stride)
		sound &= field_has_type(item, COUNT);
	if (!sound)
		return tcgd_error_new("shape and stride must be equally many integers, at most %d, and none negative",
				      TCGD_MAX_DIMS);
	int64_t numel = tcgd_view_numel(&view), size = numel * (int64_t)tcgd_dtype_size(view.dtype);
	if (tcgd_json_get_int(observation, "nbytes") != size)
		return tcgd_error_new("nbytes must be %jd", (intmax_t)size);
	if ((error = check_summary(json_object_get(observation, "summary"), numel)))
		return tcgd_error_wrap(error, "summary");
	json_object_set_new(calls, name, json_integer(call));
	return check_blob(observation, folder);
}

static struct tcgd_error *check_point(const json_t *manifest, size_t index, json_t *labels, const char *folder)
{
	const json_t *points = json_object_get(manifest, "points"), *point = json_array_get(points, index);
	const json_t *previous = index ? json_array_get(points, index - 1) : NULL;
	struct tcgd_error *error = manifest_check_point(manifest, index, point_fields, labels);
	if (error)
		return error;
	int64_t replay = tcgd_json_get_int(point, "replay_index");
	if (tcgd_json_is(manifest, "execution", "eager")
		    ? replay >= 0
		    : replay < 1 || replay <= tcgd_json_get_int(previous, "replay_index"))
		return tcgd_error_new("replay_index must be null in an eager run, and otherwise rise from 1");
	json_auto_t *calls = json_object();
	FOR_EACH_ITEM(i, observation, json_object_get(point, "observations"))
		if ((error = check_observation(observation, i, calls, folder)))
			return tcgd_error_wrap(error, "observation %zu", i);
	return NULL;
}

struct tcgd_error *tensor_bundle_check(const json_t *manifest, const char *folder)
{
	struct tcgd_error *error;
	if (tcgd_json_is(manifest, "format", "tcgd-bundle"))
		return tcgd_error_new("it is a .tcgd bundle, which `tcgd compare` reads and `tcgd export` converts");
	if ((error = manifest_check_run(manifest, TENSOR_BUNDLE_SCHEMA, run_fields)) ||
	    (error = check_choice(manifest, "execution", "eager", "cuda_graph")) ||
	    (error = check_choice(manifest, "default_payload", "full", "summary")))
		return error;
	json_auto_t *labels = json_object();
	for (size_t i = 0; i < json_array_size(json_object_get(manifest, "points")); i++)
		if ((error = check_point(manifest, i, labels, folder)))
			return tcgd_error_wrap(error, "point %zu", i);
	return NULL;
}
