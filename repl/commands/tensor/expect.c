/* `check --expect`: turning the user's file into the bundle that the runtime reads. */
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/handlers.h"
#include "repl/formats/inputs.h"
#include "repl/formats/tensor/tensors.h"
#include "runtime/base/text.h"

#define DEFAULT_RTOL 1e-5
#define DEFAULT_ATOL 1e-8

/** The expected tensors, each with the call that it is for. */
struct expected {
	struct tensor_list list;
	int32_t *calls;
	bool per_call;
};

static void expected_clear(struct expected *expected)
{
	tensor_list_clear(&expected->list);
	free(expected->calls);
}

static struct tcgd_error *add(struct expected *expected, const char *name, int64_t call, const struct tcgd_view *view)
{
	int32_t *slot = tcgd_array_extend(&expected->calls, expected->list.count, sizeof(*slot));
	struct tcgd_view packed = *view;
	TCGD_AUTO_FREE void *values = malloc((size_t)tcgd_view_numel(view) * tcgd_dtype_size(view->dtype) + 1);
	if (!slot || !values)
		return tcgd_error_memory();
	tcgd_view_gather(view, 0, tcgd_view_numel(view), values);
	packed.data = values;
	tcgd_view_make_contiguous(&packed);
	*slot = (int32_t)call;
	expected->per_call |= call > 0;
	return tensor_list_add(&expected->list, name, &packed);
}

/** With `split`, the first dimension counts calls. */
static struct tcgd_error *add_tensor(struct expected *expected, const char *name, const struct tcgd_view *view,
				     bool split)
{
	if (!split)
		return add(expected, name, 0, view);
	if (view->ndim < 1 || view->sizes[0] > 1 << 20)
		return tcgd_error_new("--per-call needs a first dimension that counts calls, up to %d", 1 << 20);
	struct tcgd_view row = { .dtype = view->dtype, .ndim = view->ndim - 1 };
	memcpy(row.sizes, view->sizes + 1, (size_t)row.ndim * sizeof(int64_t));
	memcpy(row.strides, view->strides + 1, (size_t)row.ndim * sizeof(int64_t));
	struct tcgd_error *error = NULL;
	expected->per_call = true;
	for (int64_t call = 0; !error && call < view->sizes[0]; call++) {
		row.data = (const char *)view->data + call * view->strides[0] * (int64_t)tcgd_dtype_size(view->dtype);
		error = add(expected, name, call, &row);
	}
	return error;
}

static struct tcgd_error *read_file(const char *path, const char *key, bool split, struct expected *expected)
{
	TCGD_CLEANUP(tensor_list_clear) struct tensor_list list = { 0 };
	struct tcgd_near near = { .word = key };
	inputs_keep(path);
	struct tcgd_error *error = tensor_file_read(path, &list);
	for (size_t i = 0; !error && i < list.count; i++) {
		if (key)
			tcgd_near_offer(&near, list.items[i].name);
		if (!key || strcmp(list.items[i].name, key) == 0)
			error = add_tensor(expected, list.items[i].name, &list.items[i].view, split);
	}
	if (!error && !expected->list.count)
		return key ? tcgd_error_new("%s has no tensor named %s%s", path, key, tcgd_near_hint(&near))
			   : tcgd_error_new("%s holds no tensor", path);
	return error;
}

static struct tcgd_error *add_recorded(struct expected *expected, const struct tcgd_reader *reader,
				       const struct tcgd_observation *observation, bool split)
{
	const char *name = tcgd_reader_probe_name(reader, observation->probe);
	if (!observation->has_blob)
		return tcgd_error_new("the bundle has no values of %s: record it with --full", name);
	TCGD_AUTO_FREE void *values = NULL;
	size_t size = (size_t)observation->digest.summary.numel * tcgd_dtype_size(observation->dtype);
	struct tcgd_error *error = tcgd_reader_blob(reader, &observation->blob, size, &values);
	struct tcgd_view view = tcgd_observation_view(observation, values);
	return error   ? error
	       : split ? add_tensor(expected, name, &view, true)
		       : add(expected, name, observation->call, &view);
}

/** From the first step that has the probes, or the one asked for. */
static struct tcgd_error *read_recording(const char *path, const char *part, const char *pattern, int64_t step,
					 bool split, struct expected *expected)
{
	struct tcgd_reader *reader = NULL;
	struct tcgd_record record;
	struct tcgd_error *error = tcgd_reader_open(path, part, &reader);
	while (!error && !(error = tcgd_reader_next(reader, &record)) && record.kind != TCGD_RECORD_NONE) {
		if (record.kind != TCGD_RECORD_OBSERVATION || record.step < step ||
		    !tcgd_pattern_matches(pattern, tcgd_reader_probe_name(reader, record.probe)))
			continue;
		if (step >= 0 && record.step > step)
			break;
		step = record.step;
		error = add_recorded(expected, reader, &record.observation, split);
	}
	tcgd_reader_close(reader);
	return error;
}

static struct tcgd_error *read_dump(const char *path, const char *pattern, bool split, struct expected *expected)
{
	TCGD_CLEANUP(run_clear) struct run run = { 0 };
	struct tcgd_error *error = run_load_bundle(&run, path);
	struct evidence evidence;
	for (size_t i = 0; !error && i < stop_evidence_count(run.current); i++) {
		if (!stop_evidence(run.current, i, &evidence) || strcmp(evidence.kind, "reference") == 0 ||
		    !tcgd_pattern_matches(pattern, evidence.name))
			continue;
		error = evidence.count == evidence.numel
				? add_tensor(expected, evidence.name, &evidence.view, split)
				: tcgd_error_new("the dump has only a part of %s", evidence.name);
	}
	return error;
}

static struct tcgd_error *read_bundle(const char *path, const char *pattern, int64_t step, bool split,
				      struct expected *expected)
{
	inputs_keep(path);
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(path, &manifest);
	const char *part = json_string_value(json_array_get(json_object_get(manifest, "parts"), 0));
	if (part)
		error = tcgd_json_is(manifest, "kind", TCGD_BUNDLE_DUMP)
				? read_dump(path, pattern, split, expected)
				: read_recording(path, part, pattern, step, split, expected);
	if (!error && !expected->list.count)
		return tcgd_error_new("%s has no values of %s%s; --key names another probe", path, pattern,
				      step < 0 ? "" : " in that step");
	return error;
}

static struct tcgd_error *write_bundle(const char *path, const struct expected *expected)
{
	const struct tensor_list *list = &expected->list;
	bool one_name = true;
	for (size_t i = 1; i < list->count; i++)
		one_name &= strcmp(list->items[i].name, list->items[0].name) == 0;
	json_auto_t *manifest = json_pack("{sb}", "per_call", expected->per_call);
	struct tcgd_writer *writer = NULL;
	struct tcgd_error *error = tcgd_bundle_create(path, TCGD_BUNDLE_RECORDING, true);
	if (!error)
		error = tcgd_writer_create(path, "rank-0", manifest, &writer);
	for (size_t i = 0; !error && i < list->count; i++) {
		struct tcgd_observation observation = tcgd_observation_of(&list->items[i].view, TCGD_PART_ALL);
		observation.probe = (uint32_t)i;
		observation.call = expected->calls[i];
		if (!(error = tcgd_writer_probe(writer, (uint32_t)i,
						one_name || !*list->items[i].name ? "*" : list->items[i].name, false)))
			error = tcgd_writer_tensor(writer, &observation, &list->items[i].view);
	}
	tcgd_writer_close(writer);
	return error;
}

static struct tcgd_error *store(struct session *session, uint32_t rule_id, const struct expected *expected)
{
	char path[PATH_MAX + 16];
	struct tcgd_error *error = session_make_scratch(session);
	snprintf(path, sizeof(path), "%s/%u", session->config.expected, rule_id);
	return error ? error : write_bundle(path, expected);
}

struct tcgd_error *expect_prepare(struct session *session, const struct call *call, struct tcgd_board_rule *entry)
{
	const char *rtol = call_option(call, "--rtol"), *atol = call_option(call, "--atol");
	const char *key = call_option(call, "--key"), *from = call_option(call, "--step");
	bool split = call_option(call, "--per-call");
	struct tcgd_rule *rule = &entry->rule;
	char path[PATH_MAX];
	int64_t step = -1;
	rule->expects = true;
	rule->rtol = DEFAULT_RTOL;
	rule->atol = DEFAULT_ATOL;
	struct tcgd_error *error;
	if ((rtol && (error = parse_amount(rtol, "--rtol", &rule->rtol))) ||
	    (atol && (error = parse_amount(atol, "--atol", &rule->atol))) ||
	    (from && (error = parse_integer(from, "--step", 0, MAX_STEP, &step))) ||
	    (error = parse_path(call_option(call, "--expect"), path)))
		return error;
	if (rule->slice.count)
		return tcgd_error_new("--expect takes whole tensors, not a slice");
	/* An earlier command of the script that is being checked may be what writes the file. */
	if (session->dry)
		return NULL;
	struct stat status;
	TCGD_CLEANUP(expected_clear) struct expected expected = { 0 };
	if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
		error = read_bundle(path, key ? key : entry->pattern, step, split, &expected);
	else
		error = from ? tcgd_error_new("--step is for a recording") : read_file(path, key, split, &expected);
	return error ? error : store(session, rule->id, &expected);
}
