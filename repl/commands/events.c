/* What running processes tell a session: new boards, log lines, stops and their end. */
#include <poll.h>

#include "repl/analysis/tensor/values.h"
#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/handlers.h"
#include "repl/commands/memory/memory.h"
#include "repl/commands/ranks/ranks.h"
#include "repl/report/report.h"
#include "repl/target/outsiders.h"
#include "repl/target/system.h"

/* By then every probe of an ordinary loop has been seen. */
#define STEPS_TO_SETTLE 3

bool session_is_interrupted(const struct session *session)
{
	return session->interrupted && session->interrupted();
}

struct tcgd_error *session_admit(struct session *session, struct tcgd_board *board)
{
	if (!tcgd_board_lock(board, TCGD_LOCK_CONTROLLER)) {
		struct tcgd_error *error = tcgd_error_new("another debugger controls process %d", board->header->pid);
		tcgd_board_close(board);
		return error;
	}
	const struct tcgd_world *world = &board->header->world;
	run_note_failure(&session->run,
			 session_start_recording(session, world->size > 1 && world->local_size != world->size));
	bool unheld = session->gdb_holds && world->size > 1 && !system_process_status(board->header->pid, "TracerPid");
	struct tcgd_error *error = run_admit(&session->run, board, &session->config, session->pause);
	if (!error && unheld) {
		session->run.targets[session->run.target_count - 1]->unheld = true;
		session_apply(session);
	}
	return error;
}

static struct tcgd_error *admit(struct session *session, struct tcgd_message *message)
{
	struct tcgd_board board = { 0 };
	if (message->fd_count != 1)
		return tcgd_error_new("a process sent no shared memory");
	/* It is of a run that we have left, so it stays dormant. */
	if (session->run.state != RUN_ACTIVE || session->attached)
		return NULL;
	outsiders_search(&session->run, true);
	return tcgd_board_open(&board, tcgd_take_fd(&message->fds[0])) ?: session_admit(session, &board);
}

static void receive(struct session *session, int link)
{
	struct tcgd_message message, reply = { .kind = TCGD_MESSAGE_REPLY };
	struct tcgd_error *error = tcgd_link_receive(link, &message);
	if (!error && message.kind > TCGD_MESSAGE_PROGRAM && session->serve) {
		session->serve(session, link, &message);
	} else if (!error) {
		/* A process that is refused reports that in turn, as a failure. */
		if ((message.kind == TCGD_MESSAGE_BOARD && (error = admit(session, &message))) ||
		    (message.kind == TCGD_MESSAGE_PROGRAM && (error = command_execute_for_program(session, &message))))
			reply = (struct tcgd_message){ reply.kind, 1, .text = (char *)tcgd_error_message(error) };
		if (message.kind == TCGD_MESSAGE_SCRIPT && message.number > 0 && session->run.state == RUN_ACTIVE)
			session->run.operations += (uint64_t)message.number;
		if (message.kind == TCGD_MESSAGE_CLUSTER)
			outsiders_note_cluster(&session->run, message.number);
		if (message.kind == TCGD_MESSAGE_FAILURE)
			run_note_failure(&session->run, tcgd_error_new("a process is not probed: %s", message.text));
		tcgd_error_free(tcgd_link_send(link, &reply));
	}
	tcgd_error_free(error);
	tcgd_message_clear(&message);
}

static bool has_ranks(const struct run *run)
{
	return run->target_count > 1 || run_world(run).size || (run->target_count && run->targets[0]->snapshot.rank);
}

void session_announce(struct session *session, struct stop *stop)
{
	session->run.current = stop;
	if (stop->reported)
		return;
	stop->reported = true;
	memory_explain_stop(&session->run, stop);
	why_ask_unbidden(session, stop);
	if (!stop_is_pause(stop) && run_world(&session->run).size)
		session->run.chosen = stop->target;
	output_find_margin(&session->out);
	report_stop(&session->out, stop->json, has_ranks(&session->run));
	if (stop_is_present(stop) && !stop_is_pause(stop) && !session->config.first_only && !stop->target->unheld)
		session_describe_job(session);
	if ((session->front == FRONT_GDB || session->front == FRONT_REPL) && stop_is_present(stop))
		report_suggestions(&session->out, stop->json);
}

static bool print_log(struct session *session, struct target *target)
{
	struct tcgd_sample sample;
	bool any = false;
	for (const char *name; (name = target_next_log(&session->run, target, &sample)); any = true) {
		json_auto_t *json = sample_json(&sample, name);
		json_object_set_new(json, "rank", json_integer(target->snapshot.rank));
		output_find_margin(&session->out);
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
		if (!problem || !entry->rule.enabled)
			continue;
		output_find_margin(&session->err);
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
	output_find_margin(&session->err);
	say(&session->err, "tcgd: %s: %s", target->part, target->snapshot.failure);
}

static bool poll_target(struct session *session, struct target *target)
{
	/* Asked first, so that nothing it wrote before it died is missed. */
	bool alive = target_is_alive(target);
	struct stop *stop = target_take_stop(&session->run, target);
	bool active = print_log(session, target) || stop;
	if (stop) {
		bool halts = tcgd_json_get_bool(stop->json, "halts") && session->front != FRONT_PROGRAM;
		if (!halts)
			session_announce(session, stop);
		/* gdb holds the process at its breakpoint. */
		if (!halts || session->gdb_holds)
			target_release(target);
	}
	if (target->looking && target->held && !target_is_waiting(target))
		target->held = NULL;
	check_failure(session, target);
	session_collect_profile(session, target);
	if (alive)
		check_patterns(session, target);
	else
		target_retire(&session->run, target);
	return active;
}

bool session_poll(struct session *session, int milliseconds)
{
	bool active = poll(&(struct pollfd){ .fd = session->listener, .events = POLLIN }, 1, milliseconds) > 0;
	session_search(session);
	outsiders_search(&session->run, false);
	for (size_t i = 0; i < session->run.target_count; i++)
		if (session->run.targets[i]->board.header)
			active |= poll_target(session, session->run.targets[i]);
	session_conclude_profile(session, false);
	TCGD_AUTO_CLOSE int link = session->listener < 0 || session->serving ? -1 : tcgd_link_accept(session->listener);
	if (link >= 0) {
		session->serving = true;
		receive(session, link);
		session->serving = false;
	}
	return active;
}
