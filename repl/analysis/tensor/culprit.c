/* The facts that blame needs, from the pairs of a point and the modules of its recording. */
#include <string.h>

#include "repl/analysis/tensor/pairs.h"
#include "runtime/compare/blame.h"

#define MAX_SUSPECTS 3

struct modules {
	json_t *list;                    /* as a log has them */
	json_t *called;                  /* the set of their paths that have inputs or outputs */
	const struct tcgd_part_log *log; /* or null */
};

static void modules_clear(struct modules *modules)
{
	json_decref(modules->list);
	json_decref(modules->called);
}

static struct tcgd_module get_module(const void *context, int number)
{
	const struct modules *modules = context;
	const json_t *module = json_array_get(modules->list, (size_t)number);
	const char *path = tcgd_json_get_text(module, "path");
	int64_t parent = tcgd_json_get_int(module, "parent");
	return (struct tcgd_module){ path, parent >= 0 && parent < number ? (int)parent : TCGD_SITE_SCRIPT,
				     json_integer_value(json_object_get(module, "flags")) & TCGD_SITE_CONTAINER,
				     json_object_get(modules->called, path),
				     modules->log && json_object_get(modules->log->hidden, path) };
}

static void note_called(struct modules *modules, const char *probe)
{
	size_t length;
	if (tcgd_name_role(probe, &length) <= TCGD_ROLE_OUT)
		json_object_setn_new_nocheck(modules->called, probe, length, json_null());
}

/** Where the tree was not recorded, a probe's path gives its module and those around it. */
static json_t *list_ancestors(const struct tensor_entry *entry, const struct pairs *pairs)
{
	size_t length, first;
	tcgd_name_role(entry->name, &length);
	/* The step's first call is the script's. */
	const char *name = pairs->items->shown->name;
	bool is_first = tcgd_name_role(name, &first) == TCGD_ROLE_IN && first == length &&
			strncmp(name, entry->name, length) == 0 &&
			!(entry->observation.flags & TCGD_OBSERVED_AFTER_GAP);
	json_t *list = json_array();
	for (size_t end = is_first ? length : 0; end <= length; end++)
		if (!end || end == length || entry->name[end] == '.')
			json_array_append_new(list, json_pack("{so sI}", "path",
							      tcgd_json_format("%.*s", (int)end, entry->name), "parent",
							      (json_int_t)json_array_size(list) - 1));
	return list;
}

void culprit_note(json_t *agreed, const struct pair *pair)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(pair->shown->name, &length);
	if (!pair->candidate || (role != TCGD_ROLE_IN && role != TCGD_ROLE_PARAM && role != TCGD_ROLE_BUFFER))
		return;
	int64_t step = pair->finding <= TCGD_CLOSE ? pair->shown->observation.step : -1;
	json_object_set_new_nocheck(agreed, pair->shown->name, json_integer(step));
}

/** Weigh the culprit's inputs in this step, and its weights after the one before. */
static void weigh(struct tcgd_blame *blame, const struct tcgd_tree *tree, const struct tcgd_part_log *log,
		  const json_t *agreed, int64_t step)
{
	const char *path = tcgd_tree_path(tree, blame->culprit);
	if (!log || !path)
		return;
	FOR_EACH_MEMBER(name, left_out, log->probes) {
		size_t length;
		enum tcgd_role role = tcgd_name_role(name, &length);
		int64_t last = tcgd_json_get_int(agreed, name);
		if (!tcgd_blame_reads(blame, role, step) || strncmp(name, path, strlen(path)) != 0 ||
		    tcgd_tree_owner(tree, name) != blame->culprit)
			continue;
		if (role == TCGD_ROLE_IN && last == step)
			tcgd_blame_weigh(blame, TCGD_INPUTS_GOOD);
		else if (role == TCGD_ROLE_IN ? !blame->all_checked : last < 0)
			tcgd_blame_weigh(blame, TCGD_INPUTS_UNCHECKED);
	}
}

/** The last tensors before a pair that only one of the runs has. */
static json_t *list_suspects(const struct pairs *pairs, size_t index)
{
	json_t *suspects = json_array();
	size_t counts[2] = { 0 }, passed = 0;
	for (size_t i = index; i-- && passed <= pairs->suspect_reach;) {
		const struct pair *pair = &pairs->items[i];
		passed += pair->candidate != NULL;
		if (pair->harmless && counts[!pair->candidate]++ < MAX_SUSPECTS)
			json_array_insert_new(suspects, 0,
					      json_pack("{so ss}", "probe", tcgd_json_text(pair->shown->name),
							"only_in", pair->candidate ? "run" : "reference"));
	}
	return suspects;
}

void culprit_describe(const struct plan *plan, const struct pairs *pairs, size_t index, const char *pattern,
		      const json_t *agreed, json_t *row)
{
	const struct pair *pair = &pairs->items[index];
	const struct tensor_entry *entry = pair->shown;
	struct tcgd_blame blame = { .all_checked = entry->run->source == SOURCE_RECORDING && !*pattern,
				    .by_place = pair->link.basis == TCGD_BY_PLACE };
	TCGD_CLEANUP(modules_clear) struct modules modules = { .called = json_object() };
	for (size_t i = 0; i < pairs->count; i++) {
		const struct pair *other = &pairs->items[i];
		if (other->candidate || (pair->candidate && !other->harmless))
			note_called(&modules, other->shown->name);
		blame.all_checked &= i > index || (!(other->shown->observation.flags & TCGD_OBSERVED_AFTER_GAP) &&
						   (i == index || other->finding <= TCGD_CLOSE || other->warm_up));
	}
	modules.log = (pair->candidate ? entry->run : plan->candidate)->log;
	FOR_EACH_MEMBER(name, left_out, modules.log ? modules.log->probes : NULL)
		note_called(&modules, name);
	bool has_tree = modules.log && json_array_size(modules.log->modules);
	modules.list = has_tree ? json_incref(modules.log->modules) : list_ancestors(entry, pairs);
	struct tcgd_tree tree = { (int)json_array_size(modules.list), get_module, &modules };

	const struct tcgd_observation *observation = &entry->observation;
	bool has_caller = observation->flags & TCGD_OBSERVED_IN_CONTEXT;
	size_t length;
	enum tcgd_role role = tcgd_name_role(entry->name, &length);
	if (pair->candidate)
		tcgd_blame_tensor(&blame, &tree, tcgd_tree_owner(&tree, entry->name), role,
				  has_caller ? observation->caller : TCGD_SITE_UNKNOWN,
				  observation->flags & TCGD_OBSERVED_EXPLICIT);
	else
		tcgd_blame_missing(&blame, &tree, entry->name, observation, entry->run->log);
	if (pair->assembled && pair->assembled->in_all)
		tcgd_blame_tensor(&blame, &tree, TCGD_SITE_SCRIPT, TCGD_ROLE_GRAD_OUT, TCGD_SITE_SCRIPT, false);
	/* With no tree it is not known what a module holds or calls, so nothing before may have gone unchecked. */
	blame.vague = (role == TCGD_ROLE_IN && !has_caller) ||
		      (!has_tree && (!blame.all_checked || (modules.log && json_object_size(modules.log->hidden))));
	weigh(&blame, &tree, modules.log, agreed, observation->step);
	/* A weight that a run starts with is no module's work. */
	bool is_start = role == TCGD_ROLE_PARAM && observation->phase == TCGD_PHASE_FORWARD;
	const char *culprit =
		pairs->ordered && !pair->recomputation && !is_start ? tcgd_tree_path(&tree, blame.culprit) : NULL;
	json_object_set_new(row, "culprit", culprit ? json_string(culprit) : json_null());
	json_auto_t *suspects = list_suspects(pairs, index);
	json_object_set(row, "suspects", json_array_size(suspects) ? suspects : NULL);
	json_object_set_new(row, "culprit_certain", json_boolean(culprit && tcgd_blame_is_certain(&blame, &tree)));
	if (!pairs->givens || !modules.log || !plan->reference->log)
		return;
	const char *source = culprit && pair->candidate && pair->reference
				     ? tcgd_givens_source(pairs->givens, &tree, &blame, entry->name, false)
				     : NULL;
	json_object_set_new(row, "source", source ? tcgd_json_text(source) : NULL);
	json_object_set_new(row, "given", tcgd_givens_json(pairs->givens, source));
	json_object_set_new(row, "changed_libraries",
			    tcgd_changed_libraries(modules.log->libraries, plan->reference->log->libraries));
}
