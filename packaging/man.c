/* Manual pages, from the programs' --help and from the command table. */
#include <ctype.h>
#include <string.h>

#include "packaging/generate.h"

static const struct page {
	const char *program, *purpose;
} pages[] = {
	{ "tcgd", "a debugger for tensors" },
	{ "tcgd-repl", "the interactive debugger for tensors" },
	{ "tcgd-tensor", "compare tensor bundles with the commands of torch-cudagraph-debug" },
	{ "tcgd-memory", "analyse memory bundles with the commands of torch-cudagraph-debug" },
};

/** Write text so that it can be copied from the page as it was. What is between backquotes is bold. */
static void write_text(FILE *file, const char *text, size_t length)
{
	bool bold = false;
	fputs("\\&", file);
	for (size_t i = 0; i < length && text[i]; i++) {
		static const char special[] = "\\-'\"^~\n";
		static const char *const escapes[] = { "\\e", "\\-", "\\(aq", "\\(dq", "\\(ha", "\\(ti", "\n.IP\n\\&" };
		const char *found = strchr(special, text[i]);
		if (text[i] == '`')
			fputs((bold = !bold) ? "\\fB" : "\\fR", file);
		else if (found)
			fputs(escapes[found - special], file);
		else
			fputc(text[i], file);
	}
}

static void write_line(FILE *file, const char *before, const char *text, const char *after)
{
	fputs(before, file);
	write_text(file, text, SIZE_MAX);
	fprintf(file, "%s\n", after);
}

/** A line of --help that is a term, or that is a term and its meaning with two blanks between them. */
static void write_term(FILE *file, const char *request, const char *line)
{
	const char *gap = strstr(line, "  ");
	fprintf(file, "%s\n\\fB", request);
	write_text(file, line, gap ? (size_t)(gap - line) : SIZE_MAX);
	fputs("\\fR\n", file);
	if (gap)
		write_line(file, "", gap + strspn(gap, " "), "");
}

/** The first text gives the synopsis and the description. Each later one, of a subcommand, gives a subsection. */
static void write_help(FILE *file, const char *program, FILE *help)
{
	static const char usage[] = "Usage: ";
	TCGD_AUTO_FREE char *line = NULL;
	bool in_usage = false, in_prose = false;
	int texts = 0;
	for (size_t size = 0; getline(&line, &size, help) > 0;) {
		*strchrnul(line, '\n') = '\0';
		bool starts = strncmp(line, usage, strlen(usage)) == 0;
		const char *text = line + (starts ? strlen(usage) : strspn(line, " "));
		if (starts && texts++)
			fprintf(file, ".SS %.*s\n", (int)(strchrnul(strchrnul(text, ' ') + 1, ' ') - text), text);
		else if (starts)
			fputs(".SH SYNOPSIS\n", file);
		else if (in_usage && text == line && texts == 1)
			fputs(".SH DESCRIPTION\n", file);
		in_usage = text != line && (starts || in_usage);
		bool has_meaning = strstr(text, "  "), was_prose = in_prose;
		in_prose = *text && !in_usage && !has_meaning;
		if (in_prose)
			write_line(file, was_prose ? "" : ".PP\n", text, "");
		else if (has_meaning)
			write_term(file, ".TP", text);
		else if (*text)
			write_term(file, strncmp(text, program, strlen(program)) == 0 ? ".HP" : "\\&", text);
	}
}

static void write_command(FILE *file, const struct command *command)
{
	fputs(".TP\n\\fB", file);
	write_text(file, command->name, SIZE_MAX);
	write_line(file, "\\fR ", command->usage, "");
	write_line(file, "", command->summary, ".");
	if (command->details)
		write_line(file, "", command->details, "");
	fputs(".RS\n", file);
	FOR_EACH_OPTION(command) {
		fputs(".TP\n\\fB", file);
		write_text(file, option->name, SIZE_MAX);
		write_line(file, "\\fR \\fI", option->value ? option->value : "", "\\fR");
		write_line(file, "", option->help, "");
	}
	write_line(file, ".PP\nExample: \\fB", command->example, "\\fR");
	if (command->alias)
		write_line(file, ".br\nShort form: \\fB", command->alias, "\\fR");
	if (command->flags & (COMMAND_ON_FILES | COMMAND_ALONE))
		write_line(file, ".br\nFrom the shell: \\fBtcgd ", command->name,
			   command->flags & COMMAND_ON_FILES ? "\\fR \\fIBUNDLE\\fR" : "\\fR");
	fputs(".RE\n", file);
}

bool generate_man(FILE *file, const char *program, FILE *help)
{
	const struct page *page = pages, *end = pages + TCGD_LENGTH(pages);
	while (page < end && strcmp(page->program, program) != 0)
		page++;
	if (page == end)
		return false;
	fputs(".TH ", file);
	for (const char *letter = program; *letter; letter++)
		fputc(toupper(*letter), file);
	fprintf(file, " 1 \"\" \"tcgd " PACKAGE_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", program,
		page->purpose);
	write_help(file, program, help);
	if (page == pages) {
		fputs(".SH COMMANDS\nThey are the same after \\fBtcgd run \\-ex\\fR, in \\fBtcgd\\-repl\\fR, "
		      "and in gdb after \\fBtcgd\\fR.\n",
		      file);
		for (const struct command *command = commands; command->name; command++)
			write_command(file, command);
	}
	const char *separator = ".SH SEE ALSO\n\\fB";
	for (const struct page *other = pages; other < end; other++)
		if (other != page) {
			fputs(separator, file);
			write_text(file, other->program, SIZE_MAX);
			separator = "\\fR(1),\n\\fB";
		}
	fputs("\\fR(1)\n", file);
	return true;
}
