#include "ordering.h"

#include <string.h>

#include "base.h"
#include "lanes.h"

struct store {
	uintptr_t address;
	size_t size;
	unsigned thread;
	bool to_host;
};

struct stores {
	struct store *items;
	size_t count, capacity;
};

/* A fence covers its own thread's stores, and everyone's from before the last barrier. Both are counts of stores. */
struct cover {
	size_t of_all, of_thread[NATIVE_BLOCK_THREADS];
};

static struct stores written, unpublished;
static struct {
	size_t before_barrier;
	struct cover device, system, published;
} block;

static void append(struct stores *stores, struct store store)
{
	if (stores->count == stores->capacity) {
		stores->capacity = 2 * stores->capacity + 64;
		struct store *items = reallocarray(stores->items, stores->capacity, sizeof(store));
		if (!items)
			die("out of memory");
		stores->items = items;
	}
	stores->items[stores->count++] = store;
}

static void begin_block(void)
{
	written.count = 0;
	memset(&block, 0, sizeof(block));
}

void ordering_begin_kernel(void)
{
	unpublished.count = 0;
	begin_block();
}

static bool covers(const struct cover *cover, size_t index)
{
	return index < cover->of_all || index < cover->of_thread[written.items[index].thread];
}

size_t ordering_end_block(void)
{
	size_t unfenced = 0;
	for (size_t i = 0; i < written.count; i++) {
		if (!covers(&block.published, i))
			append(&unpublished, written.items[i]);
		unfenced += written.items[i].to_host && !covers(&block.system, i);
	}
	begin_block();
	return unfenced;
}

void ordering_store(uintptr_t address, size_t size, bool to_host)
{
	append(&written, (struct store){ address, size, threadIdx.x, to_host });
}

bool ordering_is_unpublished(uintptr_t address, size_t size)
{
	for (size_t i = 0; i < unpublished.count; i++) {
		const struct store *store = &unpublished.items[i];
		if (address < store->address + store->size && store->address < address + size)
			return true;
	}
	return false;
}

void ordering_atomic(void)
{
	block.published = block.device;
}

void ordering_barrier(void)
{
	block.before_barrier = written.count;
}

static void extend(struct cover *cover)
{
	cover->of_all = block.before_barrier;
	cover->of_thread[threadIdx.x] = written.count;
}

void lane_fence(int system)
{
	extend(&block.device);
	if (system)
		extend(&block.system);
	/* The host's other threads do run alongside. */
	__atomic_thread_fence(__ATOMIC_ACQ_REL);
}
