/* Allocation, lists, handles and the seeded shuffle. */
#ifndef SIM_BASE_H
#define SIM_BASE_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define PAGE ((size_t)4096)

/* The simulator's own failure, which must not pass for CUDA's. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* These die when memory runs out. */
void *allocate(size_t size);
void *duplicate(const void *data, size_t size);
/* Address space that is left out of core files. */
char *reserve(size_t size, int protection);

struct list {
	void **items;
	size_t count, capacity;
};

void list_insert(struct list *list, size_t index, void *item);
void list_add(struct list *list, void *item);
/* Add the items that `list` lacks. */
void list_merge(struct list *list, const struct list *other);
bool list_has(const struct list *list, const void *item);
/* Remove the first occurrence, keeping the order. Gives whether there was one. */
bool list_remove(struct list *list, const void *item);
void list_clear(struct list *list);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator */
#define EACH(type, item, list)                                                                                         \
	for (__typeof__(type) item, *item##_at = (type *)(list)->items;                                                \
	     item##_at != (type *)(list)->items + (list)->count && ((item) = *item##_at, true); item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

enum handle_kind {
	HANDLE_CONTEXT = 1,
	HANDLE_STREAM,
	HANDLE_EVENT,
	HANDLE_MODULE,
	HANDLE_FUNCTION,
	HANDLE_KERNEL,
	HANDLE_GRAPH,
	HANDLE_NODE,
	HANDLE_EXECUTABLE,
	HANDLE_CONDITION,
	HANDLE_USER_OBJECT,
	HANDLE_PHYSICAL_MEMORY,
};

/* A zeroed object. Its address is never used again and stays readable, so a stale handle is always caught. */
void *handle_new(enum handle_kind kind, size_t size);
void handle_retire(void *handle);
bool handle_is(const void *handle, enum handle_kind kind);
/* Refuses anything but a live handle of that kind. */
CUresult handle_check(const void *handle, enum handle_kind kind);

void random_seed(uint64_t seed);
uint32_t random_below(uint32_t limit);
/* Fill `order` with a permutation of 0 to count - 1. */
void random_order(uint32_t *order, uint32_t count);

#endif
