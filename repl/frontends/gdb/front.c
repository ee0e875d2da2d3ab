/* `tcgd gdb`: the options for users, and those through which the plugin calls back. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/frontends/fronts.h"
#include "repl/frontends/gdb/gdb.h"
#include "repl/target/job.h"
#include "runtime/base/io.h"

static const char usage[] =
	"Usage: tcgd gdb --install   make gdb and cuda-gdb load the plugin, through their init files\n"
	"       tcgd gdb --script    print the plugin's path, for gdb -x or `source`\n"
	"\n"
	"Then: gdb --args python train.py, `tcgd break nonfinite`, `run`.\n";

#define MAX_CONTEXT (256 << 20)

static int keeper_link = -1;

/** Ctrl-C reaches this client, not the keeper, which takes any byte for it. */
static void pass_on_interrupt(int number)
{
	send(keeper_link, &(char){ (char)number }, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static struct tcgd_error *ask_keeper(const struct tcgd_message *message, struct tcgd_message *reply)
{
	TCGD_AUTO_CLOSE int link = -1;
	struct tcgd_error *error = keeper_connect(&link);
	if (error || (error = tcgd_link_send(link, message)))
		return error;
	keeper_link = link;
	if (message->kind == TCGD_MESSAGE_COMMAND)
		signal(SIGINT, pass_on_interrupt);
	return tcgd_link_receive(link, reply);
}

/** `info target` lists every section of every library, each on a line that starts with an address. */
static void drop_sections(char *text)
{
	char *kept = text;
	for (const char *line = text, *end; *line; line = end) {
		end = strchrnul(line, '\n');
		end += *end != '\0';
		if (strncmp(line, "\t0x", 3) != 0)
			kept = (char *)memmove(kept, line, (size_t)(end - line)) + (end - line);
	}
	*kept = '\0';
}

static int call(enum occasion occasion)
{
	TCGD_AUTO_FREE char *context = NULL;
	TCGD_AUTO_CLOSE int folder = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	size_t size;
	if (folder < 0 || !tcgd_read_text(STDIN_FILENO, MAX_CONTEXT, &context, &size))
		return exit_with(tcgd_error_os("cannot take the command from gdb"));
	drop_sections(context);
	struct tcgd_message reply = { 0 };
	struct tcgd_message message = {
		TCGD_MESSAGE_COMMAND, occasion, 3, { STDOUT_FILENO, STDERR_FILENO, folder }, context
	};
	struct tcgd_error *error = ask_keeper(&message, &reply);
	int action = reply.number;
	tcgd_message_clear(&reply);
	if (!error)
		return action;
	exit_with(error);
	return gdb_is_batch(getppid()) ? ACTION_QUIT + VERDICT_ERROR : ACTION_NONE;
}

/** gdb's exec-wrapper: tell the keeper that a run begins, and become the program. */
static int wrap(char **argv)
{
	struct tcgd_message reply = { 0 };
	struct tcgd_error *error = ask_keeper(&(struct tcgd_message){ .kind = TCGD_MESSAGE_LAUNCH }, &reply);
	if (!error && !reply.number)
		error = job_exec(argv, reply.text);
	tcgd_message_clear(&reply);
	exit_with(error);
	return VERDICT_ERROR;
}

int gdb_main(int argc, char **argv)
{
	const char *option = argc > 1 ? argv[1] : "";
	struct output output = output_to(stdout, "");
	TCGD_AUTO_FREE char *text = NULL;
	struct tcgd_error *error = NULL;
	if (strcmp(option, "--internal-command") == 0 || strcmp(option, "--internal-breakpoint") == 0)
		return call(strcmp(option, "--internal-command") == 0 ? OCCASION_COMMAND : OCCASION_BREAKPOINT);
	if (strcmp(option, "--internal-exec") == 0 && argc > 2)
		return wrap(argv + 2);
	if (strcmp(option, "--internal-generate") == 0 && argc == 3)
		error = plugin_generate(argv[2], &text);
	else if (strcmp(option, "--script") == 0 && argc == 2)
		error = plugin_locate(&text);
	else if (strcmp(option, "--install") == 0 && argc == 2)
		error = plugin_install(&output);
	else if (strcmp(option, "--help") == 0)
		fputs(usage, stdout);
	else
		error = tcgd_error_new("usage: tcgd gdb --install | --script");
	if (!error && text && (printf("%s%s", text, argc == 2 ? "\n" : "") < 0 || fflush(stdout)))
		error = tcgd_error_os("cannot write to standard output");
	return exit_with(error);
}
