/* Allocations grouped by where they were made: how much each group holds at each point, and how it comes and goes. */
#include <sys/param.h>

#include "repl/analysis/memory/replay.h"
#include "repl/formats/sha256.h"

#define ID_DIGITS 16

/* In the order of their names. */
enum fate {
	FATE_AWAITING_FREE,
	FATE_FREED,
	FATE_OWNED,
	FATE_UNKNOWN,
	FATE_COUNT
};

struct amount {
	int64_t bytes, requested, count;
};

struct bucket {
	int64_t size, requested, fate;
	int64_t count;
};

struct flow {
	struct transition transition;
	struct amount amount;
};

struct cohort {
	struct identity {
		int64_t device, pool[2];
		struct memory_stack *stack;
		int64_t size, requested; /* these tell apart what has no stack */
	} identity;
	struct amount (*points)[2]; /* owned, and awaiting free */
	struct rowset streams, sizes, outcomes, flows[PASSAGE_COUNT];
	struct amount passed[PASSAGE_COUNT], fates[FATE_COUNT];
	int64_t owned, unreusable, owned_peak, unreusable_peak; /* as the events go by */
	int64_t active_peak, weight;
	uint32_t first_birth, last_passage;
};

static void count_in(struct amount *amount, const struct instance *instance)
{
	amount->bytes += instance->size;
	amount->requested += instance->requested;
	amount->count++;
}

static bool awaits_free(const struct instance *instance, size_t point)
{
	return instance->transitions[PASSAGE_REQUEST].source && instance->transitions[PASSAGE_REQUEST].end <= point;
}

static enum fate fate_of(const struct instance *instance, size_t last)
{
	if (instance->seen && instance->first_seen + instance->seen > last)
		return awaits_free(instance, last) ? FATE_AWAITING_FREE : FATE_OWNED;
	return instance->transitions[PASSAGE_COMPLETION].source ? FATE_FREED : FATE_UNKNOWN;
}

static bool is_selected(const struct lifetime_query *query, const struct instance *instance)
{
	const struct transition *birth = &instance->transitions[PASSAGE_BIRTH];
	return query->active_at_start ? !birth->source
				      : !query->born_by || (birth->source && birth->end <= query->born_by->index);
}

static struct cohort *cohort_of(struct rowset *cohorts, const struct instance *instance, size_t points)
{
	const struct memory_key *key = &instance->key;
	struct identity identity = { key->device,
				     { key->pool[0], key->pool[1] },
				     instance->stack,
				     instance->stack ? 0 : instance->size,
				     instance->stack ? 0 : instance->requested };
	struct cohort *cohort = rowset_get(cohorts, &identity, sizeof(identity));
	if (cohort->points)
		return cohort;
	cohort->sizes = cohort->outcomes = ROWSET_OF(struct bucket);
	for (int i = 0; i < PASSAGE_COUNT; i++)
		cohort->flows[i] = ROWSET_OF(struct flow);
	cohort->first_birth = UINT32_MAX;
	cohort->points = new_array(points, sizeof(*cohort->points));
	return cohort;
}

static void count_bucket(struct rowset *buckets, const struct instance *instance, enum fate fate)
{
	struct bucket *bucket = rowset_get(buckets, &(struct bucket){ instance->size, instance->requested, fate, 0 },
					   offsetof(struct bucket, count));
	bucket->count++;
}

static void add_instance(struct cohort *cohort, const struct instance *instance, struct memory_span span)
{
	for (size_t point = instance->first_seen; point < instance->first_seen + instance->seen; point++)
		count_in(&cohort->points[point - span.start->index][awaits_free(instance, point)], instance);
	for (int i = 0; i < PASSAGE_COUNT; i++) {
		const struct transition *transition = &instance->transitions[i];
		if (!transition->source)
			continue;
		struct flow *flow = rowset_get(&cohort->flows[i], transition, sizeof(*transition));
		count_in(&flow->amount, instance);
		count_in(&cohort->passed[i], instance);
		cohort->last_passage = MAX(cohort->last_passage, transition->end);
		if (i == PASSAGE_BIRTH && transition->end < cohort->first_birth)
			cohort->first_birth = transition->end;
	}
	enum fate fate = fate_of(instance, span.end->index);
	count_in(&cohort->fates[fate], instance);
	cohort->owned = cohort->owned_peak = cohort->points[0][0].bytes;
	cohort->unreusable = cohort->unreusable_peak = cohort->owned + cohort->points[0][1].bytes;
	rowset_get(&cohort->streams, &instance->key.stream, sizeof(int64_t));
	count_bucket(&cohort->sizes, instance, FATE_UNKNOWN);
	count_bucket(&cohort->outcomes, instance, fate);
}

static void follow_peaks(const struct replay *replay, struct cohort *const *membership)
{
	for (size_t i = 0; i < replay->log_count; i++) {
		const struct instance *instance = &replay->instances[replay->log[i].instance];
		struct cohort *cohort = membership[replay->log[i].instance];
		enum passage passage = replay->log[i].passage;
		if (!cohort)
			continue;
		bool disowns = passage == PASSAGE_REQUEST ||
			       (passage == PASSAGE_LOSS && !instance->transitions[PASSAGE_REQUEST].source);
		cohort->owned += passage == PASSAGE_BIRTH ? instance->size : disowns ? -instance->size : 0;
		cohort->unreusable += passage == PASSAGE_BIRTH     ? instance->size
				      : passage == PASSAGE_REQUEST ? 0
								   : -instance->size;
		cohort->owned_peak = MAX(cohort->owned_peak, cohort->owned);
		cohort->unreusable_peak = MAX(cohort->unreusable_peak, cohort->unreusable);
	}
}

static int compare_buckets(const void *a, const void *b)
{
	const struct bucket *x = a, *y = b;
	return order_of(y->size * y->count, x->size * x->count) ?: order_of(x->fate, y->fate) ?: order_of(y->count, x->count);
}

static json_t *buckets_json(struct rowset *buckets, bool with_fate)
{
	static const char *const names[FATE_COUNT] = { "awaiting_free", "free_completed", "owner_active", "unknown" };
	json_t *rows = json_array();
	rowset_sort(buckets, compare_buckets);
	FOR_EACH_ROW(struct bucket, bucket, buckets)
		json_array_append_new(rows, json_pack("{sI sI ss* sI sI}", "size_bytes", (json_int_t)bucket->size,
						      "requested_bytes", (json_int_t)bucket->requested,
						      "terminal_state", with_fate ? names[bucket->fate] : NULL, "count",
						      (json_int_t)bucket->count, "total_bytes",
						      (json_int_t)bucket->size * bucket->count));
	return rows;
}

static int compare_flows(const void *a, const void *b)
{
	const struct flow *x = a, *y = b;
	return order_of(x->transition.end, y->transition.end) ?: order_of(y->amount.bytes, x->amount.bytes) ?: order_of(x->transition.source, y->transition.source)
		?: strcmp(memory_stack_text(x->transition.stack, "stack_key"), memory_stack_text(y->transition.stack, "stack_key"));
}

static json_t *flows_json(struct cohort *cohort, enum passage passage, struct memory_span span)
{
	json_t *rows = json_array();
	rowset_sort(&cohort->flows[passage], compare_flows);
	FOR_EACH_ROW(struct flow, flow, &cohort->flows[passage]) {
		struct memory_stack *stack = flow->transition.stack;
		const struct memory_point *end = span.end->run->points[flow->transition.end],
					  *start = end->run->points[end->index - (end != span.start)];
		json_array_append_new(
			rows, json_pack("{sI sI ss ss ss ss sI sI so}", "start_index", (json_int_t)start->index,
					"end_index", (json_int_t)end->index, "start_label", start->label, "end_label",
					end->label, "stack_key",
					stack || passage == PASSAGE_BIRTH ? memory_stack_text(stack, "stack_key")
									  : "<unavailable>",
					"origin", flow->transition.source == FROM_EVENT ? "event" : "range_boundary",
					"size_bytes", (json_int_t)flow->amount.bytes, "count",
					(json_int_t)flow->amount.count, "stack_frames", memory_stack_json(stack)));
	}
	return rows;
}

static int compare_streams(const void *a, const void *b)
{
	return strcmp(label_of("%ju", *(const uintmax_t *)a).text, label_of("%ju", *(const uintmax_t *)b).text);
}

static json_t *streams_json(struct cohort *cohort)
{
	json_t *streams = json_array();
	bool has_unknown = false;
	rowset_sort(&cohort->streams, compare_streams);
	FOR_EACH_ROW(int64_t, stream, &cohort->streams) {
		has_unknown |= *stream < 0;
		if (*stream >= 0)
			json_array_append_new(streams, json_integer(*stream));
	}
	if (has_unknown)
		json_array_append_new(streams, json_null());
	return streams;
}

static json_t *id_json(const struct identity *identity)
{
	json_auto_t *parts = json_pack(
		"[Ioso]", (json_int_t)identity->device, pool_id_json(identity->pool),
		memory_stack_text(identity->stack, "stack_fingerprint"),
		identity->stack ? json_null()
				: json_pack("[II]", (json_int_t)identity->size, (json_int_t)identity->requested));
	TCGD_AUTO_FREE char *text = insist(json_dumps(parts, JSON_COMPACT));
	char digest[SHA256_TEXT_SIZE];
	sha256_text(text, strlen(text), digest);
	return json_sprintf("cohort-%.*s", ID_DIGITS, digest);
}

static void put_amount(json_t *row, const char *name, struct amount amount)
{
	put_integer(row, label_of("%s_bytes", name).text, amount.bytes);
	put_integer(row, label_of("%s_count", name).text, amount.count);
}

static json_t *point_row(const struct memory_point *point, const struct amount *owned, const struct amount *awaiting)
{
	return json_pack("{sI ss sI sI sI sI sI sI sI sI sI}", "point_index", (json_int_t)point->index, "point_label",
			 point->label, "owner_active_bytes", (json_int_t)owned->bytes, "owner_requested_bytes",
			 (json_int_t)owned->requested, "owner_active_count", (json_int_t)owned->count,
			 "awaiting_free_bytes", (json_int_t)awaiting->bytes, "awaiting_free_requested_bytes",
			 (json_int_t)awaiting->requested, "awaiting_free_count", (json_int_t)awaiting->count,
			 "active_bytes", (json_int_t)owned->bytes + awaiting->bytes, "requested_bytes",
			 (json_int_t)owned->requested + awaiting->requested, "block_count",
			 (json_int_t)owned->count + awaiting->count);
}

static json_t *points_json(const struct cohort *cohort, struct memory_span span)
{
	struct memory_point **points = span.end->run->points;
	json_t *rows = json_array();
	json_int_t owned_peak = 0, awaiting_peak = 0, count_peak = 0, least = cohort->active_peak;
	size_t first = cohort->first_birth, last = cohort->last_passage;
	for (size_t i = span.start->index; i <= span.end->index; i++) {
		const struct amount *owned = cohort->points[i - span.start->index], *awaiting = owned + 1;
		if (owned->count + awaiting->count) {
			first = count_peak ? first : i;
			last = i;
		}
		owned_peak = MAX(owned_peak, owned->bytes);
		awaiting_peak = MAX(awaiting_peak, awaiting->bytes);
		count_peak = MAX(count_peak, owned->count + awaiting->count);
		least = MIN(least, owned->bytes + awaiting->bytes);
		json_array_append_new(rows, point_row(points[i], owned, awaiting));
	}
	return json_pack("{sI sI sI sI sI sI sI sI ss sI ss so}", "peak_active_bytes", (json_int_t)cohort->active_peak,
			 "peak_owner_active_bytes", owned_peak, "peak_awaiting_free_bytes", awaiting_peak,
			 "event_owner_peak_bytes", (json_int_t)cohort->owned_peak, "event_unreusable_peak_bytes",
			 (json_int_t)cohort->unreusable_peak, "peak_block_count", count_peak,
			 "snapshot_active_span_bytes", cohort->active_peak - least, "first_seen_index",
			 (json_int_t)first, "first_seen_label", points[first]->label, "last_seen_index",
			 (json_int_t)last, "last_seen_label", points[last]->label, "points", rows);
}

static json_t *cohort_json(struct cohort *cohort, size_t rank, struct memory_span span)
{
	static const char *const amounts[PASSAGE_COUNT] = { "born", "free_requested", "free_completed" },
				 *const lists[PASSAGE_COUNT] = { "births", "free_requests", "free_completions" };
	const struct identity *identity = &cohort->identity;
	json_t *row = json_pack("{so sI sI so so}", "cohort_id", id_json(identity), "display_rank", (json_int_t)rank,
				"device", (json_int_t)identity->device, "pool_id", pool_id_json(identity->pool),
				"streams", streams_json(cohort));
	merged(merged(row, memory_stack_describe(identity->stack)), points_json(cohort, span));
	for (int i = 0; i < PASSAGE_COUNT; i++) {
		put_amount(row, amounts[i], cohort->passed[i]);
		put(row, lists[i], flows_json(cohort, i, span));
	}
	put_amount(row, "owner_active_at_end", cohort->fates[FATE_OWNED]);
	put_amount(row, "awaiting_free_at_end", cohort->fates[FATE_AWAITING_FREE]);
	put(row, "size_histogram", buckets_json(&cohort->sizes, false));
	put(row, "size_outcomes", buckets_json(&cohort->outcomes, true));
	return row;
}

/** Ties are settled by these texts, in which an unknown pool comes first. */
static struct label place_text(const struct identity *identity)
{
	return label_of("%jd %jd %jd", (intmax_t)identity->device, (intmax_t)identity->pool[0],
			(intmax_t)identity->pool[1]);
}

static struct label size_text(const struct identity *identity)
{
	return label_of("%jd %jd", (intmax_t)identity->size, (intmax_t)identity->requested);
}

static int compare_cohorts(const void *a, const void *b)
{
	const struct cohort *x = a, *y = b;
	return order_of(y->weight, x->weight) ?: order_of(y->active_peak, x->active_peak) ?: strcmp(place_text(a).text, place_text(b).text)
		?: strcmp(memory_stack_text(x->identity.stack, "stack_fingerprint"), memory_stack_text(y->identity.stack, "stack_fingerprint")) ?: strcmp(size_text(a).text, size_text(b).text);
}

static void weigh(struct cohort *cohort, const struct lifetime_query *query, size_t points)
{
	for (size_t i = 0; i < points; i++)
		cohort->active_peak = MAX(cohort->active_peak, cohort->points[i][0].bytes + cohort->points[i][1].bytes);
	if (query->active_at_start)
		cohort->weight = cohort->points[0][0].bytes + cohort->points[0][1].bytes;
	else
		cohort->weight = query->born_by ? cohort->passed[PASSAGE_BIRTH].bytes
						: MAX(cohort->active_peak, cohort->unreusable_peak);
}

static void cohorts_clear(struct rowset *cohorts)
{
	FOR_EACH_ROW(struct cohort, cohort, cohorts) {
		free(cohort->points);
		rowset_clear(&cohort->streams);
		rowset_clear(&cohort->sizes);
		rowset_clear(&cohort->outcomes);
		for (int i = 0; i < PASSAGE_COUNT; i++)
			rowset_clear(&cohort->flows[i]);
	}
	rowset_clear(cohorts);
}

static void add_cohorts(json_t *report, const struct replay *replay, const struct lifetime_query *query)
{
	TCGD_CLEANUP(cohorts_clear) struct rowset cohorts = ROWSET_OF(struct cohort);
	TCGD_AUTO_FREE struct cohort **membership = new_array(replay->instance_count, sizeof(void *));
	size_t points = query->range.end->index - query->range.start->index + 1;
	int64_t total = 0, attributed = 0;
	for (size_t i = 0; i < replay->instance_count; i++) {
		const struct instance *instance = &replay->instances[i];
		if (!is_selected(query, instance))
			continue;
		membership[i] = cohort_of(&cohorts, instance, points);
		add_instance(membership[i], instance, query->range);
		total += instance->size;
		attributed += instance->stack ? instance->size : 0;
	}
	follow_peaks(replay, membership);
	FOR_EACH_ROW(struct cohort, cohort, &cohorts)
		weigh(cohort, query, points);
	rowset_sort(&cohorts, compare_cohorts);
	for (size_t i = 0; i < cohorts.count; i++)
		put_item(report, "cohorts", cohort_json(cohorts.rows[i], i + 1, query->range));
	put_integer(report, "total_instance_bytes", total);
	put_integer(report, "attributed_instance_bytes", attributed);
	if (attributed < total)
		warn(report, "%s of the %s in these cohorts have no stack, and are grouped by size",
		     bytes_label(total - attributed).text, bytes_label(total).text);
}

struct tcgd_error *memory_lifetimes(const struct lifetime_query *query, const struct memory_options *options,
				    json_t **report)
{
	struct memory_span span = query->range;
	const struct memory_point *least_end = query->born_by ?: span.start;
	if (span.end->index < least_end->index)
		return tcgd_error_new("the point '%s' comes before '%s'", span.end->label, least_end->label);
	const json_t *header = span.start->run->header;
	json_t *made = merged(
		report_start("allocation-lifetime-analysis", options),
		json_pack("{s{ss sO sO} so so so? so? sb s[]}", "source", "kind", "run", "id",
			  json_object_get(header, "run_id"), "name", json_object_get(header, "name"), "start",
			  point_json(span.start), "end", point_json(span.end), "active_at",
			  query->active_at_start ? point_json(span.start) : NULL, "born_between",
			  query->born_by ? json_pack("[oo]", point_json(span.start), point_json(query->born_by)) : NULL,
			  "history_requested", true, "cohorts"));
	for (size_t i = span.start->index; i <= span.end->index; i++)
		warn_as(made, "", span.start->run->points[i]->entry);
	TCGD_CLEANUP(replay_clear) struct replay replay = { 0 };
	struct tcgd_error *error = replay_run(&replay, span, options->strict, options->strict, made);
	if (!error)
		add_cohorts(made, &replay, query);
	put(made, "history_available", json_boolean(replay.whole || !replay.gaps));
	put(made, "history_complete", json_boolean(!replay.gaps && !replay.contradictions.count));
	return conclude(error, made, report);
}
