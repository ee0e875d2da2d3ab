/* `py` and `pdb`: Python in a stopped program. runtime/python/tcgd/_stop/_console.py runs it. */
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "repl/commands/handlers.h"

#define PDB_PROMPT "(Pdb) "
#define NAP_MILLISECONDS 20

static void report_printed(const struct output *output, const json_t *answer)
{
	TCGD_AUTO_FREE char *text = insist(strdup(tcgd_json_get_text(answer, "output")));
	for (char *rest = text; rest && *rest;)
		say(output, "%s", strsep(&rest, "\n"));
}

/** @param[out] is_ready Whether there is a stopped program to run it. */
static struct tcgd_error *check_program(struct session *session, const struct call *call, bool *is_ready)
{
	const char *obstacle = session_cannot_ask(session);
	*is_ready = !session->dry && !obstacle;
	if (session->dry || !obstacle)
		return NULL;
	return session->run.current || session->run.state == RUN_STORED ? nothing_to_do(session, call, obstacle)
									: no_stop(session, call);
}

static struct tcgd_error *execute(struct session *session, const struct call *call)
{
	json_auto_t *answer = NULL;
	bool is_ready;
	struct tcgd_error *error = check_program(session, call, &is_ready);
	if (is_ready)
		error = session_ask(session, call,
				    json_pack("{ss sb so}", "ask", call->command->name, "in_gdb", session->gdb_holds,
					      "text", tcgd_json_text(call->text)),
				    &answer);
	if (!answer)
		return error;
	if (json_object_get(answer, "obstacle"))
		return tcgd_error_new("the program has not run it: %s", tcgd_json_get_text(answer, "obstacle"));
	error = show(session, call, answer, report_printed);
	return error || !*tcgd_json_get_text(answer, "error")
		       ? error
		       : tcgd_error_new("%s", tcgd_json_get_text(answer, "error"));
}

struct tcgd_error *do_py(struct session *session, const struct call *call)
{
	return call->text ? execute(session, call) : tcgd_error_new("usage: py %s", call->command->usage);
}

char *session_read_line(struct session *session, int fd, const char *prompt)
{
	AUTO_LINE line = { 0 };
	bool is_terminal = isatty(fd);
	if (is_terminal && fputs(prompt, session->out.file) >= 0)
		fflush(session->out.file);
	for (char byte = 0; fd >= 0 && !session_is_interrupted(session) && !session_cannot_ask(session);) {
		if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, NAP_MILLISECONDS) <= 0) {
			session_poll(session, 0);
			continue;
		}
		if (TEMP_FAILURE_RETRY(read(fd, &byte, 1)) != 1)
			break;
		if (byte == '\n')
			return strdup(line_text(&line));
		line_add(&line, "%c", byte);
	}
	if (is_terminal)
		say(&session->out, "%s", "");
	return line.length ? strdup(line_text(&line)) : NULL;
}

static bool ends_pdb(const char *line)
{
	size_t length = strlen(line);
	while (length && strchr(" \t\r", line[length - 1]))
		length--;
	for (const char *const *word = WORDS("c", "cont", "continue", "q", "quit", "exit"); *word; word++)
		if (strlen(*word) == length && strncmp(line, *word, length) == 0)
			return true;
	return false;
}

/** Each line becomes a command of its own, followed by a bare `pdb`, since gdb has to resume the program for each. */
struct tcgd_error *do_pdb(struct session *session, const struct call *call)
{
	bool is_ready;
	if (call->text)
		return execute(session, call);
	struct tcgd_error *error = check_program(session, call, &is_ready);
	if (!is_ready)
		return error;
	struct stop *stop = session->run.current;
	TCGD_AUTO_FREE char *typed = !stop->in_pdb        ? insist(strdup("frame"))
				     : session->read_line ? session->read_line(session, PDB_PROMPT)
							  : session_read_line(session, STDIN_FILENO, PDB_PROMPT);
	if (!stop->in_pdb)
		confirm(session, "`continue` or `quit` returns to tcgd, with the program still at its stop.");
	const char *text = typed ? typed + strspn(typed, " \t") : NULL;
	if (session->run.current != stop || !(stop->in_pdb = text && !ends_pdb(text)))
		return NULL;
	AUTO_LINE line = { 0 };
	line_add(&line, "%s %s", call->line, text);
	queue_add_next(session, call->line);
	if (*text)
		queue_add_next(session, line_text(&line));
	return NULL;
}
