/* JSON integers up to 2^64 - 1, which Python writes and jansson cannot hold. */
#pragma once

#include <stdio.h>

#include "runtime/base/json.h"

/** An integer or, beyond jansson's range, a stand-in: a NUL, which no text that was read holds, and the digits. */
json_t *wide_json_integer(uint64_t value);
/** The digits of a stand-in, or NULL for any other value. */
const char *wide_json_digits(const json_t *value);
/** Write indented JSON, with each stand-in as its number. */
void wide_json_write(const json_t *json, FILE *file);
