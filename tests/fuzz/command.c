/* A file of commands. Each is checked as `tcgd run` does at its start, and each query is also put to a stop. */
#include <string.h>

#include "tests/fuzz/fuzz.h"

/** Quoting a word must give it back. */
static void check_quoting(const char *word)
{
	AUTO_LINE line = { 0 };
	TCGD_AUTO_FREE char *back = NULL;
	word_add(&line, word);
	const char *cursor = line_text(&line);
	FUZZ_EXPECT(fuzz_ok(word_next(cursor, &cursor, &back)) && back && strcmp(back, word) == 0 && !*cursor);
}

/** @return Whether it may be executed. Regular expressions are the C library's to parse, and some take it hours. */
static bool inspect(const char *line)
{
	static struct session *stopped;
	if (!stopped)
		FUZZ_EXPECT(fuzz_ok(session_open(stopped = fuzz_session(), fuzz_core(NULL, 0))));
	TCGD_CLEANUP(call_clear) struct call call = { 0 };
	if (!fuzz_ok(call_parse(line, &call)) || !call.command)
		return true;
	for (int i = 0; i < call.count; i++)
		check_quoting(call.words[i]);
	if (call.command->flags & COMMAND_ON_FILES || strcmp(call.command->name, "help") == 0)
		fuzz_ok(command_execute(stopped, line));
	const char *expression = call_option(&call, "--name");
	return !expression || (strlen(expression) < 8 && !strchr(expression, '{'));
}

FUZZ_TARGET(command)
{
	/* With no slash, and no name for the parent or for home, no path leads out of the working folder. */
	TCGD_AUTO_FREE char *text = fuzz_text(data, size);
	for (char *at = text; at < text + size; at++)
		if (*at == '/' || *at == '~' ||
		    (at[0] == '.' && at[1] == '.' && at[2] != '.' && (at == text || at[-1] != '.')))
			*at = '_';
	struct session *session = fuzz_session();
	session->front = FRONT_SCRIPT;
	session->dry = true;
	bool accepted = fuzz_ok(queue_add_file(session, fuzz_file("script", text, size), false));
	for (int count = 0; count < 200 && json_array_size(session->queue); count++) {
		if (inspect(tcgd_json_get_text(json_array_get(session->queue, 0), "text")))
			accepted &= fuzz_ok(queue_execute_one(session));
		else
			json_array_remove(session->queue, 0);
		if (session->request == REQUEST_RUN)
			session->run.state = RUN_ACTIVE;
	}
	session_destroy(session);
	return accepted;
}
