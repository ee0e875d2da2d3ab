#include "pytorch.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base.h"
#include "settings.h"

/* `run` builds for the PyTorch in .venv. Any other is known only once a process has loaded it. */
static void build(char *folder, char *torch_libraries)
{
	static char script[] = "unset LD_PRELOAD MAKEFLAGS; exec flock \"$0/lock\" make -s --no-print-directory "
			       "-C \"$0/../../tests/sim\" OUT=\"$0\" TORCH=\"${1%/lib}\" aten >&2 </dev/null";
	char *arguments[] = { "sh", "-c", script, folder, torch_libraries, NULL };
	pid_t child;
	if (posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ))
		die("cannot start a shell");
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
}

void pytorch_load_arithmetic(void)
{
	void *torch = settings.arithmetic ? dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) : NULL;
	if (!torch)
		return;
	struct link_map *map;
	struct stat status;
	Dl_info self;
	if (dlinfo(torch, RTLD_DI_LINKMAP, (void *)&map) || stat(map->l_name, &status) || !dladdr(&settings, &self))
		die("cannot find the files of PyTorch and the simulator");
	char own_path[PATH_MAX], torch_path[PATH_MAX], path[PATH_MAX + 32];
	snprintf(own_path, sizeof(own_path), "%s", self.dli_fname);
	snprintf(torch_path, sizeof(torch_path), "%s", map->l_name);
	char *folder = dirname(own_path);
	/* The library's size tells one build of PyTorch from another. */
	snprintf(path, sizeof(path), "%s/aten-%lld.so", folder, (long long)status.st_size);
	if (access(path, F_OK))
		build(folder, dirname(torch_path));
	if (!dlopen(path, RTLD_NOW))
		die("cannot load the arithmetic, which TCGD_SIM_ARITHMETIC=0 does without: %s", dlerror());
}
