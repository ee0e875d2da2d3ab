/* Commands. Each is declared once, in table.c; parsing, help, completion, the gdb plugin and the manual walk that. */
#pragma once

#include "kernels/slice.h"
#include "repl/commands/session.h"

#define MAX_WORDS 2048
#define MAX_OPTIONS 32
#define MAX_STEP 1000000000000

/** What an argument is, so that it can be completed. */
enum argument_kind {
	ARGUMENT_OTHER,
	ARGUMENT_PROBE,
	ARGUMENT_FILE,
	ARGUMENT_COMMAND,
	ARGUMENT_PROCESS
};

struct command_option {
	const char *name, *value; /* `value` is null for a flag */
	const char *help;
};

enum command_flag {
	COMMAND_DRY = 1,       /* it is also run when a script is being checked, and then changes only the session */
	COMMAND_ON_FILES = 2,  /* it works from the shell, on a bundle */
	COMMAND_IF = 4,        /* `if` starts a condition that takes the rest of the line */
	COMMAND_CONDITION = 8, /* a condition follows the first argument */
	COMMAND_ALONE = 16,    /* it works from the shell, with no file */
	COMMAND_STEERS = 32,   /* it changes what the program does, so one who only looks may not give it */
	COMMAND_DRIVES = 64,   /* it waits for a program or changes to another, so a program may not give it */
	COMMAND_TEXT = 128,    /* all that follows its options is taken as it is */
};

struct call;

struct command {
	const char *topic; /* the heading of this command and of those that follow without one */
	const char *name;  /* one word or two */
	const char *alias;
	const char *usage, *summary, *details, *example;
	struct tcgd_error *(*run)(struct session *session, const struct call *call);
	enum tcgd_rule_kind rule; /* for do_rule(), which adds one with a pattern and nothing else */
	int least, most;          /* arguments */
	unsigned flags;
	enum argument_kind kinds[2];
	struct command_option options[MAX_OPTIONS];
};

/** Declares `option`. */
#define FOR_EACH_OPTION(command)                                                                                       \
	for (const struct command_option *option = (command)->options;                                                 \
	     option < (command)->options + MAX_OPTIONS && option->name; option++)

/** It ends with a null name. */
extern const struct command commands[];

/** A parsed line. */
struct call {
	const struct command *command;
	const char *line;
	char *words[MAX_WORDS];
	int count;
	char *options[MAX_OPTIONS]; /* as in the command; null if not given */
	char *condition;            /* or null */
	size_t condition_column;
	const char *text; /* for COMMAND_TEXT, the end of `line`; or null */
};

/* parse.c */

/** The next word, unquoted, or NULL at the end. The caller frees it. */
struct tcgd_error *word_next(const char *line, const char **cursor, char **word);
/** Append a word so that word_next() gives it back. */
void word_add(struct line *line, const char *word);
/** Find the command that starts a line, and move the cursor past its name. */
struct tcgd_error *command_find(const char *line, const char **cursor, const struct command **command);
/** NULL if the command has no such option. */
const struct command_option *command_find_option(const struct command *command, const char *name);
/** Whatever the result, release the call with call_clear(). A blank line or a comment gives no command. */
struct tcgd_error *call_parse(const char *line, struct call *call);
void call_clear(struct call *call);
/** An option's value, "" for a flag, or NULL if it was not given. */
const char *call_option(const struct call *call, const char *name);
/** An argument, or "" if it was not given. */
const char *call_word(const struct call *call, int index);

/* execute.c */

struct tcgd_error *command_execute(struct session *session, const char *line);
/** Execute a TCGD_MESSAGE_PROGRAM. */
struct tcgd_error *command_execute_for_program(struct session *session, const struct tcgd_message *message);
/** Put a line at the front of the session's queue. */
void queue_add_next(struct session *session, const char *line);
/** Put a line at the end of the session's queue. */
void queue_add(struct session *session, const char *line);
/** Put a file's lines in the queue: at the end, or to be executed next. */
struct tcgd_error *queue_add_file(struct session *session, const char *path, bool next);
/** Count the program's words, and every file that the queue's commands name, among the inputs. */
void queue_name_inputs(const struct session *session);
/** Execute the first line of the queue. An error names the file and line. */
struct tcgd_error *queue_execute_one(struct session *session);

/* arguments.c. `what` names the argument in an error. */

struct tcgd_error *parse_integer(const char *text, const char *what, int64_t least, int64_t most, int64_t *value);
/** The same for an option that is 1 or more. If it was not given, `*value` is left alone. */
struct tcgd_error *parse_count(const struct call *call, const char *option, int64_t most, int64_t *value);
/** A word's place among `words`, which end with NULL. A null `text` leaves `*place` alone. */
struct tcgd_error *parse_word(const char *text, const char *what, const char *const *words, int *place);
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
/** A finite number that is not negative. */
struct tcgd_error *parse_amount(const char *text, const char *what, double *value);
/** As strtod(), but K, M, G or T may follow, with B or iB, for a power of 1024. */
double read_size(const char *text, char **end);
/** An absolute path, in a buffer of PATH_MAX. */
struct tcgd_error *parse_path(const char *text, char *path);
/** A path as it was typed, or in `buffer` with its ~ expanded. NULL is passed on. */
const char *typed_path(const char *text, char *buffer);
/** A pattern, in a buffer of TCGD_PATTERN_SIZE. If `slice` is given, one may follow it. */
struct tcgd_error *parse_pattern(const char *text, char *pattern, struct tcgd_slice *slice);
/** The same for a tensor in a recording or a file, where a slice may follow a name that has no role. */
struct tcgd_error *parse_stored_name(const char *text, char *pattern, struct tcgd_slice *slice);
/** A:B, A: or :B. An end that is left out is not changed. */
struct tcgd_error *parse_steps(const char *text, int64_t *first_step, int64_t *end_step);
/** The call's --rel-l2, --rtol and --atol, or -1 for each that it lacks. */
struct tcgd_error *parse_tolerances(const struct call *call, double *rel_l2, double *rtol, double *atol);
/** Whether two paths, of which neither is empty, lead to one place. */
bool is_same_file(const char *a, const char *b);

/* help.c */

void describe_command(const struct output *output, const struct command *command);

/* cond.c */

/** `column` is where the text starts in its line, from 1. */
struct tcgd_error *cond_compile(const char *text, size_t column, struct tcgd_cond *cond);
/** A condition over the allocator's metrics, for tcgd_cond_evaluate_variables(). */
struct tcgd_error *cond_compile_memory(const char *text, size_t column, struct tcgd_cond *cond);
