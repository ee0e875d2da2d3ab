/* One file, as events. */
#include <stdarg.h>
#include <stdio.h>

#include "repl/formats/trace/args.h"

/* Within these limits no sum or difference of times overflows. The latest time is in the year 2096. */
#define LATEST 4000000000000000000
#define EARLIEST (-100000000000000000)
#define LONGEST 10000000000000000
#define LONGEST_IN_ALL 1000000000000000000

struct reader {
	struct trace *trace;
	struct arg_reader args;
	int64_t total_duration;
};

static const struct {
	const char *cat;
	enum trace_category category;
} categories[] = {
	{ "cpu_op", CATEGORY_OPERATOR },
	{ "cuda_runtime", CATEGORY_CALL },
	{ "kernel", CATEGORY_KERNEL },
	{ "python_function", CATEGORY_PYTHON },
	{ "user_annotation", CATEGORY_ANNOTATION },
	{ "gpu_memcpy", CATEGORY_COPY },
	{ "gpu_memset", CATEGORY_FILL },
	{ "cuda_driver", CATEGORY_CALL },
	{ "cuda_sync", CATEGORY_SYNC },
	{ "gpu_user_annotation", CATEGORY_DEVICE_ANNOTATION },
	{ "cuda_profiler_range", CATEGORY_COUNTERS },
	{ "mtia_runtime", CATEGORY_CALL },
	{ "mtia_ccp_events", CATEGORY_MTIA },
	{ "xpu_runtime", CATEGORY_CALL },
	{ "privateuse1_runtime", CATEGORY_CALL },
	{ "Operator", CATEGORY_OPERATOR },
	{ "Runtime", CATEGORY_CALL },
	{ "Kernel", CATEGORY_KERNEL },
	{ "Memcpy", CATEGORY_COPY },
	{ "Memset", CATEGORY_FILL },
};

void trace_problem(json_t *problems, const char *check, bool is_error, size_t index, const char *format, ...)
{
	char message[160];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	json_t *count = json_object_get(json_object_get(problems, message), "count");
	if (count)
		json_integer_set(count, json_integer_value(count) + 1);
	else
		json_object_set_new(problems, message,
				    json_pack("{ss ss si sI}", "check", check, "severity",
					      is_error ? "error" : "warning", "count", 1, "first_index",
					      (json_int_t)index));
}

static bool read_time(const struct token *token, int decimals, int64_t *time)
{
	return token_scaled(token, decimals, time) && *time >= EARLIEST && *time <= LATEST;
}

static struct tcgd_error *take_span(struct reader *reader, const struct piece *piece)
{
	struct trace *trace = reader->trace;
	const struct token *fields = piece->fields;
	struct trace_event event = { .index = (uint32_t)piece->index,
				     .stream = NONE,
				     .correlation = NONE,
				     .external = NONE,
				     .step = NONE,
				     .partner = NONE };
	bool has_start = read_time(&fields[PIECE_TS], 3, &event.start);
	if (!has_start || !token_scaled(&fields[PIECE_DUR], 3, &event.duration) || llabs(event.duration) > LONGEST) {
		trace_problem(trace->problems, "times", true, piece->index,
			      "a span's '%s' is missing, not a number or out of range", has_start ? "dur" : "ts");
		trace->unusable++;
		return NULL;
	}
	if (event.duration < 0)
		trace_problem(trace->problems, "times", true, piece->index, "a span ends before it starts");
	if (fields[PIECE_NAME].kind != TOKEN_STRING || fields[PIECE_CAT].kind != TOKEN_STRING)
		trace_problem(trace->problems, "types", true, piece->index, "a span's 'name' or 'cat' is not a string");
	if ((reader->total_duration += llabs(event.duration)) > LONGEST_IN_ALL)
		return tcgd_error_new("its spans add up to more than 30 years: are its times not in microseconds?");
	for (size_t i = 0; !event.category && i < TCGD_LENGTH(categories); i++)
		if (token_is(&fields[PIECE_CAT], categories[i].cat))
			event.category = categories[i].category;
	const struct trace_event *last = trace->count ? &trace->events[trace->count - 1] : &event;
	event.name = strings_add_token(&trace->strings, &fields[PIECE_NAME]);
	event.cat = strings_add_likely(&trace->strings, &fields[PIECE_CAT], last->cat);
	event.pid = strings_add_likely(&trace->strings, &fields[PIECE_PID], last->pid);
	event.tid = strings_add_likely(&trace->strings, &fields[PIECE_TID], last->tid);
	if (!arg_reader_take(&reader->args, piece, &event) ||
	    !tcgd_array_extend(&trace->events, trace->count, sizeof(event)))
		return tcgd_error_memory();
	trace->events[trace->count++] = event;
	return NULL;
}

static struct tcgd_error *add_allocation(struct trace *trace, const struct trace_allocation *allocation)
{
	if (!tcgd_array_extend(&trace->allocations, trace->allocation_count, sizeof(*allocation)))
		return tcgd_error_memory();
	trace->allocations[trace->allocation_count++] = *allocation;
	return NULL;
}

static int64_t integer_arg(const struct piece *piece, const char *key)
{
	for (size_t i = 0; i < piece->arg_count; i++)
		if (token_is(&piece->args[i].key, key))
			return token_integer(&piece->args[i].value, 0);
	return 0;
}

static struct tcgd_error *take_memory_event(struct trace *trace, const struct piece *piece)
{
	struct trace_allocation allocation = { .bytes = integer_arg(piece, "Bytes"),
					       .allocated = integer_arg(piece, "Total Allocated"),
					       .reserved = integer_arg(piece, "Total Reserved"),
					       .device_type = (int32_t)integer_arg(piece, "Device Type"),
					       .device_id = (int32_t)integer_arg(piece, "Device Id") };
	allocation.index = (uint32_t)piece->index;
	allocation.tid = strings_add_token(&trace->strings, &piece->fields[PIECE_TID]);
	if (read_time(&piece->fields[PIECE_TS], 3, &allocation.time))
		return add_allocation(trace, &allocation);
	trace_problem(trace->problems, "times", true, piece->index, "a memory event has no usable 'ts'");
	return NULL;
}

static struct tcgd_error *take_timeline_row(struct trace *trace, const struct piece *piece)
{
	struct token cells[5] = { 0 };
	struct trace_allocation allocation = { 0 };
	struct scan scan = piece->value.kind == TOKEN_ARRAY ? scan_into(&piece->value) : (struct scan){ .at = "" };
	size_t count = 0;
	while (count < TCGD_LENGTH(cells) && scan_item(&scan) && scan_value(&scan, &cells[count]))
		count += scan_comma(&scan, ']');
	int64_t category = token_integer(&cells[3], NONE);
	if (count != 4 || !read_time(&cells[0], 0, &allocation.time) ||
	    !token_scaled(&cells[2], 0, &allocation.bytes) || category < 0 || category >= MEMORY_CATEGORIES)
		return tcgd_error_new("item %zu is neither an event nor [time, action, bytes, category], as in the "
				      "memory timeline that PyTorch exports to a .raw.json.gz",
				      piece->index);
	allocation.category = (int32_t)category;
	return add_allocation(trace, &allocation);
}

static struct tcgd_error *take_item(struct reader *reader, const struct piece *piece)
{
	struct trace *trace = reader->trace;
	const struct token *fields = piece->fields;
	if (piece->index >= INT32_MAX / 2)
		return tcgd_error_new("it has more than %d events", INT32_MAX / 2);
	trace->is_timeline |= piece->index == 0 && piece->value.kind == TOKEN_ARRAY;
	if (trace->is_timeline)
		return take_timeline_row(trace, piece);
	trace->has_fractions |= fields[PIECE_TS].kind != TOKEN_INTEGER;
	if (piece->value.kind != TOKEN_OBJECT)
		trace_problem(trace->problems, "types", true, piece->index, "an event is not an object");
	if (fields[PIECE_ARGS].kind && fields[PIECE_ARGS].kind != TOKEN_OBJECT)
		trace_problem(trace->problems, "types", true, piece->index, "'args' is not an object");
	if (!fields[PIECE_DUR].kind && !token_is(&fields[PIECE_PH], "X"))
		return token_is(&fields[PIECE_NAME], "[memory]") ? take_memory_event(trace, piece) : NULL;
	return fields[PIECE_CAT].kind && !token_is(&fields[PIECE_CAT], "Trace") ? take_span(reader, piece) : NULL;
}

static struct tcgd_error *take_member(struct trace *trace, const struct piece *piece)
{
	if (token_is(&piece->key, "baseTimeNanoseconds") &&
	    (!read_time(&piece->value, 0, &trace->base) || trace->base < 0))
		trace->base = 0;
	if (!token_is(&piece->key, "distributedInfo"))
		return NULL;
	struct token rank = token_member(&piece->value, "rank"), backend = token_member(&piece->value, "backend");
	trace->is_mtia = memmem(backend.at, backend.length, "mtia:hccl", strlen("mtia:hccl"));
	trace->has_rank = rank.kind && !token_is(&rank, "null");
	if (trace->has_rank && (!token_scaled(&rank, 0, &trace->rank) || trace->rank < 0))
		return tcgd_error_new("distributedInfo.rank must be a number from 0 up, not '%.*s'",
				      rank.length < 24 ? (int)rank.length : 24, rank.at);
	return NULL;
}

struct tcgd_error *trace_read(struct trace *trace, const struct trace_reading *reading)
{
	AUTO_TRACE_FILE file = { 0 };
	struct reader reader = { .trace = trace, .args = { .trace = trace, .reading = reading } };
	const struct piece *piece;
	trace->problems = json_object();
	struct tcgd_error *error = trace_file_open(trace->path, "traceEvents", &file);
	while (!error && !(error = trace_file_next(&file, &piece)) && piece->kind != PIECE_END)
		error = piece->kind == PIECE_ITEM ? take_item(&reader, piece) : take_member(trace, piece);
	free(reader.args.rules);
	free(reader.args.followers);
	if (error)
		return tcgd_error_wrap(error, "%s", trace->path);
	trace->has_list = file.has_list;
	trace->is_cut = file.is_cut;
	return NULL;
}

bool trace_id_number(const struct trace *trace, uint32_t string, int64_t *number)
{
	const struct string *id = &trace->strings.items[string];
	struct scan scan = { .at = id->text, .end = id->text + id->length };
	struct token token;
	return scan_value(&scan, &token) && token.kind == TOKEN_INTEGER && token.length == id->length &&
	       token_scaled(&token, 0, number);
}

void trace_clear(struct trace *trace)
{
	free(trace->path);
	strings_clear(&trace->strings);
	strings_clear(&trace->keys);
	free(trace->events);
	free(trace->args);
	free(trace->allocations);
	json_decref(trace->problems);
	*trace = (struct trace){ 0 };
}
