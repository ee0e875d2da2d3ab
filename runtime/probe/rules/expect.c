#include "runtime/probe/rules/expect.h"

struct expected {
	char *name;
	struct tcgd_observation observation;
	void *values;
};

struct expectation {
	uint32_t rule_id;
	bool per_call, has_names; /* with only one name, the values are for any probe */
	struct expected *items;
	size_t count;
};

static struct expectation *by_rule[TCGD_MAX_RULES];

static void free_expectation(struct expectation *expectation)
{
	for (size_t i = 0; expectation && i < expectation->count; i++) {
		free(expectation->items[i].name);
		free(expectation->items[i].values);
	}
	free(expectation ? expectation->items : NULL);
	free(expectation);
}

static struct tcgd_error *add_item(struct expectation *expectation, const struct tcgd_reader *reader,
				   const struct tcgd_observation *observation)
{
	struct expected *item = tcgd_array_extend(&expectation->items, expectation->count, sizeof(*item));
	if (!item || !(item->name = strdup(tcgd_reader_probe_name(reader, observation->probe))))
		return tcgd_error_memory();
	expectation->count++;
	item->observation = *observation;
	expectation->per_call |= observation->call > 0;
	expectation->has_names |= observation->probe > 0;
	size_t size = (size_t)observation->digest.summary.numel * tcgd_dtype_size(observation->dtype);
	return tcgd_reader_blob(reader, &observation->blob, size, &item->values);
}

static struct tcgd_error *read_items(struct expectation *expectation, const char *bundle)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_record record;
	struct tcgd_error *error = tcgd_reader_open(bundle, "rank-0", &reader);
	if (error)
		return error;
	expectation->per_call = tcgd_json_get_bool(tcgd_reader_manifest(reader), "per_call");
	while (!error && !(error = tcgd_reader_next(reader, &record)) && record.kind != TCGD_RECORD_NONE)
		if (record.kind == TCGD_RECORD_OBSERVATION)
			error = add_item(expectation, reader, &record.observation);
	tcgd_reader_close(reader);
	return error;
}

static struct expectation *load(struct runtime *runtime, uint32_t rule_id)
{
	char bundle[PATH_MAX + 16];
	snprintf(bundle, sizeof(bundle), "%s/%u", runtime->config.expected, rule_id);
	struct expectation *expectation = calloc(1, sizeof(*expectation));
	struct tcgd_error *error = expectation ? read_items(expectation, bundle) : tcgd_error_memory();
	if (expectation && !error) {
		expectation->rule_id = rule_id;
		return expectation;
	}
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "cannot load the expected values"));
	free_expectation(expectation);
	return NULL;
}

/** Keep the values of the rules that stay, load those of new ones, and free the rest. */
static void configure(struct runtime *runtime)
{
	struct expectation *old[TCGD_MAX_RULES];
	memcpy(old, by_rule, sizeof(old));
	memset(by_rule, 0, sizeof(by_rule));
	for (uint32_t i = 0; i < runtime->config.rule_count; i++) {
		const struct tcgd_rule *rule = &runtime->config.rules[i].rule;
		for (int j = 0; j < TCGD_MAX_RULES; j++) {
			if (old[j] && old[j]->rule_id == rule->id) {
				by_rule[i] = old[j];
				old[j] = NULL;
			}
		}
		if (rule->expects && !by_rule[i])
			by_rule[i] = load(runtime, rule->id);
	}
	for (int j = 0; j < TCGD_MAX_RULES; j++)
		free_expectation(old[j]);
}

const struct feature tcgd_expect_feature = { .configure = configure, .reset = configure };

bool tcgd_expectation_is_loaded(int rule)
{
	return by_rule[rule];
}

/** By the probe's whole name, or by its path, as the keys of a state dict are. */
static const struct expected *find(const struct expectation *expectation, const char *name, int call)
{
	size_t length;
	tcgd_name_role(name, &length);
	for (size_t i = 0; i < expectation->count; i++) {
		const struct expected *item = &expectation->items[i];
		bool named = !expectation->has_names || strcmp(item->name, "*") == 0 || strcmp(item->name, name) == 0 ||
			     (strncmp(item->name, name, length) == 0 && !item->name[length]);
		if (named && (!expectation->per_call || item->observation.call == call))
			return item;
	}
	return NULL;
}

/** NumPy has no bfloat16 or fp8, so float32 stands in for them. @return The widened elements, or NULL. */
static float *widen(struct runtime *runtime, struct tcgd_view *view, int expected_dtype)
{
	if (expected_dtype != TCGD_FLOAT32 ||
	    (view->dtype != TCGD_BFLOAT16 && view->dtype != TCGD_FLOAT8_E4M3FN && view->dtype != TCGD_FLOAT8_E5M2))
		return NULL;
	int64_t numel = tcgd_view_numel(view);
	float *wide = calloc((size_t)numel + 1, sizeof(*wide));
	if (!wide) {
		tcgd_runtime_fail(runtime, tcgd_error_wrap(tcgd_error_memory(), "cannot compare with float32 values"));
		return NULL;
	}
	for (int64_t i = 0; i < numel; i++)
		wide[i] = (float)tcgd_view_get(view, i).real;
	view->data = wide;
	view->dtype = TCGD_FLOAT32;
	tcgd_view_make_contiguous(view);
	return wide;
}

bool tcgd_expectation_judge(struct runtime *runtime, int index, const struct scan *scan, struct tcgd_pairing *pairing)
{
	const struct tcgd_rule *rule = &runtime->config.rules[index].rule;
	const struct expected *item = find(by_rule[index], scan->probe->name, scan->observation.call);
	*pairing = (struct tcgd_pairing){ .lookup = TCGD_LOOKUP_ABSENT,
					  .limits = { .rel_l2 = -1, .rtol = rule->rtol, .atol = rule->atol } };
	if (!item)
		return true;
	struct tcgd_view view = scan->view;
	TCGD_AUTO_FREE float *wide = widen(runtime, &view, item->observation.dtype);
	struct tcgd_observation actual = scan->observation;
	actual.dtype = view.dtype;
	if (wide || !(actual.digest.summary.parts & TCGD_PART_FINGERPRINT))
		tcgd_digest_compute(&view, TCGD_PART_FINGERPRINT, &actual.digest);
	pairing->lookup = TCGD_LOOKUP_FOUND;
	pairing->recorded = item->observation;
	pairing->values = item->values;
	pairing->judged = true;
	pairing->difference = tcgd_difference_judge(&actual, &view, &item->observation, item->values, &pairing->limits);
	return pairing->difference.agreement >= TCGD_OTHER_VALUES;
}
