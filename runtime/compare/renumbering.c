#include "runtime/compare/renumbering.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/names.h"

#define DIGITS "0123456789"

bool tcgd_names_are_alike(const char *a, const char *b)
{
	while (*a && *a != ':') {
		size_t digits = strspn(a, DIGITS), others = strspn(b, DIGITS);
		if (digits ? !others : *a != *b)
			return false;
		a += digits ?: 1;
		b += digits ? others : 1;
	}
	return strcmp(a, b) == 0;
}

bool tcgd_name_is_numbered(const char *name)
{
	return strcspn(name, DIGITS) < strcspn(name, ":");
}

/** The map's key for the start of a name. */
static void make_key(char key[TCGD_PATTERN_SIZE], int rank, const char *name, size_t length)
{
	snprintf(key, TCGD_PATTERN_SIZE, "%d %.*s", rank, (int)length, name);
}

bool tcgd_renumbering_learn(json_t *map, int rank, const char *name, const char *theirs)
{
	/* The layer's path ends with the last number that differs, or else with the first. */
	size_t length = 0, their_length = 0;
	for (const char *a = name, *b = theirs; tcgd_name_is_numbered(a);) {
		a += strcspn(a, DIGITS);
		b += strcspn(b, DIGITS);
		size_t digits = strspn(a, DIGITS), others = strspn(b, DIGITS);
		bool differs = digits != others || strncmp(a, b, digits) != 0;
		a += digits;
		b += others;
		if (differs || !length) {
			length = (size_t)(a - name);
			their_length = (size_t)(b - theirs);
		}
	}
	char key[TCGD_PATTERN_SIZE];
	make_key(key, rank, name, length);
	return !length || !json_object_set_new_nocheck(map, key, json_stringn_nocheck(theirs, their_length));
}

bool tcgd_renumbering_apply(const json_t *map, int rank, const char *name, char *theirs, size_t size)
{
	bool is_known = !tcgd_name_is_numbered(name);
	snprintf(theirs, size, "%s", name);
	for (const char *rest = name; tcgd_name_is_numbered(rest);) {
		char key[TCGD_PATTERN_SIZE];
		rest += strcspn(rest, DIGITS);
		rest += strspn(rest, DIGITS);
		make_key(key, rank, name, (size_t)(rest - name));
		const char *start = json_string_value(json_object_get(map, key));
		if (start)
			snprintf(theirs, size, "%s%s", start, rest);
		is_known |= start != NULL;
	}
	return is_known;
}
