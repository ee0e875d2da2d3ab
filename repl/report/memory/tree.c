/* The device, pool and stream rows of a comparison or a timeline, put in the order of their tree. */
#include "repl/report/memory/page.h"

bool row_has_changed(const json_t *row)
{
	static const char *const changes[] = { "delta", "allocator_delta", "sample_delta", "lifecycle" };
	for (size_t i = 0; i < TCGD_LENGTH(changes); i++)
		FOR_EACH_MEMBER(key, value, json_object_get(row, changes[i]))
			if (json_integer_value(value))
				return true;
	return json_object_get(row, "reference_allocator") &&
	       (strstr(tcgd_json_get_text(row, "match"), "_only") ||
		json_is_null(json_object_get(row, "reference")) != json_is_null(json_object_get(row, "candidate")));
}

static bool is_child(const json_t *parent, enum tree_level level, const json_t *row)
{
	static const char *const sides[] = { "reference_", "candidate_", "" };
	for (size_t i = 0; i < TCGD_LENGTH(sides); i++) {
		struct label name = label_of("%skey", sides[i]);
		const json_t *key = json_object_get(row, name.text), *above = json_object_get(parent, name.text);
		const json_t *device = level == TREE_POOL
					       ? json_object_get(parent, label_of("%sdevice_index", sides[i]).text)
					       : json_object_get(above, "device_index");
		if (json_equal(json_object_get(key, "device_index"), device) &&
		    (level == TREE_POOL ||
		     json_equal(json_object_get(key, "pool_id"), json_object_get(above, "pool_id"))))
			return true;
	}
	return false;
}

struct walk {
	const json_t *lists[TREE_STREAM + 1];
	size_t first[TREE_STREAM + 1], end[TREE_STREAM + 1]; /* the rows of one point */
	bool only_changed;
	json_t *tree;
};

static void descend(struct walk *walk, const json_t *parent, enum tree_level level)
{
	for (size_t i = walk->first[level]; i < walk->end[level]; i++) {
		json_t *row = json_array_get(walk->lists[level], i);
		if (parent && !is_child(parent, level, row))
			continue;
		size_t place = json_array_size(walk->tree);
		json_array_append_new(walk->tree, json_pack("[iO]", (int)level, row));
		if (level < TREE_STREAM)
			descend(walk, row, level + 1);
		if (walk->only_changed && json_array_size(walk->tree) == place + 1 && !row_has_changed(row))
			json_array_remove(walk->tree, place);
	}
}

json_t *memory_tree(const json_t *report, bool only_changed)
{
	static const char *const names[] = { "device", "pool", "observation" };
	struct walk walk = { .only_changed = only_changed, .tree = json_array() };
	for (int level = 0; level <= TREE_STREAM; level++)
		walk.lists[level] = json_object_get(
			report, label_of("%s_%s", names[level],
					 tcgd_json_is(report, "kind", "timeline") ? "entries" : "comparisons")
					.text);
	while (walk.end[TREE_DEVICE] < json_array_size(walk.lists[TREE_DEVICE])) {
		int64_t point = tcgd_json_get_int(json_array_get(walk.lists[TREE_DEVICE], walk.end[TREE_DEVICE]),
						  "point_index");
		for (int level = 0; level <= TREE_STREAM; level++) {
			size_t *end = &walk.end[level];
			for (walk.first[level] = *end;
			     *end < json_array_size(walk.lists[level]) &&
			     tcgd_json_get_int(json_array_get(walk.lists[level], *end), "point_index") == point;)
				++*end;
		}
		descend(&walk, NULL, TREE_DEVICE);
	}
	return walk.tree;
}
