#include "repl/frontends/prompt.h"
#include "repl/target/ranks/ranks.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include <readline/history.h>
#include <readline/readline.h>

#include "repl/formats/folders.h"
#include "repl/target/relay.h"
#include "repl/target/system.h"
#include "runtime/base/text.h"

#define PROMPT "(tcgd) "
#define HISTORY_LINES 1000
#define NAP_MILLISECONDS 20

static volatile sig_atomic_t interrupts;
static struct {
	bool showing, hidden; /* the prompt is up; and has been wiped to make way for output */
	bool interrupted;     /* the line was ended by Ctrl-C */
	bool terminated;      /* a SIGTERM or SIGHUP came while the prompt waited */
	char *line;
	char *history;
	struct driver *driver;
} terminal;

static void on_interrupt(int number)
{
	(void)number;
	interrupts = 1;
}

static bool take_interrupt(void)
{
	bool taken = interrupts;
	interrupts = 0;
	return taken;
}

void prompt_catch_interrupts(struct session *session)
{
	sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_interrupt, .sa_flags = SA_RESTART }, NULL);
	session->interrupted = take_interrupt;
}

static bool has_input(void)
{
	return poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, NAP_MILLISECONDS) > 0;
}

static bool is_terminated(void)
{
	return terminal.terminated |= relay_take_termination();
}

static bool is_running(const struct session *session)
{
	return session->run.state == RUN_ACTIVE && !session->looking && !session_is_at_stop(session) &&
	       !run_is_halted(&session->run);
}

static void open_history(void)
{
	TCGD_AUTO_FREE char *state = system_user_folder("XDG_STATE_HOME", ".local/state");
	terminal.history = state ? tcgd_text_format("%s/tcgd/history", state) : NULL;
	if (terminal.history)
		folders_make(terminal.history, 0700);
	stifle_history(HISTORY_LINES);
	if (terminal.history && read_history(terminal.history) == 0)
		history_truncate_file(terminal.history, HISTORY_LINES);
}

/** Each line is written at once, so that neither a kill nor a second debugger loses any. */
static void remember(const char *line)
{
	const HIST_ENTRY *last = history_get(history_base + history_length - 1);
	if (!line[strspn(line, " \t")] || (last && strcmp(last->line, line) == 0))
		return;
	add_history(line);
	if (terminal.history && append_history(1, terminal.history) == ENOENT)
		write_history(terminal.history);
}

static void on_line(char *line)
{
	rl_callback_handler_remove();
	terminal.line = line;
	terminal.showing = false;
}

static void make_way(void)
{
	if (!terminal.showing || terminal.hidden)
		return;
	rl_clear_visible_line();
	fflush(rl_outstream);
	terminal.hidden = true;
}

/** Ctrl-C drops the line that is being typed or, if there is none, halts a running program. */
static void on_interrupt_at_prompt(const struct session *session)
{
	bool halts = !rl_end && is_running(session);
	rl_free_line_state();
	rl_callback_sigcleanup();
	rl_crlf();
	terminal.interrupted = true;
	on_line(strdup(halts ? "interrupt" : ""));
}

/** @return The line, which the caller frees, or NULL at the end of input. */
static char *read_from_terminal(struct driver *driver, const char *prompt)
{
	terminal.interrupted = false;
	terminal.showing = true;
	rl_callback_handler_install(prompt, on_line);
	while (terminal.showing) {
		bool ready = has_input();
		if (is_terminated()) {
			on_line(NULL);
		} else if (take_interrupt()) {
			on_interrupt_at_prompt(driver->session);
		} else if (ready) {
			rl_callback_read_char();
		} else {
			driver_tend(driver, 0, true);
			if (terminal.hidden)
				rl_forced_update_display();
			terminal.hidden = false;
		}
	}
	return terminal.line;
}

static char *read_command(struct driver *driver)
{
	char *line = read_from_terminal(driver, PROMPT);
	if (line && !terminal.interrupted)
		remember(line);
	if (line)
		return line;
	fputs("quit\n", rl_outstream);
	return terminal.terminated ? NULL : strdup("quit");
}

static char *read_for_pdb(struct session *session, const char *prompt)
{
	char *line = read_from_terminal(terminal.driver, prompt);
	if (!line)
		say(&session->out, "%s", "");
	else if (!terminal.interrupted)
		remember(line);
	return line;
}

/** The end of input is a yes, since nobody is left to answer. */
static bool confirm_quit(struct driver *driver)
{
	struct session *session = driver->session;
	if (session->run.state != RUN_ACTIVE || session->attached)
		return true;
	say(&session->out, "The program has not finished. `detach` would let it run on.");
	for (;;) {
		TCGD_AUTO_FREE char *line = read_from_terminal(driver, "End it and quit? (y or n) ");
		if (!line) {
			fputs("\n", rl_outstream);
			return true;
		}
		const char *answer = line + strspn(line, " \t");
		if (strchr("yYnN", *answer) || terminal.interrupted)
			return *answer == 'y' || *answer == 'Y';
	}
}

/** A byte at a time, since the program that we start shares the input. */
static char *read_from_pipe(struct driver *driver)
{
	AUTO_LINE line = { 0 };
	struct tcgd_error *error;
	for (char byte = 0; byte != '\n';) {
		if (!has_input()) {
			driver_tend(driver, 0, false);
			if (is_terminated())
				return NULL;
			if (take_interrupt())
				return is_running(driver->session) ? strdup("interrupt") : NULL;
		} else if (TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)) != 1) {
			return line.length ? strdup(line_text(&line)) : NULL;
		} else if ((error = tcgd_text_check(&byte, 1))) {
			session_complain(driver->session, tcgd_error_wrap(error, "standard input"), true);
			return NULL;
		} else {
			line_add(&line, "%c", byte);
		}
	}
	return strdup(line_text(&line));
}

void prompt_loop(struct driver *driver)
{
	struct session *session = driver->session;
	bool attended = isatty(STDIN_FILENO);
	if (attended) {
		rl_readline_name = "tcgd";
		rl_outstream = session->out.file;
		rl_catch_signals = 0;
		completion_install(session);
		open_history();
		session->out.before = session->err.before = make_way;
		driver->may_quit = confirm_quit;
		terminal.driver = driver;
		session->read_line = read_for_pdb;
	}
	while (!driver->has_quit) {
		TCGD_AUTO_FREE char *line = attended ? read_command(driver) : read_from_pipe(driver);
		if (!line)
			break;
		/* A paste can bring several lines at once. */
		for (char *rest = line; rest;)
			queue_add(session, strsep(&rest, "\r\n"));
		struct tcgd_error *error = driver_execute_queue(driver);
		if (error)
			session_complain(session, error, !attended);
		take_interrupt();
	}
	free(terminal.history);
	/* The program has been given the signal, and handles it in its own way once it runs. */
	if (terminal.terminated && session->run.state == RUN_ACTIVE)
		driver_let_finish(driver);
}
