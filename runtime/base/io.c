#include "runtime/base/io.h"

#include <errno.h>
#include <fcntl.h>

bool tcgd_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, (const char *)data + done, size - done);
		if (written < 0 && errno != EINTR)
			return false;
		done += written > 0 ? (size_t)written : 0;
	}
	return true;
}

ssize_t tcgd_read_full(int fd, void *data, size_t size)
{
	size_t done = 0;
	while (done < size) {
		ssize_t got = read(fd, (char *)data + done, size - done);
		if (got == 0)
			break;
		if (got < 0 && errno != EINTR)
			return -1;
		done += got > 0 ? (size_t)got : 0;
	}
	return (ssize_t)done;
}

bool tcgd_read_text(int fd, size_t limit, char **text, size_t *size)
{
	char *buffer = NULL;
	size_t used = 0;
	for (size_t capacity = 4096;; capacity *= 2) {
		char *grown = realloc(buffer, capacity + 1);
		if (!grown)
			break;
		buffer = grown;
		ssize_t got = tcgd_read_full(fd, buffer + used, capacity - used);
		if (got < 0)
			break;
		used += (size_t)got;
		if (used > limit) {
			errno = EFBIG;
			break;
		}
		if (used < capacity) {
			buffer[used] = '\0';
			*text = buffer;
			*size = used;
			return true;
		}
	}
	free(buffer);
	return false;
}

int tcgd_fd_move_up(int fd)
{
	int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 768);
	if (moved < 0)
		return fd;
	close(fd);
	return moved;
}
