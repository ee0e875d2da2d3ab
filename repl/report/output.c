#include "repl/report/output.h"

#include <stdio_ext.h>
#include <string.h>
#include <sys/ioctl.h>

#include "runtime/base/text.h"

static bool is_screen(FILE *file)
{
	const char *terminal = getenv("TERM");
	return isatty(fileno(file)) && terminal && strcmp(terminal, "dumb") != 0;
}

struct output output_to(FILE *file, const char *prefix)
{
	const char *refusal = getenv("NO_COLOR");
	bool colour = is_screen(file) && !(refusal && *refusal);
	/* Each line is then one write, so the program's own output does not land inside it. */
	if (file == stderr && !__flbf(file))
		setvbuf(file, NULL, _IOLBF, BUFSIZ);
	return (struct output){ .file = file, .colour = colour, .prefix = prefix };
}

void output_find_margin(const struct output *output)
{
	struct winsize size;
	if (!is_screen(output->file) || ioctl(fileno(output->file), TIOCGWINSZ, &size) != 0)
		return;
	if (output->before)
		output->before();
	/* A row's worth of blanks wraps onto the next row unless it began at the margin. */
	fprintf(output->file, "%*s\r\033[K", size.ws_col, "");
}

static const char *const codes[] = { "\033[0m", "\033[1m", "\033[1;31m", "\033[1;32m", "\033[2m" };

static void put(const struct output *output, enum style style, const char *text)
{
	if (output->before)
		output->before();
	TCGD_AUTO_FREE char *clean = insist(tcgd_text_clean(text, true));
	bool styled = output->colour && style != STYLE_PLAIN;
	fprintf(output->file, "%s%s%s", styled ? codes[style] : "", clean, styled ? codes[STYLE_PLAIN] : "");
}

static void end_line(const struct output *output)
{
	fputc('\n', output->file);
	fflush(output->file);
}

void say_picture(const struct output *output, const char *label, const char *picture, const char *alarms,
		 const char *tail)
{
	put(output, STYLE_PLAIN, label);
	while (*picture) {
		bool alarming = strchr(alarms, *picture);
		TCGD_AUTO_FREE char *run = insist(strndup(picture, (alarming ? strspn : strcspn)(picture, alarms)));
		put(output, alarming ? STYLE_BAD : STYLE_PLAIN, run);
		picture += strlen(run);
	}
	put(output, STYLE_PLAIN, tail);
	end_line(output);
}

static void say_list(const struct output *output, enum style style, const char *format, va_list arguments)
{
	TCGD_AUTO_FREE char *text = insist_on_format(format, arguments);
	put(output, style, text);
	end_line(output);
}

void say(const struct output *output, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say_list(output, STYLE_PLAIN, format, arguments);
	va_end(arguments);
}

void say_in(const struct output *output, enum style style, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say_list(output, style, format, arguments);
	va_end(arguments);
}

void say_json_with(const struct output *output, const json_t *json, size_t flags)
{
	TCGD_AUTO_FREE char *text = json_dumps(json, JSON_ENSURE_ASCII | flags);
	FILE *file = output->json_file ? output->json_file : output->file;
	const char *rest = text ? text : "null";
	if (output->before)
		output->before();
	/* Of the control characters, jansson leaves DEL as it is. */
	for (const char *del; (del = strchr(rest, '\x7f')); rest = del + 1) {
		fwrite(rest, 1, (size_t)(del - rest), file);
		fputs("\\u007f", file);
	}
	fprintf(file, "%s\n", rest);
	fflush(file);
}

void say_json(const struct output *output, const json_t *json)
{
	say_json_with(output, json, 0);
}

void line_add(struct line *line, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	TCGD_AUTO_FREE char *piece = insist_on_format(format, arguments);
	va_end(arguments);
	size_t length = strlen(piece);
	line->text = insist(realloc(line->text, line->length + length + 1));
	memcpy(line->text + line->length, piece, length + 1);
	line->length += length;
}

const char *line_text(const struct line *line)
{
	return line->text ? line->text : "";
}

void line_say(struct line *line, const struct output *output, enum style style)
{
	say_in(output, style, "%s", line_text(line));
	line_clear(line);
}

void line_clear(struct line *line)
{
	free(line->text);
	*line = (struct line){ 0 };
}
