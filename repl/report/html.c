#include "repl/report/html.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "repl/report/format.h"
#include "runtime/base/text.h"

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	"<style>\n"
	":root{color-scheme:light dark;--ink:#1c2128;--faint:#59636e;--paper:#fff;--rule:#d8dee4;--band:#f6f8fa;"
	"--bad:#b42318;--good:#1a7f37;--c0:#3b74b8;--c1:#e08a1e;--c2:#3f9b6d;--c3:#c8504f;--c4:#8667b8;--c5:#3aa6b5;"
	"--c6:#c96ba5;--c7:#8c6d4f;--c8:#a3a82f;--c9:#a9b1ba}\n"
	"@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--faint:#9aa4af;--paper:#11151b;--rule:#333b45;"
	"--band:#191f27;--bad:#ff8a80;--good:#56d364;--c0:#5c9ce6;--c1:#f0a848;--c2:#56bd8a;--c3:#e8736f;--c4:#a88be0;"
	"--c9:#5d6773}}\n"
	"body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:1100px;"
	"margin:0 auto;padding:16px 20px 48px}\n"
	"h1,h2,h3,p{overflow-wrap:anywhere}h1{font-size:24px}h3{font-size:16px;margin:20px 0 6px}\n"
	"h2{font-size:19px;margin:32px 0 8px;border-bottom:1px solid var(--rule)}p{margin:6px 0}\n"
	".strong{font-weight:600}.bad{color:var(--bad)}.good{color:var(--good)}\n"
	".faint{color:var(--faint);font-size:13px}\n"
	"pre{font-size:13px;white-space:pre-wrap;overflow-wrap:anywhere;margin:8px 0}\n"
	".scroll{overflow-x:auto;margin:8px 0}\n"
	"table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}\n"
	"th,td{padding:3px 10px;text-align:right;white-space:nowrap;vertical-align:top}\n"
	"th{border-bottom:1px solid var(--rule)}tbody tr:nth-child(even){background:var(--band)}\n"
	".text{text-align:left}td.long{white-space:normal;overflow-wrap:anywhere;min-width:24em}\n"
	"figure{margin:12px 0;overflow-x:auto}figcaption{font-weight:600;font-size:14px}\n"
	"svg{display:block;width:100%;min-width:640px}svg text{font-size:12px;fill:var(--faint)}\n"
	"svg .grid{stroke:var(--rule)}svg.tight text{font-size:10px}\n"
	".key{display:inline-block;font-size:13px;margin-right:16px;overflow-wrap:anywhere}\n"
	".key i{display:inline-block;width:10px;height:10px;margin-right:5px;border-radius:2px}\n"
	"</style>\n";

/** A cell with more bytes than this may wrap. */
#define LONG_CELL 48

void html_text(FILE *file, const char *text)
{
	TCGD_AUTO_FREE char *clean = insist(tcgd_text_clean(text, true));
	for (const char *at = clean; *at; at++) {
		if (*at == '<' || *at == '>' || *at == '&' || *at == '"' || *at == '\'')
			fprintf(file, "&#%d;", *at);
		else
			fputc(*at, file);
	}
}

void html_begin(FILE *file, const char *title)
{
	fprintf(file, "%s<title>", head);
	html_text(file, title);
	fputs("</title>\n<body>\n", file);
	html_heading(file, 1, "%s", title);
}

void html_end(FILE *file)
{
	fputs("</body>\n</html>\n", file);
}

void html_heading(FILE *file, int level, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	TCGD_AUTO_FREE char *text = insist_on_format(format, arguments);
	fprintf(file, "<h%d>", level);
	html_text(file, text);
	fprintf(file, "</h%d>\n", level);
	va_end(arguments);
}

void html_paragraph(FILE *file, enum style style, const char *format, ...)
{
	static const char *const classes[] = { "plain", "strong", "bad", "good", "faint" };
	va_list arguments;
	va_start(arguments, format);
	TCGD_AUTO_FREE char *text = insist_on_format(format, arguments);
	fprintf(file, "<p class=\"%s\">", classes[style]);
	html_text(file, text);
	fputs("</p>\n", file);
	va_end(arguments);
}

void html_said(FILE *file, void (*report)(const struct output *, const json_t *), const json_t *json)
{
	TCGD_AUTO_FREE char *text = NULL;
	size_t size;
	struct output output = { .file = insist(open_memstream(&text, &size)), .prefix = "" };
	report(&output, json);
	bool failed = ferror(output.file);
	if (fclose(output.file) || failed || !text)
		end_for_lack_of_memory();
	fputs("<pre>", file);
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		html_text(file, line);
		fputs(rest ? "\n" : "", file);
	}
	fputs("</pre>\n", file);
}

static void put_cell(FILE *file, const json_t *value, bool is_text)
{
	AUTO_LINE cell = { 0 };
	if (json_is_real(value) && fabs(json_real_value(value)) >= 1e5 && fabs(json_real_value(value)) < 1e15)
		line_add(&cell, "%.0f", json_real_value(value));
	else
		add_value(&cell, value, 6);
	fputs(!is_text ? "<td>" : cell.length > LONG_CELL ? "<td class=\"text long\">" : "<td class=\"text\">", file);
	html_text(file, line_text(&cell));
	fputs("</td>", file);
}

void html_table(FILE *file, const json_t *rows, const struct column *columns, size_t limit, size_t total)
{
	size_t count = json_array_size(rows), shown = count < limit ? count : limit, width = 0;
	while (columns[width].key)
		width++;
	TCGD_AUTO_FREE bool *used = new_array(width, sizeof(*used));
	if (!count) {
		html_paragraph(file, STYLE_FAINT, "None.");
		return;
	}
	fputs("<div class=\"scroll\"><table>\n<thead><tr>", file);
	for (size_t j = 0; j < width; j++) {
		used[j] = column_is_used(rows, &columns[j]);
		if (!used[j])
			continue;
		fputs(columns[j].is_text ? "<th class=\"text\">" : "<th>", file);
		html_text(file, columns[j].key);
		fputs("</th>", file);
	}
	fputs("</tr></thead>\n<tbody>\n", file);
	for (size_t i = 0; i < shown; i++) {
		fputs("<tr>", file);
		for (size_t j = 0; j < width; j++)
			if (used[j])
				put_cell(file, json_object_get(json_array_get(rows, i), columns[j].key),
					 columns[j].is_text);
		fputs("</tr>\n", file);
	}
	fputs("</tbody></table></div>\n", file);
	if (shown < count || shown < total)
		html_paragraph(file, STYLE_FAINT, "%zu of %zu rows", shown, total > count ? total : count);
}
