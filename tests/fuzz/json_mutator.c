/* Changes that leave JSON well formed. Those of single bytes seldom do, and so seldom get past a parser. */
#include "kernels/splitmix.h"
#include "repl/formats/scan.h"
#include "tests/fuzz/fuzz.h"

// clang-format off
static const char *const values[] = {
	"0", "1", "2", "7", "-1", "-0.0", "0.0005", "1000", "2147483647", "4294967295", "68719476736", "1e13", "-1e13",
	"-1e14", "4e15", "4000000000000000000", "9223372036854775807", "-9223372036854775808", "1e308", "-1e308", "5e-324",
	"null", "true", "false", "[]", "{}", "[[], {}]", "\"\"", "\"inf\"", "\"=\\u001b[2J\\u007f\\u202e<\\\"\\n\\u00e9\""
};
// clang-format on

static size_t below(uint64_t *seed, size_t end)
{
	return tcgd_splitmix((*seed)++) % end;
}

/** A value near a random place: a member's, or an item's. Its kind is TOKEN_NONE if there is none. */
static struct token find_value(const char *text, size_t size, uint64_t *seed)
{
	struct token token;
	for (const char *at = text + below(seed, size), *end = text + size; at < end; at++) {
		if (*at != '[' && !(at > text && (*at == ':' ? at[-1] == '"' : *at == ',' && at[-1] != '"')))
			continue;
		struct scan scan = { .at = at + 1, .end = end };
		scan_peek(&scan);
		const char *start = scan.at;
		if (scan_value(&scan, &token) && *scan.at != ':')
			return (struct token){ start, (uint32_t)(scan.at - start), token.kind };
	}
	return (struct token){ text, 0, TOKEN_NONE };
}

size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t most, uint64_t seed)
{
	if (!memmem(data, size, "\":", 2) || memchr(data, '\0', size))
		return 0;
	TCGD_AUTO_FREE char *text = fuzz_text(data, size);
	struct token old = find_value(text, size, &seed), other = find_value(text, size, &seed);
	for (int i = 0; i < 8 && other.kind != old.kind; i++)
		other = find_value(text, size, &seed);
	if (!old.kind || !other.kind)
		return 0;
	const char *rest = old.at + old.length;
	bool is_item = old.at[-1] != ':' && (old.at[-1] != ' ' || old.at[-2] != ':');
	size_t choice = below(&seed, 8);
	AUTO_LINE changed = { 0 };
	line_add(&changed, "%.*s", (int)(old.at - text), text);
	if (is_item && choice < 3)
		line_add(&changed, "%.*s,%.*s", (int)other.length, other.at, (int)old.length, old.at);
	else if (is_item && choice < 6 && *rest == ',')
		rest++;
	else if (token_is_number(&old) && choice < 2)
		line_add(&changed, "%.17g", strtod(old.at, NULL) + (double)below(&seed, 201) - 100);
	else if (choice < 5)
		line_add(&changed, "%.*s", (int)other.length, other.at);
	else
		line_add(&changed, "%s", values[below(&seed, TCGD_LENGTH(values))]);
	line_add(&changed, "%s", rest);
	if (changed.length > most)
		return 0;
	memcpy(data, changed.text, changed.length);
	return changed.length;
}
