#include "runtime/base/json.h"

#include <math.h>
#include <string.h>

#include "runtime/base/text.h"

json_t *tcgd_json_text(const char *text)
{
	char *clean = tcgd_text_clean(text, false);
	json_t *json = clean ? json_string(clean) : NULL;
	free(clean);
	return json;
}

json_t *tcgd_json_vformat(const char *format, va_list arguments)
{
	char *text;
	if (vasprintf(&text, format, arguments) < 0)
		return NULL;
	json_t *json = tcgd_json_text(text);
	free(text);
	return json;
}

json_t *tcgd_json_format(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	json_t *json = tcgd_json_vformat(format, arguments);
	va_end(arguments);
	return json;
}

json_t *tcgd_json_real(double value)
{
	return isfinite(value) ? json_real(value) : json_string(isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
}

json_t *tcgd_json_optional(int64_t value)
{
	return value < 0 ? json_null() : json_integer(value);
}

const char *tcgd_json_get_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

int64_t tcgd_json_get_int(const json_t *object, const char *key)
{
	const json_t *member = json_object_get(object, key);
	return json_is_integer(member) ? json_integer_value(member) : -1;
}

double tcgd_json_get_real(const json_t *object, const char *key)
{
	const json_t *member = json_object_get(object, key);
	if (json_is_number(member))
		return json_number_value(member);
	return tcgd_json_is(object, key, "inf") ? INFINITY : tcgd_json_is(object, key, "-inf") ? -INFINITY : NAN;
}

bool tcgd_json_get_bool(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

bool tcgd_json_is(const json_t *object, const char *key, const char *text)
{
	const char *member = json_string_value(json_object_get(object, key));
	return member && strcmp(member, text) == 0;
}
