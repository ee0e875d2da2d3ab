/* Whole reads and writes. Each returns false with errno set. */
#pragma once

#include <sys/types.h>

#include "runtime/base/base.h"

/** A closed pipe or `ulimit -f` makes it fail, and sends the process no signal. */
bool tcgd_write_all(int fd, const void *data, size_t size);
/** fallocate(), likewise. */
bool tcgd_allocate(int fd, size_t offset, size_t size);
/** Write a line on a probed program's standard error, without using its stdio or its heap. */
TCGD_PRINTF(1) void tcgd_warn(const char *format, ...);
/** Read until `size` bytes or the end of the file. @return How many were read, or -1. */
ssize_t tcgd_read_full(int fd, void *data, size_t size);
/** Read to the end, and add a NUL. More than `limit` bytes is EFBIG. The caller frees `*text`. */
bool tcgd_read_text(int fd, size_t limit, char **text, size_t *size);
/**
 * Move a descriptor to a high number, if it can be. A program that closes descriptors that it does not know then
 * makes our writes fail, rather than land in its own next file. -1 is passed on.
 */
int tcgd_fd_move_up(int fd);
