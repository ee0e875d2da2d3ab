/* `doctor`: whether this machine has what tcgd needs. */
#include "repl/analysis/doctor/doctor.h"
#include "repl/commands/graph/graph.h"

static void report_checks(const struct output *output, const json_t *json)
{
	FOR_EACH_ITEM(i, check, json_object_get(json, "checks")) {
		const char *advice = tcgd_json_get_text(check, "advice");
		say_in(output, tcgd_json_is(check, "status", "failed") ? STYLE_BAD : STYLE_PLAIN, "%-7s  %-9s  %s",
		       tcgd_json_get_text(check, "status"), tcgd_json_get_text(check, "name"),
		       tcgd_json_get_text(check, "detail"));
		if (*advice)
			say(output, "%20s%s", "", advice);
	}
}

struct tcgd_error *do_doctor(struct session *session, const struct call *call)
{
	json_auto_t *checks = json_array();
	const char *python = call_option(call, "--python");
	struct tcgd_error *error = doctor_check_cuda(checks, python);
	if (error || (error = doctor_check_pytorch(checks, python)))
		return error;
	doctor_check_debuggers(checks);
	doctor_check_ptrace(checks);
	AUTO_LINE failed = { 0 };
	FOR_EACH_ITEM(i, check, checks)
		if (tcgd_json_is(check, "status", "failed"))
			line_add(&failed, "%s%s", failed.length ? ", " : "", tcgd_json_get_text(check, "name"));
	json_auto_t *json = json_pack("{sb sO}", "ok", !failed.length, "checks", checks);
	error = show(session, call, json, report_checks);
	return error || !failed.length ? error : tcgd_error_new("failed: %s", line_text(&failed));
}
