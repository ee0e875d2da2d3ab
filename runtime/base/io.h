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
/**
 * Move a descriptor to a high number, if it can be. A program that closes descriptors that it does not know then
 * makes our writes fail, rather than land in its own next file. -1 is passed on.
 */
int tcgd_fd_move_up(int fd);

#endif
