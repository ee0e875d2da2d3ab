#include "repl/analysis/ranks/stacks.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "repl/formats/insist.h"
#include "repl/target/process.h"
#include "repl/target/system.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"

#define MAX_SOURCE (4 << 20)

static bool is_in(const json_t *frame, const char *pattern)
{
	return fnmatch(pattern, tcgd_json_get_text(frame, "file"), 0) == 0;
}

/** The frame's line of source, as the process sees its file. */
static json_t *code_of(pid_t pid, const json_t *frame)
{
	const char *file = tcgd_json_get_text(frame, "file");
	TCGD_AUTO_FREE char *path = tcgd_text_format("/proc/%d/%s/%s", pid, *file == '/' ? "root" : "cwd", file);
	TCGD_AUTO_FREE char *text = NULL;
	struct stat status;
	size_t size;
	TCGD_AUTO_CLOSE int fd =
		stat(path, &status) || !S_ISREG(status.st_mode) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
	char *rest = fd >= 0 && tcgd_read_text(fd, MAX_SOURCE, &text, &size) ? text : NULL, *line = NULL;
	for (int64_t number = tcgd_json_get_int(frame, "line"); number > 0 && (line = strsep(&rest, "\n"));)
		number--;
	if (!line)
		return json_string("");
	line[strcspn(line, "\r")] = '\0';
	return tcgd_json_text(line + strspn(line, " \t"));
}

/** Drop the frames that lie outside the last one of this function. @return Whether there is such a one. */
static bool cut_back_to(json_t *stack, const json_t *frame)
{
	for (size_t i = json_array_size(stack); i--;) {
		const json_t *other = json_array_get(stack, i);
		if (!tcgd_json_is(other, "file", tcgd_json_get_text(frame, "file")) ||
		    !tcgd_json_is(other, "function", tcgd_json_get_text(frame, "function")))
			continue;
		while (json_array_size(stack) > i + 1)
			json_array_remove(stack, i + 1);
		return true;
	}
	return false;
}

/** As a stop's stack. A function that tcgd's function mode has called again is there only once. */
static json_t *describe_stack(pid_t pid, const json_t *frames)
{
	json_t *stack = json_array();
	bool was_mode = false;
	FOR_EACH_ITEM(i, frame, frames) {
		bool is_repeat = was_mode && cut_back_to(stack, frame);
		was_mode = is_in(frame, "*/torch/overrides.py") &&
			   tcgd_json_is(frame, "function", "handle_torch_function");
		if (was_mode || is_repeat || is_in(frame, "*/tcgd/_*/*.py") ||
		    is_in(frame, "*/torch/nn/modules/module.py"))
			continue;
		json_object_set_new(frame, "code", code_of(pid, frame));
		json_object_set_new(frame, "library",
				    json_boolean(is_in(frame, "*/torch/*") ||
						 (is_in(frame, "*/lib/python3*/*") && !is_in(frame, "*-packages/*"))));
		json_array_append(stack, frame);
	}
	return stack;
}

/** The function of torch.distributed that the program has called, or NULL. */
static json_t *collective_of(const json_t *stack)
{
	json_t *name = NULL;
	FOR_EACH_ITEM(i, frame, stack) {
		if (!tcgd_json_get_bool(frame, "library"))
			break;
		if (is_in(frame, "*/torch/distributed/distributed_c10d.py"))
			name = json_object_get(frame, "function");
	}
	return name;
}

static json_t *describe_process(pid_t pid, int64_t rank)
{
	json_auto_t *dumped = NULL;
	struct tcgd_error *error = process_serves_stacks(pid) ? process_stacks(pid, &dumped)
							      : tcgd_error_new("it has no Python with tcgd's hooks");
	json_t *threads = json_array();
	FOR_EACH_ITEM(i, frames, dumped)
		json_array_append_new(threads, describe_stack(pid, frames));
	json_t *stack = json_array_size(threads) ? json_incref(json_array_get(threads, 0)) : json_array();
	json_array_remove(threads, 0);
	json_t *process = json_pack("{so si sO? so so so*}", "rank", tcgd_json_optional(rank), "pid", pid, "collective",
				    collective_of(stack), "stack", stack, "threads", threads, "problem",
				    error ? tcgd_json_text(tcgd_error_message(error)) : NULL);
	tcgd_error_free(error);
	return process;
}

static void add_process(json_t *processes, pid_t pid, int64_t rank)
{
	size_t place = json_array_size(processes);
	while (place && tcgd_json_get_int(json_array_get(processes, place - 1), "rank") > rank)
		place--;
	json_array_insert_new(processes, place, describe_process(pid, rank));
}

/** That of a process which its launcher has given one, or -1. A rank's own children inherit the variable. */
static int64_t rank_of(pid_t pid)
{
	struct process_facts facts;
	TCGD_AUTO_FREE char *rank = process_variable(pid, "RANK");
	bool is_child = system_process_facts(pid, &facts) && process_has_variable(facts.parent, "RANK") &&
			process_serves_stacks(facts.parent);
	return rank && !is_child ? strtol(rank, NULL, 10) : -1;
}

json_t *stacks_of_job(const struct run *run, pid_t root)
{
	json_t *processes = json_array();
	TCGD_AUTO_FREE pid_t *family = insist(process_family(root));
	for (size_t i = 0; i < run->target_count; i++)
		if (target_is_alive(run->targets[i]))
			add_process(processes, run->targets[i]->holder, run->targets[i]->board.header->rank);
	for (const pid_t *pid = family; *pid; pid++)
		if (!process_target(run, *pid) && process_serves_stacks(*pid) && rank_of(*pid) >= 0)
			add_process(processes, *pid, rank_of(*pid));
	/* A program may hang before it calls any module, as in making its process group. */
	bool has_none = !json_array_size(processes);
	for (const pid_t *pid = family; has_none && *pid; pid++)
		if (process_serves_stacks(*pid))
			add_process(processes, *pid, -1);
	return processes;
}
