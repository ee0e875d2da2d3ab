#include "repl/formats/trace/execution_trace.h"

#include "repl/formats/trace/file.h"

/** Later schemas keep most of a node's members in a list of {"name", "value"}. */
static struct token attribute_of(const struct token *node, const char *key)
{
	struct token member = token_member(node, key), list = token_member(node, "attrs"), item;
	if (member.kind || list.kind != TOKEN_ARRAY)
		return member;
	for (struct scan scan = scan_into(&list); scan_item(&scan) && scan_value(&scan, &item);
	     scan_comma(&scan, ']')) {
		struct token name = token_member(&item, "name");
		if (token_is(&name, key))
			return token_member(&item, "value");
	}
	return member;
}

static json_t *value_json(struct token token)
{
	TCGD_AUTO_FREE char *text = token_text(&token);
	json_t *json = token.kind == TOKEN_STRING ? tcgd_json_text(text) : json_loads(text, JSON_DECODE_ANY, NULL);
	return json ? json : json_null();
}

/** They also group shapes and types under "inputs" and "outputs". */
static json_t *operands_json(const struct token *node, const char *flat_key, const char *group_key, const char *key)
{
	struct token flat = token_member(node, flat_key), group = token_member(node, group_key);
	return value_json(flat.kind ? flat : token_member(&group, key));
}

static void take_node(json_t *nodes, const struct token *node)
{
	struct token function = attribute_of(node, "rf_id"), parent = token_member(node, "parent");
	int64_t key = token_integer(&function, 0);
	if (key <= 0)
		return;
	json_t *json =
		json_pack("{so so so so so so so so}", "node", value_json(token_member(node, "id")), "node_parent",
			  value_json(parent.kind ? parent : token_member(node, "ctrl_deps")), "node_name",
			  value_json(token_member(node, "name")), "schema", value_json(attribute_of(node, "op_schema")),
			  "input_shapes", operands_json(node, "input_shapes", "inputs", "shapes"), "input_types",
			  operands_json(node, "input_types", "inputs", "types"), "output_shapes",
			  operands_json(node, "output_shapes", "outputs", "shapes"), "output_types",
			  operands_json(node, "output_types", "outputs", "types"));
	json_object_setn_new_nocheck(nodes, (const char *)&key, sizeof(key), json);
}

struct tcgd_error *execution_trace_read(const char *path, json_t **nodes, bool *is_cut)
{
	AUTO_TRACE_FILE file = { 0 };
	json_auto_t *found = json_object();
	const struct piece *piece;
	struct tcgd_error *error = trace_file_open(path, "nodes", &file);
	while (!error && !(error = trace_file_next(&file, &piece)) && piece->kind != PIECE_END)
		if (piece->kind == PIECE_ITEM)
			take_node(found, &piece->value);
	*is_cut = file.is_cut;
	if (!error && !json_object_size(found))
		error = tcgd_error_new("it is not an execution trace: it has no nodes with an rf_id");
	if (error)
		return tcgd_error_wrap(error, "%s", path);
	*nodes = json_incref(found);
	return NULL;
}

const json_t *execution_trace_node(const json_t *nodes, int64_t function)
{
	return json_object_getn(nodes, (const char *)&function, sizeof(function));
}
