/* Checking PyTorch for the private names that the hooks use. runtime/python/boot/tcgd_doctor.py does the looking. */
#include <string.h>

#include "repl/analysis/doctor/doctor.h"
#include "repl/target/helper.h"
#include "repl/target/system.h"

#define IMPORT_SECONDS 120

struct tcgd_error *doctor_check_pytorch(json_t *checks, const char *python)
{
	TCGD_AUTO_FREE char *script = NULL;
	AUTO_OUTCOME outcome = { 0 };
	struct tcgd_error *error = system_find_installed("boot/tcgd_doctor.py", &script);
	if (error)
		return error;
	error = helper_run((char *[]){ python ? (char *)python : "python", script, NULL }, "", IMPORT_SECONDS,
			   &outcome);
	if (error && !python) {
		tcgd_error_free(error);
		return doctor_check_pytorch(checks, "python3");
	}
	const char *line = error ? NULL : strstr(outcome.output, "{\"name\": \"pytorch\"");
	json_t *finding = line ? json_loads(line, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
	if (error)
		finding = doctor_finding("pytorch", "absent", tcgd_json_text(tcgd_error_message(error)),
					 "Only probing needs it. Name the job's Python with --python.");
	else if (!finding)
		finding = doctor_finding(
			"pytorch", "failed",
			tcgd_json_format("it could not be checked: %s", outcome_last_line(&outcome)),
			"See whether `import torch` works. It takes Python 3.10 and PyTorch 2.4 or later.");
	tcgd_error_free(error);
	json_array_append_new(checks, finding);
	return NULL;
}
