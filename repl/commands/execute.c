/* Executing lines: one by one, or from the queue that -ex, -x and `source` fill. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/commands/handlers.h"
#include "repl/formats/inputs.h"
#include "repl/formats/text_file.h"

#define MAX_SCRIPT (1 << 20)
#define MAX_QUEUE 20000
#define MAX_SOURCE_DEPTH 16

struct tcgd_error *command_execute(struct session *session, const char *line)
{
	TCGD_CLEANUP(call_clear) struct call call = { 0 };
	struct tcgd_error *error = call_parse(line, &call);
	if (error || !call.command || (session->dry && !(call.command->flags & COMMAND_DRY)))
		return error;
	inputs_forget();
	inputs_add(session->config.reference.path);
	inputs_add(session->config.reference.noise);
	inputs_add(session->memory_file);
	inputs_add(session->tensor_file);
	inputs_add(session->run.path ?: "");
	unsigned flags = call.command->flags;
	for (int i = 0; session->all_json && i < MAX_OPTIONS && call.command->options[i].name; i++)
		if (!call.options[i] && strcmp(call.command->options[i].name, "--json") == 0)
			call.options[i] = strdup("");
	if (session->looking && (flags & COMMAND_STEERS))
		error = tcgd_error_new("another debugger controls the program, so this one can only look");
	else if (session->for_program && (flags & COMMAND_DRIVES) &&
		 !(session->front == FRONT_PROGRAM && call.command->run == do_detach))
		error = tcgd_error_new("a program cannot give this command to its own debugger");
	else
		error = call.command->run(session, &call);
	return error ? tcgd_error_wrap(error, "%s", call.command->name) : NULL;
}

/** Paths in commands may be any bytes, so the text is kept unchecked. */
static json_t *entry_of(const char *line, json_t *origin, int depth)
{
	return json_pack("{so so* si}", "text", json_string_nocheck(line), "origin", origin, "depth", depth);
}

void queue_add(struct session *session, const char *line)
{
	json_array_append_new(session->queue, entry_of(line, NULL, 0));
}

void queue_add_next(struct session *session, const char *line)
{
	json_array_insert_new(session->queue, 0, entry_of(line, NULL, session->depth));
}

struct tcgd_error *command_execute_for_program(struct session *session, const struct tcgd_message *message)
{
	TCGD_AUTO_CLOSE int home = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	TCGD_AUTO_CLOSE int fd = message->fd_count == 2 ? fcntl(message->fds[0], F_DUPFD_CLOEXEC, 0) : -1;
	FILE *file = home >= 0 && fd >= 0 ? fdopen(fd, "w") : NULL;
	if (!file)
		return tcgd_error_os("cannot take the program's command");
	tcgd_take_fd(&fd);
	/* The debugger may be in the middle of commands of its own. */
	struct output out = session->out;
	json_t *queue = session->queue;
	bool all_json = session->all_json;
	enum request request = session->request;
	session->out = output_to(file, "");
	session->queue = json_array();
	session->all_json = false;
	session->for_program = true;
	queue_add(session, message->text);
	struct tcgd_error *error = fchdir(message->fds[1]) ? tcgd_error_os("cannot enter the program's folder") : NULL;
	while (!error && json_array_size(session->queue))
		error = queue_execute_one(session);
	json_decref(session->queue);
	session->out = out;
	session->queue = queue;
	session->all_json = all_json;
	session->request = request;
	session->for_program = false;
	if ((fclose(file) | fchdir(home)) && !error)
		error = tcgd_error_os("cannot answer the program");
	return error;
}

struct tcgd_error *queue_add_file(struct session *session, const char *path, bool next)
{
	TCGD_AUTO_FREE char *text = NULL;
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t size;
	struct tcgd_error *error = text_file_read(fd, MAX_SCRIPT, &text, &size);
	if (error)
		return tcgd_error_wrap(error, "%s", path);
	inputs_keep(path);
	size_t place = next ? 0 : json_array_size(session->queue), number = 1;
	for (char *line = text; *line; number++) {
		char *end = line + strcspn(line, "\r\n");
		char *following = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
		*end = '\0';
		if (json_array_size(session->queue) >= MAX_QUEUE)
			return tcgd_error_new("%s:%zu: more than %d lines are waiting to be executed", path, number,
					      MAX_QUEUE);
		json_t *entry = entry_of(line, tcgd_json_format("%s:%zu", path, number), next ? session->depth + 1 : 0);
		json_array_insert_new(session->queue, place++, entry);
		line = following;
	}
	return NULL;
}

struct tcgd_error *queue_execute_one(struct session *session)
{
	json_auto_t *entry = json_incref(json_array_get(session->queue, 0));
	json_array_remove(session->queue, 0);
	session->depth = (int)tcgd_json_get_int(entry, "depth");
	struct tcgd_error *error = command_execute(session, tcgd_json_get_text(entry, "text"));
	const char *origin = tcgd_json_get_text(entry, "origin");
	return error && *origin ? tcgd_error_wrap(error, "%s", origin) : error;
}

static void add_typed(const char *word)
{
	char buffer[PATH_MAX];
	if (word)
		inputs_add(typed_path(word, buffer));
}

static bool is_regular_file(const char *word)
{
	char buffer[PATH_MAX];
	struct stat status;
	return stat(typed_path(word, buffer), &status) == 0 && S_ISREG(status.st_mode);
}

static void add_files_of(const struct call *call)
{
	const struct command *command = call->command;
	for (int i = 0; i < call->count; i++)
		if (command->kinds[i > 0] == ARGUMENT_FILE)
			add_typed(call->words[i]);
	FOR_EACH_OPTION(command)
		if (option->value && (strcmp(option->value, "FILE") == 0 || strcmp(option->value, "BUNDLE") == 0))
			add_typed(call_option(call, option->name));
}

void queue_name_inputs(const struct session *session)
{
	for (size_t i = 0; i < json_array_size(session->program); i++)
		inputs_add(json_string_value(json_array_get(session->program, i)));
	struct session *scratch = session_create(session->front, stderr);
	json_array_extend(scratch->queue, session->queue);
	/* A mistake is reported when the commands are checked. */
	for (int done = 0; json_array_size(scratch->queue) && done < MAX_QUEUE; done++) {
		json_auto_t *entry = json_incref(json_array_get(scratch->queue, 0));
		TCGD_CLEANUP(call_clear) struct call call = { 0 };
		json_array_remove(scratch->queue, 0);
		scratch->depth = (int)tcgd_json_get_int(entry, "depth");
		struct tcgd_error *error = call_parse(tcgd_json_get_text(entry, "text"), &call);
		if (!error && call.command)
			add_files_of(&call);
		/* A pipe could not be read a second time. */
		if (!error && call.command && call.command->run == do_source && is_regular_file(call.words[0]))
			error = do_source(scratch, &call);
		tcgd_error_free(error);
	}
	session_destroy(scratch);
}

struct tcgd_error *do_source(struct session *session, const struct call *call)
{
	char path[PATH_MAX];
	if (session->depth >= MAX_SOURCE_DEPTH)
		return tcgd_error_new("files are nested more than %d deep: does one source itself?", MAX_SOURCE_DEPTH);
	return parse_path(call->words[0], path) ?: queue_add_file(session, path, true);
}
