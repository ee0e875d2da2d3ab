#include "repl/formats/tensor/renaming.h"

#include <string.h>

#include "runtime/base/names.h"
#include "runtime/base/text.h"

const char *const implied_roles[] = { ":out", ":param", ":buffer", NULL };

bool name_has_role(const char *name)
{
	size_t length;
	return tcgd_name_role(name, &length) != TCGD_ROLE_COUNT;
}

static bool has_two(const char *text, char character)
{
	return strchr(text, character) != strrchr(text, character);
}

struct tcgd_error *renaming_parse(const char *text, const char *what, json_t **rules)
{
	TCGD_AUTO_FREE char *copy = strdup(text);
	*rules = json_array();
	for (char *rest = copy, *to; (to = strsep(&rest, ","));) {
		to += strspn(to, " ");
		const char *from = strsep(&to, "=");
		if (!*(to ? to : from) || has_two(from, '*') || (to && has_two(to, '*')))
			return tcgd_error_new("%s takes A=B,C=D, with at most one * on a side; not '%s'", what, text);
		json_array_append_new(*rules, json_pack("{so so}", "from", tcgd_json_text(from), "to",
							tcgd_json_text(to ? to : from)));
	}
	return NULL;
}

struct tcgd_error *renaming_check_used(const json_t *rules)
{
	FOR_EACH_ITEM(i, rule, rules)
		if (!tcgd_json_get_bool(rule, "used"))
			return tcgd_error_new("--names: '%s' fits none of the reference's names that are left by then",
					      tcgd_json_get_text(rule, "from"));
	return NULL;
}
