/* A JSON file with one long list in it, plain or gzipped, read a piece at a time. Memory does not grow with its size.
 */
#pragma once

#include "repl/formats/stream.h"

enum piece_kind {
	PIECE_END,
	PIECE_MEMBER, /* of the outermost object, other than the list */
	PIECE_ITEM
};

/** The members of a trace's event, which are found while it is scanned. */
enum piece_field {
	PIECE_PH,
	PIECE_CAT,
	PIECE_NAME,
	PIECE_PID,
	PIECE_TID,
	PIECE_TS,
	PIECE_DUR,
	PIECE_ARGS,
	PIECE_FIELDS
};

struct piece_arg {
	struct token key, value;
};

/** It lasts until the next one is read. */
struct piece {
	enum piece_kind kind;
	struct token key, value;
	size_t index; /* of an item */
	struct token fields[PIECE_FIELDS];
	struct piece_arg *args;
	size_t arg_count;
};

enum trace_place {
	AT_START,
	IN_OBJECT,
	IN_LIST,
	AFTER_LIST,
	AT_END
};

/** Start from all zeros. `has_list` and `is_cut` are known once PIECE_END has come; the rest is the reader's own. */
struct trace_file {
	bool has_list, is_cut;
	struct stream stream;
	const char *list;
	bool bare, too_many_args, after_item;
	enum trace_place place;
	size_t items, arg_capacity;
	struct piece piece;
};

/** The list is the member `list` of the outermost object, or the whole file. Errors from here on lack the path. */
struct tcgd_error *trace_file_open(const char *path, const char *list, struct trace_file *file);
/** A file that stops short just ends after its last whole piece. */
struct tcgd_error *trace_file_next(struct trace_file *file, const struct piece **piece);
void trace_file_close(struct trace_file *file);
#define AUTO_TRACE_FILE TCGD_CLEANUP(trace_file_close) struct trace_file
