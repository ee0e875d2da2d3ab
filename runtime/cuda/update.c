#include "runtime/cuda/update.h"

#include <string.h>

#include "runtime/cuda/changes.h"
#include "runtime/cuda/describe.h"
#include "runtime/cuda/structure.h"
#include "runtime/cuda/wording.h"

#define MAX_LISTED_CHANGES 100

enum {
	REASON_TOPOLOGY = 2,
	REASON_UNKNOWN = 9
};

/* By CUgraphExecUpdateResult. `unseen` is for a difference that no description shows. */
// clang-format off
static const struct reason {
	const char *name, *meaning, *unseen;
} reasons[] = {
	{ "CU_GRAPH_EXEC_UPDATE_SUCCESS", "the driver gives no reason", NULL },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR", "the driver gives no reason", NULL },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED", "the new graph has other nodes or other dependencies",
	  "The order in which a node's dependencies were added counts too." },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED", "a node has another type", NULL },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED", "a node runs another kernel", NULL },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED", "a node's parameters changed in a way that no update allows",
	  "Memory must stay of the same kind and in the same context, and a conditional node as it was." },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED", "a node is of a type or in a form that cannot be updated",
	  "A kernel node that the device may update is one such." },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE",
	  "a node's kernel changed in a way that no update allows",
	  "A kernel must stay in its context, and may not begin to launch kernels or graphs from the device." },
	{ "CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED", "a node's attributes changed in a way that no update allows",
	  NULL },
	[REASON_UNKNOWN] = { "an unknown CUgraphExecUpdateResult", "the driver's reason is newer than tcgd", NULL },
};
// clang-format on

/** What the explanation is made from. Any of it may be null. */
struct findings {
	json_t *was, *now;   /* expanded nodes */
	json_t *node, *from; /* the driver's error node and its predecessor, exported */
	json_t *changes;
	bool topology; /* the driver's reason is a changed topology */
};

static void findings_clear(struct findings *findings)
{
	json_decref(findings->was);
	json_decref(findings->now);
	json_decref(findings->node);
	json_decref(findings->from);
	json_decref(findings->changes);
}

static const struct reason *reason_of(int number)
{
	return &reasons[number >= 0 && number < REASON_UNKNOWN ? number : REASON_UNKNOWN];
}

const char *tcgd_update_reason_name(int reason)
{
	return reason_of(reason)->name;
}

struct tcgd_error *tcgd_update_attempt(struct tcgd_update *update)
{
	if (!update->executable)
		return tcgd_error_new("the executable graph is null: it has not been instantiated");
	if (!update->graph)
		return tcgd_error_new("the new graph is null: its capture has not ended, or has failed");
	struct tcgd_error *error = tcgd_graph_driver_load();
	if (error || !tcgd_graph_cu.GraphExecUpdate)
		return error ? error : tcgd_error_new("the CUDA driver has no cuGraphExecUpdate");
	update->result = tcgd_graph_cu.GraphExecUpdate(update->executable, update->graph, &update->refusal);
	error = tcgd_driver_check(update->result, "cuGraphExecUpdate");
	return error && update->result == CU_CAPTURE_UNSUPPORTED ? tcgd_error_wrap(error, "a capture has not ended")
								 : error;
}

/** The expanded node of `nodes`, which describe `graph`, that has this handle; or NULL. */
static const json_t *locate(void *graph, const json_t *nodes, void *handle)
{
	TCGD_AUTO_FREE void **handles = NULL;
	size_t count;
	struct tcgd_error *error = tcgd_graph_nodes(graph, &handles, &count);
	const json_t *found = NULL;
	for (size_t i = 0; !error && !found && i < count; i++) {
		const json_t *inside = json_object_get(json_array_get(nodes, i), "nodes");
		void *child;
		if (handles[i] == handle)
			found = json_array_get(nodes, i);
		else if (inside && TCGD_GRAPH_TRY(GraphChildGraphNodeGetGraph, handles[i], &child))
			found = locate(child, inside, handle);
	}
	tcgd_error_free(error);
	return found;
}

/** The driver does not tell which graphs are a conditional node's bodies, so a node in one gets a null id. */
static json_t *export_node(void *graph, const json_t *nodes, void *handle)
{
	const json_t *node = handle ? locate(graph, nodes, handle) : NULL;
	if (node || !handle)
		return node ? tcgd_node_export(node) : NULL;
	json_auto_t *structure = NULL, *alone = NULL;
	struct tcgd_error *error = tcgd_graph_describe_node(handle, &structure);
	tcgd_error_free(error ? error : tcgd_structure_expand(structure, NULL, &alone));
	json_t *exported = alone ? tcgd_node_export(json_array_get(alone, 0)) : NULL;
	json_object_set_new(exported, "id", json_null());
	json_object_del(exported, "after");
	return exported;
}

static void collect_findings(const struct tcgd_update *update, struct tcgd_known_graph was, const json_t *probes,
			     struct findings *findings)
{
	json_auto_t *structure = NULL;
	struct tcgd_error *error = tcgd_graph_describe(update->graph, &structure);
	tcgd_error_free(error ? error : tcgd_structure_expand(structure, probes, &findings->now));
	if (was.structure)
		tcgd_error_free(tcgd_structure_expand(was.structure, was.probes, &findings->was));
	if (findings->was && findings->now)
		tcgd_error_free(
			tcgd_graph_changes(findings->was, findings->now, TCGD_PAIR_IN_ORDER, &findings->changes));
	findings->node = export_node(update->graph, findings->now, update->refusal.node);
	findings->from = export_node(update->graph, findings->now, update->refusal.from_node);
}

static bool has_field(const json_t *change, const char *name)
{
	FOR_EACH_ITEM(i, field, json_object_get(change, "fields"))
		if (strcmp(json_string_value(field), name) == 0)
			return true;
	return false;
}

/** The node that a change is about, as it is now if it still is. */
static const json_t *subject_of(const json_t *change)
{
	return json_object_get(change, tcgd_json_is(change, "change", "removed") ? "was" : "now");
}

/** Whether the change is in the node with that id, or in the child graph there. */
static bool is_within(const json_t *change, const char *id)
{
	const char *own = tcgd_json_get_text(subject_of(change), "id");
	size_t length = strlen(id);
	return length && strncmp(own, id, length) == 0 && (!own[length] || own[length] == '.');
}

/** Whether no update allows it. Most changes, such as a kernel's grid, are allowed. */
static bool is_forbidden(const json_t *change, bool topology)
{
	if (topology)
		return !tcgd_json_is(change, "change", "changed") || has_field(change, "after") ||
		       has_field(change, "type");
	return has_field(change, "type") || has_field(change, "from") || has_field(change, "to") ||
	       has_field(change, "cooperative");
}

/** The change that best fits the driver's reason and node, or NULL. Of equals, the first in the program's own nodes. */
static json_t *offending_change(const struct findings *findings)
{
	json_t *best = NULL;
	int best_merit = 0;
	FOR_EACH_ITEM(i, change, findings->changes) {
		bool within = is_within(change, tcgd_json_get_text(findings->node, "id"));
		bool forbidden = is_forbidden(change, findings->topology);
		bool fits = findings->topology || !findings->node ? forbidden : within;
		int merit = 1 + 4 * within + 2 * forbidden + !tcgd_node_is_ours(subject_of(change));
		if (fits && merit > best_merit) {
			best = change;
			best_merit = merit;
		}
	}
	return best;
}

static size_t count_type(const json_t *nodes, const char *type)
{
	size_t count = 0;
	FOR_EACH_ITEM(i, node, nodes)
		count += tcgd_json_is(node, "type", type) + count_type(json_object_get(node, "nodes"), type);
	return count;
}

static void print_node(FILE *file, const char *lead, const json_t *node, const struct findings *findings)
{
	const char *id = tcgd_json_get_text(node, "id"), *text = tcgd_json_get_text(node, "text");
	if (*id)
		fprintf(file, "%snode %s (%s)", lead, id, text);
	else if (node)
		fprintf(file, "%sa node %s(%s)", lead,
			count_type(findings->now, "conditional") ? "in the body of a conditional node " : "", text);
}

/** Whether nodes were added or removed, and all of those are tcgd's. */
static bool only_probes_differ(const struct findings *findings)
{
	size_t ours = 0;
	FOR_EACH_ITEM(i, change, findings->changes) {
		if (tcgd_json_is(change, "change", "changed"))
			continue;
		if (!tcgd_node_is_ours(subject_of(change)))
			return false;
		ours++;
	}
	return ours;
}

static void print_difference(FILE *file, const struct findings *findings, const struct reason *reason,
			     const json_t *change)
{
	size_t before = json_array_size(findings->was), after = json_array_size(findings->now);
	if (!findings->changes) {
		fputs(" The graph that was instantiated is not known, so the two cannot be compared.", file);
		return;
	}
	if (before != after)
		fprintf(file, " It has %zu node%s, and had %zu.", after, after == 1 ? "" : "s", before);
	if (change)
		fprintf(file, " The difference: %s.", tcgd_json_get_text(change, "text"));
	else if (count_type(findings->now, "conditional"))
		fputs(" The difference may be in a conditional node's body, which cannot be read.", file);
	else
		fputs(" What can be read of the graphs does not show the difference.", file);
	if (reason->unseen && !(change && is_forbidden(change, findings->topology)))
		fprintf(file, " %s", reason->unseen);
	if (only_probes_differ(findings))
		fputs(" Only tcgd's own nodes were added or removed: --no-graph-probes leaves those out.", file);
}

static json_t *explanation(const struct findings *findings, const struct reason *reason, const json_t *change)
{
	struct tcgd_phrase phrase;
	if (!tcgd_phrase_begin(&phrase))
		return NULL;
	fprintf(phrase.file, "the graph cannot be updated: %s (%s).", reason->meaning, reason->name);
	if (json_equal(findings->node, json_object_get(change, "now")))
		fprintf(phrase.file, " The driver names node %s", tcgd_json_get_text(findings->node, "id"));
	else
		print_node(phrase.file, " The driver names ", findings->node, findings);
	print_node(phrase.file, findings->node ? ", and its edge from " : " The driver names an edge from ",
		   findings->from, findings);
	fputs(findings->node || findings->from ? "." : "", phrase.file);
	print_difference(phrase.file, findings, reason, change);
	return tcgd_phrase_end(&phrase);
}

json_t *tcgd_update_explain(const struct tcgd_update *update, struct tcgd_known_graph was, const json_t *probes)
{
	TCGD_CLEANUP(findings_clear)
	struct findings findings = { .topology = update->refusal.reason == REASON_TOPOLOGY };
	const struct reason *reason = reason_of(update->refusal.reason);
	collect_findings(update, was, probes, &findings);
	json_auto_t *change = json_incref(offending_change(&findings));
	json_t *text = explanation(&findings, reason, change);
	size_t count = json_array_size(findings.changes);
	for (size_t i = count; i > MAX_LISTED_CHANGES; i--)
		json_array_remove(findings.changes, i - 1);
	return json_pack("{ss so ss sO? sO? sO? sO? so}", "kind", "update-failed", "text", text, "reason", reason->name,
			 "node", findings.node, "from_node", findings.from, "difference", change, "changes",
			 findings.changes, "change_count", tcgd_json_optional(findings.changes ? (int64_t)count : -1));
}
