/* Snapshots as the points of a run. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "repl/formats/memory/snapshot.h"
#include "repl/formats/pickle_opcodes.h"
#include "repl/formats/sha256.h"
#include "repl/formats/stray_file.h"
#include "runtime/base/text.h"

#define RUN_ID_LENGTH 32

struct memory_run *snapshot_run_start(struct memory_store *store, const char *path, const char *name)
{
	struct memory_run *run = memory_run_add(store, path);
	run->header = json_pack("{ss so sn sn sn sf sf sb s{s{ss ss}} s{}}", "run_id", "snapshots", "name",
				tcgd_json_text(*name ? name : "snapshots"), "rank", "group_id", "world_size",
				"created_at", 0.0, "finished_at", 0.0, "complete", true, "provenance", "producer",
				"name", "tcgd", "version", PACKAGE_VERSION, "run_metadata");
	return run;
}

static struct tcgd_error *read_traces(struct memory_point *point, struct data *data, uint32_t traces)
{
	size_t devices = data->nodes[traces].count, budget = data->used.items;
	if (devices > MEMORY_MAX_DEVICE + 1)
		return tcgd_error_new("it has traces of %zu devices", devices);
	for (size_t device = 0; device < devices; device++) {
		uint32_t list = data_item(data, traces, device);
		size_t count = data->nodes[list].count;
		if (data->nodes[list].kind != DATUM_LIST || count > budget)
			return tcgd_error_new("the trace of device %zu is not a list of its own", device);
		if (!count)
			continue;
		budget -= count;
		struct memory_window *trace = APPEND(point->traces, point->trace_count);
		*trace = (struct memory_window){ .device = device, .events = calloc(count, sizeof(*trace->events)) };
		if (!trace->events)
			return tcgd_error_memory();
		for (; trace->count < count; trace->count++) {
			struct tcgd_error *error =
				snapshot_read_event(point->run->store, data, data_item(data, list, trace->count),
						    &trace->events[trace->count]);
			if (error)
				return tcgd_error_wrap(error, "event %zu of device %zu", trace->count, device);
		}
	}
	return NULL;
}

static const struct memory_window *trace_of(const struct memory_point *point, int64_t device)
{
	return memory_window_find(point->traces, point->trace_count, device);
}

/** Times are converted anew for each snapshot, so they agree only roughly. */
static bool is_same_event(const struct memory_event *a, const struct memory_event *b)
{
	return a->address == b->address && a->size == b->size && a->kind == b->kind && a->stack == b->stack &&
	       (a->time_us < 0 || b->time_us < 0 ? a->time_us == b->time_us : llabs(a->time_us - b->time_us) < 20000);
}

/**
 * How many events at the start of a trace the earlier trace ends with, or 0. PyTorch may have dropped the oldest, and
 * a loop repeats itself, so of the places that fit this takes the one nearest in time, and then the longest.
 */
static size_t overlap(const struct memory_window *earlier, const struct memory_window *trace)
{
	const struct memory_event *last = &earlier->events[earlier->count - 1];
	size_t best = 0, effort = 16 * (earlier->count + trace->count);
	uint64_t nearest = UINT64_MAX;
	for (size_t count = earlier->count < trace->count ? earlier->count : trace->count; count; count--) {
		const struct memory_event *end = &trace->events[count - 1];
		/* Taking the earlier snapshot left an entry of its own. */
		bool marked = count < trace->count && end[1].kind->action == ACTION_SNAPSHOT;
		if (!is_same_event(last, end))
			continue;
		uint64_t distance =
			(uint64_t)llabs(last->time_us - end->time_us) + (marked || count == trace->count ? 0 : 20000);
		size_t matched = 0;
		for (; distance < nearest && matched < count && effort && is_same_event(last - matched, end - matched);
		     effort--)
			matched++;
		if (matched == count) {
			best = count;
			nearest = distance;
		}
	}
	return best;
}

static void cut_windows(const struct memory_point *before, struct memory_point *point)
{
	for (int64_t device = 0; device <= MEMORY_MAX_DEVICE; device++) {
		const struct memory_window *trace = trace_of(point, device), *earlier = trace_of(before, device);
		bool was_used = memory_uses_device(before, device);
		if (!trace && !was_used && !memory_uses_device(point, device))
			continue;
		struct memory_window *window = APPEND(point->windows, point->window_count);
		size_t shared = trace && earlier ? overlap(earlier, trace) : 0;
		*window = (struct memory_window){ .device = device,
						  .status = trace ? WINDOW_TRUNCATED : WINDOW_DISABLED };
		if (trace && (shared || (!earlier && !was_used && trace->events->kind->action >= ACTION_SEGMENT_ALLOC)))
			*window = (struct memory_window){ device, shared, WINDOW_COMPLETE, trace->events + shared,
							  trace->count - shared };
	}
}

bool snapshot_continues(const struct memory_point *point)
{
	for (size_t i = 0; i < point->window_count; i++)
		if (point->windows[i].offset)
			return true;
	return false;
}

static json_t *entry_of(const struct memory_run *run, const char *label)
{
	json_t *text = tcgd_json_text(*label ? label : "snapshot");
	for (size_t i = 0; i < run->point_count; i++) {
		if (strcmp(run->points[i]->label, json_string_value(text)) != 0)
			continue;
		json_t *numbered = tcgd_json_format("%s#%zu", run->points[i]->label, run->point_count + 1);
		json_decref(text);
		text = numbered;
	}
	return json_pack("{so sf s{} ss sb s[]}", "label", text, "timestamp", 0.0, "metadata", "boundary_marker",
			 "tcgd:snapshot", "boundary_recorded", true, "warnings");
}

/** A snapshot has no time but that of its last event. The run's id follows from what it holds. */
static void stamp(struct memory_point *point)
{
	json_t *header = point->run->header;
	double first = 0, last = tcgd_json_get_real(header, "finished_at");
	for (size_t i = 0; i < point->trace_count; i++) {
		const struct memory_window *trace = &point->traces[i];
		double start = (double)trace->events->time_us / 1e6,
		       end = (double)trace->events[trace->count - 1].time_us / 1e6;
		first = start > 0 && start <= end && (first == 0 || start < first) ? start : first;
		last = end > last ? end : last;
	}
	if (!point->index)
		json_object_set_new(header, "created_at", json_real(first));
	json_object_set_new(header, "finished_at", json_real(last));
	json_object_set_new(point->entry, "timestamp", json_real(last));
	char text[PATH_MAX + 512], id[SHA256_TEXT_SIZE];
	snprintf(text, sizeof(text), "%s %f %jd %.128s %s", tcgd_json_get_text(header, "run_id"), last,
		 (intmax_t)point->run->store->bytes_seen, point->label, point->run->path);
	sha256_text(text, strlen(text), id);
	json_object_set_new(header, "run_id", json_stringn(id, RUN_ID_LENGTH));
}

/** The first byte that is neither a byte order mark nor blank, or a blank if there is none. */
static int first_byte(const char *bytes, size_t size)
{
	/* UTF-16 goes to the JSON parser, which refuses it as every reader of text does. */
	if (size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
		return ' ';
	size_t start = tcgd_text_mark_size(bytes, size);
	while (start < size && isspace((unsigned char)bytes[start]))
		start++;
	return start < size ? (unsigned char)bytes[start] : ' ';
}

const char *snapshot_describe_other(const char *bytes, size_t size)
{
	/* Before protocol 2, a pickle starts with its first value. */
	static const unsigned char starts[] = {
		'{', '[', ' ', PICKLE_PROTO, PICKLE_EMPTY_DICT, PICKLE_EMPTY_LIST, PICKLE_MARK
	};
	return stray_file_describe(bytes, size)
		       ?: memchr(starts, first_byte(bytes, size), sizeof(starts)) ? NULL
										  : "neither a pickle nor JSON";
}

static struct tcgd_error *parse_either(char *bytes, size_t size, struct data *data, uint32_t *root)
{
	const char *what = snapshot_describe_other(bytes, size);
	if (what)
		return tcgd_error_new("it is not an allocator snapshot: it is %s", what);
	if (strchr("{[ ", first_byte(bytes, size)))
		return json_data_parse(&(struct stream){ .buffer = bytes, .filled = size, .exhausted = true }, NULL,
				       data, root);
	size_t taken = size;
	struct tcgd_error *error = pickle_read(bytes, &taken, NULL, data, root);
	if (!error && taken < size && (unsigned char)bytes[taken] == PICKLE_PROTO)
		return tcgd_error_new("it holds several pickles, one after another; give each snapshot its own file");
	return error;
}

static struct tcgd_error *parse(char *bytes, size_t size, struct data *data, uint32_t *root)
{
	static const char *const names[] = { "segments", "traceEvents", NULL };
	struct tcgd_error *error = parse_either(bytes, size, data, root);
	uint32_t found[2] = { 0 };
	if (error || data->nodes[*root].kind == DATUM_LIST ||
	    (data->nodes[*root].kind == DATUM_DICT && (error = data_members(data, *root, names, found))) || found[0])
		return error;
	return tcgd_error_new("it is not an allocator snapshot: %s",
			      found[1] ? "it is a profiler trace (for `tcgd trace`)" : "it has no \"segments\"");
}

/** The label that a probed process has noted, or "". It lives as long as `data`. */
static const char *noted_label(const struct data *data, uint32_t root)
{
	static const char *const outer[] = { "tcgd", NULL }, *const inner[] = { "label", NULL };
	uint32_t notes, label;
	tcgd_error_free(data_members(data, root, outer, &notes));
	tcgd_error_free(data_members(data, notes, inner, &label));
	return data->nodes[label].kind == DATUM_TEXT ? data_text(data, label) : "";
}

struct tcgd_error *snapshot_read_point(struct memory_run *run, const char *label, char **bytes, size_t size,
				       struct memory_point **made)
{
	AUTO_DATA data = { 0 };
	uint32_t root, traces;
	*bytes = insist(realloc(*bytes, size + 1));
	(*bytes)[size] = '\0'; /* the JSON scanner stops at it */
	struct tcgd_error *error = parse(*bytes, size, &data, &root);
	free(*bytes);
	*bytes = NULL;
	if (error)
		return error;
	struct memory_point *point = *made = memory_point_add(run, entry_of(run, label ?: noted_label(&data, root)));
	point->is_snapshot = point->has_events = true;
	return snapshot_read_state(run->store, &data, root, &point->state, &traces) ?: memory_state_check(point->state) ?: memory_state_observe(point->state, &point->observations) ?: read_traces(point, &data, traces) ?: snapshot_take_notes(point);
}

struct tcgd_error *snapshot_run_add(struct memory_run *run, const char *label, char **bytes, size_t size)
{
	struct memory_point *point = NULL;
	struct tcgd_error *error = snapshot_read_point(run, label, bytes, size, &point);
	if (error)
		return error;
	stamp(point);
	if (point->index)
		cut_windows(run->points[point->index - 1], point);
	return NULL;
}

struct memory_run *snapshot_run_split(struct memory_run *run, const char *path)
{
	struct memory_point *point = run->points[1];
	struct memory_run *own = snapshot_run_start(run->store, path, point->label);
	*APPEND(own->points, own->point_count) = point;
	run->point_count = 1;
	point->run = own;
	point->index = point->window_count = 0;
	stamp(point);
	return own;
}

struct tcgd_error *memory_add_start(struct memory_run *run)
{
	if (run->point_count != 1 || !run->points[0]->is_snapshot || !run->points[0]->trace_count)
		return NULL;
	struct memory_point *end = run->points[0], *start = memory_point_add(run, entry_of(run, "start"));
	start->is_snapshot = start->has_events = true;
	run->points[start->index = 0] = start;
	run->points[end->index = 1] = end;
	json_object_set(start->entry, "timestamp", json_object_get(run->header, "created_at"));
	start->state = memory_rewind(end->state, end->traces, end->trace_count);
	struct tcgd_error *error = memory_state_observe(start->state, &start->observations);
	if (error)
		return tcgd_error_wrap(error, "%s: undoing its trace", run->path);
	cut_windows(start, end);
	for (size_t i = 0; i < end->window_count; i++) {
		const struct memory_window *trace = trace_of(end, end->windows[i].device);
		if (trace)
			end->windows[i] = *trace;
	}
	if (start->state->segment_count)
		json_array_append_new(json_object_get(start->entry, "warnings"),
				      json_string("the trace begins after the first allocation, so the start is worked "
						  "out by undoing its events"));
	return NULL;
}
