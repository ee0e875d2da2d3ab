/*
 * JSON as profilers write it, scanned in place. Beyond the standard it takes NaN and Infinity, any bytes in a string,
 * and a comma before a closing bracket. Numbers stay text until they are asked for, so no digit is lost.
 */
#pragma once

#include <string.h>

#include "repl/formats/insist.h"

#define SCAN_MAX_DEPTH 200

enum token_kind {
	TOKEN_NONE,
	TOKEN_STRING,
	TOKEN_INTEGER,
	TOKEN_REAL,
	TOKEN_NONFINITE,
	TOKEN_WORD, /* true, false or null */
	TOKEN_ARRAY,
	TOKEN_OBJECT
};

/** A value's text. That of a string is without its quotes, and not yet unescaped. */
struct token {
	const char *at;
	uint32_t length;
	enum token_kind kind;
};

/** The text must go on to a NUL at or after `end`. After a failure `at` is the byte at fault, or `end`. */
struct scan {
	const char *at, *end;
	bool failed, too_deep;
};

/** Move to the next byte that is not white space, and return it. */
static inline char scan_peek(struct scan *scan)
{
	const char *at = scan->at;
	while (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r')
		at++;
	scan->at = at;
	return *at;
}

/** Any one value, with all that is nested in it. */
bool scan_value(struct scan *scan, struct token *value);
/** Inside an object, read the next key and its colon. @return False after the closing brace, or a failure. */
bool scan_key(struct scan *scan, struct token *key);
/** Inside an array, whether an item follows. @return False after the closing bracket, or a failure. */
bool scan_item(struct scan *scan);
/** After a member or an item: pass its comma, or make sure that `closer` follows. */
static inline bool scan_comma(struct scan *scan, char closer)
{
	char next = scan_peek(scan);
	scan->at += next == ',';
	scan->failed |= next != ',' && next != closer;
	return !scan->failed;
}

/** Start on the members or items of a value that has been scanned. */
struct scan scan_into(const struct token *value);
/** A member of an object that has been scanned. Its kind is TOKEN_NONE if there is none. */
struct token token_member(const struct token *object, const char *key);

static inline bool token_is(const struct token *token, const char *text)
{
	return token->length == strlen(text) && memcmp(token->at, text, strlen(text)) == 0;
}

static inline bool token_is_number(const struct token *token)
{
	return token->kind == TOKEN_INTEGER || token->kind == TOKEN_REAL;
}

/** A number times 10 to the `decimals`, rounded to the nearest integer. @return False if it is none, or too large. */
bool token_scaled(const struct token *token, int decimals, int64_t *value);
/** Whether it is an integer, be it written as 7.0 by a program that holds numbers as doubles. */
bool token_is_whole(const struct token *token);
/** An integer, or `otherwise` for anything else. */
int64_t token_integer(const struct token *token, int64_t otherwise);
/** A string unescaped, or any other value as it was written. The caller frees it. */
char *token_text(const struct token *token);
