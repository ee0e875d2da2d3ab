/* Each distinct text once, numbered from 0 in the order of first sight. */
#pragma once

#include "repl/formats/scan.h"

#define NO_STRING UINT32_MAX

struct string {
	char *text;
	size_t length;
	bool has_backslash;
};

/** Start from all zeros. */
struct strings {
	struct string *items;
	uint32_t count;
	uint32_t *slots; /* an open hash table of numbers */
	size_t slot_count;
};

/** @return The text's number. */
uint32_t strings_add(struct strings *strings, const char *text, size_t length);
/** The same for token_text(). */
uint32_t strings_add_token(struct strings *strings, const struct token *token);
/** The same again, and faster if it is number `guess`, which may be any. */
uint32_t strings_add_likely(struct strings *strings, const struct token *token, uint32_t guess);
/** @return The text's number, or NO_STRING if it was never added. */
uint32_t strings_find(const struct strings *strings, const char *text);
void strings_clear(struct strings *strings);
