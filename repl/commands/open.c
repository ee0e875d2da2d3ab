/* `open`: looking into a bundle, a core file or an allocator snapshot. */
#include <sys/stat.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/memory/memory.h"
#include "repl/commands/ranks/ranks.h"
#include "repl/formats/inputs.h"
#include "repl/formats/memory/memory.h"
#include "repl/formats/tensor/tensor_set.h"
#include "repl/report/format.h"
#include "repl/report/report.h"
#include "runtime/base/text.h"

/** A core has no verdict or counters of rules, but has all that they are made from. */
static struct tcgd_error *open_core(struct run *run, const char *path)
{
	TCGD_AUTO_FREE struct tcgd_config *config = insist(calloc(1, sizeof(*config)));
	struct tcgd_error *error = run_load_core(run, path, config);
	if (error)
		return error;
	memory_explain_stop(run, run->current);
	run->stored = json_pack("{so so}", "report", verdict_report(run, config, NULL, NULL), "rules",
				rules_json(run, config));
	return NULL;
}

struct tcgd_error *run_load_file(struct run *run, const char *path)
{
	inputs_add(path);
	struct stat status;
	return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open_core(run, path) : run_load_bundle(run, path);
}

struct tcgd_error *session_open(struct session *session, const char *path)
{
	struct run run = { 0 };
	struct tcgd_error *error = run_load_file(&run, path);
	run_clear(error ? &run : &session->run);
	if (error)
		return error;
	launchers_merge(&run, path);
	session_note_missing(session, &run, path);
	run.path = realpath(path, NULL);
	session->run = run;
	if (run.incomplete)
		say(&session->err, "tcgd: %s is incomplete: its writer was cut off", short_path(path));
	return NULL;
}

bool session_open_tensors(struct session *session, const char *path)
{
	if (!tensor_source_is_others(path))
		return false;
	run_clear(&session->run);
	*session->memory_file = '\0';
	return tcgd_text_copy(session->tensor_file, sizeof(session->tensor_file), path);
}

/** No process is in such a file, so the session has no run, and the commands for memory take it as their file. */
static struct tcgd_error *open_memory(struct session *session, char *path)
{
	AUTO_STORE store = memory_store_make();
	struct memory_run *run;
	struct tcgd_error *error = memory_open(&store, &path, 1, &run);
	if (error)
		return error;
	run_clear(&session->run);
	*session->tensor_file = '\0';
	tcgd_text_copy(session->memory_file, sizeof(session->memory_file), path);
	say(&session->out, "%s has %s of GPU memory, for `pools`, `blocks`, `whatis`, `leaks` and `memory`.",
	    short_path(path), count_label((int64_t)run->point_count, "point").text);
	return NULL;
}

struct tcgd_error *do_open(struct session *session, const struct call *call)
{
	char path[PATH_MAX];
	struct tcgd_error *error = parse_path(call->words[0], path);
	if (error || (error = refuse_if_active(session)))
		return error;
	if (session_open_tensors(session, path)) {
		if (!session->dry)
			say(&session->out, "%s holds tensors, for `stats`, `print`, `hist`, `heatmap` and `save`.",
			    short_path(path));
		return NULL;
	}
	if (!session->dry && memory_file_is_alone(path))
		return open_memory(session, path);
	if (!session->dry && (error = session_open(session, path)))
		return error;
	session->run.state = RUN_STORED;
	if (session->dry)
		return NULL;
	json_auto_t *last = session_last_probe(session);
	if (session->run.current)
		report_stop(&session->out, session->run.current->json, session->run.target_count > 1);
	if (!session_is_at_stop(session))
		report_last_probe(&session->out, last);
	return NULL;
}
