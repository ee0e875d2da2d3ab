#include "repl/target/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "repl/target/system.h"
#include "runtime/board/link.h"

#define RESIDENT_LINK "/memfd:tcgd-resident (deleted)"

bool process_is_alive(pid_t pid)
{
	struct process_facts facts;
	return system_process_facts(pid, &facts) && facts.state != 'Z' && facts.state != 'X';
}

struct tcgd_error *process_check(pid_t pid)
{
	long owner = system_process_status(pid, "Uid"), leader = system_process_status(pid, "Tgid");
	if (!process_is_alive(pid))
		return tcgd_error_new("there is no process %d", pid);
	if (leader != pid)
		return tcgd_error_new("%d is a thread of process %ld", pid, leader);
	if (owner != (long)geteuid())
		return tcgd_error_new("process %d belongs to another user (uid %ld): run tcgd as that user", pid,
				      owner);
	return pid == getpid() ? tcgd_error_new("process %d is this debugger", pid) : NULL;
}

pid_t *process_family(pid_t pid)
{
	TCGD_AUTO_FREE pid_t *all = system_processes();
	size_t count = 0, found = 1;
	while (all && all[count])
		count++;
	TCGD_AUTO_FREE pid_t *parents = calloc(count + 1, sizeof(*parents));
	pid_t *family = parents ? calloc(count + 2, sizeof(*family)) : NULL;
	if (!family)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		struct process_facts facts;
		parents[i] =
			all[i] != pid && all[i] != getpid() && system_process_facts(all[i], &facts) ? facts.parent : 0;
	}
	family[0] = pid;
	for (size_t next = 0; next < found; next++)
		for (size_t i = 0; i < count && found <= count; i++)
			if (parents[i] == family[next] && system_process_status(all[i], "Uid") == (long)geteuid())
				family[found++] = all[i];
	return family;
}

const struct target *process_target(const struct run *run, pid_t pid)
{
	for (size_t i = 0; i < run->target_count; i++) {
		const struct target *target = run->targets[i];
		if (target->board.header && tcgd_board_holder(&target->board, TCGD_LOCK_RUNTIME) == pid)
			return target;
	}
	return NULL;
}

static DIR *open_descriptors(pid_t pid)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	return opendir(path);
}

/** The name of the next descriptor that is open on `wanted`, or NULL. */
static const char *next_descriptor(DIR *descriptors, const char *wanted)
{
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		char link[64] = "";
		if (readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link) - 1) > 0 &&
		    strcmp(link, wanted) == 0)
			return entry->d_name;
	}
	return NULL;
}

static bool is_open_here(const struct run *run, int folder, const char *name)
{
	struct stat theirs, ours;
	if (fstatat(folder, name, &theirs, 0))
		return false;
	for (size_t i = 0; i < run->target_count; i++)
		if (run->targets[i]->board.header && fstat(run->targets[i]->board.fd, &ours) == 0 &&
		    ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino)
			return true;
	return false;
}

struct tcgd_error *process_open_board(pid_t pid, const struct run *run, struct tcgd_board *board)
{
	*board = (struct tcgd_board){ .fd = -1 };
	DIR *descriptors = open_descriptors(pid);
	if (!descriptors)
		return errno == EACCES ? tcgd_error_os("cannot look into process %d, which is not dumpable", pid)
				       : NULL;
	struct tcgd_error *error = NULL;
	for (const char *name; !error && !board->header && (name = next_descriptor(descriptors, TCGD_BOARD_FILE));) {
		int fd = is_open_here(run, dirfd(descriptors), name)
				 ? -1
				 : openat(dirfd(descriptors), name, O_RDWR | O_CLOEXEC);
		/* A debugger has the boards of others open. A board is ready once its own process has locked it. */
		if (fd >= 0 && tcgd_board_holder(&(struct tcgd_board){ .fd = fd }, TCGD_LOCK_RUNTIME) == pid)
			error = tcgd_board_open(board, fd);
		else
			tcgd_drop_fd(&fd);
	}
	closedir(descriptors);
	return error ? tcgd_error_wrap(error, "process %d", pid) : NULL;
}

bool process_maps_board(pid_t pid, const struct tcgd_board *board)
{
	TCGD_AUTO_FREE char *maps = NULL;
	size_t size = 0;
	struct stat status;
	if (!pid || fstat(board->fd, &status))
		return false;
	system_read_proc(pid, "maps", &maps, &size);
	char inode[32];
	snprintf(inode, sizeof(inode), " %ju ", (uintmax_t)status.st_ino);
	for (char *rest = maps, *line; (line = strsep(&rest, "\n"));)
		if (strstr(line, TCGD_BOARD_FILE) && strstr(line, inode))
			return true;
	return false;
}

bool process_runs(pid_t pid, const char *pattern)
{
	char link[64], program[PATH_MAX] = "";
	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	const char *slash = readlink(link, program, sizeof(program) - 1) > 0 ? strrchr(program, '/') : NULL;
	return slash && fnmatch(pattern, slash + 1, 0) == 0;
}

bool process_is_python(pid_t pid)
{
	return process_runs(pid, "python*");
}

/** Whether it is `tcgd exec`, which has yet to become its program. */
static bool is_launcher(pid_t pid)
{
	TCGD_AUTO_FREE char *words = NULL;
	size_t size = 0;
	return process_runs(pid, "tcgd") && system_command_line(pid, &words, &size) && strlen(words) + 1 < size &&
	       strcmp(words + strlen(words) + 1, "exec") == 0;
}

double process_age(pid_t pid)
{
	struct process_facts facts;
	struct timespec now;
	if (!system_process_facts(pid, &facts) || clock_gettime(CLOCK_BOOTTIME, &now))
		return INFINITY;
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - (double)facts.started / (double)sysconf(_SC_CLK_TCK);
}

char *process_variable(pid_t pid, const char *name)
{
	TCGD_AUTO_FREE char *environment = NULL;
	size_t size = 0;
	system_read_proc(pid, "environ", &environment, &size);
	for (const char *line = environment; line && line < environment + size; line += strlen(line) + 1)
		if (strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '=')
			return strdup(line + strlen(name) + 1);
	return NULL;
}

bool process_has_variable(pid_t pid, const char *name)
{
	TCGD_AUTO_FREE char *value = process_variable(pid, name);
	return value;
}

bool process_is_launched(pid_t pid)
{
	return process_has_variable(pid, TCGD_DORMANT_VARIABLE) || process_has_variable(pid, TCGD_LINK_VARIABLE);
}

int process_open_marker(pid_t pid)
{
	DIR *descriptors = open_descriptors(pid);
	if (!descriptors)
		return -1;
	const char *name = next_descriptor(descriptors, RESIDENT_LINK);
	int fd = name ? openat(dirfd(descriptors), name, O_RDONLY | O_CLOEXEC) : -1;
	closedir(descriptors);
	return fd;
}

bool process_is_resident(pid_t pid)
{
	/* A Python may have been kept from tcgd, as by -I, so it has to show the marker. */
	if (is_launcher(pid) || (!process_is_python(pid) && process_is_launched(pid)))
		return true;
	DIR *descriptors = open_descriptors(pid);
	bool resident = descriptors && next_descriptor(descriptors, RESIDENT_LINK);
	if (descriptors)
		closedir(descriptors);
	return resident;
}
