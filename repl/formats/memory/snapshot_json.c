/* JSON as plain data, parsed as it is inflated. */
#include <string.h>
#include <yajl/yajl_parse.h>

#define ZLIB_CONST
#include <zlib.h>

#include "repl/formats/growth.h"
#include "repl/formats/memory/snapshot.h"

#define MAX_DEPTH 128
#define CHUNK (1 << 16)
/* yajl scans an unfinished token again with each chunk. */
#define MAX_TOKEN_MIB 1

struct builder {
	struct data *data;
	struct data_stack stack;
	size_t starts[MAX_DEPTH], depth; /* where each open container's items start on the stack */
	const struct json_fold *fold;
	bool folding;
	size_t lists_folded;
	struct data_extent before_item;
	size_t idle; /* bytes that have been inflated since the last value */
	struct tcgd_error *error;
};

static int add(struct builder *builder, uint32_t value)
{
	const struct json_fold *fold = builder->fold;
	builder->idle = 0;
	if (value && builder->folding && builder->depth == fold->depth + 1) {
		builder->error = fold->take(fold->context, builder->data, value, builder->lists_folded);
		builder->data->used = builder->before_item;
	} else if (!data_push(&builder->stack, value)) {
		builder->error = tcgd_error_memory();
	}
	return !builder->error;
}

static int add_datum(struct builder *builder, struct datum datum)
{
	return add(builder, data_add(builder->data, datum));
}

static int on_null(void *builder)
{
	return add_datum(builder, (struct datum){ .kind = DATUM_NONE });
}

static int on_boolean(void *builder, int value)
{
	return add_datum(builder, (struct datum){ .kind = DATUM_BOOL, .integer = value });
}

static int on_number(void *builder, const char *text, size_t length)
{
	int64_t value = 0;
	bool huge = false;
	size_t i = *text == '-';
	for (; i < length && text[i] >= '0' && text[i] <= '9'; i++)
		huge |= __builtin_mul_overflow(value, 10, &value) ||
			__builtin_add_overflow(value, text[i] - '0', &value);
	if (i == length && huge)
		return add_datum(builder, (struct datum){ .kind = DATUM_HUGE });
	if (i == length)
		return add_datum(builder,
				 (struct datum){ .kind = DATUM_INTEGER, .integer = *text == '-' ? -value : value });
	TCGD_AUTO_FREE char *copy = strndup(text, length);
	return copy ? add_datum(builder, (struct datum){ .kind = DATUM_REAL, .real = strtod(copy, NULL) })
		    : add(builder, 0);
}

static int on_text(void *context, const unsigned char *text, size_t length)
{
	struct builder *builder = context;
	return add(builder, data_add_text(builder->data, DATUM_TEXT, text, length));
}

static int on_open(void *context)
{
	struct builder *builder = context;
	if (builder->depth == MAX_DEPTH)
		builder->error = tcgd_error_new("the JSON is nested more than %d deep", MAX_DEPTH);
	else
		builder->starts[builder->depth++] = builder->stack.count;
	return !builder->error;
}

static int on_open_list(void *context)
{
	struct builder *builder = context;
	const struct json_fold *fold = builder->fold;
	if (fold && builder->depth == fold->depth && builder->stack.count) {
		uint32_t key = builder->stack.values[builder->stack.count - 1];
		builder->folding = builder->data->nodes[key].kind == DATUM_TEXT &&
				   strcmp(data_text(builder->data, key), fold->key) == 0;
		builder->before_item = builder->data->used;
	}
	return on_open(builder);
}

static int close_as(struct builder *builder, enum datum_kind kind)
{
	size_t start = builder->starts[--builder->depth], count = builder->stack.count - start;
	if (builder->folding && builder->depth == builder->fold->depth) {
		builder->folding = false;
		builder->lists_folded++;
	}
	builder->stack.count = start;
	return add(builder, data_add_items(builder->data, kind, count ? builder->stack.values + start : NULL, count));
}

static int on_close_dict(void *builder)
{
	return close_as(builder, DATUM_DICT);
}

static int on_close_list(void *builder)
{
	return close_as(builder, DATUM_LIST);
}

/** Parse some more text, or with none, finish. */
static struct tcgd_error *feed(yajl_handle parser, struct builder *builder, const unsigned char *text, size_t size)
{
	if ((text ? yajl_parse(parser, text, size) : yajl_complete_parse(parser)) == yajl_status_ok)
		return NULL;
	if (builder->error)
		return builder->error;
	char *message = (char *)yajl_get_error(parser, 0, NULL, 0);
	struct tcgd_error *error =
		message ? tcgd_error_new("bad JSON: %.*s", (int)strcspn(message, "\n"), message) : tcgd_error_memory();
	yajl_free_error(parser, (unsigned char *)message);
	return error;
}

static struct tcgd_error *feed_inflated(yajl_handle parser, struct builder *builder, const void *bytes, size_t size)
{
	z_stream stream = { .next_in = bytes, .avail_in = size };
	TCGD_AUTO_FREE unsigned char *chunk = size <= UINT32_MAX ? malloc(CHUNK) : NULL;
	if (!chunk || inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK)
		return tcgd_error_memory();
	struct tcgd_error *error = NULL;
	uint64_t total = 0;
	for (int status = Z_OK; !error && (status != Z_STREAM_END || stream.avail_in);) {
		if (status == Z_STREAM_END) /* another member follows */
			inflateReset(&stream);
		stream.next_out = chunk;
		stream.avail_out = CHUNK;
		status = inflate(&stream, Z_NO_FLUSH);
		size_t made = CHUNK - stream.avail_out;
		if (status != Z_OK && status != Z_STREAM_END)
			error = tcgd_error_new("bad gzip: %s", stream.msg ?: "it is truncated");
		else if ((builder->idle += made) > (MAX_TOKEN_MIB << 20) + CHUNK)
			error = tcgd_error_new("a string or a gap in the JSON is longer than %d MiB", MAX_TOKEN_MIB);
		else
			error = growth_check(size - stream.avail_in, total += made, GROWTH_PARSED, "it inflates")
					?: feed(parser, builder, chunk, made);
	}
	inflateEnd(&stream);
	return error;
}

static struct tcgd_error *feed_plain(yajl_handle parser, struct builder *builder, const unsigned char *text,
				     size_t size)
{
	struct tcgd_error *error = feed(parser, builder, text, size);
	size_t line = 1;
	for (size_t i = 0, end = error ? yajl_get_bytes_consumed(parser) : 0; i + 1 < end && i < size; i++)
		line += text[i] == '\n';
	return error ? tcgd_error_wrap(error, "line %zu", line) : NULL;
}

struct tcgd_error *snapshot_parse_json(const void *bytes, size_t size, const struct json_fold *fold, struct data *data,
				       uint32_t *root)
{
	static const yajl_callbacks callbacks = { .yajl_null = on_null,
						  .yajl_boolean = on_boolean,
						  .yajl_number = on_number,
						  .yajl_string = on_text,
						  .yajl_map_key = on_text,
						  .yajl_start_map = on_open,
						  .yajl_end_map = on_close_dict,
						  .yajl_start_array = on_open_list,
						  .yajl_end_array = on_close_list };
	struct builder builder = { .data = data, .fold = fold };
	yajl_handle parser = yajl_alloc(&callbacks, NULL, &builder);
	if (!parser)
		return tcgd_error_memory();
	/* Text is cleaned where it is shown, and the parser is much faster without the check. */
	yajl_config(parser, yajl_dont_validate_strings, 1);
	bool compressed = size >= 2 && memcmp(bytes, "\x1f\x8b", 2) == 0;
	struct tcgd_error *error =
		compressed ? feed_inflated(parser, &builder, bytes, size) : feed_plain(parser, &builder, bytes, size);
	if (!error)
		error = feed(parser, &builder, NULL, 0);
	*root = !error && builder.stack.count ? builder.stack.values[0] : 0;
	yajl_free(parser);
	free(builder.stack.values);
	return error;
}
