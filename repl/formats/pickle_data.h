/* The plain values that a pickle or a JSON text holds, packed tightly enough for millions of them. */
#pragma once

#include "runtime/base/json.h"

enum datum_kind {
	DATUM_ABSENT,
	DATUM_NONE,
	DATUM_BOOL,
	DATUM_INTEGER,
	DATUM_HUGE, /* an integer beyond 64 signed bits; `integer` is a hash of it, if it is from a pickle */
	DATUM_REAL,
	DATUM_TEXT,
	DATUM_BYTES,
	DATUM_LIST,      /* also a tuple or a set */
	DATUM_DICT,      /* the items are keys and values in turn */
	DATUM_NAME,      /* the text "module.name" */
	DATUM_CALL,      /* a name and its arguments, never called; then any state and items for the result */
	DATUM_PERSISTENT /* one item, which identifies an object kept outside the pickle */
};

struct datum {
	uint8_t kind;
	bool roomy;     /* there is room for items up to the next power of two */
	uint32_t count; /* of items, or of bytes */
	union {
		int64_t integer;
		double real;
		struct {
			uint32_t start;
			uint32_t note; /* 0, until a reader notes what it made of a value that it may meet again */
		};
	};
};

/** Values are named by their index in `nodes`, where 0 is an absent one. They may be shared, and may hold themselves.
 */
struct data {
	struct datum *nodes;
	uint32_t *items;
	char *text;
	struct data_extent {
		size_t nodes, items, text;
	} used, room;
};

void data_clear(struct data *data);
#define AUTO_DATA TCGD_CLEANUP(data_clear) struct data

/* Each of these gives 0 or false if there is no room. */
uint32_t data_add(struct data *data, struct datum datum);
uint32_t data_add_text(struct data *data, enum datum_kind kind, const void *text, size_t size);
uint32_t data_add_items(struct data *data, enum datum_kind kind, const uint32_t *items, size_t count);
bool data_append(struct data *data, uint32_t container, const uint32_t *items, size_t count);

static inline const char *data_text(const struct data *data, uint32_t value)
{
	return data->text + data->nodes[value].start;
}

static inline uint32_t data_item(const struct data *data, uint32_t container, size_t index)
{
	return data->items[data->nodes[container].start + index];
}

/** Look up the `names`, which end with NULL, in a dict. Fail if it is no dict or has one of them twice. */
struct tcgd_error *data_members(const struct data *data, uint32_t dict, const char *const *names, uint32_t *values);

/* A value may be in many others, so a walk counts down parts, of which it gets some multiple of the data's weight. */

#define DATA_BYTES_PER_PART 64
/** A part for each value, each item, and each so many bytes of text. */
int64_t data_weight(const struct data *data);
/** A copy as JSON, or NULL if JSON cannot say it or the `parts` run out. */
json_t *data_json(const struct data *data, uint32_t value, int64_t *parts);

/** The values that a parser has made but not yet put into a container. */
struct data_stack {
	uint32_t *values;
	size_t count, room;
};

/** @return False for the value 0, or if out of memory. */
bool data_push(struct data_stack *stack, uint32_t value);
