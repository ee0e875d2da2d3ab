/* Commands that write and read bundles. */
#include "repl/commands/tensor/compare.h"
#include "repl/formats/inputs.h"
#include "repl/formats/tensor/renaming.h"
#include "repl/formats/whole_file.h"
#include "repl/report/format.h"
#include "runtime/base/text.h"

static struct tcgd_error *check_writable(const struct session *session, const char *path, bool force)
{
	const struct tcgd_reference_request *reference = &session->config.reference;
	if (is_same_file(path, reference->path) || is_same_file(path, reference->noise))
		return tcgd_error_new("%s is the reference, so it cannot be written", short_path(path));
	return inputs_check(path) ?: tcgd_bundle_check_free(path, force);
}

/** A recording begins with a whole step, so one that is under way is too late. */
static struct tcgd_error *check_steps_ahead(struct session *session, int64_t end_step)
{
	run_refresh(&session->run);
	int64_t least = INT64_MAX;
	for (size_t i = 0; i < session->run.target_count; i++) {
		const struct snapshot *snapshot = &session->run.targets[i]->snapshot;
		const struct probe_state *last = snapshot_last_probe(snapshot);
		if (snapshot->step < end_step - (last && last->last.step == snapshot->step))
			return NULL;
		least = snapshot->step < least ? snapshot->step : least;
	}
	return tcgd_error_new("the program is already in step %jd, so --steps leaves nothing to record",
			      (intmax_t)least);
}

struct tcgd_error *do_record(struct session *session, const struct call *call)
{
	const char *steps = call_option(call, "--steps");
	bool force = call_option(call, "--force");
	struct tcgd_record_request request = { .serial = session->config.record.serial + 1,
					       .full = call_option(call, "--full") != NULL,
					       .memory = call_option(call, "--memory") != NULL,
					       .end_step = INT64_MAX };
	struct tcgd_error *error;
	if ((error = parse_path(call->words[0], request.path)) ||
	    (error = parse_pattern(call_word(call, 1), request.pattern, NULL)) ||
	    (steps && (error = parse_steps(steps, &request.first_step, &request.end_step))) ||
	    (error = check_writable(session, request.path, force)))
		return error;
	bool live = session_has_live_process(session);
	if (live && is_same_file(request.path, session->config.record.path))
		return tcgd_error_new("%s is being recorded", call->words[0]);
	if (live && steps && (error = check_steps_ahead(session, request.end_step)))
		return error;
	/* Otherwise it is made when the first process arrives, so that a run that fails to start destroys nothing. */
	if (live && (error = tcgd_bundle_create(request.path, TCGD_BUNDLE_RECORDING, force)))
		return error;
	session->config.record = request;
	session->record_force = force;
	session->record_stamp = tcgd_bundle_stamp(request.path);
	session->record_created = live;
	session->has_chosen = true;
	session_apply(session);
	confirm(session, "Recording to %s%s", call->words[0], live ? ", from the next step on" : "");
	return NULL;
}

/** The rules in `names`, which may be null, are tried on its probes. */
static struct tcgd_error *verify_part(const char *path, const char *part, json_t *names, bool *complete,
				      bool *has_observations)
{
	struct tcgd_reader *reader;
	struct tcgd_record record;
	struct tcgd_error *error = tcgd_reader_open(path, part, &reader);
	if (error)
		return error;
	while (!(error = tcgd_reader_next(reader, &record)) && record.kind != TCGD_RECORD_NONE) {
		*has_observations |= record.kind == TCGD_RECORD_OBSERVATION;
		if (names && record.kind == TCGD_RECORD_PROBE)
			free(tcgd_renaming_apply(names, tcgd_reader_probe_name(reader, record.probe)));
	}
	*complete &= tcgd_reader_is_complete(reader);
	tcgd_reader_close(reader);
	return error;
}

static bool will_record(const struct session *session)
{
	return !session->record_created || session->record_force || session->run.state == RUN_ACTIVE;
}

/** Read the whole recording now: damage is better found before a long run than in the middle of it. */
static struct tcgd_error *verify_recording(const struct session *session, const char *path, json_t *names)
{
	if (is_same_file(path, session->config.record.path) && will_record(session))
		return tcgd_error_new("%s is to be recorded, so it cannot be the reference", short_path(path));
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(path, &manifest);
	if (!error && !tcgd_json_is(manifest, "kind", TCGD_BUNDLE_RECORDING))
		return tcgd_error_new("%s is not a recording: `record` makes one", short_path(path));
	const json_t *parts = json_object_get(manifest, "parts");
	bool complete = true, has_observations = false;
	for (size_t i = 0; !error && i < json_array_size(parts); i++)
		error = verify_part(path, json_string_value(json_array_get(parts, i)), names, &complete,
				    &has_observations);
	if (!error && (!complete || !has_observations))
		say(&session->err, "tcgd: %s %s", short_path(path),
		    has_observations ? "is incomplete: its run was cut off" : "holds no observation");
	return error;
}

static struct tcgd_error *fill_names(FILE *file, const void *names)
{
	json_dumpf(names, file, 0);
	return NULL;
}

/** The program renames a recording's probes as it reads them. */
static struct tcgd_error *publish_names(struct session *session, struct tcgd_reference_request *request,
					const json_t *names)
{
	struct tcgd_error *error = session_make_scratch(session);
	TCGD_AUTO_FREE char *path =
		tcgd_text_format(TCGD_NAMES_FILE, session->config.expected, (uintmax_t)request->serial);
	request->flags |= TCGD_REFERENCE_RENAMED;
	return error ?: whole_file_write(path, fill_names, names);
}

/** Check the recordings, after making them of other tools' files if need be. */
static struct tcgd_error *prepare_reference(struct session *session, const struct call *call,
					    struct tcgd_reference_request *request)
{
	const char *text = call_option(call, "--names");
	json_auto_t *names = NULL, *offered = json_object();
	struct tcgd_error *error = text ? renaming_parse(text, "--names", &names) : NULL;
	if (error || session->dry || (error = foreign_convert(session, request->path, names, offered)) ||
	    (error = verify_recording(session, request->path, json_object_size(offered) ? NULL : names)))
		return error;
	if (names && !json_object_size(offered) && (error = publish_names(session, request, names)))
		return error;
	if ((error = renaming_check_used(names)) ||
	    (*request->noise && ((error = foreign_convert(session, request->noise, names, offered)) ||
				 (error = verify_recording(session, request->noise, NULL)))))
		return error;
	json_decref(session->offered);
	session->offered = json_incref(offered);
	return NULL;
}

struct tcgd_error *do_reference(struct session *session, const struct call *call)
{
	const char *noise = call_option(call, "--noise"), *from = call_option(call, "--from-step");
	struct tcgd_reference_request request = { .serial = session->config.reference.serial + 1, .from_step = -1 };
	struct tcgd_error *error;
	if ((error = parse_path(call->words[0], request.path)) ||
	    (noise && (error = parse_path(noise, request.noise))) ||
	    (from && (error = parse_integer(from, "--from-step", 0, MAX_STEP, &request.from_step))) ||
	    (error = parse_tolerances(call, &request.rel_l2, &request.rtol, &request.atol)))
		return error;
	request.flags |= call_option(call, "--rounding") ? TCGD_REFERENCE_ROUNDING : 0;
	request.flags |= call_option(call, "--strict") ? TCGD_REFERENCE_STRICT : 0;
	int align = -1;
	if ((error = parse_word(call_option(call, "--align"), "--align", WORDS("inputs", "steps"), &align)))
		return error;
	request.align = align < 0 ? TCGD_ALIGN_AROUND_GRAPHS : align ? TCGD_ALIGN_STEPS : TCGD_ALIGN_INPUTS;
	if (is_same_file(request.path, request.noise))
		return tcgd_error_new("--noise needs a second recording, not the reference itself");
	/* An earlier run of the script that is being checked may be what records it. */
	if (session->dry && !session->config.record.serial && access(request.path, F_OK))
		return tcgd_error_os("cannot open %s", request.path);
	if ((error = prepare_reference(session, call, &request)))
		return error;
	inputs_add(request.path);
	inputs_add(request.noise);
	if (!session->dry && will_record(session) && (error = inputs_check(session->config.record.path)))
		return error;
	session->config.reference = request;
	session_apply(session);
	confirm(session, "The reference is %s", call->words[0]);
	return NULL;
}

json_t *dump_state(struct session *session)
{
	if (session->run.stored)
		return json_incref(session->run.stored);
	json_t *report = session_report(session);
	return json_pack("{so so}", "report", report, "rules", rules_in_force(session));
}

struct tcgd_error *do_dump(struct session *session, const struct call *call)
{
	char path[PATH_MAX];
	bool force = call_option(call, "--force");
	struct tcgd_error *error;
	if ((error = parse_path(call->words[0], path)) || (error = check_writable(session, path, force)))
		return error;
	if (is_same_file(path, session->config.record.path))
		return tcgd_error_new("%s is the recording", call->words[0]);
	if (session->dry)
		return NULL;
	if (!session->run.target_count)
		return nothing_to_do(session, call, "no process has been probed");
	json_auto_t *stored = insist(dump_state(session));
	if (!(error = run_dump(&session->run, path, force, stored)))
		say(&session->out, "Dumped to %s", call->words[0]);
	return error;
}
