/* Single blocks, and the tensors in them. */
#include <fnmatch.h>

#include "repl/analysis/memory/parts.h"
#include "runtime/base/names.h"
#include "runtime/base/text.h"

#define MAX_EVENTS 16

const char *const block_state_names[BLOCK_OTHER + 1] = { "allocated", "awaiting_free", "inactive", "unknown" };

static struct label place_of(int64_t device, int64_t address)
{
	return label_of("%jd %jd", (intmax_t)device, (intmax_t)address);
}

json_t *tensors_by_block(const struct memory_state *state)
{
	json_t *index = json_object(), *tensors = noted(state, "tensors");
	FOR_EACH_ITEM(i, tensor, tensors) {
		struct label place =
			place_of(tcgd_json_get_int(tensor, "device"), tcgd_json_get_int(tensor, "storage"));
		if (!json_object_get(index, place.text))
			put(index, place.text, json_array());
		json_t *shown = json_copy(tensor);
		json_object_del(shown, "device");
		json_object_del(shown, "storage");
		put_item(index, place.text, shown);
	}
	return index;
}

json_t *block_json(const struct memory_segment *segment, const struct memory_block *block, const json_t *tensors)
{
	bool active = block_is_active(block);
	json_t *inside = active ? json_object_get(tensors, place_of(segment->key.device, block->address).text) : NULL;
	return merged(json_pack("{sI so so so so ss sI sI so}", "device", (json_int_t)segment->key.device, "pool_id",
				pool_id_json(segment->key.pool), "stream", tcgd_json_optional(segment->key.stream),
				"segment", address_json(segment->address), "address", address_json(block->address),
				"state", block_state_names[block->state], "size_bytes", (json_int_t)block->size,
				"requested_bytes", (json_int_t)(active ? block->requested : 0), "tensors",
				inside ? json_incref(inside) : json_array()),
		      origin_json(active ? block->stack : NULL));
}

static bool frame_matches(const char *pattern, const struct memory_frame *frame)
{
	const char *file = frame->text[FRAME_FILE] ?: "";
	TCGD_AUTO_FREE char *place = tcgd_text_format("%s:%jd", file, (intmax_t)frame->line);
	const char *const texts[] = {
		file, basename(file), place, basename(place), frame->text[FRAME_NAME], frame->text[FRAME_FX_NAME]
	};
	for (size_t i = 0; i < TCGD_LENGTH(texts); i++)
		if (texts[i] && fnmatch(pattern, texts[i], 0) == 0)
			return true;
	return false;
}

static bool block_matches(const char *pattern, const struct memory_segment *segment, const struct memory_block *block,
			  const json_t *tensors)
{
	if (!block_is_active(block))
		return false;
	FOR_EACH_ITEM(i, tensor, json_object_get(tensors, place_of(segment->key.device, block->address).text))
		if (tcgd_pattern_matches(pattern, tcgd_json_get_text(tensor, "name")))
			return true;
	for (size_t i = 0; block->stack && i < block->stack->count; i++)
		if (frame_matches(pattern, block->stack->frames[i]))
			return true;
	return false;
}

struct listed {
	const struct memory_block *block;
	const struct memory_segment *segment;
	int64_t weight;
};

static int compare_listed(const void *a, const void *b)
{
	return order_of(((const struct listed *)b)->weight, ((const struct listed *)a)->weight);
}

struct tcgd_error *memory_blocks(struct memory_point *point, const struct block_query *query, json_t **report)
{
	struct tcgd_error *error = memory_load_state(point);
	if (error)
		return error;
	json_auto_t *tensors = tensors_by_block(point->state);
	AUTO_ROWSET found = ROWSET_OF(struct listed);
	for (size_t i = 0; i < point->state->segment_count; i++) {
		const struct memory_segment *segment = point->state->sorted[i];
		FOR_EACH_BLOCK(block, segment) {
			if (!key_covers(&query->key, &segment->key) || !(query->states >> block->state & 1) ||
			    block->size < query->least_size ||
			    (query->pattern && !block_matches(query->pattern, segment, block, tensors)))
				continue;
			int64_t waste = block->size - (block_is_active(block) ? block->requested : 0);
			struct listed listed = { block, segment,
						 query->order == BLOCKS_BY_SIZE    ? block->size
						 : query->order == BLOCKS_BY_WASTE ? waste
										   : 0 };
			rowset_get(&found, &listed, sizeof(listed));
		}
	}
	rowset_sort(&found, compare_listed);
	json_t *made = json_pack("{s[] so}", "blocks", "point", point_json(point));
	FOR_EACH_ROW(struct listed, listed, &found)
		put_item(made, "blocks", block_json(listed->segment, listed->block, tensors));
	return conclude(NULL, made, report);
}

/** The latest first. */
static struct tcgd_error *add_events_at(json_t *report, struct memory_point *point, int64_t device, int64_t address)
{
	struct memory_window history;
	struct tcgd_error *error = memory_history(point, device, &history);
	for (size_t i = history.count, count = 0; !error && i-- && count < MAX_EVENTS;) {
		const struct memory_event *event = &history.events[i];
		if (event->kind->action > ACTION_SEGMENT_UNMAP || event->address < 0 || address < event->address ||
		    address - event->address >= event->size)
			continue;
		count++;
		put_item(report, "events",
			 merged(json_pack("{sI ss so sI}", "device", (json_int_t)device, "action", event->kind->name,
					  "address", address_json(event->address), "size_bytes",
					  (json_int_t)event->size),
				origin_json(event->stack)));
	}
	return error;
}

struct tcgd_error *memory_whatis(struct memory_point *point, int64_t address, json_t **report)
{
	struct tcgd_error *error = memory_load_state(point);
	if (error)
		return error;
	json_auto_t *tensors = tensors_by_block(point->state);
	json_t *made = json_pack("{so s[] s[] so}", "address", address_json(address), "blocks", "events", "point",
				 point_json(point));
	for (int64_t device = 0, last = memory_last_device(point); !error && device <= last; device++) {
		const struct memory_segment *segment = memory_state_find(point->state, device, address);
		for (size_t i = 0; segment && i < segment->block_count; i++) {
			const struct memory_block *block = &segment->blocks[i];
			if (address >= block->address && address - block->address < block->size)
				put_item(made, "blocks",
					 merged(block_json(segment, block, tensors),
						json_pack("{sI}", "offset", (json_int_t)(address - block->address))));
		}
		error = add_events_at(made, point, device, address);
	}
	return conclude(error, made, report);
}

struct tcgd_error *memory_tensor_address(struct memory_point *point, const char *pattern, int64_t *address)
{
	struct tcgd_error *error = memory_load_state(point);
	if (error)
		return error;
	json_t *tensors = noted(point->state, "tensors"), *found[2] = { NULL, NULL };
	struct tcgd_near near = { .word = pattern };
	FOR_EACH_ITEM(i, tensor, tensors) {
		const char *name = tcgd_json_get_text(tensor, "name");
		tcgd_near_offer(&near, name);
		if (strcmp(name, pattern) == 0) {
			found[0] = tensor;
			found[1] = NULL;
			break;
		}
		if (tcgd_pattern_matches(pattern, name))
			found[found[0] != NULL] = tensor;
	}
	if (found[1])
		return tcgd_error_new("'%s' fits both %s and %s; `blocks --match` lists them all", pattern,
				      tcgd_json_get_text(found[0], "name"), tcgd_json_get_text(found[1], "name"));
	if (!found[0])
		return tcgd_error_new("'%s' is no address, such as 0x7f0000000000, and %s%s", pattern,
				      tensors ? "no tensor on a GPU has that name"
					      : "only a probed process names its tensors",
				      tcgd_near_hint(&near));
	*address = tcgd_json_get_int(found[0], "storage");
	return NULL;
}
