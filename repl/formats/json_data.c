#include "repl/formats/json_data.h"

#include <sys/param.h>

#include "runtime/base/text.h"

#define MAX_DEPTH 128
#define MAX_STRING_MIB 1
/** What next() gives for a string, a number or a word. */
#define SCALAR 'v'

struct parser {
	struct stream *stream;
	struct data *data;
	struct data_stack stack; /* the items of the containers that are open */
	const struct json_fold *fold;
	size_t lists_folded;
	struct token token;
	const char *place; /* of the last token, or of what is wrong with it */
	bool at_end;       /* only white space was left */
	struct tcgd_error *error;
};

/** @return A bracket, a comma, a colon or SCALAR; or 0, at the end or at something else. */
static char next(struct parser *parser)
{
	struct stream *stream = parser->stream;
	do {
		struct scan scan = stream_scan(stream);
		char first = scan_peek(&scan);
		bool is_mark =
			first == ',' || first == ':' || first == '{' || first == '}' || first == '[' || first == ']';
		parser->place = scan.at;
		parser->at_end = scan.at == scan.end;
		if (is_mark)
			scan.at++;
		else
			scan_value(&scan, &parser->token);
		/* What reaches the buffer's end may go on. */
		if (scan.at < scan.end || stream->exhausted) {
			stream->used = (size_t)(scan.at - stream->buffer);
			parser->place = scan.failed ? scan.at : parser->place;
			return scan.failed ? '\0' : is_mark ? first : SCALAR;
		}
	} while (!(parser->error = stream_read_value(stream, MAX_STRING_MIB)));
	return '\0';
}

static uint32_t add_scalar(struct data *data, const struct token *token)
{
	struct datum datum = { .kind = DATUM_INTEGER };
	if (token->kind == TOKEN_STRING) {
		if (!memchr(token->at, '\\', token->length))
			return data_add_text(data, DATUM_TEXT, token->at, token->length);
		TCGD_AUTO_FREE char *text = token_text(token);
		return data_add_text(data, DATUM_TEXT, text, strlen(text));
	}
	if (token->kind == TOKEN_WORD)
		datum = (struct datum){ .kind = *token->at == 'n' ? DATUM_NONE : DATUM_BOOL,
					.integer = *token->at == 't' };
	else if (token->kind != TOKEN_INTEGER)
		datum = (struct datum){ .kind = DATUM_REAL, .real = strtod(token->at, NULL) };
	else if (!token_scaled(token, 0, &datum.integer))
		datum.kind = DATUM_HUGE;
	return data_add(data, datum);
}

static bool push(struct parser *parser, uint32_t value)
{
	if (!data_push(&parser->stack, value))
		parser->error = tcgd_error_memory();
	return !parser->error;
}

/** Whether the list that opens at this depth is the member that the fold names. */
static bool folds(const struct parser *parser, size_t depth)
{
	if (!parser->fold || depth != parser->fold->depth || !parser->stack.count)
		return false;
	uint32_t key = parser->stack.values[parser->stack.count - 1];
	return parser->data->nodes[key].kind == DATUM_TEXT &&
	       strcmp(data_text(parser->data, key), parser->fold->key) == 0;
}

/** Push the value that starts with `first`, which next() has given. */
static bool parse_value(struct parser *parser, char first, size_t depth)
{
	if (first != '{' && first != '[')
		return first == SCALAR && push(parser, add_scalar(parser->data, &parser->token));
	if (depth == MAX_DEPTH) {
		parser->error = tcgd_error_new("the JSON is nested more than %d deep", MAX_DEPTH);
		return false;
	}
	struct data_stack *stack = &parser->stack;
	const struct data_extent before = parser->data->used;
	size_t start = stack->count;
	bool is_dict = first == '{', folding = !is_dict && folds(parser, depth);
	char closer = is_dict ? '}' : ']', found = next(parser);
	while (found != closer) {
		if (is_dict && (found != SCALAR || parser->token.kind != TOKEN_STRING ||
				!parse_value(parser, found, depth) || next(parser) != ':'))
			return false;
		if (!parse_value(parser, is_dict ? next(parser) : found, depth + 1))
			return false;
		if (folding) {
			parser->error = parser->fold->take(parser->fold->context, parser->data,
							   stack->values[--stack->count], parser->lists_folded);
			parser->data->used = before;
		}
		if (parser->error ||
		    ((found = next(parser)) != closer && (found != ',' || (found = next(parser)) == closer)))
			return false;
	}
	parser->lists_folded += folding;
	size_t count = stack->count - start;
	stack->count = start;
	return push(parser, data_add_items(parser->data, is_dict ? DATUM_DICT : DATUM_LIST,
					   count ? stack->values + start : NULL, count));
}

static struct tcgd_error *explain(const struct stream *stream, const char *place)
{
	struct tcgd_error *error = place == stream->buffer + stream->filled
					   ? tcgd_error_new("it is truncated")
					   : tcgd_text_check(place, 1) ?: tcgd_error_new("unexpected '%.*s'", (int)MIN(strcspn(place, "\r\n"), 24), place);
	if (stream->offset)
		return tcgd_error_wrap(error, "bad JSON at byte %ju",
				       (uintmax_t)stream->offset + (uintmax_t)(place - stream->buffer));
	size_t line = 1;
	for (const char *at = stream->buffer; at < place; at++)
		line += *at == '\n';
	return tcgd_error_wrap(error, "line %zu: bad JSON", line);
}

struct tcgd_error *json_data_parse(struct stream *stream, const struct json_fold *fold, struct data *data,
				   uint32_t *root)
{
	struct parser parser = { .stream = stream, .data = data, .fold = fold, .error = stream_begin_text(stream) };
	bool parsed = !parser.error && parse_value(&parser, next(&parser), 0);
	*root = parsed ? parser.stack.values[0] : 0;
	free(parser.stack.values);
	if (parsed)
		next(&parser);
	return parser.error || (parsed && parser.at_end && !stream->cut) ? parser.error : explain(stream, parser.place);
}
