/* Reading .tcgd-tensor bundles, alone or as the ranks of a job. */
#include "repl/formats/cudagraph_debug/tensor_bundle.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "repl/formats/inputs.h"
#include "repl/formats/rows.h"
#include "runtime/base/text.h"

/** Nothing is parsed, so that a damaged bundle gets this format's errors. A writer may have escaped the slash. */
bool tensor_bundle_is(const char *path)
{
	static const char schema[] = "/tensor-run\"";
	AUTO_BUNDLE_FILE file = { 0 };
	if (folder_has_manifest(path) && folder_is_named(path, ".tcgd-tensor"))
		return true;
	tcgd_error_free(bundle_file_map(path, BUNDLE_MANIFEST, &file));
	return file.bytes && memmem(file.bytes, file.size, schema, strlen(schema));
}

bool tensor_bundle_is_group(const char *path)
{
	json_auto_t *paths = folder_has_manifest(path) ? NULL : folder_list_bundles(path);
	return json_array_size(paths) && tensor_bundle_is(json_string_value(json_array_get(paths, 0)));
}

const json_t *tensor_bundle_point(const struct tensor_run *run, size_t index)
{
	return json_array_get(json_object_get(run->manifest, "points"), index);
}

/** Whether the labels are rising numbers, as those of an exported recording are. */
static bool is_numbered(const struct tensor_run *run)
{
	int64_t last = -1;
	for (size_t i = 0; tensor_bundle_point(run, i); i++) {
		const char *label = tcgd_json_get_text(tensor_bundle_point(run, i), "label");
		if (strlen(label) > 12 || label[strspn(label, "0123456789")] || strtoll(label, NULL, 10) <= last)
			return false;
		last = strtoll(label, NULL, 10);
	}
	return true;
}

static struct tcgd_summary summary_of(const json_t *json)
{
	struct tcgd_summary summary = { .parts = TCGD_PART_NONFINITE | TCGD_PART_STATS,
					.numel = tcgd_json_get_int(json, "numel"),
					.nan = tcgd_json_get_int(json, "nan_count"),
					.pos_inf = tcgd_json_get_int(json, "pos_inf_count"),
					.neg_inf = tcgd_json_get_int(json, "neg_inf_count"),
					.zeros = tcgd_json_get_int(json, "zero_count"),
					.first_nan = -1,
					.first_pos_inf = -1,
					.first_neg_inf = -1,
					.min = tcgd_json_get_real(json, "minimum"),
					.max = tcgd_json_get_real(json, "maximum"),
					.mean = tcgd_json_get_real(json, "mean"),
					.std = tcgd_json_get_real(json, "std"),
					.l2 = tcgd_json_get_real(json, "l2_norm") };
	summary.absmax = fmax(fabs(summary.min), fabs(summary.max));
	return summary;
}

static struct tcgd_error *load_point(struct tensor_run *run, struct tensor_point *point)
{
	const json_t *listed = tensor_bundle_point(run, (size_t)(point->head - run->heads));
	FOR_EACH_ITEM(i, json, json_object_get(listed, "observations")) {
		struct tcgd_view view;
		struct tensor_entry *entry = tensor_point_add(point, run, tcgd_json_get_text(json, "name"));
		tcgd_view_from_json(json, &view); /* tensor_bundle_check() has seen it succeed */
		struct tcgd_observation *observation = &entry->observation;
		entry->sha256 = tcgd_json_get_text(json, "sha256");
		entry->has_values = tcgd_json_is(json, "payload", "full");
		observation->call = (int32_t)tcgd_json_get_int(json, "invocation_index");
		observation->replay = json_integer_value(json_object_get(listed, "replay_index"));
		observation->dtype = view.dtype;
		observation->ndim = view.ndim;
		memcpy(observation->shape, view.sizes, sizeof(view.sizes));
		observation->digest.summary = summary_of(json_object_get(json, "summary"));
	}
	return NULL;
}

static struct tcgd_error *open_values(const struct tensor_entry *entry, char **path, int *fd)
{
	const char *bundle = entry->run->path;
	struct stat status;
	*path = tcgd_text_format("%s/blobs/%s.bin", bundle, entry->sha256);
	struct tcgd_error *error = bundle_file_open(bundle, *path + strlen(bundle) + 1, fd, &status);
	if (error || (uintmax_t)status.st_size == tensor_entry_size(entry))
		return error;
	return tcgd_error_new("%s is damaged: it has %jd bytes, and %s needs %zu", *path, (intmax_t)status.st_size,
			      entry->name, tensor_entry_size(entry));
}

struct tcgd_error *tensor_bundle_open(const char *path, struct tensor_set *set)
{
	inputs_add(path);
	set->source = SOURCE_FOREIGN;
	struct tensor_run *run = tensor_set_add(set, path);
	struct tcgd_error *error = bundle_manifest_read(path, &run->manifest);
	if (error)
		return error;
	if ((error = tensor_bundle_check(run->manifest, path)))
		return tcgd_error_wrap(error, "%s", path);
	run->load = load_point;
	run->open_values = open_values;
	run->rank = json_integer_value(json_object_get(run->manifest, "rank"));
	snprintf(run->part, sizeof(run->part), "rank-%" PRId64, run->rank);
	run->complete = tcgd_json_get_bool(run->manifest, "complete");
	run->labelled = !is_numbered(run);
	for (size_t i = 0; tensor_bundle_point(run, i); i++) {
		const char *label = tcgd_json_get_text(tensor_bundle_point(run, i), "label");
		tensor_run_add(run, label, run->labelled ? (int64_t)i : strtoll(label, NULL, 10), true);
	}
	return NULL;
}

const struct tensor_run *tensor_bundle_longest(const struct tensor_set *set)
{
	const struct tensor_run *longest = set->runs[0];
	for (size_t i = 1; i < set->count; i++)
		longest = set->runs[i]->head_count > longest->head_count ? set->runs[i] : longest;
	return longest;
}

/** Fail if two ranks have different values, other than null, for a key. */
static struct tcgd_error *check_shared(const struct tensor_set *set, const char *key)
{
	const struct tensor_run *first = NULL;
	for (size_t i = 0; i < set->count; i++) {
		const json_t *value = json_object_get(set->runs[i]->manifest, key);
		if (json_is_null(value))
			continue;
		if (first && !json_equal(value, json_object_get(first->manifest, key)))
			return tcgd_error_new("%s and %s differ in %s", first->path, set->runs[i]->path, key);
		first = set->runs[i];
	}
	return NULL;
}

static struct tcgd_error *check_rank(const struct tensor_set *set, size_t index, const struct tensor_run *longest)
{
	const struct tensor_run *run = set->runs[index];
	if (json_is_null(json_object_get(run->manifest, "rank")))
		return tcgd_error_new("%s has no rank, so it cannot be in a group", run->path);
	if (index && set->runs[index - 1]->rank == run->rank)
		return tcgd_error_new("%s and %s have the same rank", set->runs[index - 1]->path, run->path);
	if (set->world_size && run->rank >= set->world_size)
		return tcgd_error_new("the rank of %s is beyond the world size, %" PRId64, run->path, set->world_size);
	bool alike = !run->complete || run->head_count == longest->head_count;
	for (size_t i = 0; i < run->head_count; i++)
		alike &= strcmp(run->heads[i].label, longest->heads[i].label) == 0;
	return alike ? NULL : tcgd_error_new("%s and %s have different points", run->path, longest->path);
}

static int by_rank(const void *a, const void *b)
{
	return order_of((*(struct tensor_run *const *)a)->rank, (*(struct tensor_run *const *)b)->rank);
}

struct tcgd_error *tensor_bundle_open_group(const char *path, struct tensor_set *set)
{
	static const char *const shared[] = { "name", "execution", "group_id", "world_size" };
	json_auto_t *paths = folder_list_bundles(path);
	if (!json_array_size(paths))
		return paths ? tcgd_error_new("%s holds no bundle", path) : tcgd_error_os("cannot list %s", path);
	struct tcgd_error *error = NULL;
	for (size_t i = 0; i < json_array_size(paths); i++) {
		if ((error = tensor_bundle_open(json_string_value(json_array_get(paths, i)), set)))
			return error;
		if (!set->world_size)
			set->world_size = json_integer_value(json_object_get(set->runs[i]->manifest, "world_size"));
	}
	qsort(set->runs, set->count, sizeof(struct tensor_run *), by_rank);
	for (size_t i = 0; !error && i < TCGD_LENGTH(shared); i++)
		error = check_shared(set, shared[i]);
	const struct tensor_run *longest = tensor_bundle_longest(set);
	for (size_t i = 0; !error && i < set->count; i++)
		error = check_rank(set, i, longest);
	return error;
}
