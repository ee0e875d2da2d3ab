/* Where in the program a block or a pool comes from. */
#include "repl/analysis/memory/parts.h"

/** "train.py:50", or null. */
static json_t *site_json(const struct memory_stack *stack)
{
	const struct memory_frame *site = memory_stack_site(stack);
	if (!site)
		return json_null();
	return site->line < 0 ? tcgd_json_text(site->text[FRAME_FILE] ?: "<unknown>")
			      : tcgd_json_format("%s:%jd", site->text[FRAME_FILE] ?: "<unknown>", (intmax_t)site->line);
}

json_t *origin_json(struct memory_stack *stack)
{
	const struct memory_frame *site = memory_stack_site(stack);
	return json_pack("{so sO? so}", "site", site_json(stack), "function",
			 site ? json_object_get(site->json, "name") : NULL, "stack", memory_stack_json(stack));
}

json_t *noted(const struct memory_state *state, const char *key)
{
	return json_object_get(json_object_get(state->extras, "tcgd"), key);
}

json_t *pool_graphs(const struct memory_state *state, const struct memory_key *pool)
{
	json_auto_t *id = pool_id_json(pool->pool);
	json_t *graphs = json_array(), *all = noted(state, "graphs");
	FOR_EACH_ITEM(i, graph, all)
		if (tcgd_json_get_int(graph, "device") == pool->device &&
		    json_equal(json_object_get(graph, "pool_id"), id))
			json_array_append(graphs, graph);
	return graphs;
}

void common_frames_narrow(struct common_frames *common, const struct memory_stack *stack)
{
	if (!stack)
		return;
	if (!common->stack)
		*common = (struct common_frames){ stack, stack->count };
	const struct memory_frame *const *ours = common->stack->frames + common->stack->count;
	const struct memory_frame *const *theirs = stack->frames + stack->count;
	size_t count = 0;
	while (count < common->count && count < stack->count && *--ours == *--theirs)
		count++;
	common->count = count;
}

json_t *pool_capture_stack(const struct memory_state *state, const struct memory_key *pool)
{
	json_auto_t *graphs = pool_graphs(state, pool);
	json_t *stack = json_object_get(json_array_get(graphs, 0), "stack");
	if (json_array_size(stack))
		return json_incref(stack);
	struct common_frames common = { 0 };
	FOR_EACH_SEGMENT(segment, state) {
		if (!key_covers(pool, &segment->key))
			continue;
		common_frames_narrow(&common, segment->stack);
		FOR_EACH_BLOCK(block, segment)
			common_frames_narrow(&common, block_is_active(block) ? block->stack : NULL);
	}
	stack = json_array();
	for (size_t i = common.count; i; i--)
		if (memory_frame_is_users(common.stack->frames[common.stack->count - i]))
			json_array_append(stack, common.stack->frames[common.stack->count - i]->json);
	return stack;
}
