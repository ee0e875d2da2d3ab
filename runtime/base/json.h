/* Conveniences over jansson, for JSON that holds non-finite numbers or that cannot be trusted. */
#pragma once

#include <jansson.h>
#include <stdarg.h>

#include "runtime/base/error.h"

/* Loops that declare their two variables. Anything but an array, or an object, has no turns. */
// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators
#define FOR_EACH_ITEM(index, item, array)                                                                              \
	for (json_t *item##_of = (json_t *)(array), *item; item##_of; item##_of = NULL)                                \
		for (size_t index = 0; (item = json_array_get(item##_of, index)); index++)
#define FOR_EACH_MEMBER(key, value, object)                                                                            \
	for (json_t *value##_of = (json_t *)(object), *value; value##_of; value##_of = NULL)                           \
		for (const char *key = json_object_iter_key(json_object_iter(value##_of));                             \
		     key && (value = json_object_iter_value(json_object_key_to_iter(key)));                            \
		     key = json_object_iter_key(json_object_iter_next(value##_of, json_object_key_to_iter(key))))
// NOLINTEND(bugprone-macro-parentheses)

/** A string from any bytes. */
json_t *tcgd_json_text(const char *text);
TCGD_PRINTF(1) json_t *tcgd_json_format(const char *format, ...);
__attribute__((format(printf, 1, 0))) json_t *tcgd_json_vformat(const char *format, va_list arguments);
/** A number, or the string "nan", "inf" or "-inf". */
json_t *tcgd_json_real(double value);
/** An integer, or null for a negative one, which stands for "none". */
json_t *tcgd_json_optional(int64_t value);

/* For a probed process. When memory runs out, json_dumps() and json_loads() may lose bytes or crash; these fail. */

/** @return NULL if out of memory. The caller frees it. */
char *tcgd_json_dump(const json_t *json, size_t flags);
struct tcgd_error *tcgd_json_parse(const char *text, size_t size, json_t **json);
/** @return NULL on any failure. */
json_t *tcgd_json_load(const char *text);

/* The getters accept a null or mistyped object, and then give "", -1, NaN and false. */
const char *tcgd_json_get_text(const json_t *object, const char *key);
int64_t tcgd_json_get_int(const json_t *object, const char *key);
double tcgd_json_get_real(const json_t *object, const char *key);
bool tcgd_json_get_bool(const json_t *object, const char *key);
/** Whether the member is the given string. */
bool tcgd_json_is(const json_t *object, const char *key, const char *text);
