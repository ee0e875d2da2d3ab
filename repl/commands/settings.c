/* `set` and `info settings`. */
#include <string.h>
#include <strings.h>

#include "repl/commands/ranks/ranks.h"
#include "repl/report/format.h"

#define MAX_EVIDENCE ((double)((int64_t)1 << 40))

struct tcgd_error *do_set_evidence(struct session *session, const struct call *call)
{
	static const char *const units[][3] = {
		{ "", "B", "B" }, { "K", "KB", "KiB" }, { "M", "MB", "MiB" }, { "G", "GB", "GiB" }
	};
	char *unit;
	double size = strtod(call->words[0], &unit);
	bool is_number = unit != call->words[0] && !(*unit && call->count > 1);
	const char *name = call->count > 1 ? call->words[1] : unit;
	for (size_t i = 0; is_number && i < TCGD_LENGTH(units); i++, size *= 1024) {
		bool named = strcasecmp(name, units[i][0]) == 0 || strcasecmp(name, units[i][1]) == 0 ||
			     strcasecmp(name, units[i][2]) == 0;
		if (named && size >= 0 && size <= MAX_EVIDENCE) {
			session->config.evidence_bytes = (int64_t)size;
			session_apply(session);
			return NULL;
		}
	}
	return tcgd_error_new("'%s' is not a size from 0 to 1024G, such as 64M", call->words[0]);
}

struct tcgd_error *do_set_statistics(struct session *session, const struct call *call)
{
	int64_t period = 0;
	struct tcgd_error *error = strcmp(call->words[0], "off") == 0
					   ? NULL
					   : parse_integer(call->words[0], "the period", 1, MAX_STEP, &period);
	if (!error) {
		session->config.statistics = period;
		session_apply(session);
	}
	return error;
}

struct tcgd_error *do_set_step(struct session *session, const struct call *call)
{
	int64_t step;
	struct tcgd_error *error = parse_integer(call->words[0], "the step", 0, MAX_STEP, &step);
	if (error)
		return error;
	run_refresh(&session->run);
	for (size_t i = 0; i < session->run.target_count; i++) {
		const struct target *target = session->run.targets[i];
		if (target_is_alive(target) && target->snapshot.step > step)
			return tcgd_error_new("the program is at step %jd, and the step never falls",
					      (intmax_t)target->snapshot.step);
	}
	session->config.step = step;
	session->config.step_serial++;
	session_apply(session);
	return NULL;
}

static void note_next_run(const struct session *session)
{
	if (session->run.state == RUN_ACTIVE)
		confirm(session, "It takes effect at the next run.");
}

struct tcgd_error *do_set_seed(struct session *session, const struct call *call)
{
	int64_t seed = -1;
	struct tcgd_error *error = strcmp(call->words[0], "off") == 0
					   ? NULL
					   : parse_integer(call->words[0], "the seed", 0, UINT32_MAX, &seed);
	if (!error) {
		session->seed = seed;
		note_next_run(session);
	}
	return error;
}

static struct tcgd_error *check_switch(const char *word)
{
	return strcmp(word, "on") == 0 || strcmp(word, "off") == 0
		       ? NULL
		       : tcgd_error_new("expected on or off, not '%s'", word);
}

struct tcgd_error *do_set_deterministic(struct session *session, const struct call *call)
{
	struct tcgd_error *error = check_switch(call->words[0]);
	if (!error) {
		session->deterministic = strcmp(call->words[0], "on") == 0;
		note_next_run(session);
	}
	return error;
}

struct tcgd_error *do_set_hold(struct session *session, const struct call *call)
{
	struct tcgd_error *error = check_switch(call->words[0]);
	if (!error) {
		session->hold = strcmp(call->words[0], "on") == 0;
		note_next_run(session);
	}
	return error;
}

struct tcgd_error *do_set_sync(struct session *session, const struct call *call)
{
	struct tcgd_error *error = check_switch(call->words[0]);
	if (!error) {
		session->config.sync = strcmp(call->words[0], "on") == 0;
		session_apply(session);
	}
	return error;
}

struct tcgd_error *do_set_graph_probes(struct session *session, const struct call *call)
{
	struct tcgd_error *error = check_switch(call->words[0]);
	if (!error) {
		session->config.no_graph_probes = strcmp(call->words[0], "off") == 0;
		session_apply(session);
	}
	return error;
}

static json_t *path_json(const char *path)
{
	return *path ? tcgd_json_text(path) : json_null();
}

struct tcgd_error *do_info_settings(struct session *session, const struct call *call)
{
	const struct tcgd_config *config = &session->config;
	const struct {
		const char *name, *key;
		json_t *value;
	} rows[] = {
		{ "evidence", "evidence_bytes", json_integer(config->evidence_bytes) },
		{ "statistics", "statistics", json_integer(config->statistics) },
		{ "step", "step", json_integer(config->step) },
		{ "seed", "seed", tcgd_json_optional(session->seed) },
		{ "deterministic", "deterministic", json_boolean(session->deterministic) },
		{ "sync", "sync", json_boolean(config->sync) },
		{ "graph-probes", "graph_probes", json_boolean(!config->no_graph_probes) },
		{ "memory-history", "memory_history", json_string(tcgd_history_name(config->memory.history)) },
		{ "hold", "hold", json_boolean(session->hold) },
		{ "record", "record", path_json(config->record.path) },
		{ "reference", "reference", path_json(config->reference.path) },
		{ "noise", "noise", path_json(config->reference.noise) },
	};
	bool as_json = call_option(call, "--json");
	json_auto_t *settings = json_object();
	for (size_t i = 0; i < TCGD_LENGTH(rows); i++) {
		AUTO_LINE line = { 0 };
		json_t *value = rows[i].value;
		add_value(&line, value, 6);
		if (!as_json)
			say(&session->out, "%-14s %s", rows[i].name,
			    json_is_boolean(value) ? json_is_true(value) ? "on" : "off" : line_text(&line));
		json_object_set_new(settings, rows[i].key, value);
	}
	if (as_json)
		say_json(&session->out, settings);
	return NULL;
}
