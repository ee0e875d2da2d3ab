#include "repl/formats/tensor/tensor_set.h"

#include <inttypes.h>
#include <string.h>

#include "repl/formats/insist.h"
#include "repl/formats/tensor/folder.h"
#include "runtime/base/text.h"

struct tensor_run *tensor_set_add(struct tensor_set *set, const char *path)
{
	struct tensor_run *run = insist(malloc(sizeof(*run)));
	*run = (struct tensor_run){
		.source = set->source, .path = strdup(path), .part = "rank-0", .by_label = json_object()
	};
	return *APPEND(set->runs, set->count) = run;
}

void tensor_run_rest(struct tensor_run *run)
{
	tcgd_part_log_close(run->log);
	run->log = NULL;
}

static void free_run(struct tensor_run *run)
{
	json_t *owned[] = { run->manifest, run->by_label, run->names, run->stop };
	for (size_t i = 0; i < TCGD_LENGTH(owned); i++)
		json_decref(owned[i]);
	for (size_t i = 0; i < run->head_count; i++)
		free(run->heads[i].label);
	tensor_run_rest(run);
	tensor_list_clear(&run->file);
	free(run->heads);
	free(run->path);
	free(run);
}

void tensor_set_clear(struct tensor_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		free_run(set->runs[i]);
	free(set->runs);
	*set = (struct tensor_set){ 0 };
}

int64_t tensor_run_find(const struct tensor_run *run, const char *label)
{
	return tcgd_json_get_int(run->by_label, label);
}

int64_t tensor_run_find_step(const struct tensor_run *run, int64_t step)
{
	size_t index = TCGD_LOWER_BOUND(run->heads, run->head_count, (uint64_t)step);
	return index < run->head_count && run->heads[index].step == step ? (int64_t)index : -1;
}

struct tcgd_error *tensor_run_find_named(const struct tensor_run *run, const char *word, size_t *index)
{
	char *rest;
	int64_t step = strtoll(word, &rest, 10), found = tensor_run_find(run, word);
	if (found < 0 && *word && !*rest)
		found = tensor_run_find_step(run, step);
	*index = (size_t)found;
	if (found >= 0)
		return NULL;
	if (!run->head_count)
		return tcgd_error_new("%s has no points", run->path);
	return tcgd_error_new("%s has no point '%s'; they go from %s to %s", run->path, word, run->heads[0].label,
			      run->heads[run->head_count - 1].label);
}

void tensor_run_add(struct tensor_run *run, const char *label, int64_t step, bool whole)
{
	char *unique = label ? strdup(label) : tcgd_text_format("%" PRId64, step);
	/* Counting from the point's own place keeps many repeats of one label linear. */
	for (size_t number = run->head_count; tensor_run_find(run, unique) >= 0; number++) {
		free(unique);
		unique = tcgd_text_format("%s#%zu", label ? label : "", number);
	}
	json_object_set_new_nocheck(run->by_label, unique, json_integer((json_int_t)run->head_count));
	*APPEND(run->heads, run->head_count) = (struct point_head){ step, unique, whole };
}

struct tensor_entry *tensor_point_add(struct tensor_point *point, const struct tensor_run *run, const char *name)
{
	struct tensor_entry *entry = APPEND(point->entries, point->count);
	entry->run = run;
	entry->name = entry->key = name;
	entry->observation.step = point->head ? point->head->step : 0;
	return entry;
}

void tensor_point_clear(struct tensor_point *point)
{
	free(point->entries);
	*point = (struct tensor_point){ 0 };
}

size_t tensor_entry_size(const struct tensor_entry *entry)
{
	return (size_t)entry->observation.digest.summary.numel * tcgd_dtype_size(entry->observation.dtype);
}

static struct tcgd_error *load_file(struct tensor_run *run, struct tensor_point *point)
{
	for (size_t i = 0; i < run->file.count; i++) {
		const struct named_tensor *tensor = &run->file.items[i];
		struct tensor_entry *entry = tensor_point_add(point, run, tensor->name);
		entry->observation = tcgd_observation_of(&tensor->view, 0);
		entry->has_values = true;
		entry->stored = tensor;
		entry->plain = tensor->plain;
	}
	return NULL;
}

struct tcgd_error *tensor_set_open_file(const char *path, struct tensor_set *set)
{
	struct tensor_run *run = tensor_set_add(set, path);
	tensor_run_add(run, NULL, 0, true);
	run->load = load_file;
	run->complete = true;
	run->file.wants_plain = set->wants_plain;
	return tensor_path_read(path, &run->file);
}

struct tcgd_error *tensor_run_load(struct tensor_run *run, size_t index, struct tensor_point *point)
{
	tensor_point_clear(point);
	point->head = &run->heads[index];
	return run->load(run, point);
}
