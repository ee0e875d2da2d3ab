#include "repl/formats/trace/write.h"

#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

#include "repl/formats/trace/file.h"
#include "repl/formats/whole_file.h"

/* Above the ids of the profiler's own arrows, which are correlations. */
#define FIRST_ARROW_ID (INT64_C(1) << 40)

struct overlay_mark {
	uint32_t index;
	json_t *args;
};

struct overlay_event {
	char phase;
	uint32_t name, detail; /* in the overlay's names: a counter's unit, or an arrow's category */
	struct trace_anchor anchor;
	double value;
};

struct rewriting {
	const struct trace *trace;
	const struct trace_overlay *overlay;
};

void overlay_mark(struct trace_overlay *overlay, const struct trace_event *event, json_t *args)
{
	*APPEND(overlay->marks, overlay->mark_count) = (struct overlay_mark){ event->index, json_incref(args) };
}

static void add_event(struct trace_overlay *overlay, const char *name, const char *detail, struct overlay_event event)
{
	event.name = strings_add(&overlay->names, name, strlen(name));
	event.detail = strings_add(&overlay->names, detail, strlen(detail));
	*APPEND(overlay->events, overlay->event_count) = event;
}

void overlay_add_counter(struct trace_overlay *overlay, uint32_t pid, const char *name, const char *unit, int64_t time,
			 double value)
{
	add_event(overlay, name, unit,
		  (struct overlay_event){
			  .phase = 'C', .anchor = { pid, pid, time }, .value = isfinite(value) ? value : 0 });
}

void overlay_add_arrow(struct trace_overlay *overlay, const char *category, const char *name, struct trace_anchor from,
		       struct trace_anchor to)
{
	add_event(overlay, name, category, (struct overlay_event){ .phase = 's', .anchor = from });
	add_event(overlay, name, category, (struct overlay_event){ .phase = 'f', .anchor = to });
}

void trace_overlay_clear(struct trace_overlay *overlay)
{
	for (size_t i = 0; i < overlay->mark_count; i++)
		json_decref(overlay->marks[i].args);
	free(overlay->marks);
	free(overlay->events);
	strings_clear(&overlay->names);
	*overlay = (struct trace_overlay){ 0 };
}

static void put_text(FILE *file, const char *text)
{
	json_auto_t *string = tcgd_json_text(text);
	json_dumpf(string, file, JSON_ENCODE_ANY);
}

static bool is_plain(const struct token *string)
{
	for (uint32_t i = 0; i < string->length; i++)
		if ((unsigned char)string->at[i] < ' ' || (unsigned char)string->at[i] > '~' || string->at[i] == '\\')
			return false;
	return true;
}

static void put_value(FILE *file, const struct token *value);

/** The members of an object, without braces, but for `skipped` and those in `replaced`. @return Whether there were any.
 */
static bool put_members(FILE *file, const struct token *object, const char *skipped, const json_t *replaced)
{
	struct token key, value;
	bool any = false;
	for (struct scan scan = scan_into(object); scan_key(&scan, &key) && scan_value(&scan, &value);
	     scan_comma(&scan, '}')) {
		if ((skipped && token_is(&key, skipped)) || json_object_getn(replaced, key.at, key.length))
			continue;
		fputs(any ? ", " : "", file);
		put_value(file, &key);
		fputs(": ", file);
		put_value(file, &value);
		any = true;
	}
	return any;
}

static void put_value(FILE *file, const struct token *value)
{
	struct token item;
	if (value->kind == TOKEN_OBJECT) {
		fputc('{', file);
		put_members(file, value, NULL, NULL);
		fputc('}', file);
	} else if (value->kind == TOKEN_ARRAY) {
		const char *separator = "";
		fputc('[', file);
		for (struct scan scan = scan_into(value); scan_item(&scan) && scan_value(&scan, &item);
		     scan_comma(&scan, ']')) {
			fputs(separator, file);
			put_value(file, &item);
			separator = ", ";
		}
		fputc(']', file);
	} else if (value->kind == TOKEN_STRING && !is_plain(value)) {
		TCGD_AUTO_FREE char *text = token_text(value);
		put_text(file, text);
	} else {
		const char *quote = value->kind == TOKEN_STRING || value->kind == TOKEN_NONFINITE ? "\"" : "";
		fputs(quote, file);
		fwrite(value->at, 1, value->length, file);
		fputs(quote, file);
	}
}

static void put_marked(FILE *file, const struct piece *piece, const json_t *args)
{
	fputc('{', file);
	fputs(put_members(file, &piece->value, "args", NULL) ? ", \"args\": {" : "\"args\": {", file);
	if (piece->fields[PIECE_ARGS].kind == TOKEN_OBJECT && put_members(file, &piece->fields[PIECE_ARGS], NULL, args))
		fputs(", ", file);
	json_dumpf(args, file, JSON_EMBED);
	fputs("}}", file);
}

static void put_id(FILE *file, const struct trace *trace, const char *key, uint32_t id)
{
	int64_t number;
	fprintf(file, ", \"%s\": ", key);
	if (trace_id_number(trace, id, &number))
		fprintf(file, "%jd", (intmax_t)number);
	else
		put_text(file, trace_text(trace, id));
}

static void put_addition(FILE *file, const struct rewriting *rewriting, size_t place)
{
	const struct overlay_event *event = &rewriting->overlay->events[place];
	const struct string *names = rewriting->overlay->names.items;
	intmax_t time = event->anchor.time + rewriting->trace->shift;
	fprintf(file, "{\"ph\": \"%c\", \"name\": ", event->phase);
	put_text(file, names[event->name].text);
	put_id(file, rewriting->trace, "pid", event->anchor.pid);
	fprintf(file, ", \"ts\": %s%jd", time < 0 ? "-" : "", imaxabs(time) / 1000);
	if (time % 1000)
		fprintf(file, ".%03jd", imaxabs(time) % 1000);
	if (event->phase == 'C') {
		fprintf(file, ", \"args\": {\"%s\": %.9g}}", names[event->detail].text, event->value);
		return;
	}
	put_id(file, rewriting->trace, "tid", event->anchor.tid);
	fprintf(file, ", \"cat\": \"%s\", \"id\": %jd%s}", names[event->detail].text,
		(intmax_t)(FIRST_ARROW_ID + place - (event->phase == 'f')),
		event->phase == 'f' ? ", \"bp\": \"e\"" : "");
}

static int by_index(const void *a, const void *b)
{
	const struct overlay_mark *first = a, *second = b;
	return (first->index > second->index) - (first->index < second->index);
}

/** The events come first, by which viewers know the format; so the file is read once for each kind of piece. */
static struct tcgd_error *copy_pieces(FILE *file, const struct rewriting *rewriting, enum piece_kind kind)
{
	AUTO_TRACE_FILE source = { 0 };
	const struct trace_overlay *overlay = rewriting->overlay;
	const struct piece *piece;
	struct tcgd_error *error = trace_file_open(rewriting->trace->path, "traceEvents", &source);
	while (!error && !(error = trace_file_next(&source, &piece)) && piece->kind != PIECE_END) {
		if (piece->kind != kind)
			continue;
		fputs(kind == PIECE_ITEM && !piece->index ? "\n" : ",\n", file);
		if (kind == PIECE_MEMBER) {
			put_value(file, &piece->key);
			fputs(": ", file);
		}
		const struct overlay_mark key = { .index = (uint32_t)piece->index };
		const struct overlay_mark *mark =
			kind == PIECE_ITEM && piece->value.kind == TOKEN_OBJECT && overlay->mark_count
				? bsearch(&key, overlay->marks, overlay->mark_count, sizeof(key), by_index)
				: NULL;
		if (mark)
			put_marked(file, piece, mark->args);
		else
			put_value(file, &piece->value);
	}
	return error ? tcgd_error_wrap(error, "%s", rewriting->trace->path) : NULL;
}

static struct tcgd_error *rewrite(FILE *file, const void *argument)
{
	const struct rewriting *rewriting = argument;
	fputs("{\"traceEvents\": [", file);
	struct tcgd_error *error = copy_pieces(file, rewriting, PIECE_ITEM);
	for (size_t i = 0; i < rewriting->overlay->event_count; i++) {
		fputs(",\n", file);
		put_addition(file, rewriting, i);
	}
	fputs("\n]", file);
	error = error ? error : copy_pieces(file, rewriting, PIECE_MEMBER);
	fputs("}\n", file);
	return error;
}

struct tcgd_error *trace_write(const struct trace *trace, struct trace_overlay *overlay, const char *path)
{
	struct stat status;
	if (stat(trace->path, &status) == 0 && !S_ISREG(status.st_mode))
		return tcgd_error_new("%s cannot be read again, as an overlay needs: give a file, not a pipe",
				      trace->path);
	if (overlay->mark_count)
		qsort(overlay->marks, overlay->mark_count, sizeof(*overlay->marks), by_index);
	return whole_file_write(path, rewrite, &(struct rewriting){ trace, overlay });
}
