/* Making a running Python import tcgd: through sys.remote_exec where it has that, and else through gdb. */
#include <stdio.h>
#include <string.h>

#include "repl/target/helper.h"
#include "repl/target/process.h"
#include "repl/target/system.h"
#include "runtime/base/text.h"

#define PATIENCE_SECONDS 15
#define ADVICE "start the program with `tcgd exec --`, or add `import tcgd` to it: neither needs ptrace"

enum {
	TOO_OLD = 10,
	NO_REMOTE_EXEC,
	DENIED
};

/** Runs the file whose path is given in hexadecimal, which needs no quoting. */
#define RUN_FILE                                                                                                       \
	"(lambda file: exec(compile(open(file, 'rb').read(), __import__('os').fsdecode(file), 'exec'), {}))"           \
	"(bytes.fromhex('%s'))"

/* sys.remote_exec takes a file, which does not learn its own name; so one is written that deletes itself. */
static const char remote_exec[] =
	"import os, sys, tempfile\n"
	"if sys.version_info < (3, 10): sys.exit(10)\n"
	"if not hasattr(sys, 'remote_exec'): sys.exit(11)\n"
	"fd, path = tempfile.mkstemp('.py', 'tcgd-')\n"
	"try:\n"
	"    os.write(fd, ('__import__(\"os\").unlink(%a); %s' % (path, sys.argv[2])).encode())\n"
	"    os.stat('/proc/%s/root%s' % (sys.argv[1], path))\n"
	"    sys.remote_exec(int(sys.argv[1]), path)\n"
	"except Exception as error:\n"
	"    os.unlink(path)\n"
	"    sys.exit(12 if isinstance(error, PermissionError) else 11)\n";

/*
 * Where the main thread is about to release the interpreter lock, it is in neither malloc nor the interpreter's own
 * bookkeeping, so a function can be called there. An error ends the script, and gdb then detaches.
 */
static const char gdb_script[] = "set language c\n"
				 "handle all nostop noprint pass\n"
				 "handle SIGINT nostop noprint pass\n"
				 "attach %d\n"
				 "sharedlibrary libc\\.so\n"
				 "sharedlibrary libpython\n"
				 "info address PyEval_SaveThread\n"
				 "tbreak PyEval_SaveThread thread 1\n"
				 "continue\n"
				 "set unwindonsignal on\n"
				 "call (int)Py_AddPendingCall(&PyRun_SimpleString, \"%s\")\n"
				 "detach\n";

static struct tcgd_error *explain_denial(pid_t pid)
{
	long tracer = system_process_status(pid, "TracerPid");
	if (tracer > 0)
		return tcgd_error_new("ptrace is denied, since process %ld is tracing it: detach that, or " ADVICE,
				      tracer);
	int scope = system_ptrace_scope();
	if (scope)
		return tcgd_error_new(
			"ptrace is denied, since kernel.yama.ptrace_scope is %d: set that to 0, or " ADVICE, scope);
	return tcgd_error_new("ptrace is denied, by seccomp or for lack of CAP_SYS_PTRACE: give a container "
			      "--cap-add SYS_PTRACE, or " ADVICE);
}

static struct tcgd_error *inject_with_gdb(pid_t pid, const char *code)
{
	TCGD_AUTO_FREE char *script = tcgd_text_format(gdb_script, pid, code);
	/* cuda-gdb's attach is not reliable enough to risk a job on. */
	char *argv[] = { "gdb",    "-nx",
			 "-batch", "-readnever",
			 "-iex",   "set auto-solib-add off",
			 "-iex",   "set auto-load off",
			 "-x",     "/proc/self/fd/3",
			 NULL };
	AUTO_OUTCOME outcome = { 0 };
	struct tcgd_error *error = helper_run(argv, script, PATIENCE_SECONDS, &outcome);
	if (error || !outcome.output)
		return tcgd_error_wrap(error, "it takes gdb to enter a Python before 3.14; install that, or " ADVICE);
	if (outcome.status == HELPER_TIMED_OUT)
		return tcgd_error_new("its main thread reached no safe point in %d s: it sleeps, waits or hangs. "
				      "Try again, or " ADVICE,
				      PATIENCE_SECONDS);
	if (outcome.status && strstr(outcome.output, "ptrace:"))
		return explain_denial(pid);
	return outcome.status ? tcgd_error_new("gdb failed: %s", outcome_last_line(&outcome)) : NULL;
}

/** A fault in the call that gdb queues would be raised in the program, so what it will open is checked first. */
static bool can_see(pid_t pid, const char *file)
{
	TCGD_AUTO_FREE char *theirs = tcgd_text_format("/proc/%d/root%s", pid, file);
	return access(theirs, R_OK) == 0;
}

static char *code_to_run(const char *file)
{
	char hex[2 * PATH_MAX + 1] = "";
	for (size_t i = 0; file[i] && i < PATH_MAX; i++)
		sprintf(hex + 2 * i, "%02x", (unsigned char)file[i]);
	return tcgd_text_format(RUN_FILE, hex);
}

struct tcgd_error *process_inject(pid_t pid)
{
	char link[64], program[PATH_MAX] = "", number[16];
	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	snprintf(number, sizeof(number), "%d", pid);
	TCGD_AUTO_FREE char *maps = NULL;
	size_t size;
	if (readlink(link, program, sizeof(program) - 1) < 0)
		return tcgd_error_os("cannot read %s", link);
	bool is_python = process_is_python(pid);
	if (!is_python && !(system_read_proc(pid, "maps", &maps, &size) && strstr(maps, "/libpython3")))
		return tcgd_error_new("it is %s, not Python; `tcgd ps` lists the programs that have tcgd in them",
				      program);
	TCGD_AUTO_FREE char *file = NULL;
	struct tcgd_error *error = system_find_installed("boot/tcgd_inject.py", &file);
	if (error || !can_see(pid, file))
		return error ? error : tcgd_error_new("it cannot see %s: run tcgd inside its container", file);

	TCGD_AUTO_FREE char *code = code_to_run(file);
	AUTO_OUTCOME outcome = { .status = NO_REMOTE_EXEC };
	if (is_python)
		tcgd_error_free(
			helper_run((char *[]){ program, "-I", "-S", "-c", (char *)remote_exec, number, code, NULL }, "",
				   PATIENCE_SECONDS, &outcome));
	if (outcome.status == TOO_OLD)
		return tcgd_error_new("it runs %s, and tcgd needs Python 3.10 or later", program);
	return outcome.status == DENIED ? explain_denial(pid) : outcome.status ? inject_with_gdb(pid, code) : NULL;
}
