#include "repl/formats/rows.h"

#include <xxhash.h>

#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#include "runtime/base/hash.h"

struct rowset_entry {
	UT_hash_handle hh;
	size_t place;
	char row[];
};

void *rowset_find(const struct rowset *set, const void *key, size_t size)
{
	struct rowset_entry *entry;
	HASH_FIND(hh, set->table, key, size, entry);
	return entry ? entry->row : NULL;
}

void *rowset_get(struct rowset *set, const void *key, size_t size)
{
	void *row = rowset_find(set, key, size);
	if (row)
		return row;
	size_t needed = set->key_offset + size + 1;
	struct rowset_entry *entry =
		insist(calloc(1, sizeof(*entry) + (needed > set->row_size ? needed : set->row_size)));
	memcpy(entry->row + set->key_offset, key, size);
	HASH_ADD_KEYPTR(hh, set->table, entry->row + set->key_offset, size, entry);
	insist(entry->hh.tbl);
	entry->place = set->count;
	return *APPEND(set->rows, set->count) = entry->row;
}

size_t rowset_place(const void *row)
{
	return ((const struct rowset_entry *)((const char *)row - offsetof(struct rowset_entry, row)))->place;
}

static int compare_rows(const void *a, const void *b, void *context)
{
	int (**compare)(const void *, const void *) = context;
	const void *first = *(void *const *)a, *second = *(void *const *)b;
	int order = (*compare)(first, second);
	return order ? order : order_of(rowset_place(first), rowset_place(second));
}

void rowset_sort(struct rowset *set, int (*compare)(const void *, const void *))
{
	if (set->count)
		qsort_r(set->rows, set->count, sizeof(void *), compare_rows, &compare);
}

void rowset_clear(struct rowset *set)
{
	TCGD_HASH_RELEASE(set->table, free);
	free(set->rows);
	set->rows = NULL;
	set->count = 0;
}
