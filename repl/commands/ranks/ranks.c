/* Listing ranks, choosing one, and telling of the others. */
#include "repl/commands/ranks/ranks.h"

#include "repl/analysis/ranks/ranks.h"
#include "repl/report/format.h"
#include "repl/report/ranks/ranks.h"
#include "repl/report/report.h"

struct tcgd_error *do_info_ranks(struct session *session, const struct call *call)
{
	run_refresh(&session->run);
	json_auto_t *rows = ranks_table(&session->run);
	for (size_t i = 0; !call_option(call, "--json") && i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);
		json_object_set_new(row, "", json_string(tcgd_json_get_bool(row, "current") ? "*" : " "));
		intmax_t first = tcgd_json_get_int(row, "rank"), last = first + tcgd_json_get_int(row, "count") - 1;
		if (last > first)
			json_object_set_new(row, "rank", tcgd_json_format("%jd to %jd", first, last));
	}
	show_rows(session, call, "ranks", rows, "<,rank,<part,pid,<state,stop,step,<probe");
	return NULL;
}

struct tcgd_error *do_rank(struct session *session, const struct call *call)
{
	struct run *run = &session->run;
	int64_t rank;
	struct tcgd_error *error = parse_integer(call->words[0], "the rank", 0, INT32_MAX, &rank);
	if (error || session->dry)
		return error;
	if (!run->target_count)
		return nothing_to_do(session, call, "no process has been probed");
	struct target *target = run_find_rank(run, rank);
	if (!target)
		return tcgd_error_new(rank < run_world(run).size
					      ? "rank %jd was not probed here; `%sinfo ranks` lists them"
					      : "there is no rank %jd; `%sinfo ranks` lists them",
				      (intmax_t)rank, session->out.prefix);
	run->chosen = target;
	run->current = target->latest;
	if (run->current) {
		run->current->reported = true;
		report_stop(&session->out, run->current->json, true);
	}
	if (!session_is_at_stop(session)) {
		json_auto_t *last = session_last_probe(session);
		say(&session->out, "Rank %jd is not at a stop.", (intmax_t)rank);
		report_last_probe(&session->out, last);
	}
	return NULL;
}

void session_describe_job(struct session *session)
{
	struct tcgd_world world = run_world(&session->run);
	if (!world.size)
		return;
	const char *remedy = session->attached             ? "`tcgd exec --hold`"
			     : session->front == FRONT_GDB ? "`tcgd set hold on` before `run`"
							   : "--hold";
	run_refresh(&session->run);
	json_auto_t *rows = ranks_table(&session->run);
	report_other_ranks(&session->out, rows, world.timeout,
			   world.timeout < strtol(TCGD_HOLD_SECONDS, NULL, 10) ? remedy : NULL);
}

void session_announce_remote_stops(struct session *session)
{
	json_auto_t *stops = run_remote_stops(&session->run);
	FOR_EACH_ITEM(i, stop, stops)
		if (json_object_get(stop, "seen_by"))
			report_stop(&session->out, stop, true);
}

void session_note_missing(const struct session *session, const struct run *run, const char *path)
{
	json_auto_t *missing = run_missing_ranks(run);
	AUTO_LINE ranks = { 0 };
	add_ranks(&ranks, missing);
	if (json_array_size(missing))
		say(&session->err, "tcgd: %s lacks %s of %d", short_path(path), line_text(&ranks), run_world(run).size);
}
