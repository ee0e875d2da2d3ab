#include "runtime/base/json.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "runtime/base/text.h"

json_t *tcgd_json_text(const char *text)
{
	json_t *json = json_string(text);
	TCGD_AUTO_FREE char *clean = json ? NULL : tcgd_text_clean(text, false);
	return clean ? json_string(clean) : json;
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

char *tcgd_json_dump(const json_t *json, size_t flags)
{
	size_t size = json_dumpb(json, NULL, 0, flags);
	char *text = size ? calloc(size + 1, 1) : NULL;
	if (text && json_dumpb(json, text, size, flags) == size)
		return text;
	free(text);
	return NULL;
}

/*
 * If jansson cannot enlarge its buffer for a token just as that ends, it runs over the heap. So it is fed
 * ["   ",TEXT] with a string that makes the buffer large enough for any token of TEXT, and that never ends after a
 * failure.
 */
struct feed {
	struct piece {
		const char *bytes; /* or NULL for spaces */
		size_t size;
	} pieces[5];
	size_t index;
};

static size_t feed(void *buffer, size_t room, void *context)
{
	struct feed *feed = context;
	if (feed->index == TCGD_LENGTH(feed->pieces) || (feed->index == 2 && errno == ENOMEM))
		return 0;
	struct piece *piece = &feed->pieces[feed->index];
	size_t size = piece->size < room ? piece->size : room;
	if (piece->bytes)
		piece->bytes += (char *)mempcpy(buffer, piece->bytes, size) - (char *)buffer;
	else
		memset(buffer, ' ', size);
	feed->index += !(piece->size -= size);
	return size;
}

struct tcgd_error *tcgd_json_parse(const char *text, size_t size, json_t **json)
{
	/* The buffer doubles when it holds a power of two of bytes. */
	size_t padding = 16;
	while (2 * padding <= size + 1)
		padding *= 2;
	*json = NULL;
	/* An allocator may set errno and still succeed. */
	for (int attempt = 0; attempt < 2; attempt++) {
		struct feed input = { { { "[\"", 2 }, { NULL, padding }, { "\",", 2 }, { text, size }, { "]", 1 } },
				      0 };
		errno = 0;
		json_auto_t *pair = json_load_callback(feed, &input, 0, NULL);
		json_t *value = json_array_size(pair) == 2 ? json_array_get(pair, 1) : NULL;
		if (json_is_object(value) || json_is_array(value)) {
			*json = json_incref(value);
			return NULL;
		}
		if (errno != ENOMEM) {
			json_error_t problem;
			json_auto_t *deep = json_loadb(text, size, 0, &problem);
			return deep ? tcgd_error_new("it is nested too deeply")
				    : tcgd_error_new("line %d: %s", problem.line, problem.text);
		}
	}
	return tcgd_error_memory();
}

json_t *tcgd_json_load(const char *text)
{
	json_t *json;
	tcgd_error_free(tcgd_json_parse(text, strlen(text), &json));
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
