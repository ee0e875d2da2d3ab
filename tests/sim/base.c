#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "call.h"

#define HANDLE_SPACE ((size_t)4 << 30)
/* Each handle follows a tag of this size, which holds its address plus its kind. */
#define TAG 16

void die(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fputs("tcgd-sim: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	abort();
}

void *allocate(size_t size)
{
	void *data = calloc(1, size ? size : 1);
	if (!data)
		die("out of memory");
	return data;
}

void *duplicate(const void *data, size_t size)
{
	return memcpy(allocate(size), data, size);
}

char *reserve(size_t size, int protection)
{
	char *space = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (space == MAP_FAILED)
		die("cannot reserve %zu bytes of address space", size);
	madvise(space, size, MADV_DONTDUMP);
	return space;
}

void list_insert(struct list *list, size_t index, void *item)
{
	if (list->count == list->capacity) {
		list->capacity = list->capacity ? 2 * list->capacity : 2;
		void **items = reallocarray(list->items, list->capacity, sizeof(void *));
		if (!items)
			die("out of memory");
		list->items = items;
	}
	memmove(list->items + index + 1, list->items + index, (list->count++ - index) * sizeof(void *));
	list->items[index] = item;
}

void list_add(struct list *list, void *item)
{
	list_insert(list, list->count, item);
}

void list_merge(struct list *list, const struct list *other)
{
	for (size_t i = 0; i < other->count; i++)
		if (!list_has(list, other->items[i]))
			list_add(list, other->items[i]);
}

bool list_has(const struct list *list, const void *item)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i] == item)
			return true;
	return false;
}

bool list_remove(struct list *list, const void *item)
{
	for (size_t i = 0; i < list->count; i++) {
		if (list->items[i] == item) {
			memmove(list->items + i, list->items + i + 1, (--list->count - i) * sizeof(void *));
			return true;
		}
	}
	return false;
}

void list_clear(struct list *list)
{
	free(list->items);
	*list = (struct list){ 0 };
}

static char *handles;
static size_t handles_used;

static uintptr_t *tag_of(const void *handle)
{
	return (uintptr_t *)((uintptr_t)handle - TAG);
}

void *handle_new(enum handle_kind kind, size_t size)
{
	if (!handles)
		handles = reserve(HANDLE_SPACE, PROT_READ | PROT_WRITE);
	char *handle = handles + handles_used + TAG;
	handles_used += TAG + ROUND_UP(size, TAG);
	if (handles_used > HANDLE_SPACE)
		die("out of handles");
	*tag_of(handle) = (uintptr_t)handle + kind;
	return handle;
}

void handle_retire(void *handle)
{
	*tag_of(handle) = 0;
}

bool handle_is(const void *handle, enum handle_kind kind)
{
	uintptr_t offset = (uintptr_t)handle - (uintptr_t)handles;
	return offset >= TAG && offset < handles_used && offset % TAG == 0 &&
	       *tag_of(handle) == (uintptr_t)handle + kind;
}

CUresult handle_check(const void *handle, enum handle_kind kind)
{
	static const struct {
		const char *name;
		CUresult code;
	} kinds[] = {
		[HANDLE_CONTEXT] = { "context", CUDA_ERROR_INVALID_CONTEXT },
		[HANDLE_STREAM] = { "stream", CUDA_ERROR_INVALID_HANDLE },
		[HANDLE_EVENT] = { "event", CUDA_ERROR_INVALID_HANDLE },
		[HANDLE_MODULE] = { "module", CUDA_ERROR_INVALID_HANDLE },
		[HANDLE_FUNCTION] = { "function", CUDA_ERROR_INVALID_HANDLE },
		[HANDLE_KERNEL] = { "kernel", CUDA_ERROR_INVALID_HANDLE },
		[HANDLE_GRAPH] = { "graph", CUDA_ERROR_INVALID_VALUE },
		[HANDLE_NODE] = { "graph node", CUDA_ERROR_INVALID_VALUE },
		[HANDLE_EXECUTABLE] = { "executable graph", CUDA_ERROR_INVALID_VALUE },
		[HANDLE_CONDITION] = { "conditional handle", CUDA_ERROR_INVALID_VALUE },
		[HANDLE_USER_OBJECT] = { "user object", CUDA_ERROR_INVALID_VALUE },
		[HANDLE_PHYSICAL_MEMORY] = { "memory handle", CUDA_ERROR_INVALID_VALUE },
	};
	if (handle_is(handle, kind))
		return CUDA_SUCCESS;
	return refuse(kinds[kind].code, "%p is not a live %s", handle, kinds[kind].name);
}

static uint64_t random_state;

void random_seed(uint64_t seed)
{
	random_state = seed * 0x9e3779b97f4a7c15;
}

uint32_t random_below(uint32_t limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (uint32_t)((random_state >> 32) * limit >> 32);
}

void random_order(uint32_t *order, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = random_below(i + 1);
		order[i] = i;
		order[i] = order[other];
		order[other] = i;
	}
}
