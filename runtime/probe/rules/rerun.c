#include "runtime/probe/rules/rerun.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#include "runtime/base/io.h"
#include "runtime/probe/stop/publish.h"

#define PATIENCE_SECONDS 120
/* The child may wait for a lock, or for the work, of a thread that it does not have. It then uses no CPU time. */
#define IDLE_SECONDS 5

static bool protect_shared_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	TCGD_AUTO_FREE char *line = NULL;
	bool done = maps;
	for (size_t size = 0; done && getline(&line, &size, maps) > 0;) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
		if (rest[2] == 'w' && rest[4] == 's')
			done = mprotect((void *)start, end - start, PROT_READ) ==
			       0; // NOLINT(performance-no-int-to-ptr)
	}
	return maps && fclose(maps) == 0 && done;
}

bool tcgd_hook_rerun_detach(int fd)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	/* A signal to the job's process group must not run the program's handlers a second time. */
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	TCGD_AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	DIR *open_files = nothing < 0 ? NULL : opendir("/proc/self/fd");
	if (!open_files)
		return false;
	for (const struct dirent *entry; (entry = readdir(open_files));) {
		int other = (int)strtol(entry->d_name, NULL, 10);
		if (entry->d_name[0] != '.' && other != fd && other != dirfd(open_files))
			dup2(nothing, other);
	}
	closedir(open_files);
	return protect_shared_memory();
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL_WITH(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (code))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE(call, code) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), FAIL_WITH(code)
/* The word that is loaded is an argument's low half, since the machine is little-endian. */
#define REFUSE_FLAGS(call, argument, flags)                                                                            \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 4), LOAD(args[argument]),                                   \
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flags, 0, 1), FAIL_WITH(EROFS), ALLOW

bool tcgd_hook_rerun_confine(int uses_device)
{
	unsigned writing = O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | (uses_device ? 0 : O_RDWR);
	// clang-format off
	struct sock_filter filter[] = {
		LOAD(nr),
		REFUSE_FLAGS(openat, 2, writing), REFUSE(unlinkat, EROFS), REFUSE(mkdirat, EROFS),
		REFUSE(renameat, EROFS), REFUSE(renameat2, EROFS), REFUSE(linkat, EROFS), REFUSE(symlinkat, EROFS),
		REFUSE(truncate, EROFS), REFUSE(fchmodat, EROFS), REFUSE(utimensat, EROFS),
#ifdef SYS_open
		REFUSE_FLAGS(open, 1, writing), REFUSE(creat, EROFS), REFUSE(unlink, EROFS), REFUSE(mkdir, EROFS),
		REFUSE(rmdir, EROFS), REFUSE(rename, EROFS), REFUSE(link, EROFS), REFUSE(symlink, EROFS),
		REFUSE(chmod, EROFS),
#endif
		REFUSE(execve, EPERM), REFUSE(execveat, EPERM), REFUSE(kill, EPERM), REFUSE(connect, EPERM),
		REFUSE(sendto, EPERM), REFUSE(sendmsg, EPERM), REFUSE(sendmmsg, EPERM),
		ALLOW
	};
	// clang-format on
	const struct sock_fprog program = { TCGD_LENGTH(filter), filter };
	return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
	       prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program) == 0;
}

/** In milliseconds, or 0 if it is not known. */
static int64_t cpu_time_of(pid_t child)
{
	clockid_t clock;
	struct timespec used;
	return clock_getcpuclockid(child, &clock) || clock_gettime(clock, &used)
		       ? 0
		       : (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

const char *tcgd_hook_rerun_await(int child)
{
	double start = tcgd_now(), busy = start;
	for (int64_t used = 0; waitpid(child, NULL, WNOHANG) == 0;) {
		int64_t before = used;
		used = cpu_time_of(child);
		busy = used && used == before ? busy : tcgd_now();
		const char *obstacle = tcgd_hook_is_withdrawn()                ? "its second run was interrupted"
				       : tcgd_now() > busy + IDLE_SECONDS      ? "it waits for a lock or another thread"
				       : tcgd_now() > start + PATIENCE_SECONDS ? "its second run took over two minutes"
									       : NULL;
		if (obstacle) {
			kill(child, SIGKILL);
			TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
			return obstacle;
		}
		nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
	}
	return "";
}
