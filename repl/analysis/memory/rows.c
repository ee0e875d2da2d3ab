/* The pieces that the reports are made of. Their keys are those of torch-cudagraph-debug's reports. */
#include <stdarg.h>

#include "repl/analysis/memory/parts.h"

json_t *report_start(const char *kind, const struct memory_options *options)
{
	json_t *report =
		json_pack("{ss ss s[]}", "schema", "torch-cudagraph-debug/memory-report", "kind", kind, "warnings");
	if (options) {
		put_integer(report, "display_stack_depth", options->stack_depth);
		put_integer(report, "display_limit", options->limit);
	}
	return report;
}

json_t *pool_id_json(const int64_t pool[2])
{
	return pool[0] < 0 ? json_pack("[s]", "unknown") : json_pack("[II]", (json_int_t)pool[0], (json_int_t)pool[1]);
}

json_t *key_json(const struct memory_key *key)
{
	if (!key)
		return json_null();
	return json_pack("{sI so so*}", "device_index", (json_int_t)key->device, "pool_id", pool_id_json(key->pool),
			 "stream", key->stream == MEMORY_ANY ? NULL : tcgd_json_optional(key->stream));
}

json_t *metrics_json(struct memory_metrics metrics)
{
	json_t *json = json_object();
	for (int i = 0; i < METRIC_COUNT; i++)
		put_integer(json, memory_metric_names[i], metrics.of[i]);
	return json;
}

json_t *delta_json(struct memory_metrics before, struct memory_metrics after)
{
	for (int i = 0; i < METRIC_COUNT; i++)
		after.of[i] -= before.of[i];
	return metrics_json(after);
}

json_t *sample_memory_json(const struct memory_sample *sample)
{
	if (!sample)
		return json_null();
	return json_pack("{sI sI sI}", "free_bytes", (json_int_t)sample->free, "total_bytes", (json_int_t)sample->total,
			 "used_bytes", (json_int_t)(sample->total - sample->free));
}

static int64_t residual_of(const struct memory_point *point, const struct memory_sample *sample)
{
	struct memory_key key = device_key(sample->device);
	return sample->total - sample->free - total_of(point, &key).of[METRIC_RESERVED];
}

json_t *residual_json(const struct memory_point *point, int64_t device)
{
	const struct memory_sample *sample = sample_of(point, device);
	return sample ? json_integer(residual_of(point, sample)) : json_null();
}

json_t *sample_delta_json(const struct memory_point *before, int64_t earlier_device, const struct memory_point *after,
			  int64_t device)
{
	static const char *const keys[] = { "used_bytes", "free_bytes", "total_bytes",
					    "cuda_allocator_residual_bytes" };
	const struct memory_sample *a = sample_of(before, earlier_device), *b = sample_of(after, device);
	if (!a || !b)
		return json_pack("{sn sn sn sn}", keys[0], keys[1], keys[2], keys[3]);
	json_int_t freed = b->free - a->free, added = b->total - a->total;
	return json_pack("{sI sI sI sI}", keys[0], added - freed, keys[1], freed, keys[2], added, keys[3],
			 (json_int_t)(residual_of(after, b) - residual_of(before, a)));
}

json_t *point_json(const struct memory_point *point)
{
	static const char *const kept[] = { "label", "timestamp", "metadata", "boundary_marker", "warnings" };
	json_t *samples = json_object();
	FOR_EACH_ROW(struct memory_sample, sample, &point->samples)
		put(samples, label_of("%jd", (intmax_t)sample->device).text, sample_memory_json(sample));
	json_t *json = json_pack("{sO sI sI so}", "run_id", json_object_get(point->run->header, "run_id"), "index",
				 (json_int_t)point->index, "observation_count", (json_int_t)point->observations.count,
				 "device_memory", samples);
	for (size_t i = 0; i < TCGD_LENGTH(kept); i++)
		json_object_set(json, kept[i], json_object_get(point->entry, kept[i]));
	return json;
}

json_t *address_json(int64_t address)
{
	return address < 0 ? json_null() : json_sprintf("0x%jx", (uintmax_t)address);
}

void put(json_t *object, const char *key, json_t *value)
{
	json_object_set_new_nocheck(object, key, value);
}

void put_integer(json_t *object, const char *key, int64_t value)
{
	put(object, key, json_integer(value));
}

void put_item(json_t *object, const char *key, json_t *item)
{
	json_array_append_new(json_object_get(object, key), item);
}

json_t *merged(json_t *object, json_t *more)
{
	json_object_update_new(object, more);
	return object;
}

void warn(json_t *report, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	json_auto_t *warning = tcgd_json_vformat(format, arguments);
	va_end(arguments);
	json_t *warnings = json_object_get(report, "warnings");
	FOR_EACH_ITEM(i, given, warnings)
		if (json_equal(given, warning))
			return;
	json_array_append(warnings, warning);
}

void warn_as(json_t *report, const char *prefix, const json_t *source)
{
	FOR_EACH_ITEM(i, warning, json_object_get(source, "warnings"))
		warn(report, "%s%s", prefix, json_string_value(warning) ?: "");
}

struct tcgd_error *conclude(struct tcgd_error *error, json_t *made, json_t **report)
{
	if (error)
		json_decref(made);
	else
		*report = made;
	return error ?: made ? NULL : tcgd_error_memory();
}
