#include "repl/formats/trace/file.h"

#include <fcntl.h>

#include "repl/formats/stray_file.h"
#include "runtime/base/text.h"

#define MAX_ARGS 65536
#define MAX_PIECE_MIB 64
/* Traces shrink to a tenth or a thirtieth. What is no larger than a piece may have shrunk by any factor. */
#define MAX_INFLATION 200

struct tcgd_error *trace_file_open(const char *path, const char *list, struct trace_file *file)
{
	file->list = list;
	struct stream *stream = &file->stream;
	struct tcgd_error *error = stream_open(stream, open(path, O_RDONLY | O_CLOEXEC));
	if (error)
		return error;
	const char *what = stream->filled ? stray_file_describe(stream->buffer, stream->filled) : "empty";
	return what ? tcgd_error_new("it is %s", what) : stream_begin_text(stream);
}

static bool scan_args(struct trace_file *file, struct scan *scan, struct token *args)
{
	struct piece *piece = &file->piece;
	struct piece_arg arg;
	const char *start = scan->at++;
	while (scan_key(scan, &arg.key) && scan_value(scan, &arg.value) && scan_comma(scan, '}')) {
		if ((file->too_many_args = scan->failed = piece->arg_count == MAX_ARGS))
			break;
		if (piece->arg_count == file->arg_capacity)
			APPEND(piece->args, file->arg_capacity);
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
static enum trace_place advance(struct trace_file *file, struct scan *scan)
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
	uintmax_t offset = file->stream.offset + (uintmax_t)(at - file->stream.buffer);
	if (file->too_many_args)
		return tcgd_error_new("event %zu has more than %d arguments", file->items, MAX_ARGS);
	if (scan->too_deep)
		return tcgd_error_new("the value at byte %ju is nested more than %d deep", offset, SCAN_MAX_DEPTH);
	if (file->place == AT_START)
		return tcgd_error_new("it is not JSON: it starts with neither { nor [");
	if (file->place == AT_END)
		return tcgd_error_new("more follows the end of the JSON, at byte %ju: were two files joined?", offset);
	if (!*at)
		return tcgd_error_wrap(tcgd_text_check(at, 1), "at byte %ju", offset);
	int shown = (int)strcspn(at, "\r\n");
	return tcgd_error_new("bad JSON at byte %ju, after %zu events, near '%.*s'", offset, file->items,
			      shown < 24 ? shown : 24, at);
}

static struct tcgd_error *read_more(struct stream *stream)
{
	z_off_t stored = stream->offset >> 20 > MAX_PIECE_MIB ? gzoffset(stream->source) : -1; /* unknown in a pipe */
	if (stored > 0 && stream->offset / MAX_INFLATION > (uint64_t)stored)
		return tcgd_error_new("it inflates to more than %d times its size; if that is right, gunzip it first",
				      MAX_INFLATION);
	return stream_read_value(stream, MAX_PIECE_MIB);
}

struct tcgd_error *trace_file_next(struct trace_file *file, const struct piece **piece)
{
	*piece = &file->piece;
	for (;;) {
		struct scan scan = stream_scan(&file->stream);
		file->piece.kind = PIECE_END;
		enum trace_place place = advance(file, &scan);
		if (!scan.failed) {
			file->stream.used = (size_t)(scan.at - file->stream.buffer);
			file->place = place;
			file->has_list |= place == IN_LIST;
			file->after_item = file->piece.kind == PIECE_ITEM;
			file->piece.index = file->items;
			file->items += file->after_item;
			if (file->piece.kind != PIECE_END)
				return NULL;
		} else if (scan.at == scan.end && !file->stream.exhausted) {
			struct tcgd_error *error = read_more(&file->stream);
			if (error)
				return error;
		} else if (file->too_many_args || file->place == AT_START || scan.at[0] ||
			   (scan.at < scan.end && scan.at[1])) {
			return explain(file, &scan);
		} else {
			/* A crash leaves a file short, or filled up with NULs. */
			file->is_cut = file->place != AT_END;
			file->piece.kind = PIECE_END;
			return NULL;
		}
	}
}

void trace_file_close(struct trace_file *file)
{
	stream_close(&file->stream);
	free(file->piece.args);
}
