/* The end of a session: the verdict on the screen, in the --json file and as the exit status. */
#include <fcntl.h>
#include <string.h>

#include "repl/analysis/tensor/verdict.h"
#include "repl/formats/inputs.h"
#include "repl/frontends/driver.h"
#include "repl/report/report.h"
#include "runtime/base/io.h"

struct tcgd_error *report_file_open(const struct session *session, const char *path, int *fd)
{
	/* The file is emptied now, so that no earlier report outlives a run that is killed. */
	queue_name_inputs(session);
	struct tcgd_error *error = inputs_check(path);
	if (error)
		return error;
	*fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	return *fd < 0 ? tcgd_error_os("cannot write %s", path) : NULL;
}

int report_conclude(struct session *session, const char *dump, bool known, int fd)
{
	json_auto_t *report = session_report(session);
	if (dump)
		json_object_set_new(report, "dump", tcgd_json_text(dump));
	/* A mistake before the start has had its one line. */
	if (!known && (session->run.state != RUN_NOT_STARTED || !json_array_size(session->mistakes)))
		report_verdict(&session->out, report);
	if (session->all_json)
		say_json(&session->out, report);
	TCGD_AUTO_FREE char *text = fd >= 0 ? json_dumps(report, JSON_INDENT(1) | JSON_ENSURE_ASCII) : NULL;
	if (fd >= 0 && !(text && tcgd_write_all(fd, text, strlen(text)) && tcgd_write_all(fd, "\n", 1))) {
		session_complain(session, tcgd_error_os("cannot write the report"), false);
		return VERDICT_ERROR;
	}
	return verdict_of(report);
}
