#include "runtime/base/renaming.h"

#include <string.h>

#include "runtime/base/names.h"
#include "runtime/base/text.h"

/** The first rule that fits so much of a name, or NULL. */
static json_t *find_rule(json_t *rules, const char *name, size_t length)
{
	FOR_EACH_ITEM(i, rule, rules) {
		const char *from = tcgd_json_get_text(rule, "from");
		size_t head = strcspn(from, "*"), tail = from[head] ? strlen(from + head + 1) : 0;
		if ((from[head] ? length >= head + tail : length == head) && strncmp(name, from, head) == 0 &&
		    (!tail || memcmp(name + length - tail, from + head + 1, tail) == 0))
			return rule;
	}
	return NULL;
}

char *tcgd_renaming_apply(json_t *rules, const char *name)
{
	size_t length = strlen(name);
	json_t *rule = find_rule(rules, name, length);
	if (!rule && tcgd_name_role(name, &length) != TCGD_ROLE_COUNT)
		rule = find_rule(rules, name, length);
	if (!rule)
		return strdup(name);
	const char *from = tcgd_json_get_text(rule, "from"), *to = tcgd_json_get_text(rule, "to");
	const char *star = strchr(from, '*'), *place = strchr(to, '*');
	json_object_set_new(rule, "used", json_true());
	if (!star || !place)
		return tcgd_text_format("%s%s", to, name + length);
	return tcgd_text_format("%.*s%.*s%s%s", (int)(place - to), to, (int)(length - strlen(from) + 1),
				name + (star - from), place + 1, name + length);
}
