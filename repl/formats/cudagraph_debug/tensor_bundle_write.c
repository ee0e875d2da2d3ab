/* Writing .tcgd-tensor bundles. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/sha256.h"
#include "runtime/base/text.h"

struct writing {
	const struct tensor_set *set;
	struct progress *progress;
	double time;
	int64_t written, without_values, other_dtype, cut_off;
};

static bool close_whole(FILE *file)
{
	bool failed = ferror(file);
	return fclose(file) == 0 && !failed;
}

static struct tcgd_error *write_blob(const char *folder, const struct tensor_entry *entry, char *hash)
{
	TCGD_AUTO_FREE char *temporary = tcgd_text_format("%s/blobs/.part", folder);
	FILE *file = fopen(temporary, "we");
	if (!file)
		return tcgd_error_os("cannot write in %s", folder);
	struct tcgd_error *error = tensor_values_sha256(entry, file, hash);
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/blobs/%s.bin", folder, hash);
	if ((!close_whole(file) || rename(temporary, path)) && !error)
		error = tcgd_error_os("cannot write the values of %s", entry->name);
	return error;
}

static json_t *statistic(double value, int64_t finite)
{
	return finite && isfinite(value) ? json_real(value) : json_null();
}

static json_t *summary_json(const struct tcgd_summary *s)
{
	json_int_t finite = s->numel - s->nan - s->pos_inf - s->neg_inf;
	return json_pack("{sI sI sI sI sI sI so so so so so}", "numel", (json_int_t)s->numel, "finite_count", finite,
			 "nan_count", (json_int_t)s->nan, "pos_inf_count", (json_int_t)s->pos_inf, "neg_inf_count",
			 (json_int_t)s->neg_inf, "zero_count", (json_int_t)s->zeros, "minimum",
			 statistic(s->min, finite), "maximum", statistic(s->max, finite), "mean",
			 statistic(s->mean, finite), "std", statistic(isfinite(s->mean) ? s->std : NAN, finite),
			 "l2_norm", statistic(s->l2, finite));
}

/** A recording keeps no strides, so they are those that PyTorch gives a contiguous tensor. */
static json_t *stride_json(const struct tcgd_observation *observation)
{
	int64_t strides[TCGD_MAX_DIMS], stride = 1;
	for (int i = observation->ndim - 1; i >= 0; i--) {
		strides[i] = stride;
		if (observation->shape[i] && __builtin_mul_overflow(stride, observation->shape[i], &stride))
			stride = INT64_MAX;
	}
	return tcgd_shape_json(strides, observation->ndim);
}

static struct tcgd_error *add_entry(const char *folder, const struct tensor_entry *entry, json_t *calls, json_t *list)
{
	struct tcgd_observation observation = entry->observation;
	char hash[SHA256_TEXT_SIZE];
	struct tcgd_error *error;
	if ((!(observation.digest.summary.parts & TCGD_PART_STATS) &&
	     (error = tensor_values_digest(entry, &observation))) ||
	    (error = write_blob(folder, entry, hash)))
		return error;
	const char *name = *entry->name ? entry->name : "tensor";
	json_int_t call = tcgd_json_get_int(calls, name) + 1;
	json_t *json =
		json_pack("{sI so sI so so ss ss sI ss ss so so}", "order", (json_int_t)json_array_size(list), "name",
			  tcgd_json_text(name), "invocation_index", call, "shape",
			  tcgd_shape_json(observation.shape, observation.ndim), "stride", stride_json(&observation),
			  "dtype", tcgd_dtype_name(observation.dtype), "source_device", "unknown", "nbytes",
			  (json_int_t)tensor_entry_size(entry), "payload", "full", "sha256", hash, "summary",
			  summary_json(&observation.digest.summary), "blob_file", json_sprintf("blobs/%s.bin", hash));
	json_object_set_new_nocheck(calls, name, json_integer(call));
	return json_array_append_new(list, json) ? tcgd_error_memory() : NULL;
}

static struct tcgd_error *write_point(struct writing *writing, const char *folder, const struct tensor_point *point,
				      size_t index, FILE *file)
{
	json_auto_t *observations = json_array(), *calls = json_object();
	for (size_t i = 0; i < point->count; i++) {
		const struct tensor_entry *entry = &point->entries[i];
		int64_t *tally = !entry->has_values                                   ? &writing->without_values
				 : !tensor_bundle_has_dtype(entry->observation.dtype) ? &writing->other_dtype
										      : &writing->written;
		++*tally;
		struct tcgd_error *error =
			tally == &writing->written ? add_entry(folder, entry, calls, observations) : NULL;
		if (error)
			return error;
		progress_add(writing->progress, 1 / (double)point->count);
	}
	json_auto_t *json =
		json_pack("{sI so sf s{sI} sn sO}", "index", (json_int_t)index, "label",
			  tcgd_json_text(point->head->label), "timestamp", writing->time, "metadata", "step",
			  (json_int_t)point->head->step, "replay_index", "observations", observations);
	fputs(index ? ",\n" : "\n", file);
	return json_dumpf(json, file, JSON_INDENT(2) | JSON_ENSURE_ASCII) ? tcgd_error_os("cannot write in %s", folder)
									  : NULL;
}

/** The ranks of a group must share their name, which is the source's. */
static json_t *describe_run(const struct writing *writing, const struct tensor_run *run, int64_t world_size)
{
	TCGD_AUTO_FREE char *real = realpath(run->path, NULL);
	const char *name = real && *basename(real) ? basename(real) : "run";
	json_t *metadata = json_object_get(run->manifest, "metadata");
	json_auto_t *none = json_object();
	return json_pack("{ss si so so ss so so so sf so sb ss s{s{ss ss}} sO}", "schema", TENSOR_BUNDLE_SCHEMA,
			 "format_version", 1, "run_id",
			 json_sprintf("%016" PRIx64 "%08x%08x", (uint64_t)writing->time, getpid(), (unsigned)run->rank),
			 "name", tcgd_json_text(name), "execution", "eager", "rank", tcgd_json_optional(run->rank),
			 "group_id", world_size ? tcgd_json_text(name) : json_null(), "world_size",
			 tcgd_json_optional(world_size ? world_size : -1), "created_at", writing->time, "finished_at",
			 json_real(writing->time), "complete", run->complete, "default_payload", "full", "provenance",
			 "producer", "name", "tcgd", "version", PACKAGE_VERSION, "run_metadata",
			 json_is_object(metadata) ? metadata : none);
}

/** The manifest is written a point at a time, so memory does not grow with the run. */
static struct tcgd_error *write_run(struct writing *writing, struct tensor_run *run, const char *folder,
				    int64_t world_size)
{
	TCGD_AUTO_FREE char *blobs = tcgd_text_format("%s/blobs", folder);
	TCGD_AUTO_FREE char *path = tcgd_text_format("%s/" BUNDLE_MANIFEST, folder);
	json_auto_t *head = describe_run(writing, run, world_size);
	FILE *file = head && mkdir(blobs, 0700) == 0 ? fopen(path, "we") : NULL;
	if (!file)
		return tcgd_error_os("cannot write in %s", folder);
	fputc('{', file);
	json_dumpf(head, file, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_EMBED);
	fputs(", \"points\": [", file);
	AUTO_TENSOR_POINT point = { 0 };
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < run->head_count; i++) {
		if (!run->heads[i].whole && !run->complete)
			writing->cut_off++;
		else if (!(error = tensor_run_load(run, i, &point)))
			error = write_point(writing, folder, &point, i, file);
	}
	tensor_run_rest(run);
	fputs("\n]}\n", file);
	return close_whole(file) || error ? error : tcgd_error_os("cannot write %s", path);
}

static struct tcgd_error *fill_bundle(const char *path, const void *argument)
{
	struct writing *writing = (struct writing *)argument;
	const struct tensor_set *set = writing->set;
	struct tcgd_error *error = set->count == 1 ? write_run(writing, set->runs[0], path, 0) : NULL;
	for (size_t i = 0; !error && set->count > 1 && i < set->count; i++) {
		struct tensor_run *run = set->runs[i];
		if (strchr(run->part, '.'))
			return tcgd_error_new("%s is a further process of its rank, which the format has no place for",
					      run->part);
		TCGD_AUTO_FREE char *folder = tcgd_text_format("%s/%s.tcgd-tensor", path, run->part);
		error = mkdir(folder, 0700) ? tcgd_error_os("cannot write in %s", path)
					    : write_run(writing, run, folder, set->runs[set->count - 1]->rank + 1);
	}
	if (error || writing->written)
		return error;
	return tcgd_error_new(writing->without_values
				      ? "it holds digests alone: record with --full"
				      : "it holds no whole step with a tensor that the format can take");
}

static void note(json_t *notes, int64_t count, const char *what)
{
	if (count)
		json_array_append_new(notes, json_sprintf("%s: %" PRId64, what, count));
}

struct tcgd_error *tensor_bundle_write(const struct tensor_set *set, const char *path, struct progress *progress,
				       json_t *notes)
{
	struct writing writing = { set, progress, (double)time(NULL), 0, 0, 0, 0 };
	for (size_t i = 0; i < set->count; i++)
		progress->total += (double)set->runs[i]->head_count;
	struct tcgd_error *error = whole_folder_write(path, fill_bundle, &writing);
	note(notes, writing.without_values, "tensors left out, since their values were not recorded");
	note(notes, writing.other_dtype, "tensors left out, since the format lacks their dtype");
	note(notes, writing.cut_off, "steps left out, since they were cut off");
	return error;
}
