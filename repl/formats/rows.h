/* Rows that are found by a key and kept in order: for interning, and for sums by group. */
#pragma once

#include "repl/formats/insist.h"

/** Start from the two sizes and zeros. Keys are compared as bytes, so they must have no padding. Rows never move. */
struct rowset {
	size_t row_size;
	size_t key_offset; /* where a row holds its key, which may run past `row_size` and is then followed by a NUL */
	void **rows;       /* in the order of their adding, until they are sorted */
	size_t count;
	struct rowset_entry *table;
};

/** A set whose rows start with their key. */
#define ROWSET_OF(type) ((struct rowset){ .row_size = sizeof(type) })
#define AUTO_ROWSET TCGD_CLEANUP(rowset_clear) struct rowset

/** Declare a pointer to each row in turn. */
// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators
#define FOR_EACH_ROW(type, row, set)                                                                                   \
	for (type **at_##row = (type **)(set)->rows, *row;                                                             \
	     at_##row && at_##row < (type **)(set)->rows + (set)->count && (row = *at_##row); at_##row++)
// NOLINTEND(bugprone-macro-parentheses)

void *rowset_find(const struct rowset *set, const void *key, size_t size);
/** Find a row, or add one that is all zeros but for its key. */
__attribute__((returns_nonnull)) void *rowset_get(struct rowset *set, const void *key, size_t size);
/** How many rows were added before this one. */
size_t rowset_place(const void *row);
/** `compare` is given two rows. Equal ones stay in the order of their adding. */
void rowset_sort(struct rowset *set, int (*compare)(const void *, const void *));
void rowset_clear(struct rowset *set);

/** -1, 0 or 1. */
static inline int order_of(int64_t a, int64_t b)
{
	return (a > b) - (a < b);
}
