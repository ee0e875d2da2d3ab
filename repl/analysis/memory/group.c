/* The ranks of a job, side by side. Each has a GPU of its own, so their memory is never added up. */
#include "repl/analysis/memory/parts.h"
#include "runtime/base/text.h"

#define MAX_WORLD_SIZE (1 << 20)
#define AGGREGATION "per_rank_extrema_no_sum"

static int64_t rank_of(const struct memory_run *run)
{
	return tcgd_json_get_int(run->header, "rank");
}

static int compare_ranks(const void *a, const void *b)
{
	return order_of(rank_of(*(struct memory_run *const *)a), rank_of(*(struct memory_run *const *)b));
}

struct memory_run *memory_group_find(const struct memory_group *group, int64_t rank)
{
	for (size_t i = 0; i < group->count; i++)
		if (rank_of(group->runs[i]) == rank)
			return group->runs[i];
	return NULL;
}

static void warn_of_ranks(json_t *report, const char *text, json_t *ranks)
{
	TCGD_AUTO_FREE char *list = json_array_size(ranks) ? json_dumps(ranks, 0) : NULL;
	if (list)
		warn(report, "%s: ranks %.200s", text, list);
	json_decref(ranks);
}

/** The ranks whose header has nothing under a key: null, false or an empty object. */
static json_t *ranks_without(const struct memory_group *group, const char *key)
{
	json_t *ranks = json_array();
	for (size_t i = 0; i < group->count; i++) {
		const json_t *value = json_object_get(group->runs[i]->header, key);
		if (json_is_null(value) || json_is_false(value) || (json_is_object(value) && !json_object_size(value)))
			json_array_append_new(ranks, json_integer(rank_of(group->runs[i])));
	}
	return ranks;
}

/** Give the descriptor the value on which the ranks that have one agree. */
static struct tcgd_error *agree(const struct memory_group *group, const char *key, json_t *descriptor)
{
	json_t *agreed = json_null();
	for (size_t i = 0; i < group->count; i++) {
		json_t *value = json_object_get(group->runs[i]->header, key);
		if (!json_is_null(value) && !json_is_null(agreed) && !json_equal(value, agreed))
			return tcgd_error_new("rank %jd has another \"%s\" than the ranks before it",
					      (intmax_t)rank_of(group->runs[i]), key);
		agreed = json_is_null(value) ? agreed : value;
	}
	json_object_set(descriptor, key, agreed);
	warn_of_ranks(descriptor, label_of("no %s", key).text, ranks_without(group, key));
	return NULL;
}

/** What should be the same on every rank: not the host, nor which GPU it has. */
static json_t *common_provenance(const struct memory_run *run)
{
	json_t *copy = json_deep_copy(json_object_get(run->header, "provenance"));
	json_object_del(json_object_get(copy, "runtime"), "hostname");
	FOR_EACH_ITEM(i, device, json_object_get(copy, "devices")) {
		json_object_del(device, "index");
		json_object_del(device, "uuid");
	}
	return copy;
}

static struct tcgd_error *check_runs(const struct memory_group *group, json_t *descriptor)
{
	const struct memory_run *longest = group->runs[0];
	for (size_t i = 1; i < group->count; i++)
		longest = group->runs[i]->point_count > longest->point_count ? group->runs[i] : longest;
	for (size_t i = 0; i < longest->point_count; i++)
		put_item(descriptor, "point_labels", json_string(longest->points[i]->label));
	json_auto_t *usual = NULL;
	for (size_t i = 0; i < group->count; i++) {
		const struct memory_run *run = group->runs[i];
		if (rank_of(run) < 0)
			return tcgd_error_new("%s has no rank", run->path);
		if (i && rank_of(run) == rank_of(group->runs[i - 1]))
			return tcgd_error_new("rank %jd is there twice", (intmax_t)rank_of(run));
		bool fits = run->point_count == longest->point_count || !tcgd_json_get_bool(run->header, "complete");
		for (size_t j = 0; fits && j < run->point_count; j++)
			fits = strcmp(run->points[j]->label, longest->points[j]->label) == 0;
		if (!fits)
			return tcgd_error_new("the points of rank %jd are not those of rank %jd",
					      (intmax_t)rank_of(run), (intmax_t)rank_of(longest));
		json_auto_t *provenance = common_provenance(run);
		if (json_object_size(provenance) && !json_equal(provenance, usual = usual ?: json_incref(provenance)))
			warn(descriptor, "the ranks differ in their software or their kind of GPU");
		if (!json_equal(json_object_get(run->header, "run_metadata"),
				json_object_get(longest->header, "run_metadata")))
			warn(descriptor, "the ranks differ in their metadata");
		put_item(descriptor, "ranks", json_integer(rank_of(run)));
		json_object_set(json_object_get(descriptor, "runs"), label_of("%jd", (intmax_t)rank_of(run)).text,
				run->header);
	}
	return NULL;
}

static struct tcgd_error *check_size(const struct memory_group *group, json_t *descriptor)
{
	int64_t size = tcgd_json_get_int(descriptor, "world_size"), last = rank_of(group->runs[group->count - 1]);
	if ((size >= 0 && last >= size) || size > MAX_WORLD_SIZE)
		return tcgd_error_new("a world size of %jd does not fit ranks up to %jd", (intmax_t)size,
				      (intmax_t)last);
	json_t *missing = json_array(), *incomplete = ranks_without(group, "complete");
	size_t next = 0;
	for (int64_t rank = 0; rank < size; rank++)
		if (next < group->count && rank_of(group->runs[next]) == rank)
			next++;
		else
			json_array_append_new(missing, json_integer(rank));
	json_object_set(descriptor, "missing_ranks", missing);
	put(descriptor, "complete",
	    json_boolean(size >= 0 && !json_array_size(missing) && !json_array_size(incomplete)));
	warn_of_ranks(descriptor, "missing", missing);
	warn_of_ranks(descriptor, "incomplete", incomplete);
	warn_of_ranks(descriptor, "no provenance", ranks_without(group, "provenance"));
	return NULL;
}

static struct tcgd_error *describe_group(struct memory_group *group, json_t *report, const char *key,
					 const char *prefix)
{
	if (!group->count)
		return tcgd_error_new("%s holds no memory bundle", group->path);
	qsort(group->runs, group->count, sizeof(void *), compare_ranks);
	json_t *descriptor = json_pack("{s[] s[] s[] s{}}", "ranks", "point_labels", "warnings", "runs");
	struct tcgd_error *error = check_runs(group, descriptor) ?: agree(group, "name", descriptor) ?: agree(group, "group_id", descriptor) ?: agree(group, "world_size", descriptor) ?: check_size(group, descriptor);
	warn_as(report, prefix, descriptor);
	put(report, key, descriptor);
	return error ? tcgd_error_wrap(error, "%s", group->path) : NULL;
}

/** Start from all zeros, and give it the ranks in rising order. */
struct extremes {
	json_int_t count, least, least_rank, most, most_rank;
};

static void extremes_add(struct extremes *extremes, int64_t value, int64_t rank)
{
	if (!extremes->count || value < extremes->least) {
		extremes->least = value;
		extremes->least_rank = rank;
	}
	if (!extremes->count++ || value >= extremes->most) {
		extremes->most = value;
		extremes->most_rank = rank;
	}
}

static json_t *rank_row(const struct memory_point *point)
{
	return json_pack("{sI sO sI ss}", "rank", (json_int_t)rank_of(point->run), "run_id",
			 json_object_get(point->run->header, "run_id"), "point_index", (json_int_t)point->index,
			 "point_label", point->label);
}

static void add_rank_point(json_t *report, const struct memory_point *point)
{
	TCGD_AUTO_FREE char *prefix = tcgd_text_format("rank %jd point [%zu] %s: ", (intmax_t)rank_of(point->run),
						       point->index, point->label);
	warn_as(report, prefix, point->entry);
	for (const struct scope *scope = memory_scopes; scope < memory_scopes + SCOPE_COUNT; scope++) {
		json_t *row = rank_row(point);
		put(row, "scope", json_string(scope->name));
		put_item(report, "rank_points", merged(row, metrics_json(total_of(point, &scope->key))));
	}
	FOR_EACH_ROW(struct memory_sample, sample, &point->samples) {
		struct memory_key key = device_key(sample->device);
		json_t *row = rank_row(point);
		put_integer(row, "device_index", sample->device);
		put_integer(merged(row, sample_memory_json(sample)), "allocator_reserved_bytes",
			    total_of(point, &key).of[METRIC_RESERVED]);
		put(row, "cuda_allocator_residual_bytes", residual_json(point, sample->device));
		put_item(report, "rank_devices", row);
	}
}

static void add_aggregates(json_t *report, const struct memory_group *group, size_t index, json_t *label,
			   const struct scope *scope)
{
	struct extremes all[METRIC_COUNT] = { 0 };
	for (size_t i = 0; i < group->count; i++) {
		if (index >= group->runs[i]->point_count)
			continue;
		struct memory_metrics metrics = total_of(group->runs[i]->points[index], &scope->key);
		for (int metric = 0; metric < METRIC_COUNT; metric++)
			extremes_add(&all[metric], metrics.of[metric], rank_of(group->runs[i]));
	}
	for (int i = 0; i < METRIC_COUNT; i++) {
		/* Here the amounts of bytes come before the counts. */
		int metric = i < METRIC_SEGMENTS ? i : i == METRIC_SEGMENTS ? METRIC_INTERNAL_FRAGMENTATION : i - 1;
		const struct extremes *of = &all[metric];
		put_item(report, "point_aggregates",
			 json_pack("{sI sO ss ss sI sI sI sI sI sI sI}", "point_index", (json_int_t)index,
				   "point_label", label, "scope", scope->name, "metric", memory_metric_names[metric],
				   "rank_count", of->count, "min_value", of->least, "min_rank", of->least_rank,
				   "max_value", of->most, "max_rank", of->most_rank, "worst_rank", of->most_rank,
				   "spread_value", of->most - of->least));
	}
}

struct tcgd_error *memory_group_summary(struct memory_group *group, json_t **report)
{
	json_t *made = merged(report_start("run-group-summary", NULL),
			      json_pack("{ss s[] s[] s[]}", "aggregation", AGGREGATION, "rank_points", "rank_devices",
					"point_aggregates"));
	struct tcgd_error *error = describe_group(group, made, "run_group", "");
	for (size_t i = 0; !error && i < group->count; i++)
		for (size_t j = 0; j < group->runs[i]->point_count; j++)
			add_rank_point(made, group->runs[i]->points[j]);
	const json_t *labels = json_object_get(json_object_get(made, "run_group"), "point_labels");
	for (size_t i = 0; !error && i < json_array_size(labels); i++)
		for (int scope = 0; scope < SCOPE_COUNT; scope++)
			add_aggregates(made, group, i, json_array_get(labels, i), &memory_scopes[scope]);
	return conclude(error, made, report);
}

static json_t *phase_aggregate(const json_t *rows, const char *scope, const char *metric)
{
	static const char *const terms[] = { "start_gap", "baseline_change", "candidate_change", "change_gap",
					     "end_gap" };
	struct extremes all[TCGD_LENGTH(terms)] = { 0 };
	bool holds = true;
	FOR_EACH_ITEM(i, row, rows) {
		if (!tcgd_json_is(row, "scope", scope) || !tcgd_json_is(row, "metric", metric))
			continue;
		holds &= tcgd_json_get_bool(row, "identity_holds");
		for (size_t j = 0; j < TCGD_LENGTH(terms); j++)
			extremes_add(&all[j], tcgd_json_get_int(row, label_of("%s_bytes", terms[j]).text),
				     tcgd_json_get_int(row, "rank"));
	}
	json_t *aggregate = json_pack("{ss ss sI sb}", "scope", scope, "metric", metric, "rank_count", all->count,
				      "identity_holds", holds);
	for (size_t j = 0; j < TCGD_LENGTH(terms); j++) {
		put_integer(aggregate, label_of("%s_min_bytes", terms[j]).text, all[j].least);
		put_integer(aggregate, label_of("%s_min_rank", terms[j]).text, all[j].least_rank);
		put_integer(aggregate, label_of("%s_max_bytes", terms[j]).text, all[j].most);
		put_integer(aggregate, label_of("%s_max_rank", terms[j]).text, all[j].most_rank);
		put_integer(aggregate, label_of("%s_spread_bytes", terms[j]).text, all[j].most - all[j].least);
	}
	return aggregate;
}

static void add_rank_phases(json_t *report, int64_t rank, json_t *phases)
{
	static const char *const lists[][2] = { { "allocator_scope_decomposition", "rank_decomposition" },
						{ "pool_decomposition", "rank_pool_decomposition" },
						{ "device_decomposition", "rank_device_decomposition" } };
	for (size_t i = 0; i < TCGD_LENGTH(lists); i++)
		FOR_EACH_ITEM(j, row, json_object_get(phases, lists[i][0]))
			put_item(report, lists[i][1],
				 merged(json_pack("{sI}", "rank", (json_int_t)rank), json_incref(row)));
	warn_as(report, label_of("rank %jd: ", (intmax_t)rank).text, phases);
	put(json_object_get(report, "rank_comparisons"), label_of("%jd", (intmax_t)rank).text, phases);
}

static struct tcgd_error *compare_rank(json_t *report, struct memory_run *const runs[2], const char *const labels[4],
				       const struct memory_options *options)
{
	struct memory_span spans[2];
	bool skipped = false;
	for (size_t side = 0; side < 2; side++) {
		struct tcgd_error *error =
			memory_span_find(runs[side], labels[2 * side], labels[2 * side + 1], &spans[side]);
		if (error && tcgd_json_get_bool(runs[side]->header, "complete"))
			return error;
		if (error && !skipped)
			warn(report, "rank %jd is left out, since its run was cut off: %s", (intmax_t)rank_of(runs[0]),
			     tcgd_error_message(error));
		skipped |= error != NULL;
		tcgd_error_free(error);
	}
	json_t *phases = NULL;
	struct tcgd_error *error = skipped ? NULL : memory_phases(spans[0], spans[1], options, &phases);
	if (phases)
		add_rank_phases(report, rank_of(runs[0]), phases);
	return error;
}

static struct tcgd_error *compare_ranks_of(json_t *report, const struct memory_group groups[2],
					   const char *const labels[4], const struct memory_options *options)
{
	for (size_t i = 0; i < options->map_count; i++) {
		int64_t rank = options->maps[i].rank;
		if (rank != MEMORY_ANY && !(memory_group_find(&groups[0], rank) && memory_group_find(&groups[1], rank)))
			return tcgd_error_new("a map is for rank %jd, which is not in both groups", (intmax_t)rank);
	}
	for (int side = 0; side < 2; side++) {
		json_t *alone = json_array();
		for (size_t i = 0; i < groups[side].count; i++)
			if (!memory_group_find(&groups[!side], rank_of(groups[side].runs[i])))
				json_array_append_new(alone, json_integer(rank_of(groups[side].runs[i])));
		warn_of_ranks(report, side ? "only in the candidate" : "only in the baseline", alone);
	}
	for (size_t i = 0; i < groups[0].count; i++) {
		struct memory_run *const runs[2] = { groups[0].runs[i],
						     memory_group_find(&groups[1], rank_of(groups[0].runs[i])) };
		struct tcgd_error *error = runs[1] ? compare_rank(report, runs, labels, options) : NULL;
		if (error)
			return tcgd_error_wrap(error, "rank %jd", (intmax_t)rank_of(runs[0]));
	}
	return json_object_size(json_object_get(report, "rank_comparisons"))
		       ? NULL
		       : tcgd_error_new("no rank has these points in both %s and %s", groups[0].path, groups[1].path);
}

struct tcgd_error *memory_group_phases(struct memory_group groups[2], const char *const labels[4],
				       const struct memory_options *options, json_t **report)
{
	/* In the order of their names. */
	static const enum memory_metric metrics[] = { METRIC_ACTIVE,
						      METRIC_ALLOCATED,
						      METRIC_AWAITING_FREE,
						      METRIC_EXPANDABLE_INACTIVE,
						      METRIC_EXPANDABLE_RESERVED,
						      METRIC_INACTIVE,
						      METRIC_INTERNAL_FRAGMENTATION,
						      METRIC_REQUESTED,
						      METRIC_RESERVED };
	json_t *made = merged(report_start("run-group-phase-comparison", options),
			      json_pack("{ss s[] s[] s[] s[] s{}}", "aggregation", AGGREGATION, "rank_decomposition",
					"rank_pool_decomposition", "rank_device_decomposition", "phase_aggregates",
					"rank_comparisons"));
	struct tcgd_error *error = describe_group(&groups[0], made, "baseline_group", "baseline: ") ?: describe_group(&groups[1], made, "candidate_group", "candidate: ") ?: compare_ranks_of(made, groups, labels, options);
	for (int scope = 0; !error && scope < SCOPE_COUNT; scope++)
		for (size_t i = 0; i < TCGD_LENGTH(metrics); i++)
			put_item(made, "phase_aggregates",
				 phase_aggregate(json_object_get(made, "rank_decomposition"), memory_scopes[scope].name,
						 memory_metric_names[metrics[i]]));
	return conclude(error, made, report);
}
