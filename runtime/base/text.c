#include "runtime/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/** The length of the valid UTF-8 sequence at `text`, or 0. */
static size_t decode(const unsigned char *text, uint32_t *code)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t length = text[0] < 0x80 ? 1 : text[0] < 0xc0 ? 0 : text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
	if (length == 0 || text[0] > 0xf4)
		return 0;
	*code = length == 1 ? text[0] : text[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (text[i] & 0x3fU);
	}
	return *code < smallest[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000) ? 0 : length;
}

static bool steers_terminal(uint32_t code)
{
	bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
	bool marks_direction = code == 0x61c || code == 0x200e || code == 0x200f;
	return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x2028 || code == 0x2029 || reorders ||
	       marks_direction;
}

char *tcgd_text_clean(const char *text, bool controls)
{
	char *clean = malloc(4 * strlen(text) + 1);
	if (!clean)
		return NULL;
	char *out = clean;
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t code = 0;
		size_t length = decode(at, &code);
		if (length == 0 || (controls && steers_terminal(code))) {
			out += sprintf(out, "\\x%02x", *at++);
			continue;
		}
		while (length--)
			*out++ = (char)*at++;
	}
	*out = '\0';
	return clean;
}

struct tcgd_error *tcgd_text_check(const char *bytes, size_t size)
{
	return memchr(bytes, '\0', size) ? tcgd_error_new("it is not UTF-8 text") : NULL;
}

size_t tcgd_text_mark_size(const char *bytes, size_t size)
{
	return size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

char *tcgd_text_format(const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return length < 0 ? NULL : text;
}

bool tcgd_text_copy(char *out, size_t size, const char *text)
{
	return (size_t)snprintf(out, size, "%s", text) < size;
}

static size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

/** Edit distance, where swapping two neighbours counts as one edit. */
static size_t distance(const char *word, const char *name, size_t length)
{
	enum {
		LONGEST = 255
	};
	size_t rows[3][LONGEST + 1];
	length = least(length, LONGEST);
	for (size_t j = 0; j <= length; j++)
		rows[0][j] = j;
	size_t i = 0;
	for (; word[i]; i++) {
		const size_t *older = rows[(i + 2) % 3], *old = rows[i % 3];
		size_t *row = rows[(i + 1) % 3];
		size_t gap = word[i] != '*';
		row[0] = old[0] + gap;
		for (size_t j = 1; j <= length; j++) {
			row[j] = least(least(old[j], row[j - 1]) + gap, old[j - 1] + (word[i] != name[j - 1]));
			if (i > 0 && j > 1 && word[i] == name[j - 2] && word[i - 1] == name[j - 1])
				row[j] = least(row[j], older[j - 2] + 1);
		}
	}
	return rows[i % 3][length];
}

void tcgd_near_offer(struct tcgd_near *near, const char *name)
{
	size_t length = strchr(near->word, ':') ? strlen(name) : strcspn(name, ":");
	size_t best = distance(near->word, name, length);
	/* People leave out the start of a path: `mlp:out` for `blocks.0.mlp:out`. */
	for (size_t i = 0; i < length && name[i] != ':'; i++)
		if (name[i] == '.')
			best = least(best, 1 + distance(near->word, name + i + 1, length - i - 1));
	if (best > 1 + strlen(near->word) / 3 || (near->count && best > near->distance))
		return;
	if (near->count && best < near->distance)
		near->count = 0;
	for (size_t i = 0; i < near->count; i++)
		if (strncmp(near->names[i], name, length + 1) == 0)
			return;
	near->distance = best;
	if (near->count < TCGD_NEAR_COUNT)
		near->names[near->count++] = name;
}

const char *tcgd_near_hint(struct tcgd_near *near)
{
	size_t used = 0;
	near->hint[0] = '\0';
	for (size_t i = 0; i < near->count; i++) {
		bool last = i + 1 == near->count;
		const char *before = i == 0 ? "; did you mean " : last ? " or " : ", ";
		used += (size_t)snprintf(near->hint + used, sizeof(near->hint) - used, "%s%.300s%s", before,
					 near->names[i], last ? "?" : "");
	}
	return near->hint;
}
