/* The spans themselves, with chosen arguments and the nodes of an execution trace. */
#include "repl/analysis/trace/analyses.h"
#include "repl/formats/trace/execution_trace.h"

#define FUNCTION_ID "Record function id"

static bool has_node(const struct trace_event *event)
{
	return event->category == CATEGORY_OPERATOR || event->category == CATEGORY_ANNOTATION;
}

/** In older traces a span's external id is also its record function's. */
static const json_t *node_of(const struct trace *trace, const struct trace_event *event, const json_t *nodes)
{
	return has_node(event)
		       ? execution_trace_node(nodes, trace_arg_integer(trace, event, FUNCTION_ID, event->external))
		       : NULL;
}

/** Every run counts its ids from the same start, so only the names show whether two files belong together. */
static void check_nodes(struct study *study, const struct trace *trace, const json_t *nodes)
{
	size_t matched = 0, agreeing = 0;
	FOR_EACH_EVENT(event, trace) {
		const json_t *node = node_of(trace, event, nodes);
		matched += node != NULL;
		agreeing += tcgd_json_is(node, "node_name", event_name(trace, event));
	}
	if (2 * agreeing <= matched)
		study_fail(
			study,
			tcgd_error_new("%s and %s are not of one run: %zu spans have a node's id, and %zu its name too",
				       trace->path, study->question->execution_trace, matched, agreeing));
}

static json_t *args_json(const struct study *study, const struct trace *trace, const struct trace_event *event)
{
	json_t *args = json_object();
	for (uint32_t i = event->first_arg; i < event->first_arg + event->arg_count; i++) {
		const char *key = trace->keys.items[trace->args[i].key].text;
		json_auto_t *clean = trace_args_include(study->question->args, key) ? tcgd_json_text(key) : NULL;
		if (clean)
			json_object_set_new(args, json_string_value(clean), trace_arg_json(trace, &trace->args[i]));
	}
	return args;
}

json_t *events_specimen(struct study *study)
{
	json_t *args = json_object();
	FOR_EACH_TRACE(trace, &study->set) {
		size_t count = 0;
		FOR_EACH_EVENT(event, trace)
			if (study->question->args && event->selected && count++ < study->question->limit)
				row_extend(study, args, "o", args_json(study, trace, event));
	}
	return json_pack("{s[{s[{so}]}]}", "ranks", "events", "args", args);
}

static json_t *event_json(const struct trace *trace, const struct trace_event *event)
{
	const struct trace_event *partner = event_partner(trace, event);
	return json_pack("{sI so so ss so so so so so so so so so}", "index", (json_int_t)event->index, "name",
			 name_json(trace, event), "category", tcgd_json_text(trace_text(trace, event->cat)), "side",
			 event->on_device ? "device" : "host", "pid", id_json(trace, event->pid), "tid",
			 id_json(trace, event->tid), "stream", tcgd_json_optional(event->stream), "step",
			 tcgd_json_optional(event->step), "start_us", micros(event->start), "duration_us",
			 micros(event->duration), "correlation", tcgd_json_optional(event->correlation), "external_id",
			 tcgd_json_optional(event->external), "partner",
			 partner ? json_integer(partner->index) : json_null());
}

static void check_args(struct study *study, const struct trace *trace)
{
	for (uint32_t i = 0; i < trace->keys.count; i++)
		if (trace_args_include(study->question->args, trace->keys.items[i].text))
			return;
	study_warn(study, "no span of %s has an argument that --args names", trace->path);
}

void analyse_events(struct study *study, const struct trace *trace, json_t *rank)
{
	const struct question *question = study->question;
	json_auto_t *nodes = NULL;
	size_t count = 0;
	bool is_cut = false;
	if (question->execution_trace)
		study_fail(study, execution_trace_read(question->execution_trace, &nodes, &is_cut));
	if (is_cut)
		study_warn(study, "%s is cut off (truncated), so later spans have no node", question->execution_trace);
	if (nodes)
		check_nodes(study, trace, nodes);
	if (question->args)
		check_args(study, trace);
	json_t *table = table_add(study, rank, "events");
	FOR_EACH_EVENT(event, trace) {
		if (!event->selected || count++ >= question->limit || study->error)
			continue;
		json_t *row = row_add(study, table, "o", event_json(trace, event));
		const json_t *node = nodes ? node_of(trace, event, nodes) : NULL;
		if (node)
			row_extend(study, row, "o", json_deep_copy(node));
		if (question->args)
			row_extend(study, row, "{so}", "args", args_json(study, trace, event));
	}
	row_extend(study, rank, "{sI}", "count", (json_int_t)count);
}
