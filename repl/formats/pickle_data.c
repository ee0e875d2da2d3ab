#include "repl/formats/pickle_data.h"

#include <string.h>

#define MAX_COUNT ((size_t)1 << 30)
#define MAX_JSON_DEPTH 32

static bool make_room(void *array, size_t *room, size_t needed, size_t item_size)
{
	if (needed < *room)
		return true;
	if (needed > MAX_COUNT)
		return false;
	void *items;
	memcpy(&items, array, sizeof(items));
	size_t count = needed + needed / 2 + 256;
	if (!(items = reallocarray(items, count, item_size)))
		return false;
	memcpy(array, &items, sizeof(items));
	*room = count;
	return true;
}

void data_clear(struct data *data)
{
	free(data->nodes);
	free(data->items);
	free(data->text);
	*data = (struct data){ 0 };
}

uint32_t data_add(struct data *data, struct datum datum)
{
	if (!make_room(&data->nodes, &data->room.nodes, data->used.nodes + 2, sizeof(datum)))
		return 0;
	if (!data->used.nodes)
		data->nodes[data->used.nodes++] = (struct datum){ .kind = DATUM_ABSENT };
	data->nodes[data->used.nodes] = datum;
	return data->used.nodes++;
}

uint32_t data_add_text(struct data *data, enum datum_kind kind, const void *text, size_t size)
{
	size_t start = data->used.text;
	if (!make_room(&data->text, &data->room.text, start + size + 1, 1))
		return 0;
	memcpy(data->text + start, text, size);
	data->text[start + size] = '\0';
	data->used.text += size + 1;
	return data_add(data, (struct datum){ .kind = kind, .count = size, .start = start });
}

uint32_t data_add_items(struct data *data, enum datum_kind kind, const uint32_t *items, size_t count)
{
	uint32_t container = data_add(data, (struct datum){ .kind = kind });
	return container && data_append(data, container, items, count) ? container : 0;
}

static size_t power_of_two(size_t count)
{
	return count < 2 ? count : (size_t)2 << (63 - __builtin_clzll(count - 1));
}

bool data_append(struct data *data, uint32_t container, const uint32_t *items, size_t count)
{
	struct datum *node = &data->nodes[container];
	size_t total = node->count + count;
	if (!count)
		return true;
	/* Most containers are filled at once, and get no spare room. */
	if (!node->roomy || total > power_of_two(node->count)) {
		size_t start = data->used.items, room = node->count ? power_of_two(total) : total;
		if (!make_room(&data->items, &data->room.items, start + room, sizeof(*items)))
			return false;
		memcpy(data->items + start, data->items + node->start, node->count * sizeof(*items));
		data->used.items += room;
		node->roomy = node->count;
		node->start = start;
	}
	memcpy(data->items + node->start + node->count, items, count * sizeof(*items));
	node->count = total;
	return true;
}

struct tcgd_error *data_members(const struct data *data, uint32_t dict, const char *const *names, uint32_t *values)
{
	size_t count = 0;
	while (names[count])
		values[count++] = 0;
	if (data->nodes[dict].kind != DATUM_DICT)
		return tcgd_error_new("it is not a dictionary");
	for (size_t i = 0; i + 1 < data->nodes[dict].count; i += 2) {
		uint32_t key = data_item(data, dict, i);
		const char *text = data->nodes[key].kind == DATUM_TEXT ? data_text(data, key) : "";
		for (size_t j = 0; j < count; j++) {
			if (*text != *names[j] || strcmp(text, names[j]) != 0)
				continue;
			if (values[j])
				return tcgd_error_new("it has the key \"%s\" twice", text);
			values[j] = data_item(data, dict, i + 1);
			break;
		}
	}
	return NULL;
}

static json_t *copy(const struct data *data, uint32_t value, int depth, int64_t *parts)
{
	const struct datum *node = &data->nodes[value];
	*parts -= 1 + (node->kind == DATUM_TEXT ? node->count / DATA_BYTES_PER_PART : 0);
	if (depth > MAX_JSON_DEPTH || *parts < 0)
		return NULL;
	switch (node->kind) {
	case DATUM_NONE:
		return json_null();
	case DATUM_BOOL:
		return json_boolean(node->integer);
	case DATUM_INTEGER:
		return json_integer(node->integer);
	case DATUM_REAL:
		return tcgd_json_real(node->real);
	case DATUM_TEXT:
		return tcgd_json_text(data_text(data, value));
	case DATUM_LIST:
	case DATUM_DICT:
		break;
	default:
		return NULL;
	}
	bool is_dict = node->kind == DATUM_DICT;
	json_auto_t *json = is_dict ? json_object() : json_array();
	for (size_t i = 0; i + is_dict < node->count; i++) {
		json_auto_t *key = is_dict ? copy(data, data_item(data, value, i++), depth + 1, parts) : NULL;
		json_t *item = copy(data, data_item(data, value, i), depth + 1, parts);
		if (is_dict ? json_object_set_new(json, json_string_value(key), item)
			    : json_array_append_new(json, item))
			return NULL;
	}
	return json_incref(json);
}

json_t *data_json(const struct data *data, uint32_t value, int64_t *parts)
{
	return copy(data, value, 0, parts);
}

int64_t data_weight(const struct data *data)
{
	return (int64_t)(data->used.nodes + data->used.items + data->used.text / DATA_BYTES_PER_PART);
}

bool data_push(struct data_stack *stack, uint32_t value)
{
	if (!value || !make_room(&stack->values, &stack->room, stack->count + 1, sizeof(value)))
		return false;
	stack->values[stack->count++] = value;
	return true;
}
