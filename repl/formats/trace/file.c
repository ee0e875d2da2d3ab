#include "repl/formats/trace/file.h"

#include <errno.h>
#include <zlib.h>

#define FIRST_BUFFER (1U << 18)
#define MAX_PIECE (1U << 26)
#define MAX_ARGS 65536
/* Traces shrink to a tenth or a thirtieth. What is no larger than a piece may have shrunk by any factor. */
#define MAX_INFLATION 200

enum place {
	AT_START,
	IN_OBJECT,
	IN_LIST,
	AFTER_LIST,
	AT_END
};

struct trace_file {
	gzFile source;
	const char *list;
	char *buffer;
	size_t capacity, filled, used;
	uint64_t offset; /* of the buffer, in the uncompressed file */
	bool exhausted, cut, has_list, bare, out_of_room;
	enum place place;
	bool after_item;
	size_t items, arg_capacity;
	struct piece piece;
};

/** Of a pipe, zlib does not tell how much it has read. */
static bool is_too_dense(const struct trace_file *file)
{
	z_off_t packed = file->offset > MAX_PIECE ? gzoffset(file->source) : -1;
	return packed > 0 && file->offset / MAX_INFLATION > (uint64_t)packed;
}

/** Drop what has been used, and read more. The buffer grows if one piece fills it. */
static struct tcgd_error *refill(struct trace_file *file)
{
	memmove(file->buffer, file->buffer + file->used, file->filled - file->used);
	file->offset += file->used;
	file->filled -= file->used;
	file->used = 0;
	if (is_too_dense(file))
		return tcgd_error_new("it unpacks to more than %d times its size; if that is right, gunzip it first",
				      MAX_INFLATION);
	if (file->filled == file->capacity) {
		if (file->capacity >= MAX_PIECE)
			return tcgd_error_new("the value at byte %ju is longer than %u MiB", (uintmax_t)file->offset,
					      MAX_PIECE >> 20);
		char *grown = realloc(file->buffer, 2 * file->capacity + 1);
		if (!grown)
			return tcgd_error_memory();
		file->buffer = grown;
		file->capacity *= 2;
	}
	int code, count = gzread(file->source, file->buffer + file->filled, (unsigned)(file->capacity - file->filled));
	gzerror(file->source, &code);
	if (code == Z_ERRNO)
		return tcgd_error_os("cannot read it");
	if (code != Z_OK && code != Z_BUF_ERROR)
		return code == Z_MEM_ERROR ? tcgd_error_memory() : tcgd_error_new("its gzip data is damaged");
	file->exhausted = count <= 0;
	file->filled += count > 0 ? (size_t)count : 0;
	file->buffer[file->filled] = '\0';
	return NULL;
}

/** The program that made a file which starts with these bytes, or NULL. */
static const char *packing_of(const char *start, size_t size)
{
	static const struct {
		const char *program, *magic;
	} packings[] = { { "gzip", "\x1f\x8b" },
			 { "zstd", "\x28\xb5\x2f\xfd" },
			 { "lz4", "\x04\x22\x4d\x18" },
			 { "xz", "\xfd\x37\x7a\x58" },
			 { "bzip2", "BZh" },
			 { "zip", "PK\x03\x04" } };
	for (size_t i = 0; i < TCGD_LENGTH(packings); i++)
		if (size >= strlen(packings[i].magic) &&
		    memcmp(start, packings[i].magic, strlen(packings[i].magic)) == 0)
			return packings[i].program;
	return NULL;
}

static struct tcgd_error *check_start(const char *start, size_t size)
{
	if (!size)
		return tcgd_error_new("it is empty");
	if (strncmp(start, "\xff\xfe", 2) == 0 || strncmp(start, "\xfe\xff", 2) == 0 ||
	    (size >= 4 && !start[0] != !start[1] && !start[0] == !start[2] && !start[1] == !start[3]))
		return tcgd_error_new("it is UTF-16, and JSON must be UTF-8");
	const char *packing = packing_of(start, size);
	return packing ? tcgd_error_new("it is packed with %s: unpack it first", packing) : NULL;
}

struct tcgd_error *trace_file_open(const char *path, const char *list, struct trace_file **file)
{
	struct trace_file *opened = *file = calloc(1, sizeof(**file));
	if (!opened || !(opened->buffer = malloc(FIRST_BUFFER + 1)))
		return tcgd_error_memory();
	opened->capacity = FIRST_BUFFER;
	opened->list = list;
	if (!(opened->source = gzopen(path, "rbe")))
		return tcgd_error_os("cannot open it");
	gzbuffer(opened->source, FIRST_BUFFER / 4);
	struct tcgd_error *error = refill(opened);
	if (error || (error = check_start(opened->buffer, opened->filled)))
		return error;
	opened->used = strncmp(opened->buffer, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	return NULL;
}

static bool scan_args(struct trace_file *file, struct scan *scan, struct token *args)
{
	struct piece *piece = &file->piece;
	struct piece_arg arg;
	const char *start = scan->at++;
	while (scan_key(scan, &arg.key) && scan_value(scan, &arg.value) && scan_comma(scan, '}')) {
		if (piece->arg_count == file->arg_capacity) {
			if (piece->arg_count == MAX_ARGS ||
			    !tcgd_array_extend(&piece->args, file->arg_capacity, sizeof(arg))) {
				scan->failed = file->out_of_room = true;
				break;
			}
			file->arg_capacity++;
		}
		piece->args[piece->arg_count++] = arg;
	}
	*args = (struct token){ start, (uint32_t)(scan->at - start), TOKEN_OBJECT };
	return !scan->failed;
}

static enum piece_field field_of(const struct token *key)
{
	if (key->length == 2)
		return token_is(key, "ph") ? PIECE_PH : token_is(key, "ts") ? PIECE_TS : PIECE_FIELDS;
	if (key->length == 4)
		return token_is(key, "name") ? PIECE_NAME : token_is(key, "args") ? PIECE_ARGS : PIECE_FIELDS;
	if (token_is(key, "pid") || token_is(key, "tid"))
		return *key->at == 'p' ? PIECE_PID : PIECE_TID;
	return token_is(key, "cat") ? PIECE_CAT : token_is(key, "dur") ? PIECE_DUR : PIECE_FIELDS;
}

static void scan_event(struct trace_file *file, struct scan *scan)
{
	struct piece *piece = &file->piece;
	for (int i = 0; i < PIECE_FIELDS; i++)
		piece->fields[i] = (struct token){ "", 0, TOKEN_NONE };
	piece->arg_count = 0;
	if (*scan->at != '{') {
		/* A number at the end of the buffer may go on. */
		if (scan_value(scan, &piece->value) && scan->at == scan->end && token_is_number(&piece->value))
			scan->failed = true;
		return;
	}
	const char *start = scan->at++;
	struct token key, other;
	while (scan_key(scan, &key)) {
		enum piece_field field = field_of(&key);
		struct token *value = field == PIECE_FIELDS ? &other : &piece->fields[field];
		bool has_args = field == PIECE_ARGS && scan_peek(scan) == '{';
		if (!(has_args ? scan_args(file, scan, value) : scan_value(scan, value)) || !scan_comma(scan, '}'))
			return;
	}
	piece->value = (struct token){ start, (uint32_t)(scan->at - start), TOKEN_OBJECT };
}

/** Scan the next piece, or the next bracket of the outline. @return Where that leaves us, unless the scan failed. */
static enum place advance(struct trace_file *file, struct scan *scan)
{
	struct piece *piece = &file->piece;
	switch (file->place) {
	case AT_START:
		file->bare = scan_peek(scan) == '[';
		scan->failed = !file->bare && *scan->at != '{';
		scan->at += !scan->failed;
		return file->bare ? IN_LIST : IN_OBJECT;
	case IN_OBJECT:
		if (!scan_key(scan, &piece->key))
			return AT_END;
		if (token_is(&piece->key, file->list) && scan_peek(scan) == '[') {
			scan->at++;
			return IN_LIST;
		}
		if (scan_value(scan, &piece->value) && scan_comma(scan, '}'))
			piece->kind = PIECE_MEMBER;
		return IN_OBJECT;
	case IN_LIST:
		if ((file->after_item && !scan_comma(scan, ']')) || !scan_item(scan))
			return file->bare ? AT_END : AFTER_LIST;
		scan_event(file, scan);
		piece->kind = PIECE_ITEM;
		return IN_LIST;
	case AFTER_LIST:
		scan_comma(scan, '}');
		return IN_OBJECT;
	default:
		/* Only white space may follow. The end of the buffer counts as a failure, so that more is read. */
		scan_peek(scan);
		scan->failed = true;
		return AT_END;
	}
}

static struct tcgd_error *explain(const struct trace_file *file, const struct scan *scan)
{
	const char *at = scan->at;
	uintmax_t offset = file->offset + (uintmax_t)(at - file->buffer);
	if (file->out_of_room)
		return file->piece.arg_count == MAX_ARGS
			       ? tcgd_error_new("event %zu has more than %d arguments", file->items, MAX_ARGS)
			       : tcgd_error_memory();
	if (scan->too_deep)
		return tcgd_error_new("the value at byte %ju is nested more than %d deep", offset, SCAN_MAX_DEPTH);
	if (file->place == AT_START)
		return tcgd_error_new("it is not JSON: it starts with neither { nor [");
	if (file->place == AT_END)
		return tcgd_error_new("more follows the end of the JSON, at byte %ju: were two files joined?", offset);
	if (!*at)
		return tcgd_error_new("it has a NUL at byte %ju, so it is not text", offset);
	int shown = (int)strcspn(at, "\r\n");
	return tcgd_error_new("bad JSON at byte %ju, after %zu events, near '%.*s'", offset, file->items,
			      shown < 24 ? shown : 24, at);
}

struct tcgd_error *trace_file_next(struct trace_file *file, const struct piece **piece)
{
	*piece = &file->piece;
	for (;;) {
		struct scan scan = { .at = file->buffer + file->used, .end = file->buffer + file->filled };
		file->piece.kind = PIECE_END;
		enum place place = advance(file, &scan);
		if (!scan.failed) {
			file->used = (size_t)(scan.at - file->buffer);
			file->place = place;
			file->has_list |= place == IN_LIST;
			file->after_item = file->piece.kind == PIECE_ITEM;
			file->piece.index = file->items;
			file->items += file->after_item;
			if (file->piece.kind != PIECE_END)
				return NULL;
		} else if (scan.at == scan.end && !file->exhausted) {
			struct tcgd_error *error = refill(file);
			if (error)
				return error;
		} else if (file->out_of_room || file->place == AT_START || scan.at[0] ||
			   (scan.at < scan.end && scan.at[1])) {
			return explain(file, &scan);
		} else {
			/* A crash leaves a file short, or filled up with NULs. */
			file->cut = file->place != AT_END;
			file->piece.kind = PIECE_END;
			return NULL;
		}
	}
}

bool trace_file_has_list(const struct trace_file *file)
{
	return file->has_list;
}

bool trace_file_is_cut(const struct trace_file *file)
{
	return file->cut;
}

void trace_file_drop(struct trace_file **file)
{
	if (!*file)
		return;
	if ((*file)->source)
		gzclose((*file)->source);
	free((*file)->buffer);
	free((*file)->piece.args);
	free(*file);
}
