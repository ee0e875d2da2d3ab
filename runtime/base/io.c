#include "runtime/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/** Restore the mask, first taking back the signal that a failed call has sent to this thread. */
static bool unblock(const sigset_t *saved, bool succeeded)
{
	int cause = errno, number = succeeded ? 0 : cause == EPIPE ? SIGPIPE : cause == EFBIG ? SIGXFSZ : 0;
	sigset_t sent;
	/* One that the program blocks itself may be its own, and harms nobody. */
	if (number && !sigismember(saved, number) && !sigemptyset(&sent) && !sigaddset(&sent, number))
		sigtimedwait(&sent, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, saved, NULL);
	errno = cause;
	return succeeded;
}

bool tcgd_write_all(int fd, const void *data, size_t size)
{
	sigset_t fatal, saved;
	sigemptyset(&fatal);
	sigaddset(&fatal, SIGPIPE);
	sigaddset(&fatal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &fatal, &saved);
	size_t done = 0;
	for (ssize_t written; done < size; done += (size_t)written)
		if ((written = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done))) < 0)
			break;
	return unblock(&saved, done == size);
}

bool tcgd_allocate(int fd, size_t offset, size_t size)
{
	/* Some kernels undo all their work at any signal, so under a fast timer no retry would ever finish. */
	sigset_t all, saved;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &saved);
	return unblock(&saved, TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)offset, (off_t)size)) == 0);
}

void tcgd_warn(const char *format, ...)
{
	char line[2048] = "tcgd: ";
	size_t length = strlen(line);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length] = '\n';
	tcgd_write_all(STDERR_FILENO, line, length + 1);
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
