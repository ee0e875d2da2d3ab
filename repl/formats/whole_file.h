/* Writing a file that appears whole or not at all. */
#pragma once

#include <stdio.h>

#include "runtime/base/error.h"

/** It need not check its writes. */
typedef struct tcgd_error *file_filler(FILE *file, const void *argument);

/** Fail if the file is there and may not be replaced, as an input never may, or if its folder cannot be written. */
struct tcgd_error *whole_file_check(const char *path, bool force);
/** It is gzipped if its name ends in .gz. */
struct tcgd_error *whole_file_write(const char *path, file_filler *fill, const void *argument);
/** The same, for a file that its user alone may read. */
struct tcgd_error *whole_file_write_private(const char *path, file_filler *fill, const void *argument);
