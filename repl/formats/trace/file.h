/* A JSON file with one long list in it, plain or gzipped, read a piece at a time. Memory does not grow with its size.
 */
#pragma once

#include "repl/formats/scan.h"
#include "runtime/base/error.h"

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

struct trace_file;

/** The list is the member `list` of the outermost object, or the whole file. Errors from here on lack the path. */
struct tcgd_error *trace_file_open(const char *path, const char *list, struct trace_file **file);
/** A file that stops short just ends after its last whole piece. */
struct tcgd_error *trace_file_next(struct trace_file *file, const struct piece **piece);
bool trace_file_has_list(const struct trace_file *file);
bool trace_file_is_cut(const struct trace_file *file);
/** For TCGD_CLEANUP. NULL is fine. */
void trace_file_drop(struct trace_file **file);
