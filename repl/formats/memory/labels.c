#include "repl/formats/memory/labels.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "repl/formats/insist.h"

struct label label_of(const char *format, ...)
{
	struct label label;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(label.text, sizeof(label.text), format, arguments);
	va_end(arguments);
	return label;
}

struct label bytes_label(int64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	double amount = (double)bytes;
	size_t unit = 0;
	for (; fabs(amount) >= 1024 && unit + 1 < TCGD_LENGTH(units); unit++)
		amount /= 1024;
	return label_of("%.*f %s", unit ? 2 : 0, amount, units[unit]);
}

struct label change_label(int64_t bytes)
{
	return label_of("%s%s", bytes > 0 ? "+" : "", bytes_label(bytes).text);
}

struct label pool_label(const int64_t pool[2])
{
	return pool[0] < 0 ? label_of("pool[unknown]")
			   : label_of("pool[%jd,%jd]", (intmax_t)pool[0], (intmax_t)pool[1]);
}

struct label stream_label(int64_t stream)
{
	return stream < 0 ? label_of("stream[unknown]") : label_of("stream[%jd]", (intmax_t)stream);
}

struct label pool_json_label(const json_t *pool)
{
	int64_t parts[2] = { json_array_size(pool) == 2 ? json_integer_value(json_array_get(pool, 0)) : -1,
			     json_integer_value(json_array_get(pool, 1)) };
	return pool_label(parts);
}

struct label key_json_label(const json_t *key)
{
	if (!json_is_object(key))
		return (struct label){ "" };
	bool has_stream = json_object_get(key, "stream");
	return label_of("device[%jd]/%s%s%s", (intmax_t)tcgd_json_get_int(key, "device_index"),
			pool_json_label(json_object_get(key, "pool_id")).text, has_stream ? "/" : "",
			has_stream ? stream_label(tcgd_json_get_int(key, "stream")).text : "");
}

char *memory_frames_text(const json_t *frames)
{
	TCGD_AUTO_FREE char *dumped = json_dumps(frames, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
	char *text = new_array(6 * strlen(insist(dumped)), 1), *out = text;
	/* It must be Python's spelling, which has small hex digits and escapes DEL. */
	for (const char *at = dumped; *at;) {
		size_t length = *at != '\\' ? 1 : at[1] == 'u' ? 6 : 2;
		for (size_t i = 0; i < length; i++, at++)
			if (*at == 0x7f)
				out = stpcpy(out, "\\u007f");
			else
				*out++ = length == 6 ? (char)tolower((unsigned char)*at) : *at;
	}
	return text;
}

int native_function_interest(const char *name)
{
	static const char *const plumbing[] = {
		"torch::", "c10::", "c10d::", "at::",  "std::", "void ",        "(anonymous",
		"_",       "??",    "Py",     "tcgd_", "clone", "start_thread", "execute_native_thread_routine"
	};
	static const char *const allocating[] = { "empty", "resize", "set_output", "create_out", "_like" };
	size_t length = strcspn(name, "(");
	if (strncmp(name, "torch::autograd::", 17) == 0 && memmem(name, length, "::apply", 7) &&
	    (memmem(name, length, "Backward", 8) || memmem(name, length, "CppNode<", 8)))
		return 3;
	if (strncmp(name, "at::_ops::", 10) == 0 || strncmp(name, "at::native::", 12) == 0) {
		for (size_t i = 0; i < TCGD_LENGTH(allocating); i++)
			if (memmem(name, length, allocating[i], strlen(allocating[i])))
				return 0;
		return 2;
	}
	for (size_t i = 0; i < TCGD_LENGTH(plumbing); i++)
		if (strncmp(name, plumbing[i], strlen(plumbing[i])) == 0)
			return 0;
	return *name && *name != '<';
}
