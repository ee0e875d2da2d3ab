#include "repl/target/outsiders.h"

#include <math.h>
#include <signal.h>
#include <string.h>

#include "repl/target/process.h"
#include "repl/target/system.h"

/* `import torch` alone takes longer. */
#define SEARCH_SECONDS 0.25
/* On a machine with thousands of processes, searching takes at most this share of the time. */
#define SEARCH_SHARE 0.02

/** Inductor replaces PYTHONPATH for its compilers, and for its check of the CPU's vector instructions. */
static bool is_inductors(pid_t pid)
{
	TCGD_AUTO_FREE char *line = NULL;
	size_t size = 0;
	system_command_line(pid, &line, &size);
	for (const char *word = line; word && word < line + size; word += strlen(word) + 1)
		if (strstr(word, "/torch/_inductor/") || strstr(word, "cdll.LoadLibrary"))
			return true;
	return false;
}

static bool is_data_worker(pid_t pid)
{
	TCGD_AUTO_FREE char *name = NULL;
	size_t size = 0;
	return system_read_proc(pid, "comm", &name, &size) && strcmp(name, "pt_data_worker\n") == 0;
}

/** Whether it has started a probed process, as torchrun does. */
static bool is_launcher(const struct run *run, pid_t pid)
{
	TCGD_AUTO_FREE pid_t *family = process_family(pid);
	for (const pid_t *member = family; member && *member; member++)
		if (process_target(run, *member))
			return true;
	return false;
}

static bool has_handlers(pid_t pid)
{
	return system_process_has_signal(pid, "SigCgt", TCGD_EXIT_SIGNAL);
}

/**
 * A launched Python has tcgd's handlers from its start until it begins to exit, and libtcgd from the end of
 * `import torch`. They are asked for twice, since the process may get further while its maps are read.
 */
static bool lacks_tcgd(pid_t pid)
{
	TCGD_AUTO_FREE char *maps = NULL;
	size_t size = 0;
	return !has_handlers(pid) && system_read_proc(pid, "maps", &maps, &size) &&
	       strstr(maps, "/libtorch_python.so") && !strstr(maps, "/libtcgd.so") && !has_handlers(pid) &&
	       !is_inductors(pid) && !is_data_worker(pid) && system_process_status(pid, "VmSize") > 0;
}

static bool is_searched(const struct run *run)
{
	return run->ancestor && run->state == RUN_ACTIVE && !run->outsider;
}

void outsiders_search(struct run *run, bool at_once)
{
	double began = tcgd_now();
	if (!is_searched(run) || (!at_once && began < run->next_search))
		return;
	TCGD_AUTO_FREE pid_t *family = process_family(run->ancestor);
	for (const pid_t *pid = family; pid && *pid && !run->outsider; pid++)
		if (pid != family && lacks_tcgd(*pid) && (run->is_launched || !is_launcher(run, *pid)))
			run->outsider = tcgd_json_format(
				"process %d of the program used PyTorch without tcgd%s", *pid,
				run->is_launched
					? ", as it does if its PYTHONPATH is replaced or Python gets -I, -E or -S"
					: ": attach to that one, or start the program with `tcgd exec`");
	run->next_search = began + fmax(SEARCH_SECONDS, (tcgd_now() - began) / SEARCH_SHARE);
}

void outsiders_note_cluster(struct run *run, int64_t nodes)
{
	TCGD_AUTO_FREE pid_t *family = is_searched(run) ? process_family(run->ancestor) : NULL;
	for (const pid_t *pid = family; pid && *pid; pid++)
		nodes -= process_runs(*pid, "raylet");
	if (family && nodes > 0)
		run->outsider =
			tcgd_json_format("the program joined a Ray cluster with %jd node%s that it had not started, "
					 "whose workers are not probed",
					 (intmax_t)nodes, nodes == 1 ? "" : "s");
}
