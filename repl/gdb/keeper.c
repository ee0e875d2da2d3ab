/* The process that holds a gdb's session between commands. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/gdb/gdb.h"
#include "repl/report/report.h"
#include "repl/target/system.h"

#define LONGEST_NAP_MILLISECONDS 20

static struct {
	pid_t gdb;
	unsigned long long started;
	bool is_batch, is_attended;
} keeper;

/** Speak on gdb's own output, and read paths as gdb does. */
static void adopt_surroundings(struct session *session, const struct tcgd_message *message)
{
	if (message->fd_count < 3 || dup2(message->fds[0], STDOUT_FILENO) < 0 ||
	    dup2(message->fds[1], STDERR_FILENO) < 0)
		return;
	session->out = output_to(stdout, session->out.prefix);
	session->err = output_to(stderr, session->out.prefix);
	if (fchdir(message->fds[2]))
		session_complain(session, tcgd_error_os("cannot enter gdb's folder"), false);
}

/** Print the stops that nobody has seen. gdb holds only its own process, and only while the breakpoint is there. */
static void announce_stops(struct session *session, bool only_passed)
{
	for (size_t i = 0; i < session->run.stop_count; i++) {
		struct stop *stop = session->run.stops[i];
		bool waiting = target_is_waiting(stop->target) && i + 1 == session->run.stop_count;
		if (stop->reported || (only_passed && waiting))
			continue;
		session_announce(session, stop);
		if (!waiting && !stop_is_pause(stop))
			say(&session->out,
			    "  gdb did not hold this process there; `tcgd print` and `tcgd dump` have the evidence.");
	}
}

static void follow_program(struct session *session, const struct context *context)
{
	if (session->run.state != RUN_ACTIVE)
		return;
	if (!context->has_process)
		session_end_run(session, context->exit_status, context->signal);
	else
		session->run.signal = context->signal;
}

static int quit(struct session *session)
{
	json_auto_t *report = session_report(session);
	report_verdict(&session->out, report);
	return ACTION_QUIT + (int)verdict_of(report);
}

static int execute_queue(struct session *session)
{
	static const int actions[] = { [REQUEST_RUN] = ACTION_RUN, [REQUEST_RESUME] = ACTION_CONTINUE };
	session->request = REQUEST_NONE;
	while (!session->request && json_array_size(session->queue)) {
		struct tcgd_error *error = queue_execute_one(session);
		if (!error)
			continue;
		json_array_clear(session->queue);
		session_complain(session, error, !keeper.is_attended);
		/* gdb would go on to `run`, without the rule that was meant. */
		if (keeper.is_batch && session->run.state == RUN_NOT_STARTED)
			return ACTION_QUIT + VERDICT_ERROR;
	}
	return session->request == REQUEST_QUIT ? quit(session) : actions[session->request];
}

static int answer(struct session *session, const struct context *context, enum occasion occasion)
{
	session_poll(session, 0);
	follow_program(session, context);
	announce_stops(session, false);
	if (occasion == OCCASION_BREAKPOINT)
		return ACTION_NONE;
	if (!context->command.length)
		return execute_queue(session);
	json_array_clear(session->queue);
	queue_add(session, line_text(&context->command));
	if (context->has_process && session->run.state == RUN_NOT_STARTED)
		say(&session->err,
		    "tcgd: the program was started without tcgd; commands take effect at the next `run`");
	if (context->has_other_wrapper)
		say(&session->err, "tcgd: replacing your exec-wrapper, which tcgd needs");
	return context->has_breakpoint && context->has_our_wrapper ? execute_queue(session) : ACTION_ARM;
}

static void serve(struct session *session, int link, struct tcgd_message *message)
{
	struct tcgd_message reply = { .kind = TCGD_MESSAGE_REPLY };
	TCGD_AUTO_FREE char *variables = NULL;
	if (message->kind == TCGD_MESSAGE_LAUNCH) {
		/* A pause is asked for by `tcgd next` before the start, not by one left over from the last run. */
		if (session->request != REQUEST_RUN)
			session->pause = TCGD_PAUSE_NONE;
		struct tcgd_error *error = session_begin_run(session, &variables);
		reply.number = error != NULL;
		reply.text = variables;
		if (error)
			session_complain(session, error, !keeper.is_attended);
	} else {
		struct context context = context_parse(message->text);
		adopt_surroundings(session, message);
		reply.number = answer(session, &context, message->number);
		line_clear(&context.command);
	}
	tcgd_error_free(tcgd_link_send(link, &reply));
}

static bool gdb_lives(void)
{
	struct process_facts facts;
	return system_process_facts(keeper.gdb, &facts) && facts.started == keeper.started && facts.state != 'Z' &&
	       facts.state != 'X';
}

static void keep(struct session *session)
{
	setsid();
	signal(SIGPIPE, SIG_IGN);
	for (int fd = 3; fd < 1024; fd++)
		if (fd != session->listener)
			close(fd);
	TCGD_AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
	dup2(nothing, STDIN_FILENO);
	keeper.is_batch = gdb_is_batch(keeper.gdb);
	keeper.is_attended = !keeper.is_batch && gdb_has_terminal(keeper.gdb);
	session->serve = serve;
	for (int nap = 0; gdb_lives();) {
		nap = session_poll(session, nap) ? 0 : nap + (nap < LONGEST_NAP_MILLISECONDS);
		announce_stops(session, true);
	}
	session_poll(session, 0);
	announce_stops(session, false);
	_exit(0);
}

struct tcgd_error *keeper_connect(int *link)
{
	struct process_facts facts;
	keeper.gdb = getppid();
	if (!system_process_facts(keeper.gdb, &facts))
		return tcgd_error_os("cannot read /proc/%d", keeper.gdb);
	keeper.started = facts.started;
	char address[64];
	snprintf(address, sizeof(address), "tcgd-gdb-%d-%llu", keeper.gdb, keeper.started);
	struct tcgd_error *error = tcgd_link_connect(address, 0, link);
	if (!error)
		return NULL;
	tcgd_error_free(error);

	struct session *session = session_create(FRONT_GDB, stdout);
	error = session ? session_listen(session, address) : tcgd_error_memory();
	pid_t pid = error ? -1 : fork();
	if (pid == 0 && session)
		keep(session);
	if (pid < 0 && !error)
		error = tcgd_error_os("cannot start tcgd's keeper");
	session_destroy(session);
	return error ? error : tcgd_link_connect(address, 0, link);
}
