/* One state of the allocator: finding an address in it, its metrics, and whether it holds together. */
#include "repl/formats/memory/memory.h"

void memory_state_destroy(struct memory_state *state)
{
	if (!state)
		return;
	for (size_t i = 0; i < state->segment_count; i++)
		free(state->segments[i].blocks);
	free(state->segments);
	free(state->sorted);
	json_decref(state->extras);
	free(state);
}

void memory_state_drop(struct memory_state **state)
{
	memory_state_destroy(*state);
}

static int compare_places(const void *a, const void *b)
{
	const struct memory_segment *x = *(const struct memory_segment *const *)a;
	const struct memory_segment *y = *(const struct memory_segment *const *)b;
	return order_of(x->key.device, y->key.device) ?: order_of(x->address, y->address) ?: order_of(x - y, 0);
}

void memory_state_index(struct memory_state *state)
{
	state->sorted = new_array(state->segment_count, sizeof(void *));
	for (size_t i = 0; i < state->segment_count; i++)
		state->sorted[i] = &state->segments[i];
	qsort(state->sorted, state->segment_count, sizeof(void *), compare_places);
}

const struct memory_segment *memory_state_find(const struct memory_state *state, int64_t device, int64_t address)
{
	size_t low = 0, high = state->segment_count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		const struct memory_segment *segment = state->sorted[middle];
		if ((order_of(segment->key.device, device) ?: order_of(segment->address, address)) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	const struct memory_segment *found = low ? state->sorted[low - 1] : NULL;
	bool holds =
		found && found->key.device == device && found->address >= 0 && address - found->address < found->size;
	return holds ? found : NULL;
}

struct tcgd_error *memory_state_observe(const struct memory_state *state, struct rowset *observations)
{
	FOR_EACH_SEGMENT(segment, state) {
		struct memory_observation *observation = rowset_get(observations, &segment->key, sizeof(segment->key));
		if (observations->count > MEMORY_MAX_KEYS)
			return tcgd_error_new("it has more than %d pools and streams", MEMORY_MAX_KEYS);
		metrics_add_segment(&observation->metrics, segment->size, segment->allocated, segment->active,
				    segment->expandable);
		FOR_EACH_BLOCK(block, segment)
			metrics_add_block(&observation->metrics, block->size, block->requested, block->state);
	}
	struct tcgd_error *error = NULL;
	FOR_EACH_ROW(struct memory_observation, observation, observations)
		error = error ?: metrics_complete(&observation->metrics);
	return error;
}

static struct tcgd_error *check_segment(const struct memory_segment *segment)
{
	int64_t sums[BLOCK_OTHER + 1] = { 0 }, total = 0;
	for (size_t i = 0; i < segment->block_count; i++) {
		const struct memory_block *block = &segment->blocks[i];
		if (segment->address >= 0 && block->address - segment->address != total)
			return tcgd_error_new("block %zu does not start where the one before it ends", i);
		sums[block->state] += block->size;
		total += block->size;
	}
	if (segment->block_count && total != segment->size)
		return tcgd_error_new("its blocks add up to %jd bytes, but total_size is %jd", (intmax_t)total,
				      (intmax_t)segment->size);
	/* A state from a later PyTorch may count as either. */
	if (segment->block_count && !sums[BLOCK_OTHER] &&
	    (sums[BLOCK_ALLOCATED] != segment->allocated || total - sums[BLOCK_INACTIVE] != segment->active))
		return tcgd_error_new("allocated_size or active_size is not the sum of its blocks");
	return NULL;
}

struct tcgd_error *memory_state_check(const struct memory_state *state)
{
	for (size_t i = 0; i < state->segment_count; i++) {
		const struct memory_segment *segment = state->sorted[i], *before = i ? state->sorted[i - 1] : NULL;
		struct tcgd_error *error = check_segment(segment);
		if (!error && before && before->key.device == segment->key.device && before->address >= 0 &&
		    segment->address - before->address < before->size)
			error = tcgd_error_new("it overlaps segment %td", before - state->segments);
		if (error)
			return tcgd_error_wrap(error, "segment %td", segment - state->segments);
	}
	return NULL;
}
