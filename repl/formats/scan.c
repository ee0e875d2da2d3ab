#include "repl/formats/scan.h"

#include <ctype.h>
#include <strings.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

static bool fail(struct scan *scan, const char *at)
{
	scan->at = at;
	scan->failed = true;
	return false;
}

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/** Most strings are so short that calling memchr() would take longer than the search. */
static inline const char *find_quote(const char *at, const char *end)
{
#ifdef __SSE2__
	int found = end - at < 16
			    ? 0
			    : _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128((const void *)at), _mm_set1_epi8('"')));
	if (found)
		return at + __builtin_ctz((unsigned)found);
#endif
	return memchr(at, '"', (size_t)(end - at));
}

static inline bool scan_string(struct scan *scan, struct token *token)
{
	const char *start = scan->at + 1, *quote = start;
	for (;; quote++) {
		quote = find_quote(quote, scan->end);
		if (!quote)
			return fail(scan, scan->end);
		const char *escapes = quote;
		while (escapes[-1] == '\\')
			escapes--;
		if ((quote - escapes) % 2 == 0)
			break;
	}
	*token = (struct token){ start, (uint32_t)(quote - start), TOKEN_STRING };
	scan->at = quote + 1;
	return true;
}

static bool scan_word(struct scan *scan, struct token *token)
{
	static const char *const nonfinite[] = { "nan", "inf", "infinity" };
	const char *letters = scan->at + (*scan->at == '-'), *end = letters;
	while (isalpha((unsigned char)*end))
		end++;
	*token = (struct token){ scan->at, (uint32_t)(end - scan->at), TOKEN_WORD };
	size_t length = (size_t)(end - letters);
	for (size_t i = 0; i < TCGD_LENGTH(nonfinite); i++)
		if (length == strlen(nonfinite[i]) && strncasecmp(letters, nonfinite[i], length) == 0)
			token->kind = TOKEN_NONFINITE;
	if (token->kind == TOKEN_WORD && !token_is(token, "true") && !token_is(token, "false") &&
	    !token_is(token, "null"))
		return fail(scan, *end ? scan->at : end);
	scan->at = end;
	return true;
}

static const char *skip_digits(const char *at)
{
	while (is_digit(*at))
		at++;
	return at;
}

static inline bool scan_number(struct scan *scan, struct token *token)
{
	const char *at = scan->at + (*scan->at == '-');
	if (!is_digit(*at))
		return scan_word(scan, token);
	const char *whole_end = at = skip_digits(at);
	if (*at == '.')
		at = skip_digits(at + 1);
	if (*at == 'e' || *at == 'E') {
		at += 1 + (at[1] == '+' || at[1] == '-');
		if (!is_digit(*at))
			return fail(scan, at);
		at = skip_digits(at);
	}
	*token = (struct token){ scan->at, (uint32_t)(at - scan->at), at == whole_end ? TOKEN_INTEGER : TOKEN_REAL };
	scan->at = at;
	return true;
}

static bool scan_nested(struct scan *scan, struct token *value, int depth)
{
	char first = scan_peek(scan);
	if (first == '"')
		return scan_string(scan, value);
	if (first != '{' && first != '[')
		return scan_number(scan, value);
	if ((scan->too_deep = depth == SCAN_MAX_DEPTH))
		return fail(scan, scan->at);
	const char *start = scan->at++;
	struct token inner;
	while (first == '{' ? scan_key(scan, &inner) : scan_item(scan))
		if (!scan_nested(scan, &inner, depth + 1) || !scan_comma(scan, first == '{' ? '}' : ']'))
			return false;
	*value = (struct token){ start, (uint32_t)(scan->at - start), first == '{' ? TOKEN_OBJECT : TOKEN_ARRAY };
	return !scan->failed;
}

bool scan_value(struct scan *scan, struct token *value)
{
	char first = scan_peek(scan);
	return first == '"'      ? scan_string(scan, value)
	       : is_digit(first) ? scan_number(scan, value)
				 : scan_nested(scan, value, 0);
}

bool scan_key(struct scan *scan, struct token *key)
{
	char first = scan_peek(scan);
	if (first == '}') {
		scan->at++;
		return false;
	}
	if (first != '"' || !scan_string(scan, key) || scan_peek(scan) != ':')
		return fail(scan, scan->at);
	scan->at++;
	return true;
}

bool scan_item(struct scan *scan)
{
	char first = scan_peek(scan);
	if (!first)
		return fail(scan, scan->at);
	scan->at += first == ']';
	return first != ']';
}

struct scan scan_into(const struct token *value)
{
	return (struct scan){ .at = value->at + 1, .end = value->at + value->length };
}

struct token token_member(const struct token *object, const char *key)
{
	struct token name, value, none = { "", 0, TOKEN_NONE };
	if (object->kind != TOKEN_OBJECT)
		return none;
	for (struct scan scan = scan_into(object); scan_key(&scan, &name) && scan_value(&scan, &value);
	     scan_comma(&scan, '}'))
		if (token_is(&name, key))
			return value;
	return none;
}

/** The usual number, with no sign or exponent, that needs no rounding and whose digits fit in 64 bits. */
static bool scale_plainly(const struct token *token, int decimals, int64_t *value)
{
	const char *at = token->at, *end = at + token->length;
	uint64_t result = 0;
	for (; is_digit(*at); at++)
		result = 10 * result + (uint64_t)(*at - '0');
	if (at - token->at + decimals > 19)
		return false;
	for (at += at < end && *at == '.'; decimals; decimals--)
		result = 10 * result + (at < end && is_digit(*at) ? (uint64_t)(*at++ - '0') : 0);
	if (at < end || result > INT64_MAX)
		return false;
	*value = (int64_t)result;
	return true;
}

bool token_scaled(const struct token *token, int decimals, int64_t *value)
{
	if (!token_is_number(token))
		return false;
	if (scale_plainly(token, decimals, value))
		return true;
	const char *at = token->at + (*token->at == '-'), *point = skip_digits(at);
	const char *end = *point == '.' ? skip_digits(point + 1) : point;
	long exponent = end < token->at + token->length ? strtol(end + 1, NULL, 10) : 0;
	if (exponent > 400 || exponent < -400)
		return false;
	int64_t result = 0;
	long wanted = point - at + exponent + decimals; /* digits before the result's own point */
	for (; wanted >= 0; wanted--) {
		at += at == point && at < end;
		int digit = at < end ? *at++ - '0' : 0;
		if (wanted ? __builtin_mul_overflow(result, 10, &result) ||
				     __builtin_add_overflow(result, digit, &result)
			   : __builtin_add_overflow(result, digit >= 5, &result))
			return false;
	}
	*value = *token->at == '-' ? -result : result;
	return true;
}

bool token_is_whole(const struct token *token)
{
	if (token->kind != TOKEN_REAL)
		return token->kind == TOKEN_INTEGER;
	const char *point = skip_digits(token->at + (*token->at == '-')), *end = token->at + token->length;
	while (end[-1] == '0')
		end--;
	return *point == '.' && end == point + 1;
}

int64_t token_integer(const struct token *token, int64_t otherwise)
{
	int64_t value;
	return token_is_whole(token) && token_scaled(token, 0, &value) ? value : otherwise;
}

/** The code of a \uXXXX at `at`, or -1. */
static long escaped_code(const char *at, const char *end)
{
	char digits[5] = "";
	if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
		return -1;
	memcpy(digits, at + 2, 4);
	return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static char *put_code(char *out, long code)
{
	static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	if (!code)
		return stpcpy(out, "\\x00");
	int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	*out++ = (char)(leads[more] | code >> 6 * more);
	while (more--)
		*out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
	return out;
}

char *token_text(const struct token *token)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	if (token->kind != TOKEN_STRING)
		return strndup(token->at, token->length);
	char *text = new_array(token->length, 1), *out = text;
	for (const char *at = token->at, *end = at + token->length; at < end;) {
		const char *letter = *at == '\\' && at[1] ? strchr(letters, at[1]) : NULL;
		long code = escaped_code(at, end);
		if (letter) {
			*out++ = meanings[letter - letters];
			at += 2;
		} else if (code >= 0) {
			long low = escaped_code(at += 6, end);
			bool paired = code >= 0xd800 && code < 0xdc00 && low >= 0xdc00 && low < 0xe000;
			out = put_code(out, paired ? 0x10000 + ((code - 0xd800) << 10) + low - 0xdc00 : code);
			at += paired ? 6 : 0;
		} else {
			*out++ = *at++;
		}
	}
	return text;
}
