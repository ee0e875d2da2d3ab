#include "repl/target/stop.h"

#include <string.h>

void stop_drop_values(struct stop *stop)
{
	free(stop->data);
	stop->data = NULL;
	stop->size = 0;
}

void stop_free(struct stop *stop)
{
	if (!stop)
		return;
	json_decref(stop->json);
	json_decref(stop->question);
	free(stop->data);
	free(stop);
}

struct tcgd_error *stop_read_board(const struct tcgd_board *board, struct stop **stop)
{
	const struct tcgd_stop_slot *slot = &board->header->stop;
	uint64_t text_size = slot->text_size, size = slot->data_size;
	const char *text = tcgd_board_span(board, slot->text_offset, text_size);
	const void *data = tcgd_board_span(board, slot->data_offset, size);
	json_auto_t *json = text && data ? json_loadb(text, text_size, 0, NULL) : NULL;
	if (!data || !json_is_object(json))
		return tcgd_error_new("the stop in shared memory is damaged");
	struct stop *read = calloc(1, sizeof(*read));
	if (!read || !(read->data = malloc(size + 1))) {
		free(read);
		return tcgd_error_memory();
	}
	memcpy(read->data, data, size);
	read->size = size;
	read->json = json_incref(json);
	*stop = read;
	return NULL;
}

bool stop_is_pause(const struct stop *stop)
{
	return tcgd_json_is(stop->json, "reason", "pause");
}

bool is_exception(const json_t *stop)
{
	return tcgd_json_is(stop, "reason", "exception");
}

int stop_compare(const void *a, const void *b)
{
	const json_t *first = (*(struct stop *const *)a)->json, *second = (*(struct stop *const *)b)->json;
	double clocks[2] = { tcgd_json_get_real(first, "clock"), tcgd_json_get_real(second, "clock") };
	static const char *const keys[] = { "step", "order", "rank" };
	for (size_t i = 0; i < TCGD_LENGTH(keys); i++)
		if (tcgd_json_get_int(first, keys[i]) != tcgd_json_get_int(second, keys[i]))
			return tcgd_json_get_int(first, keys[i]) < tcgd_json_get_int(second, keys[i]) ? -1 : 1;
	return (clocks[0] > clocks[1]) - (clocks[0] < clocks[1]);
}

size_t stop_evidence_count(const struct stop *stop)
{
	return stop ? json_array_size(json_object_get(stop->json, "tensors")) : 0;
}

bool stop_evidence(const struct stop *stop, size_t index, struct evidence *evidence)
{
	const json_t *json = json_array_get(json_object_get(stop->json, "tensors"), index);
	*evidence = (struct evidence){ .json = json,
				       .name = tcgd_json_get_text(json, "name"),
				       .kind = tcgd_json_get_text(json, "kind"),
				       .start = tcgd_json_get_int(json, "start"),
				       .count = tcgd_json_get_int(json, "count") };
	struct tcgd_view *view = &evidence->view;
	if (!tcgd_view_from_json(json, view))
		return false;
	evidence->numel = tcgd_view_numel(view);
	if (evidence->start < 0 || evidence->count < 0 || evidence->count > evidence->numel - evidence->start)
		return false;
	uint64_t offset = (uint64_t)tcgd_json_get_int(json, "offset"), item = tcgd_dtype_size(view->dtype);
	if (stop->data && offset <= stop->size && offset % item == 0 &&
	    (uint64_t)evidence->count * item <= stop->size - offset)
		view->data = stop->data + offset;
	else
		evidence->count = 0;
	return true;
}

bool stop_find_evidence(const struct stop *stop, const char *pattern, bool reference, struct evidence *found)
{
	bool any = false;
	for (size_t i = 0; i < stop_evidence_count(stop); i++) {
		struct evidence evidence;
		if (!stop_evidence(stop, i, &evidence) || (strcmp(evidence.kind, "reference") == 0) != reference)
			continue;
		bool exact = *pattern ? strcmp(evidence.name, pattern) == 0
				      : reference || strcmp(evidence.kind, "value") == 0;
		if (exact || (*pattern && !any && tcgd_pattern_matches(pattern, evidence.name))) {
			*found = evidence;
			any = true;
		}
		if (exact)
			break;
	}
	return any;
}

struct tcgd_view evidence_kept(const struct evidence *evidence)
{
	return (struct tcgd_view){ evidence->view.data, evidence->view.dtype, 1, { evidence->count }, { 1 } };
}

bool evidence_get(const struct evidence *evidence, int64_t index, struct tcgd_value *value)
{
	if (index < evidence->start || index - evidence->start >= evidence->count)
		return false;
	/* Only the fields that are read are set: this runs for each element. */
	struct tcgd_view one;
	one.data = (const char *)evidence->view.data +
		   (size_t)(index - evidence->start) * tcgd_dtype_size(evidence->view.dtype);
	one.dtype = evidence->view.dtype;
	one.ndim = 0;
	*value = tcgd_view_get(&one, 0);
	return true;
}
