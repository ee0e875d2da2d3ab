#include "runtime/base/wide_json.h"

#include <inttypes.h>
#include <string.h>

#define STAND_IN "\"\\u0000"

json_t *wide_json_integer(uint64_t value)
{
	char text[24] = "";
	if (value <= INT64_MAX)
		return json_integer((json_int_t)value);
	return json_stringn(text, 1 + (size_t)snprintf(text + 1, sizeof(text) - 1, "%" PRIu64, value));
}

const char *wide_json_digits(const json_t *value)
{
	return json_string_length(value) && !*json_string_value(value) ? json_string_value(value) + 1 : NULL;
}

void wide_json_write(const json_t *json, FILE *file)
{
	TCGD_AUTO_FREE char *text = json_dumps(json, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	const char *rest = text ? text : "(out of memory)";
	for (const char *found; (found = strstr(rest, STAND_IN));) {
		const char *digits = found + strlen(STAND_IN);
		fwrite(rest, 1, (size_t)(found - rest), file);
		rest = digits + fwrite(digits, 1, strspn(digits, "0123456789"), file) + 1;
	}
	fprintf(file, "%s\n", rest);
}
