/* Completing commands, options, probes, processes and files, from the command table. */
#include <stdio.h>
#include <string.h>

#include <readline/readline.h>

#include "repl/frontends/prompt.h"
#include "repl/target/process.h"
#include "repl/target/system.h"
#include "runtime/base/text.h"

static struct session *completing;
static json_t *choices;

/** Text that could steer the terminal is never put on the line. */
static void offer(const char *prefix, const char *word, size_t length)
{
	TCGD_AUTO_FREE char *choice = strndup(word, length);
	TCGD_AUTO_FREE char *clean = tcgd_text_clean(choice, true);
	if (clean && strcmp(clean, choice) == 0 && strncmp(choice, prefix, strlen(prefix)) == 0)
		json_array_append_new(choices, json_string(choice));
}

static char *next_choice(const char *text, int state)
{
	static size_t next;
	(void)text;
	next = state ? next + 1 : 0;
	const char *choice = json_string_value(json_array_get(choices, next));
	return choice ? strdup(choice) : NULL;
}

/** The first words of commands or, given one, the words that may follow it. */
static void offer_commands(const char *prefix, const char *first)
{
	for (const struct command *command = commands; command->name; command++) {
		size_t length = strcspn(command->name, " ");
		if (!first)
			offer(prefix, command->name, length);
		else if (command->name[length] && strlen(first) == length && strncmp(command->name, first, length) == 0)
			offer(prefix, command->name + length + 1, SIZE_MAX);
	}
}

static void offer_probes(const char *prefix)
{
	struct run *run = &completing->run;
	struct evidence evidence;
	run_refresh(run);
	const struct target *target = run_focus(run);
	for (size_t i = 0; target && i < target->snapshot.probe_count; i++)
		offer(prefix, target->snapshot.probes[i].name, SIZE_MAX);
	for (size_t i = 0; i < stop_evidence_count(run->current); i++)
		if (stop_evidence(run->current, i, &evidence))
			offer(prefix, evidence.name, SIZE_MAX);
}

static void offer_processes(const char *prefix)
{
	TCGD_AUTO_FREE pid_t *all = system_processes();
	for (const pid_t *pid = all; pid && *pid; pid++) {
		char number[16];
		snprintf(number, sizeof(number), "%d", *pid);
		if (process_is_resident(*pid))
			offer(prefix, number, SIZE_MAX);
	}
}

/** What the next word is, after a command and the words from `cursor` on. `*first` is the first of those, if any. */
static enum argument_kind next_kind(const struct command *command, const char *cursor, size_t *count, char **first)
{
	const struct command_option *option = NULL;
	for (;;) {
		TCGD_AUTO_FREE char *word = NULL;
		tcgd_error_free(word_next(cursor, &cursor, &word));
		if (!word)
			break;
		bool is_value = option && option->value;
		option = is_value ? NULL : command_find_option(command, word);
		if (!is_value && !option && !(*count)++)
			*first = strdup(word);
	}
	if (option && option->value)
		return strcmp(option->value, "FILE") == 0 || strcmp(option->value, "BUNDLE") == 0 ? ARGUMENT_FILE
												  : ARGUMENT_OTHER;
	return *count < (size_t)command->most ? command->kinds[*count ? 1 : 0] : ARGUMENT_OTHER;
}

/** Fill `choices` for the word that follows `line`. @return Whether it is a file instead. */
static bool gather(const char *line, const char *prefix)
{
	const char *cursor = line;
	const struct command *command = NULL;
	TCGD_AUTO_FREE char *word = NULL;
	TCGD_AUTO_FREE char *argument = NULL;
	tcgd_error_free(word_next(line, &cursor, &word));
	if (!word || !cursor[strspn(cursor, " \t")])
		offer_commands(prefix, word);
	cursor = line;
	tcgd_error_free(command_find(line, &cursor, &command));
	if (!command)
		return false;
	for (int i = 0; *prefix == '-' && i < MAX_OPTIONS && command->options[i].name; i++)
		offer(prefix, command->options[i].name, SIZE_MAX);
	size_t count = 0;
	enum argument_kind kind = *prefix == '-' ? ARGUMENT_OTHER : next_kind(command, cursor, &count, &argument);
	if (kind == ARGUMENT_PROBE)
		offer_probes(prefix);
	else if (kind == ARGUMENT_COMMAND)
		offer_commands(prefix, argument);
	else if (kind == ARGUMENT_PROCESS)
		offer_processes(prefix);
	return kind == ARGUMENT_FILE;
}

/** A file's name as word_next() reads it. */
static char *quote(char *text, int kind, char *quote_mark)
{
	(void)kind;
	AUTO_LINE quoted = { 0 };
	for (; *text; text++)
		line_add(&quoted, !*quote_mark && strchr(" \"'", *text) ? "\\%c" : "%c", *text);
	return strdup(line_text(&quoted));
}

static char *unquote(char *text, int quote_mark)
{
	char *word = NULL;
	const char *cursor = text;
	if (!quote_mark)
		tcgd_error_free(word_next(text, &cursor, &word));
	return word ? word : strdup(text);
}

static int is_escaped(char *line, int index)
{
	return index > 0 && line[index - 1] == '\\';
}

static char **complete(const char *text, int start, int end)
{
	(void)end;
	TCGD_AUTO_FREE char *before = strndup(rl_line_buffer, (size_t)(start - (rl_completion_quote_character != 0)));
	json_auto_t *gathered = choices = json_array();
	rl_attempted_completion_over = !gather(before, text);
	return rl_attempted_completion_over ? rl_completion_matches(text, next_choice) : NULL;
}

void completion_install(struct session *session)
{
	completing = session;
	rl_attempted_completion_function = complete;
	rl_completer_word_break_characters = " \t";
	rl_completer_quote_characters = "\"'";
	rl_filename_quote_characters = " \"'";
	rl_filename_quoting_function = quote;
	rl_filename_dequoting_function = unquote;
	rl_char_is_quoted_p = is_escaped;
}
