#include <string.h>

#include "repl/formats/pickle.h"
#include "repl/formats/pickle_opcodes.h"

static void put(struct pickler *pickler, int opcode, uint64_t number, int width)
{
	putc_unlocked(opcode, pickler->file);
	for (int i = 0; i < width; i++)
		putc_unlocked((int)(number >> 8 * i & 0xff), pickler->file);
}

struct pickler pickler_start(FILE *file)
{
	struct pickler pickler = { .file = file };
	put(&pickler, PICKLE_PROTO, 4, 1);
	return pickler;
}

/** Refer to a value if it has been written. */
static bool recall(struct pickler *pickler, const void *key, size_t size)
{
	const void *row = rowset_find(&pickler->memo, key, size);
	size_t place = row ? rowset_place(row) : 0;
	if (row)
		put(pickler, place < 256 ? PICKLE_BINGET : PICKLE_LONG_BINGET, place, place < 256 ? 1 : 4);
	return row;
}

static void memoize(struct pickler *pickler, const void *key, size_t size)
{
	rowset_get(&pickler->memo, key, size);
	put(pickler, PICKLE_MEMOIZE, 0, 0);
}

void pickler_open(struct pickler *pickler, bool dict)
{
	put(pickler, dict ? PICKLE_EMPTY_DICT : PICKLE_EMPTY_LIST, PICKLE_MARK, 1);
}

void pickler_close(struct pickler *pickler, bool dict)
{
	put(pickler, dict ? PICKLE_SETITEMS : PICKLE_APPENDS, 0, 0);
}

void pickler_text(struct pickler *pickler, const char *text)
{
	size_t length = strlen(text);
	if (recall(pickler, text, length))
		return;
	put(pickler, PICKLE_BINUNICODE, length, 4);
	fputs(text, pickler->file);
	memoize(pickler, text, length);
}

static void put_integer(struct pickler *pickler, int64_t value)
{
	if (value == (int32_t)value) {
		put(pickler, PICKLE_BININT, value, 4);
		return;
	}
	int width = (64 - __builtin_clrsbll(value) + 7) / 8;
	put(pickler, PICKLE_LONG1, 0, 0);
	put(pickler, width, value, width);
}

static void put_container(struct pickler *pickler, const json_t *json)
{
	const void *key[2] = { NULL, json }; /* unlike any text, it holds a NUL */
	bool shared = json->refcount > 1, dict = json_is_object(json);
	if (shared && recall(pickler, key, sizeof(key)))
		return;
	pickler_open(pickler, dict);
	FOR_EACH_MEMBER(name, item, json) {
		pickler_text(pickler, name);
		pickler_json(pickler, item);
	}
	FOR_EACH_ITEM(index, item, json)
		pickler_json(pickler, item);
	pickler_close(pickler, dict);
	if (shared)
		memoize(pickler, key, sizeof(key));
}

void pickler_json(struct pickler *pickler, const json_t *json)
{
	const json_t *first = json_array_get(json, 0), *second = json_array_get(json, 1);
	if (json_is_string(json)) {
		pickler_text(pickler, json_string_value(json));
	} else if (json_is_integer(json)) {
		put_integer(pickler, json_integer_value(json));
	} else if (json_is_real(json)) {
		struct datum bits = { .real = json_real_value(json) };
		put(pickler, PICKLE_BINFLOAT, __builtin_bswap64(bits.integer), 8);
	} else if (json_array_size(json) == 2 && json_is_integer(first) && json_is_integer(second)) {
		pickler_json(pickler, first);
		pickler_json(pickler, second);
		put(pickler, PICKLE_TUPLE2, 0, 0);
	} else if (json_is_array(json) || json_is_object(json)) {
		put_container(pickler, json);
	} else {
		put(pickler,
		    json_is_true(json)    ? PICKLE_NEWTRUE
		    : json_is_false(json) ? PICKLE_NEWFALSE
					  : PICKLE_NONE,
		    0, 0);
	}
}

void pickler_finish(struct pickler *pickler)
{
	put(pickler, PICKLE_STOP, 0, 0);
	rowset_clear(&pickler->memo);
}
