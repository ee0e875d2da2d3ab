/*
 * Allocation number $FAULT fails, be it of tcgd, of jansson or of libc. So do the $LENGTH - 1 after it. With $WRITES it
 * is writes to files that fail, for lack of space; with $KILL the process dies there instead. At its very end the
 * process tells standard error how many there were.
 */
#ifndef TCGD_TESTS_FAULTS_STARVING_H
#define TCGD_TESTS_FAULTS_STARVING_H

#include <signal.h>
#include <sys/syscall.h>

#include "tests/faults/loop.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name): these are glibc's
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static bool armed, writes, kills;
static long calls, fault, length;

static bool fails(bool is_write)
{
	if (!armed || is_write != writes || calls++ < fault || calls - fault > length)
		return false;
	if (kills)
		raise(SIGKILL);
	errno = is_write ? ENOSPC : ENOMEM;
	return true;
}

void *malloc(size_t size)
{
	return fails(false) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return fails(false) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	return fails(false) ? NULL : __libc_realloc(old, size);
}

/** As on a disk that fills up, part of the data may get through. */
ssize_t write(int fd, const void *data, size_t size)
{
	if (fd > STDERR_FILENO && fails(true))
		return -1;
	return syscall(SYS_write, fd, data, writes && size > 100 ? size - 50 : size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)

static void count(void)
{
	armed = false;
	dprintf(STDERR_FILENO, "%ld calls\n", calls);
}

static void starve(void)
{
	REQUIRE(atexit(count) == 0);
	fault = setting("FAULT", LONG_MAX);
	length = setting("LENGTH", 1);
	writes = setting("WRITES", 0);
	kills = setting("KILL", 0);
	armed = true;
}

#endif
