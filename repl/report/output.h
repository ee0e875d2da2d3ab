/* Writing to the user. Names come from other people's programs and files, so nothing in a line can steer a terminal. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "repl/formats/insist.h"
#include "runtime/base/json.h"

struct output {
	FILE *file;
	bool colour;
	const char *prefix;   /* what the user types before a command: "tcgd " in gdb */
	FILE *json_file;      /* where JSON goes, if not to `file` */
	void (*before)(void); /* called before each line, if not null: a prompt may be in the way */
};

enum style {
	STYLE_PLAIN,
	STYLE_STRONG,
	STYLE_BAD,
	STYLE_GOOD,
	STYLE_FAINT
};

/** Colour is used on a terminal, unless NO_COLOR is set. */
struct output output_to(FILE *file, const char *prefix);
/** On a terminal, go to a new line if the program has left one unfinished, as a progress bar does. */
void output_find_margin(const struct output *output);
/** One whole line. */
TCGD_PRINTF(2) void say(const struct output *output, const char *format, ...);
TCGD_PRINTF(3) void say_in(const struct output *output, enum style style, const char *format, ...);
/** A line with a picture of our own in the middle, whose `alarms` are coloured. */
void say_picture(const struct output *output, const char *label, const char *picture, const char *alarms,
		 const char *tail);
void say_json(const struct output *output, const json_t *json);
/** With more of the flags of json_dumps(). */
void say_json_with(const struct output *output, const json_t *json, size_t flags);

/** A line that is built in pieces. Start from all zeros. */
struct line {
	char *text;
	size_t length;
};

TCGD_PRINTF(2) void line_add(struct line *line, const char *format, ...);
/** The text so far. */
const char *line_text(const struct line *line);
/** Print the line and empty it. */
void line_say(struct line *line, const struct output *output, enum style style);
void line_clear(struct line *line);
#define AUTO_LINE TCGD_CLEANUP(line_clear) struct line
