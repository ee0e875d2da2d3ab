/* Whole reads and writes. Each returns false with errno set. */
#ifndef TCGD_BASE_IO_H
#define TCGD_BASE_IO_H

#include <sys/types.h>

#include "runtime/base/base.h"

bool tcgd_write_all(int fd, const void *data, size_t size);
/** Read until `size` bytes or the end of the file. @return How many were read, or -1. */
ssize_t tcgd_read_full(int fd, void *data, size_t size);
/** Read to the end, and add a NUL. More than `limit` bytes is EFBIG. The caller frees `*text`. */
bool tcgd_read_text(int fd, size_t limit, char **text, size_t *size);

#endif
