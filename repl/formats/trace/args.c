#include "repl/formats/trace/args.h"

#include <math.h>

enum arg_use {
	USE_NONE,
	USE_KEEP,
	USE_STREAM,
	USE_CORRELATION,
	USE_EXTERNAL
};

struct arg_rule {
	const char *key;
	enum token_kind type; /* TOKEN_NONE allows any, and TOKEN_REAL any number */
	enum arg_use use;
	const char *group;
};

static const struct arg_rule known[] = {
	{ "stream", TOKEN_INTEGER, USE_STREAM, NULL },
	{ "correlation", TOKEN_INTEGER, USE_CORRELATION, NULL },
	{ "External id", TOKEN_INTEGER, USE_EXTERNAL, NULL },
	{ "external id", TOKEN_INTEGER, USE_EXTERNAL, NULL },
	{ "Record function id", TOKEN_INTEGER, USE_NONE, NULL },
	{ "Python id", TOKEN_INTEGER, USE_NONE, NULL },
	{ "bytes", TOKEN_INTEGER, USE_KEEP, NULL },
	{ "size", TOKEN_NONE, USE_KEEP, NULL },
	{ "direction", TOKEN_NONE, USE_KEEP, NULL },
	{ "memory bandwidth (GB/s)", TOKEN_REAL, USE_KEEP, NULL },
	{ "wait_on_stream", TOKEN_INTEGER, USE_KEEP, NULL },
	{ "wait_on_cuda_event_record_corr_id", TOKEN_INTEGER, USE_KEEP, NULL },
	{ "graph id", TOKEN_INTEGER, USE_KEEP, NULL },
	{ "Input Dims", TOKEN_NONE, USE_NONE, "shapes" },
	{ "Input type", TOKEN_NONE, USE_NONE, "shapes" },
	{ "Input Strides", TOKEN_NONE, USE_NONE, "shapes" },
	{ "Collective name", TOKEN_STRING, USE_KEEP, "nccl" },
	{ "dtype", TOKEN_STRING, USE_KEEP, "nccl" },
	{ "In msg nelems", TOKEN_INTEGER, USE_KEEP, "nccl" },
	{ "Out msg nelems", TOKEN_INTEGER, USE_KEEP, "nccl" },
	{ "Group size", TOKEN_INTEGER, USE_KEEP, "nccl" },
	{ "Rank", TOKEN_INTEGER, USE_NONE, "nccl" },
	{ "In split size", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Out split size", TOKEN_NONE, USE_NONE, "nccl" },
	{ "In msg size", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Out msg size", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Process Group Name", TOKEN_NONE, USE_KEEP, "nccl" },
	{ "Process Group Description", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Process Group Ranks", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Seq", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Input Tensors start", TOKEN_NONE, USE_NONE, "nccl" },
	{ "Output Tensors start", TOKEN_NONE, USE_NONE, "nccl" },
	{ "kernel_backend", TOKEN_STRING, USE_NONE, "triton" },
	{ "kernel_hash", TOKEN_STRING, USE_NONE, "triton" },
	{ "kernel_file", TOKEN_STRING, USE_NONE, "triton" },
};

static struct arg_rule rule_for(const char *key)
{
	for (size_t i = 0; i < TCGD_LENGTH(known); i++)
		if (strcmp(known[i].key, key) == 0)
			return known[i];
	return (struct arg_rule){ .key = key };
}

static bool lists(const char *list, const char *word)
{
	while (list && word && *list) {
		list += strspn(list, ", ");
		size_t length = strcspn(list, ",");
		if (length == strlen(word) && strncmp(list, word, length) == 0)
			return true;
		list += length;
	}
	return false;
}

bool trace_args_include(const char *list, const char *key)
{
	return lists(list, "all") || lists(list, key) || lists(list, rule_for(key).group);
}

static void check_type(const struct arg_reader *reader, const struct arg_rule *rule, const struct token *value,
		       size_t index)
{
	struct trace *trace = reader->trace;
	bool is_number = token_is_number(value) || value->kind == TOKEN_NONFINITE;
	if (!rule->type || value->kind == rule->type || (rule->type == TOKEN_REAL && is_number))
		return;
	/* ROCm writes a stream's address on its calls. */
	if (rule->use == USE_STREAM && value->kind == TOKEN_STRING && strncmp(value->at, "0x", 2) == 0)
		trace_problem(trace->problems, "types", reader->reading->strict, index,
			      "'stream' is an address, not a number");
	else
		trace_problem(trace->problems, "types", true, index, "'%s' is not %s", rule->key,
			      rule->type == TOKEN_STRING ? "a string"
			      : rule->type == TOKEN_REAL ? "a number"
							 : "an integer");
}

/** ROCm writes the numbers of its calls as strings. */
static void unquote_number(struct token *value)
{
	size_t sign = value->length && *value->at == '-', digits = strspn(value->at + sign, "0123456789");
	char *end;
	if (!digits || strspn(value->at, "0123456789+-.eE") != value->length)
		return;
	strtod(value->at, &end);
	if (end == value->at + value->length)
		value->kind = sign + digits == value->length ? TOKEN_INTEGER : TOKEN_REAL;
}

static bool keep(struct trace *trace, uint32_t key, const struct token *value)
{
	struct trace_arg *arg = tcgd_array_extend(&trace->args, trace->arg_count, sizeof(*arg));
	if (!arg || trace->arg_count == UINT32_MAX)
		return false;
	*arg = (struct trace_arg){ .key = key, .kind = value->kind };
	if (arg->kind == TOKEN_INTEGER && !token_scaled(value, 0, &arg->integer))
		arg->kind = TOKEN_REAL;
	if (arg->kind == TOKEN_REAL || arg->kind == TOKEN_NONFINITE)
		arg->real = strtod(value->at, NULL);
	else if (arg->kind != TOKEN_INTEGER)
		arg->text = strings_add_token(&trace->strings, value);
	trace->arg_count++;
	return true;
}

/** @return Its number. */
static uint32_t take_key(struct arg_reader *reader, const struct token *token)
{
	struct strings *keys = &reader->trace->keys;
	uint32_t count = keys->count,
		 key = strings_add_likely(keys, token, count ? reader->followers[reader->last_key] : 0);
	if (key == count) {
		struct arg_rule *rule = insist(tcgd_array_extend(&reader->rules, count, sizeof(*rule)));
		APPEND(reader->followers, count);
		*rule = rule_for(keys->items[key].text);
		if (rule->use == USE_NONE && trace_args_include(reader->reading->args, rule->key))
			rule->use = USE_KEEP;
	}
	reader->followers[reader->last_key] = key;
	return reader->last_key = key;
}

bool arg_reader_take(struct arg_reader *reader, const struct piece *piece, struct trace_event *event)
{
	struct trace *trace = reader->trace;
	event->first_arg = (uint32_t)trace->arg_count;
	for (size_t i = 0; i < piece->arg_count; i++) {
		const struct piece_arg *arg = &piece->args[i];
		uint32_t key = take_key(reader, &arg->key);
		const struct arg_rule *rule = &reader->rules[key];
		struct token value = arg->value;
		if (value.kind == TOKEN_STRING &&
		    (rule->type == TOKEN_INTEGER || rule->type == TOKEN_REAL || strcmp(rule->key, "size") == 0))
			unquote_number(&value);
		if (rule->type == TOKEN_INTEGER && token_is_whole(&value))
			value.kind = TOKEN_INTEGER;
		check_type(reader, rule, &value, piece->index);
		if (rule->use == USE_STREAM)
			event->stream = token_integer(&value, NONE);
		else if (rule->use == USE_CORRELATION)
			event->correlation = token_integer(&value, NONE);
		else if (rule->use == USE_EXTERNAL)
			event->external = token_integer(&value, NONE);
		else if ((rule->use == USE_KEEP || event->category == CATEGORY_COUNTERS) && !keep(trace, key, &value))
			return false;
	}
	event->arg_count = (uint32_t)trace->arg_count - event->first_arg;
	return true;
}

const struct trace_arg *trace_arg(const struct trace *trace, const struct trace_event *event, const char *key)
{
	for (uint32_t i = event->first_arg; i < event->first_arg + event->arg_count; i++)
		if (strcmp(trace->keys.items[trace->args[i].key].text, key) == 0)
			return &trace->args[i];
	return NULL;
}

int64_t trace_arg_integer(const struct trace *trace, const struct trace_event *event, const char *key,
			  int64_t otherwise)
{
	const struct trace_arg *arg = trace_arg(trace, event, key);
	return arg && arg->kind == TOKEN_INTEGER ? arg->integer : otherwise;
}

double trace_arg_number(const struct trace_arg *arg)
{
	if (arg && arg->kind == TOKEN_INTEGER)
		return (double)arg->integer;
	return arg && arg->kind == TOKEN_REAL && isfinite(arg->real) ? arg->real : 0;
}

const char *trace_arg_text(const struct trace *trace, const struct trace_event *event, const char *key)
{
	const struct trace_arg *arg = trace_arg(trace, event, key);
	return arg && arg->kind == TOKEN_STRING ? trace_text(trace, arg->text) : "";
}

json_t *trace_arg_json(const struct trace *trace, const struct trace_arg *arg)
{
	if (arg->kind == TOKEN_INTEGER)
		return json_integer(arg->integer);
	if (arg->kind == TOKEN_REAL || arg->kind == TOKEN_NONFINITE)
		return tcgd_json_real(arg->real);
	const char *text = trace_text(trace, arg->text);
	json_t *nested = arg->kind == TOKEN_STRING ? NULL : json_loads(text, JSON_DECODE_ANY, NULL);
	return nested ? nested : tcgd_json_text(text);
}
