#include "repl/commands/session.h"

#include <string.h>
#include <sys/random.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/command.h"
#include "runtime/base/text.h"

struct session *session_create(enum front front, FILE *out)
{
	struct session *session = calloc(1, sizeof(*session));
	if (!session)
		return NULL;
	const char *prefix = front == FRONT_GDB ? "tcgd " : "";
	session->front = front;
	session->out = output_to(out, prefix);
	session->err = output_to(stderr, prefix);
	session->config.evidence_bytes = TCGD_DEFAULT_EVIDENCE;
	session->seed = -1;
	session->listener = -1;
	session->queue = json_array();
	session->mistakes = json_array();
	return session;
}

void session_destroy(struct session *session)
{
	if (!session)
		return;
	run_clear(&session->run);
	for (uint32_t i = 0; i < session->config.rule_count; i++)
		free(session->rule_texts[i]);
	tcgd_drop_fd(&session->listener);
	json_decref(session->queue);
	json_decref(session->mistakes);
	free(session);
}

struct tcgd_error *session_listen(struct session *session, const char *address)
{
	uint64_t token = 0;
	if (session->listener >= 0)
		return NULL;
	if (address)
		tcgd_text_copy(session->address, sizeof(session->address), address);
	else if (getrandom(&token, sizeof(token), 0) == sizeof(token))
		snprintf(session->address, sizeof(session->address), "tcgd-%d-%016jx", getpid(), (uintmax_t)token);
	else
		return tcgd_error_os("cannot name the debugger's socket");
	return tcgd_link_listen(session->address, &session->listener);
}

struct tcgd_error *session_check_rules(const struct session *session)
{
	for (uint32_t i = 0; i < session->config.rule_count && !session->config.reference.path[0]; i++) {
		const struct tcgd_rule *rule = &session->config.rules[i].rule;
		if (rule->enabled &&
		    (rule->kind == TCGD_RULE_DIVERGENCE || tcgd_cond_uses(&rule->cond, TCGD_SOURCE_REF)))
			return tcgd_error_new("`%s` needs a reference: give `%sreference BUNDLE`",
					      session->rule_texts[i], session->out.prefix);
	}
	return NULL;
}

/** A recording is of one run. */
static void renew_recording(struct session *session)
{
	struct tcgd_record_request *record = &session->config.record;
	if (session->record_created && !session->record_force) {
		say(&session->err, "tcgd: %s holds the last run, so this one is not recorded", record->path);
		record->path[0] = '\0';
	}
	session->record_created = false;
}

struct tcgd_error *session_begin_run(struct session *session, char **variables)
{
	struct tcgd_error *error = session_check_rules(session);
	if (!error && !session->has_chosen)
		error = command_execute(session,
					session->config.reference.path[0] ? "break divergence" : "break nonfinite");
	if (error || (error = session_listen(session, NULL)))
		return error;
	renew_recording(session);
	run_clear(&session->run);
	session->run.state = RUN_ACTIVE;
	session->patterns_checked = false;

	AUTO_LINE lines = { 0 };
	line_add(&lines, TCGD_LINK_VARIABLE "=%s\nTCGD_SEED", session->address);
	if (session->seed >= 0)
		line_add(&lines, "=%jd\nPYTHONHASHSEED=%jd", (intmax_t)session->seed, (intmax_t)session->seed);
	line_add(&lines, "\nTCGD_DETERMINISTIC");
	if (session->deterministic)
		line_add(&lines, getenv("CUBLAS_WORKSPACE_CONFIG") ? "=1" : "=1\nCUBLAS_WORKSPACE_CONFIG=:4096:8");
	*variables = strdup(line_text(&lines));
	return *variables ? NULL : tcgd_error_memory();
}

/** Forked workers leave through os._exit(), which runs no exit handler. */
static void finish_parts(struct session *session)
{
	const char *path = session->config.record.path;
	json_auto_t *manifest = NULL;
	run_note_failure(&session->run, tcgd_bundle_inspect(path, &manifest));
	const json_t *parts = json_object_get(manifest, "parts");
	for (size_t i = 0; i < session->run.target_count; i++) {
		const struct target *target = session->run.targets[i];
		if (target->snapshot.finished || target->snapshot.failure[0] || target->board.header)
			continue;
		for (size_t j = 0; j < json_array_size(parts); j++)
			if (strcmp(json_string_value(json_array_get(parts, j)), target->part) == 0)
				run_note_failure(&session->run, tcgd_bundle_finish_part(path, target->part));
	}
}

void session_end_run(struct session *session, int exit_status, int signal)
{
	session_poll(session, 0);
	session->run.state = RUN_ENDED;
	session->run.exit_status = exit_status;
	session->run.signal = signal;
	session->pause = TCGD_PAUSE_NONE;
	if (session->record_created && exit_status == 0 && !signal)
		finish_parts(session);
}

struct tcgd_error *session_start_recording(struct session *session)
{
	struct tcgd_record_request *record = &session->config.record;
	if (!record->path[0] || session->record_created)
		return NULL;
	struct tcgd_error *error = tcgd_bundle_create(record->path, TCGD_BUNDLE_RECORDING, session->record_force);
	session->record_created = !error;
	if (error)
		record->path[0] = '\0';
	return error;
}

void session_apply(struct session *session)
{
	run_configure(&session->run, &session->config);
}

bool session_has_live_process(const struct session *session)
{
	for (size_t i = 0; i < session->run.target_count; i++)
		if (target_is_alive(session->run.targets[i]))
			return true;
	return false;
}

bool session_is_at_stop(const struct session *session)
{
	const struct stop *stop = session->run.current;
	return stop && (session->run.state == RUN_STORED ||
			(tcgd_json_get_bool(stop->json, "halts") && target_is_waiting(stop->target)));
}

json_t *session_report(struct session *session)
{
	run_refresh(&session->run);
	return verdict_report(&session->run, &session->config, session->mistakes);
}

const char *session_rule_text(const struct session *session, int64_t id)
{
	for (uint32_t i = 0; i < session->config.rule_count; i++)
		if (session->config.rules[i].rule.id == id)
			return session->rule_texts[i];
	return NULL;
}

void session_complain(struct session *session, struct tcgd_error *error, bool keep)
{
	say(&session->err, "tcgd: %s", tcgd_error_message(error));
	if (keep)
		json_array_append_new(session->mistakes, tcgd_json_text(tcgd_error_message(error)));
	tcgd_error_free(error);
}
