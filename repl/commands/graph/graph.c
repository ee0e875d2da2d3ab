/* Looking at CUDA graphs. */
#include "repl/commands/graph/graph.h"

#include <errno.h>
#include <string.h>

#include "repl/analysis/graph/graphs.h"
#include "repl/formats/inputs.h"
#include "repl/report/graph/graph.h"

#define AUTO_GRAPH TCGD_CLEANUP(graph_clear) struct graph

/** [RANK:]N, with what graph_open() takes for a part that is left out. */
struct graph_name {
	int64_t rank, number;
};

static struct tcgd_error *parse_name(const char *text, struct graph_name *name)
{
	const char *colon = strchr(text, ':');
	TCGD_AUTO_FREE char *rank = colon ? strndup(text, (size_t)(colon - text)) : NULL;
	*name = (struct graph_name){ -1, 0 };
	struct tcgd_error *error = rank ? parse_integer(rank, "the rank", 0, INT32_MAX, &name->rank) : NULL;
	if (error || !*text)
		return error;
	return parse_integer(colon ? colon + 1 : text, "a graph's number", 1, UINT32_MAX, &name->number);
}

static bool has_graphs(struct run *run)
{
	run_refresh(run);
	for (size_t i = 0; i < run->target_count; i++)
		if (run->targets[i]->snapshot.graph_count)
			return true;
	return false;
}

struct tcgd_error *do_graph_list(struct session *session, const struct call *call)
{
	run_refresh(&session->run);
	json_auto_t *json = json_pack("{so}", "graphs", graphs_list(&session->run));
	return show(session, call, json, report_graphs);
}

static struct tcgd_error *write_dot(const struct session *session, const struct call *call, const json_t *first,
				    const json_t *second, const json_t *diff)
{
	const char *name = call_option(call, "--dot");
	char path[PATH_MAX];
	if (!first || (diff && !second))
		return tcgd_error_memory();
	if (strcmp(name, "-") == 0) {
		dot_graphs(&session->out, first, second, diff);
		return NULL;
	}
	struct tcgd_error *error = parse_path(name, path) ?: inputs_check(path);
	if (error)
		return error;
	struct output output = { .file = fopen(path, call_option(call, "--force") ? "we" : "wxe") };
	if (!output.file)
		return errno == EEXIST ? tcgd_error_new("%s exists; --force replaces it", name)
				       : tcgd_error_os("cannot write %s", name);
	dot_graphs(&output, first, second, diff);
	bool failed = ferror(output.file);
	if (fclose(output.file) || failed)
		return tcgd_error_os("cannot write %s", name);
	if (!call_option(call, "--json"))
		say(&session->out, "Wrote %s", name);
	return NULL;
}

/** A picture in a file leaves the output to JSON, if that is asked for too. */
static bool prints_json(const struct call *call)
{
	const char *dot = call_option(call, "--dot");
	return call_option(call, "--json") && !(dot && strcmp(dot, "-") == 0);
}

struct tcgd_error *do_graph_show(struct session *session, const struct call *call)
{
	struct graph_name name;
	AUTO_GRAPH graph = { 0 };
	struct tcgd_error *error = parse_name(call_word(call, 0), &name);
	if (error || session->dry)
		return error;
	if (!has_graphs(&session->run))
		return nothing_to_do(session, call, "there are no graphs");
	if ((error = graph_open(&session->run, name.rank, name.number, &graph)))
		return error;
	json_auto_t *details = graph_details(&graph);
	if (call_option(call, "--dot"))
		error = write_dot(session, call, details, NULL, NULL);
	else if (!prints_json(call))
		report_graph(&session->out, details, call_option(call, "--all"));
	if (!error && prints_json(call))
		say_json(&session->out, details);
	return error;
}

static struct tcgd_error *show_diff(struct session *session, const struct call *call, const struct graph *was,
				    const struct graph *now)
{
	json_auto_t *diff = graph_diff(was, now);
	struct tcgd_error *error = NULL;
	if (!diff)
		return tcgd_error_memory();
	session->mismatched |= !tcgd_json_get_bool(diff, "same");
	if (call_option(call, "--dot")) {
		json_auto_t *first = graph_details(was), *second = graph_details(now);
		error = write_dot(session, call, first, second, diff);
	} else if (!prints_json(call)) {
		report_graph_diff(&session->out, diff, call_option(call, "--all"));
	}
	if (!error && prints_json(call))
		say_json(&session->out, diff);
	return error;
}

static void drop_session(struct session **session)
{
	session_destroy(*session);
}

struct tcgd_error *do_graph_diff(struct session *session, const struct call *call)
{
	const char *file = call_option(call, "--with");
	char path[PATH_MAX];
	struct graph_name first, second;
	if (!file && call->count < 2)
		return tcgd_error_new("give two graphs, or --with and a file that has the second");
	struct tcgd_error *error;
	if ((error = parse_name(call_word(call, 0), &first)) ||
	    (error = parse_name(call_word(call, call->count > 1), &second)) ||
	    (file && (error = parse_path(file, path))) || session->dry)
		return error;
	if (!has_graphs(&session->run))
		return nothing_to_do(session, call, "there are no graphs");

	TCGD_CLEANUP(drop_session) struct session *other = file ? session_create(FRONT_SHELL, stdout) : NULL;
	AUTO_GRAPH was = { 0 };
	AUTO_GRAPH now = { 0 };
	if (file && (error = session_open(other, path)))
		return error;
	if ((error = graph_open(&session->run, first.rank, first.number, &was)))
		return error;
	if ((error = graph_open(other ? &other->run : &session->run, second.rank, second.number, &now)))
		return file ? tcgd_error_wrap(error, "%s", file) : error;
	return show_diff(session, call, &was, &now);
}
