#include "repl/analysis/tensor/lookup.h"

#include <fnmatch.h>
#include <string.h>

#include "repl/analysis/tensor/rows.h"
#include "repl/formats/insist.h"
#include "repl/formats/tensor/renaming.h"
#include "repl/formats/tensor/tensor_set.h"
#include "runtime/base/names.h"
#include "runtime/base/text.h"

struct search {
	const struct lookup *lookup;
	struct tensor_set set;
	struct tensor_run *run;
	struct tensor_point point;
	json_t *names; /* the set of those that are meant */
};

static void search_clear(struct search *search)
{
	json_decref(search->names);
	tensor_point_clear(&search->point);
	tensor_set_clear(&search->set);
}

#define AUTO_SEARCH TCGD_CLEANUP(search_clear) struct search

static struct tcgd_error *choose_run(struct search *search)
{
	const struct lookup *lookup = search->lookup;
	for (size_t i = 0; !search->run && i < search->set.count; i++)
		if (lookup->rank < 0 || search->set.source == SOURCE_FILE || search->set.runs[i]->rank == lookup->rank)
			search->run = search->set.runs[i];
	if (!search->run && lookup->rank >= 0)
		return tcgd_error_new("%s has no rank %jd", lookup->name, (intmax_t)lookup->rank);
	return search->run && search->run->head_count ? NULL : tcgd_error_new("%s holds no tensor", lookup->name);
}

/** A file's numbers can be looked at too, if they are asked for. */
static struct tcgd_error *list_names(struct search *search, json_t *names)
{
	struct tcgd_error *error = NULL;
	FOR_EACH_ITEM(i, name, search->run->names)
		json_object_set_new_nocheck(names, json_string_value(name), json_null());
	for (size_t i = 0; !error && !search->run->names && i < search->run->head_count; i++) {
		error = tensor_run_load(search->run, i, &search->point);
		for (size_t j = 0; j < search->point.count; j++)
			if (search->point.entries[j].plain < PLAIN_TEXT)
				json_object_set_new_nocheck(names, search->point.entries[j].name, json_null());
	}
	return error;
}

/** The pattern itself; or with the role that a file's name stands for; or, in a file, without that. A nameless tensor
 * has every name. */
static char *exact_name(const json_t *names, const char *pattern)
{
	if (json_object_size(names) == 1 && json_object_get(names, ""))
		return strdup("");
	if (json_object_get(names, pattern))
		return strdup(pattern);
	size_t length;
	const char *role = tcgd_name_role(pattern, &length) == TCGD_ROLE_COUNT ? NULL : pattern + length;
	for (size_t i = 0; implied_roles[i]; i++) {
		char *name = role ? strndup(pattern, length) : tcgd_text_format("%s%s", pattern, implied_roles[i]);
		if ((!role || strcmp(role, implied_roles[i]) == 0) && json_object_get(names, name))
			return name;
		free(name);
	}
	return NULL;
}

static struct tcgd_error *choose_names(struct search *search, bool wants_one)
{
	const char *pattern = search->lookup->pattern;
	struct tcgd_near near = { .word = pattern };
	json_auto_t *names = json_object();
	/* The log is open after a load, and has the models' own names, which a pattern may leave out. */
	struct tcgd_error *error = list_names(search, names) ?: tensor_run_load(search->run, 0, &search->point);
	if (error)
		return error;
	TCGD_AUTO_FREE char *exact = *pattern ? exact_name(names, pattern) : NULL;
	search->names = json_object();
	FOR_EACH_MEMBER(name, value, names) {
		bool matches = tcgd_part_log_matches(search->run->log, pattern, name) ||
			       (!name_has_role(name) && fnmatch(pattern, name, 0) == 0);
		tcgd_near_offer(&near, name);
		if ((exact && strcmp(name, exact) == 0) || (matches && !(exact && wants_one)))
			json_object_set_new_nocheck(search->names, name, json_null());
	}
	size_t count = json_object_size(search->names);
	if (!count)
		return tcgd_error_new("%s has no tensor%s%s%s", search->lookup->name, *pattern ? " that matches " : "",
				      pattern, *pattern ? tcgd_near_hint(&near) : "");
	if (count == 1 || !wants_one)
		return NULL;
	return tcgd_error_new("%s has %zu tensors%s%s: name one, such as %s; `stats` lists them", search->lookup->name,
			      count, *pattern ? " that match " : "", pattern,
			      json_object_iter_key(json_object_iter(search->names)));
}

static bool is_meant(const struct search *search, const struct tensor_entry *entry)
{
	return json_object_get(search->names, entry->name) && entry->plain < PLAIN_TEXT &&
	       (search->lookup->call < 0 || entry->stored || entry->observation.call == search->lookup->call);
}

/** Of a module's calls the first, although its gradient comes last. */
static const struct tensor_entry *first_meant(const struct search *search)
{
	const struct tensor_entry *found = NULL;
	for (size_t i = 0; i < search->point.count; i++) {
		const struct tensor_entry *entry = &search->point.entries[i];
		if (is_meant(search, entry) && (!found || entry->observation.call < found->observation.call))
			found = entry;
	}
	return found;
}

/** Load the point that is asked for, or else the last that has a tensor that is meant. */
static struct tcgd_error *choose_point(struct search *search)
{
	const struct lookup *lookup = search->lookup;
	const char *step = search->set.source == SOURCE_FILE ? NULL : lookup->step;
	size_t first = 0, end = search->run->head_count;
	struct tcgd_error *error = step ? tensor_run_find_named(search->run, step, &first) : NULL;
	for (end = step ? first + 1 : end; !error && end > first; end--)
		if (!(error = tensor_run_load(search->run, end - 1, &search->point)) && first_meant(search))
			return NULL;
	if (error)
		return error;
	TCGD_AUTO_FREE char *call =
		lookup->call < 0 ? strdup("") : tcgd_text_format("call %jd of ", (intmax_t)lookup->call);
	return tcgd_error_new("%s has no %s%s in %s%s", lookup->name, call,
			      *lookup->pattern ? lookup->pattern : "tensor", step ? "step " : "any step", step ?: "");
}

static struct tcgd_error *search_start(struct search *search, bool wants_one)
{
	search->set.wants_plain = *search->lookup->pattern;
	struct tcgd_error *error =
		tensor_set_open(search->lookup->path, DUMP_HISTORY, &search->set) ?: choose_run(search);
	return error || !search->run ? error : choose_names(search, wants_one) ?: choose_point(search);
}

static json_t *place_of(const struct search *search, const struct tensor_entry *entry)
{
	json_t *place = row_of_place(search->run, search->point.head, entry);
	if (search->set.count == 1)
		json_object_set_new(place, "rank", json_null());
	return place;
}

/** The element that `print` shows first. */
static int64_t first_bad(const struct tcgd_summary *summary)
{
	return summary->nan ? summary->first_nan : summary->pos_inf ? summary->first_pos_inf : 0;
}

/** A stop whose one tensor is a contiguous copy of a view. */
static struct tcgd_error *select_copy(const char *name, json_t *place, const struct tcgd_view *view,
				      const struct tcgd_slice *slice, struct selection *selection)
{
	int64_t numel = tcgd_view_numel(view);
	struct stop *stop = new_array(1, sizeof(*stop));
	struct tcgd_digest digest;
	struct evidence evidence;
	stop->size = (size_t)numel * tcgd_dtype_size(view->dtype);
	if (!(stop->data = malloc(stop->size + 1))) {
		stop_free(stop);
		return tcgd_error_memory();
	}
	tcgd_view_gather(view, 0, numel, stop->data);
	tcgd_digest_compute(view, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, &digest);
	json_t *stats = tcgd_summary_json(&digest.summary, view->dtype);
	stop->json = json_pack("{sO s[{so ss sO ss so si sI si sI so}]}", "step", json_object_get(place, "step"),
			       "tensors", "name", tcgd_json_text(name), "kind", "stored", "place", place, "dtype",
			       tcgd_dtype_name(view->dtype), "shape", tcgd_shape_json(view->sizes, view->ndim), "start",
			       0, "count", (json_int_t)numel, "offset", 0, "focus",
			       (json_int_t)first_bad(&digest.summary), "stats", stats);
	struct tcgd_error *error = stop_evidence(stop, 0, &evidence) ? selection_make(stop, &evidence, slice, selection)
								     : tcgd_error_new("%s has too many elements", name);
	selection->owned = stop;
	return error;
}

struct tcgd_error *lookup_select(const struct lookup *lookup, const struct tcgd_slice *slice, bool cut,
				 struct selection *selection)
{
	AUTO_SEARCH search = { .lookup = lookup };
	struct tcgd_error *error = search_start(&search, true);
	const struct tensor_entry *entry = error ? NULL : first_meant(&search);
	if (!entry)
		return error;
	if (!entry->has_values)
		return tcgd_error_new(
			"%s has only a digest of %s, which `stats` and `compare` use; `record --full` keeps "
			"the values",
			lookup->name, entry->name);
	TCGD_AUTO_FREE void *owned = NULL;
	json_auto_t *place = place_of(&search, entry);
	struct tcgd_view view;
	if ((error = tensor_values_load(entry, &view, &owned)))
		return error;
	if (!cut || !slice->count)
		return select_copy(entry->name, place, &view, slice, selection);
	AUTO_SELECTION whole = { 0 };
	return select_copy(entry->name, place, &view, slice, &whole)
		       ?: selection_sliced(&whole, &view)
		       ?: select_copy(entry->name, place, &view, &(struct tcgd_slice){ 0 }, selection);
}

struct tcgd_error *lookup_stats(const struct lookup *lookup, json_t *rows)
{
	AUTO_SEARCH search = { .lookup = lookup };
	struct tcgd_error *error = search_start(&search, false);
	for (size_t i = 0; !error && i < search.point.count; i++) {
		const struct tensor_entry *entry = &search.point.entries[i];
		struct tcgd_observation observation = entry->observation;
		if (!is_meant(&search, entry) ||
		    (entry->has_values && observation.digest.summary.parts != TCGD_PART_ALL &&
		     (error = tensor_values_digest(entry, &observation))))
			continue;
		json_t *row = place_of(&search, entry);
		json_object_update_new(row, json_pack("{ss so}", "dtype", tcgd_dtype_name(observation.dtype), "shape",
						      tcgd_shape_json(observation.shape, observation.ndim)));
		json_object_update_new(row, tcgd_summary_json(&observation.digest.summary, observation.dtype));
		json_array_append_new(rows, row);
	}
	return error;
}
