/* Asking a process that waits at a stop. runtime/python/tcgd/_stop/_debugger.py answers. */
#include "repl/commands/handlers.h"

#define NAP_MILLISECONDS 2

const char *session_cannot_ask(const struct session *session)
{
	if (session->run.state == RUN_STORED)
		return "this is a file, and no program is running";
	if (session->run.state != RUN_ACTIVE || !session_is_at_stop(session))
		return "the program is not at this stop";
	return session->run.current->target->looking ? "only the debugger that controls the program can ask it" : NULL;
}

struct tcgd_error *session_ask(struct session *session, const struct call *call, json_t *question, json_t **answer)
{
	const char *obstacle = session_cannot_ask(session);
	if (!obstacle)
		return session_ask_waiting(session, session->run.current, call->line, question, answer);
	json_decref(question);
	*answer = NULL;
	return tcgd_error_new("%s", obstacle);
}

struct tcgd_error *session_ask_waiting(struct session *session, struct stop *stop, const char *line, json_t *question,
				       json_t **answer)
{
	json_auto_t *owned = question;
	*answer = NULL;
	struct target *target = stop->target;
	struct tcgd_error *error = json_equal(stop->question, owned) ? NULL : target_ask(stop, owned);
	while (!error && !(*answer = target_take_answer(&session->run, stop))) {
		if (!target_is_alive(target) || !target_is_waiting(target))
			return tcgd_error_new("the program ended, or left the stop, before it answered");
		if (session->gdb_holds) {
			queue_add_next(session, line);
			session->request = REQUEST_RESUME;
			break;
		}
		if (session_is_interrupted(session))
			tcgd_board_withdraw(&target->board);
		/* The statement of a `py` may need the debugger in turn. */
		session_poll(session, NAP_MILLISECONDS);
	}
	return error;
}
