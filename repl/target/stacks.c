/* Fetching a running or hung process's Python stacks. runtime/probe/session/stacks.h has the protocol. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "repl/target/process.h"
#include "repl/target/system.h"
#include "runtime/base/io.h"

#define PATIENCE_SECONDS 10
#define NAP_MICROSECONDS 2000
#define MAX_DUMP (16 << 20)

bool process_serves_stacks(pid_t pid)
{
	TCGD_AUTO_CLOSE int marker = process_open_marker(pid);
	return marker >= 0 && system_process_has_signal(pid, "SigCgt", TCGD_STACKS_SIGNAL);
}

/** Any thread will do. A wait on a futex is resumed after a signal, where sleep() or poll() would return early. */
static pid_t choose_thread(pid_t pid)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	DIR *threads = opendir(path);
	pid_t chosen = 0;
	for (const struct dirent *entry; threads && (entry = readdir(threads));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
		TCGD_AUTO_FREE char *wait = NULL;
		size_t size;
		if (thread <= 0 || system_process_has_signal(thread, "SigBlk", TCGD_STACKS_SIGNAL))
			continue;
		bool is_on_futex = system_read_proc(thread, "wchan", &wait, &size) && strstr(wait, "futex");
		chosen = is_on_futex || !chosen ? thread : chosen;
		if (is_on_futex)
			break;
	}
	if (threads)
		closedir(threads);
	return chosen ? chosen : pid;
}

static bool send_request(pid_t pid, int request)
{
	siginfo_t info = { .si_signo = TCGD_STACKS_SIGNAL, .si_code = SI_QUEUE };
	info.si_pid = getpid();
	info.si_uid = getuid();
	info.si_value.sival_int = request;
	return syscall(SYS_rt_tgsigqueueinfo, pid, choose_thread(pid), TCGD_STACKS_SIGNAL, &info) == 0;
}

/** @return The dump if it is whole, and the one for this request. The caller frees it. */
static char *read_dump(int fd, int request)
{
	char *text = NULL;
	size_t size = 0;
	if (lseek(fd, 0, SEEK_SET) == 0 && tcgd_read_text(fd, MAX_DUMP, &text, &size) &&
	    size == strlen(text) + 1 + sizeof(request) &&
	    !memcmp(text + size - sizeof(request), &request, sizeof(request)))
		return text;
	free(text);
	return NULL;
}

/** Forked processes share the file, and debuggers take turns at it. */
static struct tcgd_error *fetch(pid_t pid, char **dump)
{
	char path[64];
	TCGD_AUTO_CLOSE int marker = process_open_marker(pid);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", marker);
	TCGD_AUTO_CLOSE int fd = marker < 0 ? -1 : open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return tcgd_error_new("it has ended, or has closed tcgd's descriptors");
	bool is_sent = false;
	for (double deadline = tcgd_now() + PATIENCE_SECONDS; !*dump; usleep(NAP_MICROSECONDS)) {
		if (tcgd_now() > deadline || !process_is_alive(pid))
			return tcgd_error_new("it has not answered");
		if (!is_sent)
			is_sent = flock(fd, LOCK_EX | LOCK_NB) == 0 && ftruncate(fd, 0) == 0 && send_request(pid, pid);
		*dump = is_sent ? read_dump(fd, pid) : NULL;
	}
	return ftruncate(fd, 0) ? tcgd_error_os("cannot empty its marker") : NULL;
}

/** faulthandler writes what is not ASCII as \xNN, \uNNNN or \UNNNNNNNN. */
static json_t *unescape(char *text)
{
	static const char kinds[] = "xuU";
	char *out = text;
	for (const char *at = text; *at;) {
		const char *kind = at[0] == '\\' && at[1] ? strchr(kinds, at[1]) : NULL;
		size_t width = kind ? 2U << (kind - kinds) : 0;
		if (!kind || strspn(at + 2, "0123456789abcdef") < width) {
			*out++ = *at++;
			continue;
		}
		char digits[9] = "";
		unsigned long point = strtoul(memcpy(digits, at + 2, width), NULL, 16);
		int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
		*out++ = (char)(more ? 0xff80UL >> more | point >> 6 * more : point);
		while (more--)
			*out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
		at += 2 + width;
	}
	*out = '\0';
	return tcgd_json_text(text);
}

/** From `  File "NAME", line N in FUNCTION`. It cuts the text up. */
static json_t *parse_frame(char *text)
{
	static const char start[] = "  File \"", middle[] = "\", line ", end[] = " in ";
	char *line = strncmp(text, start, strlen(start)) == 0 ? strstr(text, middle) : NULL;
	char *function = line ? strstr(line, end) : NULL;
	if (!function || line < text + strlen(start))
		return NULL;
	*line = '\0';
	return json_pack("{so sI so}", "file", unescape(text + strlen(start)), "line",
			 (json_int_t)strtol(line + strlen(middle), NULL, 10), "function",
			 unescape(function + strlen(end)));
}

struct tcgd_error *process_stacks(pid_t pid, json_t **threads)
{
	struct process_facts facts;
	if (system_process_facts(pid, &facts) && (facts.state == 't' || facts.state == 'T'))
		return tcgd_error_new("it is stopped by %s", facts.state == 't' ? "gdb or another tracer" : "a signal");
	TCGD_AUTO_FREE char *dump = NULL;
	struct tcgd_error *error = fetch(pid, &dump);
	if (error)
		return error;
	/* The dump has the newest thread first. */
	*threads = json_array();
	for (char *rest = dump, *line; (line = strsep(&rest, "\n"));) {
		if (strstr(line, "(most recent call first):") && *line != ' ')
			json_array_insert_new(*threads, 0, json_array());
		else
			json_array_append_new(json_array_get(*threads, 0), parse_frame(line));
	}
	return NULL;
}
