/* Finding the tensors in a value, and in a model. */
#include "runtime/bridge/bridge.h"

#define MAX_DEPTH 8
/* _tensors._members() does not look into a longer sequence of numbers. */
#define SHORT_TUPLE 64

struct search {
	object *members_of, *found;
	object *others; /* a list of the values that are neither tensors nor containers, or null */
	object *holders[MAX_DEPTH];
	int depth;
};

static bool search_in(struct search *search, object *value, object *path);

static bool is_scalar(object *value)
{
	OWNED *type = PY.PyObject_Type(value);
	return value == PY.none || type == PY.bool_type || type == PY.int_type || type == PY.float_type ||
	       type == PY.str_type;
}

static bool search_member(struct search *search, object *value, object *prefix, object *key)
{
	if (is_scalar(value))
		return true;
	OWNED *kept = hold(value);
	OWNED *text = key ? PY.PyObject_Format(key, NULL) : NULL;
	OWNED *path = text ? PY.PyUnicode_Concat(prefix, text) : NULL;
	return path && search_in(search, kept, path);
}

static bool has_text_keys(object *dict)
{
	object *key;
	for (ssize_t position = 0; PY.PyDict_Next(dict, &position, &key, NULL);)
		if (!has_type(key, PY.str_type))
			return false;
	return true;
}

static bool search_members(struct search *search, object *holder, object *path)
{
	OWNED *prefix = PY.PyUnicode_Concat(path, PY.dot);
	bool fine = prefix;
	if (has_type(holder, PY.dict_type) && has_text_keys(holder)) {
		object *key, *value;
		for (ssize_t position = 0; fine && PY.PyDict_Next(holder, &position, &key, &value);)
			fine = search_member(search, value, prefix, key);
		return fine;
	}
	if (has_type(holder, PY.tuple_type) && PY.PyTuple_Size(holder) <= SHORT_TUPLE) {
		for (ssize_t i = 0; fine && i < PY.PyTuple_Size(holder); i++) {
			OWNED *key = PY.PyLong_FromLongLong(i);
			fine = search_member(search, item(holder, i), prefix, key);
		}
		return fine;
	}
	OWNED *members = fine ? CALL(search->members_of, holder) : NULL;
	if (members == PY.none)
		return !search->others || append(search->others, PY.PyTuple_Pack(2, path, holder));
	OWNED *pairs = members ? PY.PySequence_Tuple(members) : NULL;
	for (ssize_t i = 0; pairs && fine && i < PY.PyTuple_Size(pairs); i++)
		fine = search_member(search, item(item(pairs, i), 1), prefix, item(item(pairs, i), 0));
	return pairs && fine;
}

static bool search_in(struct search *search, object *value, object *path)
{
	int is_tensor = PY.PyObject_IsInstance(value, tcgd_torch.Tensor);
	if (is_tensor)
		return is_tensor > 0 && append(search->found, PY.PyTuple_Pack(2, path, value));
	bool is_passed_over = search->depth == MAX_DEPTH || is_scalar(value);
	for (int i = 0; i < search->depth; i++)
		is_passed_over |= search->holders[i] == value;
	if (is_passed_over)
		return true;
	search->holders[search->depth++] = value;
	bool fine = search_members(search, value, path);
	search->depth--;
	return fine;
}

object *tcgd_bridge_find(object *members_of, object *others, object *value, object *path, object *found)
{
	struct search search = { members_of, found, .others = others == PY.none ? NULL : others };
	return search_in(&search, value, path) ? hold(found) : NULL;
}

static bool add_member(object *members, object *tied, object *site, object *name, object *tensor)
{
	OWNED *identity = PY.PyLong_FromLongLong((intptr_t)tensor);
	if (!identity)
		return false;
	object *first = PY.PyDict_GetItem(members, identity);
	if (first)
		return item(first, 0) == site || append(tied, PY.PyTuple_Pack(2, site, identity));
	OWNED *member = PY.PyTuple_Pack(3, site, name, tensor);
	return member && !PY.PyDict_SetItem(members, identity, member);
}

static bool add_members(object *members, object *tied, object *site, object *table_of)
{
	OWNED *reference = ATTRIBUTE(site, reference);
	OWNED *module = reference && reference != PY.none ? CALL(reference) : hold(reference);
	if (!module || module == PY.none)
		return module;
	OWNED *table = CALL(table_of, module);
	OWNED *pairs = table ? PY.PyMapping_Items(table) : NULL;
	for (ssize_t i = 0; pairs && i < PY.PyList_Size(pairs); i++) {
		object *pair = PY.PyList_GetItem(pairs, i), *tensor = item(pair, 1);
		if (!tensor || (tensor != PY.none && !add_member(members, tied, site, item(pair, 0), tensor)))
			return false;
	}
	return pairs;
}

object *tcgd_bridge_members(object *list, object *table_of)
{
	OWNED *sites = PY.PySequence_Tuple(list);
	OWNED *members = sites ? PY.PyDict_New() : NULL;
	OWNED *tied = members ? PY.PyList_New(0) : NULL;
	for (ssize_t i = 0; tied && i < PY.PyTuple_Size(sites); i++)
		if (!add_members(members, tied, item(sites, i), table_of))
			return NULL;
	return tied ? PY.PyTuple_Pack(2, members, tied) : NULL;
}
