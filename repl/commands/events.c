/* What running processes tell a session: new boards, log lines, stops and their end. */
#include <poll.h>

#include "repl/analysis/tensor/values.h"
#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/session.h"
#include "repl/report/report.h"

/* By then every probe of an ordinary loop has been seen. */
#define STEPS_TO_SETTLE 3

static struct tcgd_error *admit(struct session *session, struct tcgd_message *message)
{
	if (message->fd_count != 1)
		return tcgd_error_new("a process sent no shared memory");
	run_note_failure(&session->run, session_start_recording(session));
	return run_admit(&session->run, tcgd_take_fd(&message->fds[0]), &session->config, session->pause);
}

static void receive(struct session *session, int link)
{
	struct tcgd_message message, reply = { .kind = TCGD_MESSAGE_REPLY };
	struct tcgd_error *error = tcgd_link_receive(link, &message);
	if (!error && message.kind > TCGD_MESSAGE_FAILURE && session->serve) {
		session->serve(session, link, &message);
	} else if (!error) {
		/* A process that is refused reports that in turn, as a failure. */
		if (message.kind == TCGD_MESSAGE_BOARD && (error = admit(session, &message)))
			reply = (struct tcgd_message){ reply.kind, 1, .text = (char *)tcgd_error_message(error) };
		if (message.kind == TCGD_MESSAGE_FAILURE)
			run_note_failure(&session->run, tcgd_error_new("a process is not probed: %s", message.text));
		tcgd_error_free(tcgd_link_send(link, &reply));
	}
	tcgd_error_free(error);
	tcgd_message_clear(&message);
}

static bool has_ranks(const struct run *run)
{
	return run->target_count > 1 || (run->target_count && run->targets[0]->snapshot.rank);
}

void session_announce(struct session *session, struct stop *stop)
{
	session->run.current = stop;
	if (stop->reported)
		return;
	stop->reported = true;
	report_stop(&session->out, stop->json, has_ranks(&session->run));
	if (tcgd_json_get_bool(stop->json, "halts") && session->front != FRONT_SCRIPT &&
	    target_is_waiting(stop->target))
		report_suggestions(&session->out, stop->json);
}

static bool print_log(struct session *session, struct target *target)
{
	struct tcgd_sample sample;
	bool any = false;
	for (const char *name; (name = target_next_log(&session->run, target, &sample)); any = true) {
		json_auto_t *json = sample_json(&sample, name);
		json_object_set_new(json, "rank", json_integer(target->snapshot.rank));
		report_log_line(&session->out, json, has_ranks(&session->run));
	}
	return any;
}

/** A mistyped pattern should not have to wait for the end of a long run. */
static void check_patterns(struct session *session, struct target *target)
{
	if (session->patterns_checked || !target->board.header || target->board.header->steps < STEPS_TO_SETTLE)
		return;
	session->patterns_checked = true;
	run_refresh(&session->run);
	for (uint32_t i = 0; i < session->config.rule_count; i++) {
		const struct tcgd_board_rule *entry = &session->config.rules[i];
		json_auto_t *problem = coverage_unmatched(&session->run, entry->pattern);
		if (problem && entry->rule.enabled)
			say(&session->err, "tcgd: rule %u: so far %s", entry->rule.id, json_string_value(problem));
	}
}

/** A fault is shown when it happens: the user may want to end a run whose recording has stopped. */
static void check_failure(struct session *session, struct target *target)
{
	if (target->failure_shown || !target->board.header || !target->board.header->failures)
		return;
	target->failure_shown = true;
	target_refresh(&session->run, target);
	say(&session->err, "tcgd: %s: %s", target->part, target->snapshot.failure);
}

static bool poll_target(struct session *session, struct target *target)
{
	/* Asked first, so that nothing it wrote before it died is missed. */
	bool alive = target_is_alive(target);
	struct stop *stop = target_take_stop(&session->run, target);
	bool active = print_log(session, target) || stop;
	if (stop) {
		const char *rule = session_rule_text(session, tcgd_json_get_int(stop->json, "rule"));
		json_object_set_new(stop->json, "rule_text", rule ? tcgd_json_text(rule) : json_null());
		bool halts = tcgd_json_get_bool(stop->json, "halts");
		if (!halts)
			session_announce(session, stop);
		/* gdb holds the process at its breakpoint. */
		if (!halts || session->front == FRONT_GDB)
			target_release(target);
	}
	check_failure(session, target);
	if (alive)
		check_patterns(session, target);
	else
		target_retire(&session->run, target);
	return active;
}

bool session_poll(struct session *session, int milliseconds)
{
	bool active = poll(&(struct pollfd){ .fd = session->listener, .events = POLLIN }, 1, milliseconds) > 0;
	for (size_t i = 0; i < session->run.target_count; i++)
		if (session->run.targets[i]->board.header)
			active |= poll_target(session, session->run.targets[i]);
	TCGD_AUTO_CLOSE int link = session->listener < 0 || session->serving ? -1 : tcgd_link_accept(session->listener);
	if (link >= 0) {
		session->serving = true;
		receive(session, link);
		session->serving = false;
	}
	return active;
}
