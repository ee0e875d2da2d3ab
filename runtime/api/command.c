/* tcgd_command(): the runtime parses no commands, so it sends them to its debugger, and starts one if need be. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "runtime/api/api.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/board/link.h"
#include "runtime/probe/session/debugger.h"

/** @return Whether a live debugger controls this process. */
static bool find_debugger(char *address)
{
	tcgd_hook_poll();
	LOCK_RUNTIME(runtime);
	memcpy(address, runtime->config.address, TCGD_ADDRESS_SIZE);
	return runtime->awake && tcgd_board_is_held(&runtime->board, TCGD_LOCK_CONTROLLER);
}

/** The program that it runs attaches to us, leaves a child behind as our debugger, and exits. */
static struct tcgd_error *start_debugger(void)
{
	Dl_info library;
	TCGD_AUTO_FREE char *path = dladdr((void *)tcgd_command, &library) ? realpath(library.dli_fname, NULL) : NULL;
	TCGD_AUTO_FREE char *program = path ? tcgd_text_format("%s/" BIN_FOLDER_FROM_LIB "/tcgd", dirname(path)) : NULL;
	if (!program)
		return tcgd_error_os("cannot find where tcgd is installed");
	pid_t pid;
	if ((errno = posix_spawn(&pid, program, NULL, NULL, (char *[]){ program, "--internal-serve", NULL }, environ)))
		return tcgd_error_os("cannot run %s", program);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return NULL;
}

static struct tcgd_error *connect_to_debugger(int *link)
{
	/* A mutex would stay locked in a child that another thread forks meanwhile. */
	static _Atomic pid_t starting;
	char address[TCGD_ADDRESS_SIZE];
	struct tcgd_error *error = NULL;
	tcgd_api_start();
	if (!find_debugger(address)) {
		while (atomic_exchange(&starting, getpid()) == getpid())
			usleep(1000);
		if (!find_debugger(address) && !(error = start_debugger()) && !find_debugger(address))
			error = tcgd_error_new("tcgd could not attach to this process");
		starting = 0;
	}
	return error ? error : tcgd_link_connect(address, 0, link);
}

static struct tcgd_error *execute(const char *command, char **output)
{
	TCGD_AUTO_CLOSE int link = -1;
	TCGD_AUTO_CLOSE int printed = memfd_create("tcgd-output", MFD_CLOEXEC);
	TCGD_AUTO_CLOSE int folder = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (printed < 0 || folder < 0)
		return tcgd_error_os("cannot send a command");
	struct tcgd_message reply = { 0 },
			    message = { TCGD_MESSAGE_PROGRAM, 0, 2, { printed, folder }, (char *)command };
	struct tcgd_error *error = connect_to_debugger(&link);
	if (!error && !(error = tcgd_link_ask(link, &message, &reply)) && reply.number)
		error = tcgd_error_new("%s", reply.text);
	tcgd_message_clear(&reply);
	tcgd_hook_poll();
	size_t size;
	if (!error && output && (lseek(printed, 0, SEEK_SET) || !tcgd_read_text(printed, SIZE_MAX / 4, output, &size)))
		error = tcgd_error_os("cannot read the command's output");
	return error;
}

int tcgd_command(const char *command, char **output)
{
	return tcgd_api_result(command ? execute(command, output) : tcgd_error_new("the command is null"));
}
