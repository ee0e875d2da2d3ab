/* `why`: the operation behind a stop, or the run that will name it. */
#include <string.h>

#include "repl/commands/handlers.h"
#include "repl/report/format.h"
#include "repl/report/memory/memory.h"
#include "repl/report/report.h"
#include "repl/target/system.h"

#define OPS_BUNDLE "tcgd-ops.tcgd"
#define NOISE_BUNDLE "tcgd-ops-noise.tcgd"

static const char *role_of(const json_t *stop)
{
	return tcgd_json_get_text(json_object_get(stop, "blame"), "role");
}

static bool is_update(const json_t *stop)
{
	return strcmp(role_of(stop), "param") == 0 || strcmp(role_of(stop), "state") == 0;
}

/** The script gave the tensor to a module, and may have had it from a file or a DataLoader's worker. */
static bool may_be_data(const json_t *stop)
{
	return strcmp(role_of(stop), "in") == 0 && tcgd_json_is(stop, "culprit", TCGD_SCRIPT) &&
	       !tcgd_json_is(stop, "reason", "divergence");
}

static bool follows_a_call(const struct snapshot *snapshot, const json_t *stop)
{
	const struct probe_state *own = snapshot_find_probe(snapshot, tcgd_json_get_text(stop, "probe"));
	for (size_t i = 0; own && i < snapshot->probe_count; i++) {
		const struct probe_state *probe = &snapshot->probes[i];
		if (probe->last.sequence && probe->last.sequence < own->last.sequence &&
		    tcgd_pattern_names_role(probe->name, TCGD_ROLE_OUT))
			return true;
	}
	return tcgd_json_get_int(stop, "step") || tcgd_json_get_int(stop, "call");
}

/** Why no run would name an operation of the script for such a bad value; or NULL if one may. */
static const char *explain_data(struct session *session, const struct stop *stop)
{
	if (!may_be_data(stop->json) || !tcgd_json_is(stop->json, "reason", "nonfinite") ||
	    json_object_get(stop->json, "graph") || json_object_get(stop->json, "origin"))
		return NULL;
	run_refresh(&session->run);
	const struct snapshot *snapshot = &stop->target->snapshot;
	if (!follows_a_call(snapshot, stop->json))
		return "It was made before the first call of a module, where operations cannot be probed: look at the "
		       "data, and at the code that prepares it.";
	if (snapshot_has_match(snapshot, TCGD_SCRIPT ":op"))
		return "None of the script's operations in this step or the last was seen to make it: look at "
		       "the data, and at the code that prepares it.";
	return NULL;
}

static void add_command(struct line *line, const char *command)
{
	add_shell_word(line, "-ex");
	add_shell_word(line, command);
}

/** The root's path is empty, and an unknown one is null: both stand for everything. */
static void add_ops(struct line *line, const json_t *path)
{
	AUTO_LINE command = { 0 };
	line_add(&command, "probe --ops");
	word_add(&command, json_string_length(path) ? json_string_value(path) : "*");
	add_command(line, line_text(&command));
}

static void begin_run(const struct session *session, const json_t *stop, struct line *line)
{
	json_auto_t *script = json_string(TCGD_SCRIPT);
	line_add(line, "tcgd run%s", session->deterministic ? " --deterministic" : "");
	if (session->seed >= 0)
		line_add(line, " --seed %jd", (intmax_t)session->seed);
	if (session->config.step_serial)
		line_add(line, " -ex 'set step %jd'", (intmax_t)session->config.step);
	const json_t *first = is_update(stop) ? script : json_object_get(stop, "culprit");
	bool has_script = !json_string_length(first) || json_equal(first, script);
	add_ops(line, first);
	FOR_EACH_ITEM(i, other, json_object_get(stop, "other_candidates")) {
		add_ops(line, other);
		has_script |= json_equal(other, script);
	}
	/* The script may have a term with this parameter in its loss, or write to the gradient. */
	if (!has_script && strcmp(role_of(stop), "grad") == 0)
		add_ops(line, script);
}

/** The command line of the stop's process while that lives. No file has it, since it may hold secrets. */
static json_t *live_command(const struct stop *stop)
{
	TCGD_AUTO_FREE char *text = NULL;
	size_t size = 0;
	json_t *words = json_array();
	if (stop && target_is_alive(stop->target) && system_command_line(stop->target->holder, &text, &size))
		for (const char *word = text; word < text + size; word += strlen(word) + 1)
			json_array_append_new(words, json_string_nocheck(word));
	return words;
}

static json_t *end_run(const struct session *session, struct line *line)
{
	bool launched = session->program && session->config.lasting && session->run.state != RUN_STORED;
	json_auto_t *words = launched ? json_incref(session->program) : live_command(session->run.current);
	line_add(line, json_array_size(words) ? " --" : " -- PROGRAM");
	FOR_EACH_ITEM(i, word, words)
		add_shell_word(line, json_string_value(word));
	return tcgd_json_text(line_text(line));
}

static json_t *recording_run(const struct session *session, const json_t *stop, const char *bundle)
{
	const struct tcgd_reference_request *reference = &session->config.reference;
	AUTO_LINE line = { 0 };
	begin_run(session, stop, &line);
	line_add(&line, " -ex 'record %s%s'", bundle,
		 reference->path[0] && (reference->rtol >= 0 || reference->atol >= 0) ? " --full" : "");
	return end_run(session, &line);
}

static void add_reference(const struct session *session, bool anew, struct line *line)
{
	const struct tcgd_reference_request *reference = &session->config.reference;
	const char *const names[] = { "--rel-l2", "--rtol", "--atol" };
	const double values[] = { reference->rel_l2, reference->rtol, reference->atol };
	AUTO_LINE command = { 0 };
	line_add(&command, "reference");
	word_add(&command, anew ? OPS_BUNDLE : short_path(reference->path));
	for (size_t i = 0; reference->path[0] && i < TCGD_LENGTH(names); i++)
		if (values[i] >= 0)
			line_add(&command, " %s %.15g", names[i], values[i]);
	if (reference->path[0] && (reference->flags & TCGD_REFERENCE_ROUNDING))
		line_add(&command, " --rounding");
	if (reference->path[0] && reference->from_step >= 0)
		line_add(&command, " --from-step %jd", (intmax_t)reference->from_step);
	if (reference->noise[0]) {
		line_add(&command, " --noise");
		word_add(&command, anew ? NOISE_BUNDLE : short_path(reference->noise));
	}
	add_command(line, line_text(&command));
}

/** The rule that stopped, and those that choose what is probed. */
static void add_rules(struct session *session, const json_t *stop, struct line *line)
{
	json_auto_t *rules = rules_in_force(session);
	FOR_EACH_ITEM(i, rule, rules) {
		const char *text = tcgd_json_get_text(rule, "rule");
		if (tcgd_json_get_bool(rule, "enabled") &&
		    (strncmp(text, "ignore ", 7) == 0 || strncmp(text, "probe ", 6) == 0))
			add_command(line, text);
	}
	if (*tcgd_json_get_text(stop, "rule_text"))
		add_command(line, tcgd_json_get_text(stop, "rule_text"));
}

/** Values are not traced through a replay, so there the operations' own probes have to stop. */
static void add_stop_at_operation(const json_t *stop, struct line *line)
{
	const char *culprit = tcgd_json_get_text(stop, "culprit");
	AUTO_LINE pattern = { 0 };
	AUTO_LINE command = { 0 };
	line_add(&pattern, "%s:%s", *culprit && !is_update(stop) ? culprit : "*",
		 strncmp(role_of(stop), "grad", 4) == 0 ? "grad_op" : "op");
	line_add(&command, "break nonfinite");
	word_add(&command, line_text(&pattern));
	add_command(line, line_text(&command));
}

static json_t *second_run(struct session *session, const json_t *stop)
{
	json_t *commands = json_array();
	bool diverged = tcgd_json_is(stop, "reason", "divergence"), in_graph = json_object_get(stop, "graph");
	if (json_object_get(stop, "hazard") || json_object_get(stop, "recomputation") ||
	    (in_graph && !diverged && !tcgd_json_is(stop, "reason", "nonfinite")))
		return commands;
	if (diverged)
		json_array_append_new(commands, recording_run(session, stop, OPS_BUNDLE));
	if (diverged && session->config.reference.noise[0])
		json_array_append_new(commands, recording_run(session, stop, NOISE_BUNDLE));
	AUTO_LINE line = { 0 };
	begin_run(session, stop, &line);
	if (diverged || session->config.reference.path[0])
		add_reference(session, diverged, &line);
	add_rules(session, stop, &line);
	if (in_graph && !diverged)
		add_stop_at_operation(stop, &line);
	json_array_append_new(commands, end_run(session, &line));
	return commands;
}

/** What keeps a second run from explaining this kind of stop, or NULL. */
static const char *obstacle_of(const json_t *stop)
{
	if (is_exception(stop))
		return "The operation has raised an exception: `info stop` has its tensors, and `where` its line.";
	if (json_object_get(stop, "hazard"))
		return "No operation is to blame for a hazard to a graph: `where` shows its stacks.";
	if (json_object_get(stop, "recomputation"))
		return "No operation is to blame: the two runs recompute differently.";
	if (json_object_get(stop, "against"))
		return "The two runs were compared only at the boundaries of modules: `diff` shows how they differ.";
	if (tcgd_json_is(stop, "reason", "divergence"))
		return "The reference has no digests of the operations inside the culprit, so running that again would "
		       "show nothing.";
	if (json_object_get(stop, "drift"))
		return "Only parameters are compared between ranks. `trend` of this one's gradient and state, on each "
		       "rank, may show what differed first.";
	if (is_update(stop) && (!tcgd_json_is(stop, "reason", "nonfinite") || json_object_get(stop, "brought_by")))
		return "The update has overwritten its inputs, so it cannot be run again.";
	return NULL;
}

static const char *why_not_to_ask(const struct session *session, const struct stop *stop)
{
	if (session->run.state != RUN_ACTIVE || !session_is_at_stop(session))
		return "The program is no longer at this stop, so the culprit cannot be run again.";
	return stop->target->looking ? "Only the debugger that controls the program can run the culprit again." : NULL;
}

static json_t *explain(const json_t *stop, const json_t *answer)
{
	const char *subject = tcgd_json_get_text(answer, "subject");
	const char *end =
		json_object_get(answer, "origin") ? ":" : ". No operation there made it: it was handed on as it came.";
	subject = *subject                               ? subject
		  : *tcgd_json_get_text(stop, "culprit") ? tcgd_json_get_text(stop, "culprit")
							 : "the root module";
	if (tcgd_json_is(answer, "outcome", "confirmed"))
		return tcgd_json_format("Ran %s again, and the same tensor came back, bit for bit%s", subject, end);
	if (tcgd_json_is(answer, "outcome", "similar") && is_update(stop))
		return tcgd_json_format(
			"The update has overwritten its inputs. One more, on copies with 0 for their bad "
			"elements, fails alike%s",
			end);
	if (tcgd_json_is(answer, "outcome", "similar"))
		return tcgd_json_format(
			"Ran %s again, and as many bad values came back, from the same element on, but the "
			"fingerprint does not confirm it%s",
			subject, end);
	if (json_object_get(answer, "obstacle"))
		return tcgd_json_format("Cannot run %s again: %s.", subject, tcgd_json_get_text(answer, "obstacle"));
	return tcgd_json_format("Ran %s again, and the fault did not come back: it depends on state that has changed "
				"since, or on chance.",
				subject);
}

/** The origin is the stop's from now on. A module may have given the script the value by an attribute or a global. */
static void adopt_answer(json_t *stop)
{
	json_t *answer = json_object_get(stop, "why"), *origin = json_object_get(answer, "origin");
	json_t *op = json_object_get(origin, "op"), *module = json_object_get(answer, "module");
	if (json_object_get(stop, "op") || json_object_get(stop, "origin"))
		return;
	json_object_set(stop, "origin", origin);
	/* At a late stop, the graph that would lead from a gradient to the loss is gone. */
	bool is_open = tcgd_json_is(answer, "module", TCGD_SCRIPT)
			       ? strcmp(role_of(stop), "grad_out") == 0 && json_object_get(stop, "late")
			       : tcgd_json_is(stop, "culprit", TCGD_SCRIPT);
	if (module && is_open && tcgd_json_is(stop, "reason", "nonfinite") &&
	    !tcgd_json_get_bool(origin, "inherited") && !tcgd_json_get_bool(op, "backward")) {
		json_object_set(stop, "culprit", module);
		json_object_set(json_object_get(stop, "blame"), "site", module);
		json_object_set(stop, "source", json_object_get(answer, "source"));
	}
}

static struct tcgd_error *ask(struct session *session, const char *line, struct stop *stop, bool *pending)
{
	json_t *answer = NULL;
	struct tcgd_error *error = session_ask_waiting(session, stop, line, json_pack("{ss}", "ask", "why"), &answer);
	*pending = !answer;
	json_object_set_new(stop->json, "why", answer);
	adopt_answer(stop->json);
	return error;
}

struct tcgd_error *why_ask(struct session *session, const struct call *call, bool *pending)
{
	struct stop *stop = session->run.current;
	return json_object_get(stop->json, "why") || obstacle_of(stop->json) || why_not_to_ask(session, stop)
		       ? NULL
		       : ask(session, call->line, stop, pending);
}

void why_ask_unbidden(struct session *session, struct stop *stop)
{
	json_t *json = stop->json;
	const char *next = tcgd_json_get_text(json_array_get(session->queue, 0), "text");
	bool pending = false;
	if (session->front != FRONT_SCRIPT || session->attached || stop->target->held != stop ||
	    !target_is_waiting(stop->target) || !tcgd_json_is(json, "reason", "nonfinite") || obstacle_of(json) ||
	    json_object_get(json, "origin") || strstr(role_of(json), "op") ||
	    (strncmp(next, "why", 3) == 0 && stop_is_present(stop)))
		return;
	tcgd_error_free(ask(session, "why", stop, &pending));
	json_t *answer = json_object_get(json, "why");
	/* Where the script's operation is known already, the answer only serves `repro`. */
	if (json_object_get(json, "op"))
		return;
	/* Of data or a weight that came in bad, the stop itself says all that there is to say. */
	if (answer &&
	    (json_object_get(answer, "origin") || !(may_be_data(json) || json_object_get(json, "brought_by"))))
		json_object_set_new(json, "rerun", explain(json, answer));
}

/** Whether a run with `probe --ops` names an operation for such a stop. */
static bool has_second_run(const json_t *stop)
{
	if (json_object_get(stop, "drift") || json_object_get(stop, "against") || is_exception(stop))
		return false;
	return tcgd_json_is(stop, "reason", "divergence") ||
	       !(json_object_get(stop, "brought_by") || json_object_get(stop, "overflow") ||
		 tcgd_json_get_bool(json_object_get(stop, "blame"), "compiled") ||
		 strcmp(role_of(stop), "buffer") == 0 || strcmp(role_of(stop), "attr") == 0 ||
		 (tcgd_json_is(stop, "culprit", TCGD_SCRIPT) && strcmp(role_of(stop), "out") == 0));
}

struct tcgd_error *do_why(struct session *session, const struct call *call)
{
	struct stop *stop = session->run.current;
	if (!stop)
		return no_stop(session, call);
	if (is_about_memory(stop->json))
		return tcgd_error_new("this stop is about memory, not a value: `pools` and `leaks` explain it");
	bool pending = false;
	struct tcgd_error *error = json_object_get(stop->json, "origin") || json_object_get(stop->json, "op")
					   ? NULL
					   : why_ask(session, call, &pending);
	if (error || pending)
		return error;

	json_t *origin = json_object_get(stop->json, "origin"), *op = json_object_get(stop->json, "op");
	json_t *answer = json_object_get(stop->json, "why");
	const char *from_data = explain_data(session, stop);
	json_auto_t *why = NULL;
	if (op || (origin && !json_equal(origin, json_object_get(answer, "origin"))))
		why = json_pack("{ss ss sO* sO*}", "outcome", "probed", "explanation",
				"From the probes on its operations:", "origin", origin, "op", op);
	else if (answer && !from_data)
		why = json_pack(
			"{ss so sO*}", "outcome",
			json_object_get(answer, "obstacle") ? "impossible" : tcgd_json_get_text(answer, "outcome"),
			"explanation", explain(stop->json, answer), "origin", json_object_get(answer, "origin"));
	else
		why = json_pack("{ss ss}", "outcome", "impossible", "explanation",
				from_data ?: obstacle_of(stop->json) ?: why_not_to_ask(session, stop) ?: "The program gave no answer.");
	bool settled = json_object_get(why, "origin") || op || from_data || !has_second_run(stop->json) ||
		       tcgd_json_is(answer, "outcome", "confirmed");
	json_object_set_new(why, "commands", settled ? json_array() : second_run(session, stop->json));
	if (may_be_data(stop->json) && !call_option(call, "--json"))
		json_object_set_new(why, "may_be_data", json_true());
	return show(session, call, why, report_why);
}
