/* Conveniences over jansson, for JSON that holds non-finite numbers or that cannot be trusted. */
#ifndef TCGD_BASE_JSON_H
#define TCGD_BASE_JSON_H

#include <jansson.h>
#include <stdarg.h>

#include "runtime/base/error.h"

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

#endif
