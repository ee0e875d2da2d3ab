/* `profile`: asking the program for a trace, and summarising it when it comes. */
#include <string.h>

#include "repl/commands/trace/trace.h"
#include "repl/formats/whole_file.h"
#include "repl/report/format.h"
#include "repl/target/ranks/ranks.h"

#define MOST_STEPS 100000
#define NAP_MILLISECONDS 20

static struct tcgd_error *choose_file(const struct call *call, struct tcgd_profile_request *request)
{
	char name[64];
	unsigned number = 0;
	do
		snprintf(name, sizeof(name), "tcgd-profile-%u.json", ++number);
	while (call->count < 2 && access(name, F_OK) == 0);
	struct tcgd_error *error = parse_path(call->count < 2 ? name : call->words[1], request->path);
	return error ? error : whole_file_check(request->path, request->force);
}

/** The program is running and stays so. If it halts or ends first, the front end reports that. */
static void await_profile(struct session *session)
{
	while (session->config.profile.steps && !session->request) {
		if (session_is_interrupted(session)) {
			say(&session->out, "The profile goes on, and is summarised when it is done.");
			return;
		}
		bool is_alive = session_has_live_process(session);
		session_poll(session, NAP_MILLISECONDS);
		if (!is_alive || run_first_held(&session->run))
			session->request = REQUEST_RESUME;
	}
}

struct tcgd_error *do_profile(struct session *session, const struct call *call)
{
	bool is_active = session->run.state == RUN_ACTIVE && !session->dry && !session->for_program;
	struct tcgd_profile_request request = { .serial = (uint64_t)(tcgd_now() * 1e9),
						.force = call_option(call, "--force") != NULL,
						.halts = is_active &&
							 (session->gdb_holds || run_first_held(&session->run)) };
	struct tcgd_error *error;
	if ((error = parse_integer(call->words[0], "the number of steps", 1, MOST_STEPS, &request.steps)) ||
	    (error = choose_file(call, &request)))
		return error;
	if (session->run.state == RUN_STORED || (session->run.state == RUN_ENDED && session->front == FRONT_SCRIPT))
		return nothing_to_do(session, call, "there is no running program");
	session->has_chosen |= session->run.state != RUN_ACTIVE;
	session->config.profile = request;
	json_decref(session->profiles);
	session->profiles = json_object();
	session_apply(session);
	if (!is_active) {
		confirm(session, "Profiling to %s, once a step has ended", short_path(request.path));
		return NULL;
	}
	session->pause = request.halts ? TCGD_PAUSE_NEXT_STEP : TCGD_PAUSE_NONE;
	run_request_pause(&session->run, session->pause);
	if (request.halts)
		session->request = REQUEST_RESUME;
	else
		await_profile(session);
	return NULL;
}

void session_collect_profile(struct session *session, const struct target *target)
{
	if (!target->board.header)
		return;
	const struct tcgd_profile_state *state = &target->board.header->profile;
	if (!session->config.profile.steps || state->phase != TCGD_PROFILE_DONE ||
	    state->serial != session->config.profile.serial || json_object_get(session->profiles, target->part))
		return;
	TCGD_AUTO_FREE char *path = strndup(state->path, sizeof(state->path));
	TCGD_AUTO_FREE char *problem = strndup(state->problem, sizeof(state->problem));
	if (*problem)
		session_complain(session, tcgd_error_new("profile: no trace in %s: %s", short_path(path), problem),
				 session->front == FRONT_SCRIPT);
	else
		say(&session->err, "Profiled %s%s to %s", state->steps < session->config.profile.steps ? "only " : "",
		    count_label(state->steps, "step").text, short_path(path));
	json_object_set_new(session->profiles, target->part, *problem ? json_null() : json_string_nocheck(path));
}

static bool is_profiling(const struct run *run)
{
	for (size_t i = 0; i < run->target_count; i++)
		if (run->targets[i]->board.header &&
		    run->targets[i]->board.header->profile.phase == TCGD_PROFILE_RUNNING)
			return true;
	return false;
}

void session_conclude_profile(struct session *session, bool has_ended)
{
	if (!session->config.profile.steps ||
	    (!has_ended && (!json_object_size(session->profiles) || is_profiling(&session->run))))
		return;
	session->config.profile.steps = 0;
	AUTO_LINE line = { 0 };
	FOR_EACH_MEMBER(part, path, session->profiles) {
		if (!json_is_string(path))
			continue;
		line_add(&line, line.length ? "" : "trace summary");
		word_add(&line, short_path(json_string_value(path)));
	}
	struct tcgd_error *error = json_object_size(session->profiles)
					   ? command_execute(session, line_text(&line))
					   : tcgd_error_new("profile: the program ended before it had written a trace");
	/* A stop or a crash is the verdict, and not the trace that it has cost. */
	bool is_cut_short = session->run.stops_seen || session->run.exit_status || session->run.signal;
	if (error)
		session_complain(session, error, session->front == FRONT_SCRIPT && !is_cut_short);
	else if (line.length && (session->config.rule_count || session->config.record.path[0]))
		say(&session->err, "tcgd: these times include the probes that rules or a recording asked for");
}
