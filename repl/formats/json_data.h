/* JSON as plain data, parsed as it is read. It may hold NaN and Infinity, as Python writes them. */
#pragma once

#include "repl/formats/pickle_data.h"
#include "repl/formats/stream.h"

/** The items of each list that is the member `key` at `depth` are handed over one by one, and not kept. */
struct json_fold {
	const char *key;
	size_t depth;
	struct tcgd_error *(*take)(void *context, struct data *data, uint32_t item, size_t list);
	void *context;
};

/** Parse a stream that has just been opened. `fold` may be null. */
struct tcgd_error *json_data_parse(struct stream *stream, const struct json_fold *fold, struct data *data,
				   uint32_t *root);
