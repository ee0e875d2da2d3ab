/* `check --expect`: turning the user's file into the bundle that the runtime reads. */
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/handlers.h"
#include "repl/formats/inputs.h"
#include "repl/formats/tensor/tensors.h"
#include "runtime/base/text.h"
#include "runtime/bundle/part_log.h"

#define DEFAULT_RTOL 1e-5
#define DEFAULT_ATOL 1e-8

struct expected {
	struct tcgd_writer *writer;
	bool split; /* each tensor's first dimension counts calls */
	size_t count;
};

static struct tcgd_error *add(struct expected *expected, const char *name, int64_t call, const struct tcgd_view *view)
{
	struct tcgd_observation observation = tcgd_observation_of(view, TCGD_PART_ALL);
	observation.call = (int32_t)call;
	expected->count++;
	return tcgd_writer_add(expected->writer, *name ? name : "*", &observation, view);
}

static struct tcgd_error *add_tensor(struct expected *expected, const char *name, int call,
				     const struct tcgd_view *view)
{
	if (!expected->split)
		return add(expected, name, call, view);
	if (view->ndim < 1 || view->sizes[0] > 1 << 20)
		return tcgd_error_new("--per-call needs a first dimension that counts calls, up to %d", 1 << 20);
	struct tcgd_view row = { .dtype = view->dtype, .ndim = view->ndim - 1 };
	memcpy(row.sizes, view->sizes + 1, (size_t)row.ndim * sizeof(int64_t));
	memcpy(row.strides, view->strides + 1, (size_t)row.ndim * sizeof(int64_t));
	struct tcgd_error *error = NULL;
	for (call = 0; !error && call < view->sizes[0]; call++) {
		row.data = (const char *)view->data + call * view->strides[0] * (int64_t)tcgd_dtype_size(view->dtype);
		error = add(expected, name, call, &row);
	}
	return error;
}

static struct tcgd_error *read_file(const char *path, const char *key, struct expected *expected)
{
	TCGD_CLEANUP(tensor_list_clear) struct tensor_list list = { 0 };
	struct tcgd_near near = { .word = key };
	inputs_keep(path);
	struct tcgd_error *error = tensor_file_read(path, &list) ?: tensor_list_check_size(&list);
	for (size_t i = 0; !error && i < list.count; i++) {
		if (key)
			tcgd_near_offer(&near, list.items[i].name);
		if (!key || strcmp(list.items[i].name, key) == 0)
			error = add_tensor(expected, list.items[i].name, 0, &list.items[i].view);
	}
	if (!error && !expected->count)
		return key ? tcgd_error_new("%s has no tensor named %s%s", path, key, tcgd_near_hint(&near))
			   : tcgd_error_new("%s holds no tensor", path);
	return error;
}

static struct tcgd_error *add_recorded(struct expected *expected, const struct tcgd_reader *reader,
				       const struct tcgd_observation *observation)
{
	const char *name = tcgd_reader_probe_name(reader, observation->probe);
	if (!observation->has_blob)
		return tcgd_error_new("the bundle has no values of %s: record it with --full", name);
	TCGD_AUTO_FREE void *values = NULL;
	size_t size = (size_t)observation->digest.summary.numel * tcgd_dtype_size(observation->dtype);
	struct tcgd_error *error = tcgd_reader_blob(reader, &observation->blob, size, &values);
	struct tcgd_view view = tcgd_observation_view(observation, values);
	return error ? error : add_tensor(expected, name, observation->call, &view);
}

/** From the first step that has the probes, or the one asked for. */
static struct tcgd_error *read_recording(const char *path, const char *part, const char *pattern, int64_t step,
					 struct expected *expected)
{
	struct tcgd_part_log *log = NULL;
	struct tcgd_record record;
	struct tcgd_error *error = tcgd_part_log_open(path, part, &log);
	while (!error && !(error = tcgd_part_log_next(log, &record)) && record.kind != TCGD_RECORD_NONE) {
		if (record.kind != TCGD_RECORD_OBSERVATION || record.step < step ||
		    !tcgd_part_log_matches(log, pattern, tcgd_reader_probe_name(log->reader, record.probe)))
			continue;
		if (step >= 0 && record.step > step)
			break;
		step = record.step;
		error = add_recorded(expected, log->reader, &record.observation);
	}
	tcgd_part_log_close(log);
	return error;
}

static struct tcgd_error *read_dump(const char *path, const char *pattern, struct expected *expected)
{
	TCGD_CLEANUP(run_clear) struct run run = { 0 };
	struct tcgd_error *error = run_load_bundle(&run, path);
	struct evidence evidence;
	for (size_t i = 0; !error && i < stop_evidence_count(run.current); i++) {
		if (!stop_evidence(run.current, i, &evidence) || strcmp(evidence.kind, "reference") == 0 ||
		    !tcgd_pattern_matches(pattern, evidence.name))
			continue;
		error = evidence.count == evidence.numel
				? add_tensor(expected, evidence.name, 0, &evidence.view)
				: tcgd_error_new("the dump has only a part of %s", evidence.name);
	}
	return error;
}

static struct tcgd_error *read_bundle(const char *path, const char *pattern, int64_t step, struct expected *expected)
{
	inputs_keep(path);
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(path, &manifest);
	const char *part = json_string_value(json_array_get(json_object_get(manifest, "parts"), 0));
	if (part)
		error = tcgd_json_is(manifest, "kind", TCGD_BUNDLE_DUMP)
				? read_dump(path, pattern, expected)
				: read_recording(path, part, pattern, step, expected);
	if (!error && !expected->count)
		return tcgd_error_new("%s has no values of %s%s; --key names another probe", path, pattern,
				      step < 0 ? "" : " in that step");
	return error;
}

static struct tcgd_error *begin_bundle(struct session *session, uint32_t rule_id, struct expected *expected)
{
	char path[PATH_MAX + 16];
	json_auto_t *manifest = json_pack("{sb}", "per_call", expected->split);
	struct tcgd_error *error = session_make_scratch(session);
	snprintf(path, sizeof(path), "%s/%u", session->config.expected, rule_id);
	return error ?: tcgd_bundle_create(path, TCGD_BUNDLE_RECORDING, true)
			      ?: tcgd_writer_create(path, "rank-0", manifest, &expected->writer);
}

struct tcgd_error *expect_prepare(struct session *session, const struct call *call, struct tcgd_board_rule *entry)
{
	const char *rtol = call_option(call, "--rtol"), *atol = call_option(call, "--atol");
	const char *key = call_option(call, "--key"), *from = call_option(call, "--step");
	struct expected expected = { .split = call_option(call, "--per-call") };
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
	if ((error = begin_bundle(session, rule->id, &expected)))
		return error;
	if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
		error = read_bundle(path, key ? key : entry->pattern, step, &expected);
	else
		error = from ? tcgd_error_new("--step is for a recording") : read_file(path, key, &expected);
	tcgd_writer_close(expected.writer);
	return error;
}
