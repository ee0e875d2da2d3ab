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
	       !is_inductors(pid) && system_process_status(pid, "VmSize") > 0;
}

static bool is_searched(const struct run *run)
{
	return run->is_launched && run->state == RUN_ACTIVE && !run->outsider;
}

void outsiders_search(struct run *run, bool at_once)
{
	double began = tcgd_now();
	if (!is_searched(run) || (!at_once && began < run->next_search))
		return;
	TCGD_AUTO_FREE pid_t *family = process_family(getpid());
	for (const pid_t *pid = family; pid && *pid && !run->outsider; pid++)
		if (pid != family && lacks_tcgd(*pid))
			run->outsider =
				tcgd_json_format("process %d of the program used PyTorch without tcgd, as it does "
						 "if its PYTHONPATH is replaced or Python gets -I, -E or -S",
						 *pid);
	run->next_search = began + fmax(SEARCH_SECONDS, (tcgd_now() - began) / SEARCH_SHARE);
}

void outsiders_note_cluster(struct run *run, int64_t nodes)
{
	TCGD_AUTO_FREE pid_t *family = is_searched(run) ? process_family(getpid()) : NULL;
	for (const pid_t *pid = family; pid && *pid; pid++)
		nodes -= process_runs(*pid, "raylet");
	if (family && nodes > 0)
		run->outsider =
			tcgd_json_format("the program joined a Ray cluster with %jd node%s that it had not started, "
					 "whose workers are not probed",
					 (intmax_t)nodes, nodes == 1 ? "" : "s");
}
