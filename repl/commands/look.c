/* Looking at a stop's tensors and stacks. */
#include <string.h>

#include "repl/analysis/ranks/stacks.h"
#include "repl/analysis/tensor/verdict.h"
#include "repl/commands/tensor/compare.h"
#include "repl/formats/tensor/tensors.h"
#include "repl/report/report.h"

struct tcgd_error *no_stop(struct session *session, const struct call *call)
{
	if (session->front == FRONT_SCRIPT && session->run.state == RUN_NOT_STARTED)
		return tcgd_error_new("there has been no stop, since the program has not started: put `-ex run` first");
	return nothing_to_do(session, call,
			     session->run.state == RUN_ACTIVE ? "the program is not at a stop: `interrupt` halts it"
							      : "there has been no stop");
}

static void note_if_past(const struct session *session, const struct call *call)
{
	if (!session_is_at_stop(session) && !call_option(call, "--json"))
		say_in(&session->out, STYLE_FAINT, "As at the last stop, in step %jd; the program has since gone on.",
		       (intmax_t)tcgd_json_get_int(session->run.current->json, "step"));
}

static struct tcgd_error *explain_absence(struct session *session, const char *pattern, bool reference)
{
	const struct stop *stop = session->run.current;
	if (reference)
		return tcgd_error_new(
			"there are no reference values for that: they are kept for the stop's own tensor, "
			"from a reference recorded with --full");
	if (!*pattern)
		return tcgd_error_new("this stop has no tensor of its own");
	run_refresh(&session->run);
	json_auto_t *problem = coverage_unmatched(&session->run, pattern);
	AUTO_LINE kept = { 0 };
	struct evidence evidence;
	json_auto_t *listed = json_object();
	for (size_t i = 0; i < stop_evidence_count(stop) && kept.length < 200; i++) {
		if (!stop_evidence(stop, i, &evidence) || strcmp(evidence.kind, "reference") == 0 ||
		    json_object_get(listed, evidence.name))
			continue;
		json_object_set_new(listed, evidence.name, json_null());
		line_add(&kept, "%s%s", kept.length ? ", " : "", evidence.name);
	}
	if (problem)
		return tcgd_error_new("%s (this stop has %s)", json_string_value(problem), line_text(&kept));
	return tcgd_error_new("the values of %s were not kept; `break %s` stops there (this stop has %s)", pattern,
			      pattern, line_text(&kept));
}

struct tcgd_error *select_tensor(struct session *session, const struct call *call, const char *word, bool reference,
				 struct selection *selection)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_slice slice;
	struct evidence evidence;
	const struct stop *stop = session->run.current;
	selection->stop = NULL;
	struct lookup lookup = { .pattern = pattern };
	struct tcgd_error *error = stored_parse(session, call, &lookup);
	error = error ?: (lookup.path ? parse_stored_name : parse_pattern)(word, pattern, &slice);
	if (error || session->dry)
		return error;
	if (lookup.path)
		return reference ? tcgd_error_new("--reference is for a stop")
				 : lookup_select(&lookup, &slice, false, selection);
	if (!stop)
		return no_stop(session, call);
	if (*pattern && !reference && !stop_find_evidence(stop, pattern, false, &evidence) &&
	    !session_cannot_ask(session) && !session->for_program) {
		json_auto_t *answer = NULL;
		error = session_ask(session, call,
				    json_pack("{ss so}", "ask", "tensor", "text", tcgd_json_text(pattern)), &answer);
		if (!answer)
			return error;
	}
	if (!stop_find_evidence(stop, pattern, reference, &evidence))
		return explain_absence(session, pattern, reference);
	if (!(error = selection_make(stop, &evidence, &slice, selection)))
		note_if_past(session, call);
	return error;
}

struct tcgd_error *do_print(struct session *session, const struct call *call)
{
	AUTO_SELECTION selection = { 0 };
	struct tcgd_error *error =
		select_tensor(session, call, call_word(call, 0), call_option(call, "--reference"), &selection);
	if (error || !selection.stop)
		return error;
	bool as_json = call_option(call, "--json");
	json_auto_t *json =
		as_json ? values_nested(&selection) : values_listing(&selection, call_option(call, "--all"));
	return show(session, call, json, report_values);
}

struct tcgd_error *do_save(struct session *session, const struct call *call)
{
	char path[PATH_MAX];
	const char *file = call->words[call->count - 1];
	bool force = call_option(call, "--force");
	AUTO_SELECTION selection = { 0 };
	struct tcgd_view view;
	struct tcgd_error *error;
	if ((error = parse_path(file, path)) || (error = tensor_file_check(path, force)) ||
	    (error = select_tensor(session, call, call->count > 1 ? call->words[0] : "",
				   call_option(call, "--reference"), &selection)) ||
	    !selection.stop || (error = selection_sliced(&selection, &view)))
		return error;
	int dtype;
	if ((error = tensor_file_write(path, force, selection.evidence.name, &view, &dtype)))
		return error;
	json_auto_t *described = selection_describe(&selection);
	AUTO_LINE name = { 0 };
	add_tensor_name(&name, described);
	say(&session->out, "Saved %s to %s%s%s", line_text(&name), file,
	    dtype == view.dtype ? "" : ", widened exactly to ", dtype == view.dtype ? "" : tcgd_dtype_name(dtype));
	report_if_later(&session->out, selection.evidence.json);
	return NULL;
}

static struct tcgd_error *add_stats_of(json_t *rows, const struct selection *selection)
{
	json_t *row = NULL;
	struct tcgd_error *error = values_stats(selection, &row);
	if (tcgd_json_get_bool(row, "later"))
		json_object_set_new(row, "step", json_null());
	json_array_append_new(rows, row);
	return error;
}

/** The stop's own tensors, unless the probe has been seen since. */
static struct tcgd_error *add_evidence(struct session *session, const char *pattern, json_t *rows, json_t *names)
{
	const struct stop *stop = session->run.current;
	struct tcgd_error *error = NULL;
	for (size_t i = 0; !error && i < stop_evidence_count(stop); i++) {
		struct evidence evidence;
		struct selection selection;
		if (!stop_evidence(stop, i, &evidence) || strcmp(evidence.kind, "rng") == 0 ||
		    (!*pattern && strcmp(evidence.kind, "operand") == 0) ||
		    !snapshot_matches(&stop->target->snapshot, pattern, evidence.name))
			continue;
		const struct probe_state *probe = snapshot_find_probe(&stop->target->snapshot, evidence.name);
		if (*pattern && probe && probe->last.step > tcgd_json_get_int(stop->json, "step"))
			continue;
		/* At a stop on one of a module's inputs, that tensor is kept both as the value and as an input. */
		if (strcmp(evidence.kind, "input") == 0 && json_object_get(names, evidence.name))
			continue;
		json_object_set_new(names, evidence.name, json_null());
		if (!(error = selection_make(stop, &evidence, &(struct tcgd_slice){ 0 }, &selection)))
			error = add_stats_of(rows, &selection);
	}
	return error;
}

static struct tcgd_error *collect_stats(struct session *session, const struct call *call, const char *pattern,
					json_t *rows)
{
	run_refresh(&session->run);
	const struct target *target = run_focus(&session->run);
	if (!target)
		return nothing_to_do(session, call, "no process has been probed");
	json_auto_t *names = json_object();
	struct tcgd_error *error = add_evidence(session, pattern, rows, names);
	for (size_t i = 0; (*pattern || !session->run.current) && i < target->snapshot.probe_count; i++) {
		const struct probe_state *probe = &target->snapshot.probes[i];
		if (probe->last.sequence && snapshot_matches(&target->snapshot, pattern, probe->name) &&
		    !json_object_get(names, probe->name))
			json_array_append_new(rows, sample_json(&probe->last, probe->name));
	}
	if (error || json_array_size(rows))
		return error;
	json_auto_t *problem = coverage_unmatched(&session->run, pattern);
	return tcgd_error_new("%s", problem ? json_string_value(problem) : "nothing that matches has been scanned yet");
}

static void show_stats(const struct session *session, json_t *rows, bool is_stored)
{
	bool sparse = false;
	FOR_EACH_ITEM(i, row, rows) {
		sparse |= !json_object_get(row, "l2");
		if (tcgd_json_get_bool(row, "later"))
			json_object_set_new(row, "kind",
					    tcgd_json_format("%s, later", tcgd_json_get_text(row, "kind")));
		if (is_stored && tcgd_json_get_int(row, "call") > 0)
			json_object_set_new(row, "kind",
					    tcgd_json_format("call %jd", (intmax_t)tcgd_json_get_int(row, "call")));
		uint64_t inf =
			(uint64_t)tcgd_json_get_int(row, "pos_inf") + (uint64_t)tcgd_json_get_int(row, "neg_inf");
		if (json_object_get(row, "nan"))
			json_object_set_new(row, "inf", json_integer((json_int_t)inf));
	}
	report_rows(&session->out, rows, "<probe,<kind,step,<tensor,nan,inf,zeros,min,max,mean,std,l2");
	if (sparse && !is_stored && session->run.state != RUN_STORED)
		say_in(&session->out, STYLE_FAINT,
		       "Only what the rules need is computed; `%sset statistics 1` adds the rest.",
		       session->out.prefix);
}

struct tcgd_error *do_stats(struct session *session, const struct call *call)
{
	char pattern[TCGD_PATTERN_SIZE];
	struct tcgd_slice slice;
	AUTO_SELECTION selection = { 0 };
	json_auto_t *json = json_pack("{s[]}", "stats");
	json_t *rows = json_object_get(json, "stats");
	struct lookup lookup = { .pattern = pattern };
	struct tcgd_error *error = stored_parse(session, call, &lookup);
	/* With no place given, an opened recording has each probe's last statistics at hand. */
	bool is_stored = lookup.path && (session->run.state != RUN_STORED || stored_is_placed(call));
	error = error ?: (is_stored ? parse_stored_name : parse_pattern)(call_word(call, 0), pattern, &slice);
	if (error || session->dry)
		return error;
	if (!slice.count && is_stored)
		error = lookup_stats(&lookup, rows);
	else if (!slice.count)
		error = collect_stats(session, call, pattern, rows);
	else if (!(error = select_tensor(session, call, call_word(call, 0), false, &selection)) && selection.stop)
		error = add_stats_of(rows, &selection);
	if (session->request == REQUEST_RESUME && session->gdb_holds)
		return error;
	if (!error && call_option(call, "--json"))
		say_json(&session->out, json);
	else if (!error)
		show_stats(session, rows, is_stored);
	return error;
}

struct tcgd_error *do_where(struct session *session, const struct call *call)
{
	const json_t *stop = session->run.current ? session->run.current->json : NULL;
	if (session->run.state == RUN_NOT_STARTED)
		return no_stop(session, call);
	json_auto_t *json = json_pack("{sO? sO?}", "stack", json_object_get(stop, "stack"), "modules",
				      json_object_get(stop, "modules"));
	if (!session_is_at_stop(session))
		json_object_set_new(json, "last_probe", session_last_probe(session));
	if (!session_is_at_stop(session) && session->run.state == RUN_ACTIVE)
		json_object_set_new(json, "processes", stacks_of_job(&session->run, session->attached ?: getpid()));
	if (call_option(call, "--json"))
		return show(session, call, json, report_where);
	if (!session_is_at_stop(session))
		report_last_probe(&session->out, json_object_get(json, "last_probe"));
	if (!report_processes(&session->out, json_object_get(json, "processes")) && stop) {
		note_if_past(session, call);
		report_where(&session->out, json);
	}
	return NULL;
}

struct tcgd_error *do_info_stop(struct session *session, const struct call *call)
{
	const struct stop *stop = session->run.current;
	if (!stop)
		return no_stop(session, call);
	note_if_past(session, call);
	json_auto_t *json = verdict_public_stop(stop);
	if (call_option(call, "--json"))
		say_json(&session->out, json);
	else
		report_stop(&session->out, stop->json, session->run.target_count > 1);
	return NULL;
}
