#include "repl/formats/pickle.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <xxhash.h>

#include "repl/formats/pickle_opcodes.h"

#define RECENT_BITS 12

/** What follows each opcode: a little-endian number of `width` bytes, which may count further bytes; or lines. */
static const struct operand {
	uint8_t width, lines;
	bool counts;
} operands[256] = {
	[PICKLE_BINBYTES] = { 4, 0, true },    [PICKLE_SHORT_BINBYTES] = { 1, 0, true },
	[PICKLE_BINSTRING] = { 4, 0, true },   [PICKLE_SHORT_BINSTRING] = { 1, 0, true },
	[PICKLE_BINUNICODE] = { 4, 0, true },  [PICKLE_SHORT_BINUNICODE] = { 1, 0, true },
	[PICKLE_BINUNICODE8] = { 8, 0, true }, [PICKLE_BINBYTES8] = { 8, 0, true },
	[PICKLE_BYTEARRAY8] = { 8, 0, true },  [PICKLE_LONG1] = { 1, 0, true },
	[PICKLE_LONG4] = { 4, 0, true },       [PICKLE_BINFLOAT] = { .width = 8 },
	[PICKLE_BININT] = { .width = 4 },      [PICKLE_BININT1] = { .width = 1 },
	[PICKLE_BININT2] = { .width = 2 },     [PICKLE_BINGET] = { .width = 1 },
	[PICKLE_BINPUT] = { .width = 1 },      [PICKLE_LONG_BINGET] = { .width = 4 },
	[PICKLE_PROTO] = { .width = 1 },       [PICKLE_LONG_BINPUT] = { .width = 4 },
	[PICKLE_FRAME] = { .width = 8 },       [PICKLE_INT] = { .lines = 1 },
	[PICKLE_LONG] = { .lines = 1 },        [PICKLE_GLOBAL] = { .lines = 2 },
	[PICKLE_INST] = { .lines = 2 },
};

struct machine {
	const unsigned char *at, *end;
	const char *const *names;
	struct data *data;
	struct data_stack stack, memo;
	struct data_stack marks;           /* each is a height of the stack, plus 1 */
	uint32_t recent[1 << RECENT_BITS]; /* integers, which repeat a great deal */
	int opcode;
	uint64_t number;
	const unsigned char *bytes; /* up to `at` */
};

static bool fetch(struct machine *m)
{
	if (m->at == m->end)
		return false;
	const struct operand *operand = &operands[m->opcode = *m->at++];
	if (operand->width > m->end - m->at)
		return false;
	m->number = 0;
	for (int i = 0; i < operand->width; i++)
		m->number |= (uint64_t)*m->at++ << 8 * i;
	m->bytes = m->at;
	if (operand->counts && m->number > (uint64_t)(m->end - m->at))
		return false;
	m->at += operand->counts ? m->number : 0;
	for (int i = 0; i < operand->lines; i++) {
		const unsigned char *newline = memchr(m->at, '\n', m->end - m->at);
		if (!newline)
			return false;
		m->at = newline + 1;
	}
	return true;
}

static struct tcgd_error *push(struct machine *m, uint32_t value)
{
	return data_push(&m->stack, value) ? NULL : tcgd_error_memory();
}

static struct tcgd_error *push_integer(struct machine *m, int64_t integer)
{
	uint32_t *recent = &m->recent[(uint64_t)integer * 0x9e3779b97f4a7c15U >> (64 - RECENT_BITS)];
	if (!*recent || m->data->nodes[*recent].integer != integer)
		*recent = data_add(m->data, (struct datum){ .kind = DATUM_INTEGER, .integer = integer });
	return push(m, *recent);
}

static int64_t hash_of_argument(const struct machine *m)
{
	return (int64_t)XXH3_64bits(m->bytes, (size_t)(m->at - m->bytes));
}

static struct tcgd_error *push_long(struct machine *m)
{
	if (m->number > 8)
		return push(m, data_add(m->data, (struct datum){ .kind = DATUM_HUGE, .integer = hash_of_argument(m) }));
	uint64_t bits = m->number && m->at[-1] & 0x80 ? UINT64_MAX : 0;
	for (const unsigned char *at = m->at; at > m->bytes;)
		bits = bits << 8 | *--at;
	return push_integer(m, (int64_t)bits);
}

static struct tcgd_error *push_decimal(struct machine *m)
{
	const char *text = (const char *)m->bytes;
	char *end = NULL;
	errno = 0;
	int64_t integer = *text == '-' || (*text >= '0' && *text <= '9') ? strtoll(text, &end, 10) : 0;
	if (!end || end == text || end[*end == 'L'] != '\n')
		return tcgd_error_new("a number is malformed");
	if (errno || (*text == '0' && end == text + 2))
		return push(m, data_add(m->data, (struct datum){ .kind = errno ? DATUM_HUGE : DATUM_BOOL,
								 .integer = errno ? hash_of_argument(m) : integer }));
	return push_integer(m, integer);
}

/** How many values lie above the last mark. */
static size_t available(const struct machine *m)
{
	return m->stack.count - (m->marks.count ? m->marks.values[m->marks.count - 1] - 1 : 0);
}

/** Pop `count` values, or with -1 all above the last mark. `below` more must be left. NULL if there are too few. */
static const uint32_t *pop(struct machine *m, int count, size_t below, size_t *popped)
{
	static const uint32_t nothing[1];
	*popped = count < 0 ? available(m) : (size_t)count;
	if (count < 0 ? !m->marks.count : available(m) < *popped)
		return NULL;
	m->marks.count -= count < 0;
	m->stack.count -= *popped;
	return available(m) < below ? NULL : m->stack.values ? m->stack.values + m->stack.count : nothing;
}

static struct tcgd_error *lacks_operands(void)
{
	return tcgd_error_new("an instruction lacks its operands");
}

static struct tcgd_error *collect(struct machine *m, enum datum_kind kind, int wanted)
{
	size_t count;
	const uint32_t *items = pop(m, wanted, 0, &count);
	return items ? push(m, data_add_items(m->data, kind, items, count)) : lacks_operands();
}

/** One of a call's items, or NULL if out of memory. It moves when the data grows. */
static uint32_t *call_item(struct data *data, uint32_t call, size_t index)
{
	while (data->nodes[call].count <= index)
		if (!data_append(data, call, &(uint32_t){ 0 }, 1))
			return NULL;
	return &data->items[data->nodes[call].start + index];
}

/** The container for the items that an object is given, or 0 if out of memory. */
static uint32_t contents_of(struct data *data, uint32_t call, enum datum_kind kind)
{
	uint32_t *contents = call_item(data, call, CALL_CONTENTS);
	if (contents && !*contents)
		*contents = data_add(data, (struct datum){ .kind = kind });
	return contents ? *contents : 0;
}

static struct tcgd_error *extend(struct machine *m, enum datum_kind kind, int wanted)
{
	size_t count;
	const uint32_t *items = pop(m, wanted, 1, &count);
	if (!items || (kind == DATUM_DICT && count % 2))
		return lacks_operands();
	uint32_t container = m->stack.values[m->stack.count - 1];
	if (m->data->nodes[container].kind == DATUM_CALL && !(container = contents_of(m->data, container, kind)))
		return tcgd_error_memory();
	if (m->data->nodes[container].kind != kind)
		return tcgd_error_new("items are added to something that cannot hold them");
	return data_append(m->data, container, items, count) ? NULL : tcgd_error_memory();
}

static struct tcgd_error *remember(struct machine *m, uint64_t index)
{
	if (!available(m))
		return lacks_operands();
	uint32_t top = m->stack.values[m->stack.count - 1];
	if (index < m->memo.count)
		m->memo.values[index] = top;
	/* Python 2 counts from 1. */
	else if (index > m->memo.count + !m->memo.count)
		return tcgd_error_new("its memo skips to entry %ju", (uintmax_t)index);
	while (m->memo.count <= index)
		if (!data_push(&m->memo, top))
			return tcgd_error_memory();
	return NULL;
}

static struct tcgd_error *import(struct machine *m)
{
	char name[256];
	size_t count;
	if (m->opcode == PICKLE_STACK_GLOBAL) {
		const uint32_t *parts = pop(m, 2, 0, &count);
		if (!parts || m->data->nodes[parts[0]].kind != DATUM_TEXT ||
		    m->data->nodes[parts[1]].kind != DATUM_TEXT)
			return lacks_operands();
		snprintf(name, sizeof(name), "%.120s.%.120s", data_text(m->data, parts[0]),
			 data_text(m->data, parts[1]));
	} else {
		count = m->at - m->bytes - 1;
		snprintf(name, sizeof(name), "%.*s", (int)(count < 240 ? count : 240), (const char *)m->bytes);
		char *newline = strchr(name, '\n');
		if (newline)
			*newline = '.';
	}
	/* Before protocol 3, the module has Python 2's name. */
	if (strncmp(name, "__builtin__.", 12) == 0)
		memmove(mempcpy(name, "builtins.", 9), name + 12, strlen(name + 12) + 1);
	if (m->names && m->opcode != PICKLE_INST)
		return push(m, data_add_text(m->data, DATUM_NAME, name, strlen(name)));
	return tcgd_error_new("it asks to import %s, which is refused: only plain data is read", name);
}

static struct tcgd_error *refuse_call(void)
{
	return tcgd_error_new("it asks for a call, which is refused: only plain data is read");
}

/** These containers are pickled as a call that makes an empty one, and then their items. */
static enum datum_kind container_made(const struct data *data, uint32_t function, uint32_t arguments)
{
	const char *name = data_text(data, function);
	if (strcmp(name, "collections.defaultdict") == 0 ||
	    (strcmp(name, "collections.OrderedDict") == 0 && !data->nodes[arguments].count))
		return DATUM_DICT;
	return strcmp(name, "collections.deque") == 0 ? DATUM_LIST : DATUM_CALL;
}

/** A pickle does not say what is a class, except by NEWOBJ. So a name that starts with a capital counts as one. */
static bool may_call(const struct machine *m, const char *name)
{
	const char *last = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
	last += strspn(last, "_");
	bool allowed = m->opcode == PICKLE_NEWOBJ || (*last >= 'A' && *last <= 'Z');
	for (size_t i = 0; !allowed && m->names[i]; i++)
		allowed = fnmatch(m->names[i], name, 0) == 0;
	return allowed;
}

static struct tcgd_error *build(struct machine *m, uint32_t object, uint32_t state)
{
	enum datum_kind kind = m->data->nodes[object].kind;
	m->stack.count--;
	if (kind == DATUM_DICT) /* a state_dict's attributes */
		return NULL;
	if (kind != DATUM_CALL)
		return tcgd_error_new("a state is given to something that cannot hold it");
	uint32_t *item = call_item(m->data, object, CALL_STATE);
	if (!item)
		return tcgd_error_memory();
	*item = state;
	return NULL;
}

static struct tcgd_error *call(struct machine *m)
{
	if (!m->names)
		return refuse_call();
	if (m->opcode == PICKLE_BINPERSID)
		return collect(m, DATUM_PERSISTENT, 1);
	if (available(m) < 2)
		return lacks_operands();
	const uint32_t *pair = m->stack.values + m->stack.count - 2;
	enum datum_kind kind = m->data->nodes[pair[0]].kind;
	if (m->opcode == PICKLE_BUILD)
		return build(m, pair[0], pair[1]);
	if (kind != DATUM_NAME || m->data->nodes[pair[1]].kind != DATUM_LIST)
		return refuse_call();
	if (!may_call(m, data_text(m->data, pair[0])))
		return tcgd_error_new("it asks to call %s, which is refused: only plain data is read",
				      data_text(m->data, pair[0]));
	enum datum_kind made = container_made(m->data, pair[0], pair[1]);
	if (made == DATUM_CALL)
		return collect(m, DATUM_CALL, 2);
	m->stack.count -= 2;
	return collect(m, made, 0);
}

static struct tcgd_error *execute(struct machine *m)
{
	size_t count;
	switch (m->opcode) {
	case PICKLE_PROTO:
		return m->number <= 5 ? NULL : tcgd_error_new("protocol %d is unknown", (int)m->number);
	case PICKLE_FRAME:
		return NULL;
	case PICKLE_MARK:
		return data_push(&m->marks, m->stack.count + 1) ? NULL : tcgd_error_memory();
	case PICKLE_POP:
	case PICKLE_POP_MARK:
		return pop(m, m->opcode == PICKLE_POP ? 1 : -1, 0, &count) ? NULL : lacks_operands();
	case PICKLE_DUP:
		return available(m) ? push(m, m->stack.values[m->stack.count - 1]) : lacks_operands();
	case PICKLE_NONE:
		return push(m, data_add(m->data, (struct datum){ .kind = DATUM_NONE }));
	case PICKLE_NEWTRUE:
	case PICKLE_NEWFALSE:
		return push(m, data_add(m->data,
					(struct datum){ .kind = DATUM_BOOL, .integer = m->opcode == PICKLE_NEWTRUE }));
	case PICKLE_BININT:
	case PICKLE_BININT1:
	case PICKLE_BININT2:
		return push_integer(m, (int32_t)m->number);
	case PICKLE_LONG1:
	case PICKLE_LONG4:
		return push_long(m);
	case PICKLE_INT:
	case PICKLE_LONG:
		return push_decimal(m);
	case PICKLE_BINFLOAT:
		return push(m, data_add(m->data, (struct datum){ .kind = DATUM_REAL,
								 .integer = (int64_t)__builtin_bswap64(m->number) }));
	case PICKLE_BINUNICODE:
	case PICKLE_SHORT_BINUNICODE:
	case PICKLE_BINUNICODE8:
	case PICKLE_BINSTRING:
	case PICKLE_SHORT_BINSTRING:
		return push(m, data_add_text(m->data, DATUM_TEXT, m->bytes, m->number));
	case PICKLE_BINBYTES:
	case PICKLE_SHORT_BINBYTES:
	case PICKLE_BINBYTES8:
	case PICKLE_BYTEARRAY8:
		return push(m, data_add_text(m->data, DATUM_BYTES, m->bytes, m->number));
	case PICKLE_EMPTY_DICT:
		return collect(m, DATUM_DICT, 0);
	case PICKLE_EMPTY_LIST:
	case PICKLE_EMPTY_TUPLE:
	case PICKLE_EMPTY_SET:
		return collect(m, DATUM_LIST, 0);
	case PICKLE_TUPLE1:
	case PICKLE_TUPLE2:
	case PICKLE_TUPLE3:
		return collect(m, DATUM_LIST, m->opcode - PICKLE_TUPLE1 + 1);
	case PICKLE_TUPLE:
	case PICKLE_FROZENSET:
		return collect(m, DATUM_LIST, -1);
	case PICKLE_APPEND:
	case PICKLE_APPENDS:
	case PICKLE_ADDITEMS:
		return extend(m, DATUM_LIST, m->opcode == PICKLE_APPEND ? 1 : -1);
	case PICKLE_SETITEM:
	case PICKLE_SETITEMS:
		return extend(m, DATUM_DICT, m->opcode == PICKLE_SETITEM ? 2 : -1);
	case PICKLE_MEMOIZE:
	case PICKLE_BINPUT:
	case PICKLE_LONG_BINPUT:
		return remember(m, m->opcode == PICKLE_MEMOIZE ? m->memo.count : m->number);
	case PICKLE_BINGET:
	case PICKLE_LONG_BINGET:
		return m->number < m->memo.count ? push(m, m->memo.values[m->number])
						 : tcgd_error_new("its memo has no entry %ju", (uintmax_t)m->number);
	case PICKLE_GLOBAL:
	case PICKLE_STACK_GLOBAL:
	case PICKLE_INST:
		return import(m);
	case PICKLE_REDUCE:
	case PICKLE_NEWOBJ:
	case PICKLE_BUILD:
	case PICKLE_BINPERSID:
		return call(m);
	case PICKLE_OBJ:
	case PICKLE_NEWOBJ_EX:
	case PICKLE_EXT1:
	case PICKLE_EXT2:
	case PICKLE_EXT4:
		return refuse_call();
	case PICKLE_DICT:
	case PICKLE_LIST:
		return tcgd_error_new("it has protocol 0, and tcgd reads 1 to 5");
	default:
		return tcgd_error_new("0x%02x is no instruction of protocols 1 to 5", m->opcode);
	}
}

struct tcgd_error *pickle_read(const void *bytes, size_t *size, const char *const *names, struct data *data,
			       uint32_t *root)
{
	const unsigned char *first = bytes, *instruction = first;
	struct machine m = { .at = first, .end = first + *size, .names = names, .data = data };
	struct tcgd_error *error = NULL;
	while (!error && m.opcode != PICKLE_STOP) {
		instruction = m.at;
		if (!fetch(&m))
			error = tcgd_error_new("it is truncated");
		else if (m.opcode != PICKLE_STOP)
			error = execute(&m);
	}
	if (!error && (m.stack.count != 1 || m.marks.count))
		error = tcgd_error_new("it does not end with one value");
	*root = error ? 0 : m.stack.values[0];
	*size = m.at - first;
	free(m.stack.values);
	free(m.memo.values);
	free(m.marks.values);
	return error ? tcgd_error_wrap(error, "at byte %td of the pickle", instruction - first) : NULL;
}
