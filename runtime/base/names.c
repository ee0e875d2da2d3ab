#include "runtime/base/names.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

const char *const tcgd_role_names[TCGD_ROLE_COUNT] = { "in",     "out",   "grad_in", "grad_out", "param",  "grad",
						       "buffer", "state", "attr",    "op",       "grad_op" };
const char *const tcgd_phase_names[TCGD_PHASE_COUNT] = { "forward", "backward", "optimizer" };

bool tcgd_pattern_matches(const char *pattern, const char *name)
{
	size_t length = strlen(pattern);
	if (length == 0)
		return true;
	bool has_role = strchr(pattern, ':');
	char next = has_role ? '.' : ':';
	if (strncmp(pattern, name, length) == 0 && (name[length] == '\0' || name[length] == next))
		return true;
	if (has_role && fnmatch(pattern, name, 0) == 0)
		return true;
	char longer[TCGD_PATTERN_SIZE + 2];
	snprintf(longer, sizeof(longer), "%s%c*", pattern, next);
	return fnmatch(longer, name, 0) == 0;
}

const char *tcgd_name_within(const char *name, const char *model)
{
	size_t length = strlen(model);
	if (!length || strncmp(name, model, length) != 0 || (name[length] != '.' && name[length] != ':'))
		return NULL;
	return name + length + (name[length] == '.');
}

bool tcgd_pattern_is_specific(const char *pattern)
{
	size_t length = strlen(pattern);
	if (length >= 2 && strcmp(pattern + length - 2, ":*") == 0)
		length -= 2;
	return length > 0 && pattern[length - 1] != '*';
}

enum tcgd_role tcgd_name_role(const char *name, size_t *path_length)
{
	for (const char *colon = strchr(name, ':'); colon; colon = strchr(colon + 1, ':')) {
		size_t length = strcspn(colon + 1, ".");
		*path_length = (size_t)(colon - name);
		for (int role = 0; role < TCGD_ROLE_COUNT; role++)
			if (strlen(tcgd_role_names[role]) == length &&
			    strncmp(colon + 1, tcgd_role_names[role], length) == 0)
				return role;
	}
	*path_length = strlen(name);
	return TCGD_ROLE_COUNT;
}

bool tcgd_pattern_names_role(const char *pattern, enum tcgd_role role)
{
	size_t path_length;
	return tcgd_name_role(pattern, &path_length) == role;
}

bool tcgd_pattern_asks_for_attrs(const char *pattern)
{
	size_t path_length;
	enum tcgd_role named = tcgd_name_role(pattern, &path_length);
	return named == TCGD_ROLE_ATTR || (named == TCGD_ROLE_COUNT && tcgd_pattern_is_specific(pattern));
}
