#include "repl/analysis/tensor/against.h"

#include "repl/analysis/tensor/sentences.h"

#define RANKED 5
#define OBSTACLES_SHOWN 3

static const char *name_of(const struct site_state *site)
{
	return *site->path ? site->path : "the root module";
}

/** Take the module with the largest error out of an object of them. */
static json_t *take_worst(json_t *errors)
{
	const char *worst = NULL;
	FOR_EACH_MEMBER(name, error, errors)
		if (!worst || json_real_value(error) > tcgd_json_get_real(errors, worst))
			worst = name;
	json_t *text = worst ? tcgd_json_format("%s %.2g", worst, tcgd_json_get_real(errors, worst)) : NULL;
	if (worst)
		json_object_del(errors, worst);
	return text;
}

static void add_ranking(json_t *errors, json_t *notes)
{
	json_auto_t *list = take_worst(errors);
	for (int i = 1; i < RANKED && json_object_size(errors); i++) {
		json_auto_t *before = list, *next = take_worst(errors);
		list = tcgd_json_format("%s, %s", json_string_value(before), json_string_value(next));
	}
	if (list)
		ADD_SENTENCE(notes, "the largest own errors against float64, as relative L2: %s",
			     json_string_value(list));
}

void against_examine(const struct run *run, json_t *notes)
{
	json_auto_t *errors = json_object(), *told = json_object();
	for (size_t i = 0; i < run->target_count; i++) {
		const struct snapshot *snapshot = &run->targets[i]->snapshot;
		for (size_t j = 0; j < snapshot->site_count; j++) {
			const struct site_state *site = &snapshot->sites[j];
			if (site->own_error > 0 && !(site->own_error <= tcgd_json_get_real(errors, name_of(site))))
				json_object_set_new(errors, name_of(site), json_real(site->own_error));
			if (!site->obstacle[0] || json_object_get(told, site->obstacle) ||
			    json_object_size(told) == OBSTACLES_SHOWN)
				continue;
			json_object_set_new_nocheck(told, site->obstacle, json_null());
			ADD_SENTENCE(notes, "%s was not held against a second run: %s", name_of(site), site->obstacle);
		}
	}
	add_ranking(errors, notes);
}
