/* The files of a job: finding them, reading them in parallel, and telling their ranks apart. */
#include <fnmatch.h>
#include <sys/stat.h>

#include "repl/formats/folders.h"
#include "repl/formats/inputs.h"
#include "repl/formats/tasks.h"
#include "repl/formats/trace/trace.h"

struct source {
	struct trace trace;
	bool named; /* by the user, rather than found in a folder */
};

struct sources {
	struct source *items;
	size_t count;
	const struct trace_reading *reading;
};

static void sources_clear(struct sources *sources)
{
	for (size_t i = 0; i < sources->count; i++)
		trace_clear(&sources->items[i].trace);
	free(sources->items);
}

static void add_source(struct sources *sources, const char *path, bool named)
{
	inputs_add(path);
	*APPEND(sources->items, sources->count) = (struct source){ .trace = { .path = strdup(path) }, .named = named };
}

static int looks_like_trace(const struct dirent *entry)
{
	return (entry->d_type == DT_REG || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) &&
	       (fnmatch("*.json", entry->d_name, FNM_PERIOD) == 0 || fnmatch("*.gz", entry->d_name, FNM_PERIOD) == 0);
}

static struct tcgd_error *add_folder(struct sources *sources, const char *folder)
{
	json_auto_t *paths = folder_list(folder, looks_like_trace);
	if (!paths)
		return tcgd_error_os("cannot list %s", folder);
	FOR_EACH_ITEM(i, path, paths)
		add_source(sources, json_string_value(path), false);
	return json_array_size(paths) ? NULL : tcgd_error_new("%s holds no .json or .gz file", folder);
}

static struct tcgd_error *read_source(void *context, size_t index)
{
	const struct sources *sources = context;
	return trace_read(&sources->items[index].trace, sources->reading);
}

/** Move a file's trace into the set, if it is one. */
static struct tcgd_error *admit(struct trace_set *set, struct source *source)
{
	struct trace *trace = &source->trace;
	if (!trace->has_list) {
		const char *why = trace->is_cut ? "it is cut off before any traceEvents" : "it has no traceEvents list";
		if (source->named)
			return tcgd_error_new("%s is not a profiler trace: %s", trace->path, why);
		json_array_append_new(set->warnings, tcgd_json_format("%s is passed over: %s", trace->path, why));
		return NULL;
	}
	if (trace->is_cut)
		json_array_append_new(
			set->warnings,
			tcgd_json_format("%s is cut off (truncated), so only its first %zu spans are analysed",
					 trace->path, trace->count));
	if (trace->unusable)
		json_array_append_new(set->warnings,
				      tcgd_json_format("%s: spans left out for want of a usable ts or dur: %zu",
						       trace->path, trace->unusable));
	set->traces[set->count++] = *trace;
	*trace = (struct trace){ 0 };
	return NULL;
}

static int by_rank(const void *a, const void *b)
{
	const struct trace *first = a, *second = b;
	return first->rank == second->rank ? strcmp(first->path, second->path) : first->rank < second->rank ? -1 : 1;
}

/** A memory timeline names no rank, so in a folder it gives way to the traces beside it. */
static void pass_over_timelines(struct trace_set *set, struct sources *sources)
{
	bool has_spans = false;
	for (size_t i = 0; i < sources->count; i++)
		has_spans |= sources->items[i].trace.count > 0;
	for (size_t i = 0; has_spans && i < sources->count; i++) {
		struct source *source = &sources->items[i];
		if (source->named || !source->trace.is_timeline)
			continue;
		json_array_append_new(set->warnings, tcgd_json_format("%s is passed over: it is a memory timeline",
								      source->trace.path));
		trace_clear(&source->trace);
	}
}

struct tcgd_error *trace_set_read(struct trace_set *set, char *const *paths, size_t count,
				  const struct trace_reading *reading)
{
	TCGD_CLEANUP(sources_clear) struct sources sources = { .reading = reading };
	struct tcgd_error *error = NULL;
	*set = (struct trace_set){ .warnings = json_array() };
	for (size_t i = 0; !error && i < count; i++) {
		struct stat status;
		if (stat(paths[i], &status) == 0 && S_ISDIR(status.st_mode))
			error = add_folder(&sources, paths[i]);
		else
			add_source(&sources, paths[i], true);
	}
	if (error || (error = tasks_run(sources.count, read_source, &sources)))
		return error;
	set->traces = new_array(sources.count, sizeof(*set->traces));
	pass_over_timelines(set, &sources);
	for (size_t i = 0; !error && i < sources.count; i++)
		if (sources.items[i].trace.path)
			error = admit(set, &sources.items[i]);
	if (error || !set->count)
		return error ? error : tcgd_error_new("no file in %s has a traceEvents list", paths[0]);
	qsort(set->traces, set->count, sizeof(*set->traces), by_rank);
	for (const struct trace *trace = set->traces + 1; trace < set->traces + set->count; trace++)
		if (trace->rank == trace[-1].rank)
			return tcgd_error_new("%s and %s are both rank %jd%s; give one file for each rank",
					      trace[-1].path, trace->path, (intmax_t)trace->rank,
					      trace->has_rank && trace[-1].has_rank
						      ? ""
						      : ", which is the default without a distributedInfo.rank");
	return NULL;
}

void trace_set_clear(struct trace_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		trace_clear(&set->traces[i]);
	free(set->traces);
	json_decref(set->warnings);
	*set = (struct trace_set){ 0 };
}
