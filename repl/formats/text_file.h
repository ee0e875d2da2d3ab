/* Small files of text that users hand over, read whole. Errors lack the path. */
#pragma once

#include "runtime/base/json.h"

/** `fd` may be the -1 of an open() that has just failed. The caller frees `*text`, which has a NUL after it. */
struct tcgd_error *text_file_read(int fd, size_t limit, char **text, size_t *size);
/** An object or an array, in which no key may come twice. */
struct tcgd_error *text_file_json(const char *text, size_t size, json_t **json);
