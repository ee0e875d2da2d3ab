#include "repl/analysis/tensor/rows.h"

#include <math.h>

#define PLAIN_WIDTH 200

json_t *row_of_place(const struct tensor_run *run, const struct point_head *head, const struct tensor_entry *entry)
{
	bool placed = run->source != SOURCE_FILE, phased = entry->run->source <= SOURCE_DUMP;
	return json_pack("{so so so ss? so si}", "rank", tcgd_json_optional(placed ? run->rank : -1), "step",
			 tcgd_json_optional(placed ? head->step : -1), "point",
			 run->labelled ? tcgd_json_text(head->label) : json_null(), "phase",
			 phased ? tcgd_phase_names[entry->observation.phase] : NULL, "probe",
			 tcgd_json_text(entry->name), "call", entry->observation.call);
}

static void add_type(json_t *row, const char *dtype_key, const char *shape_key, const struct tensor_entry *entry)
{
	const struct tcgd_observation *observation = entry ? &entry->observation : NULL;
	json_object_set_new(row, dtype_key, entry ? json_string(tcgd_dtype_name(observation->dtype)) : json_null());
	json_object_set_new(row, shape_key,
			    entry ? tcgd_shape_json(observation->shape, observation->ndim) : json_null());
}

static void add_distance(json_t *row, const struct pair *pair)
{
	const struct tcgd_difference *difference = &pair->difference;
	const struct tcgd_comparison *found = &difference->comparison;
	bool known = pair->finding <= TCGD_OTHER_VALUES && !isnan(difference->rel_l2);
	bool counted = known && (difference->measured || pair->finding == TCGD_IDENTICAL),
	     placed = counted && found->mismatches;
	json_object_update_new(
		row, json_pack("{so so so sb so so so so so}", "rel_l2",
			       known ? tcgd_json_real(difference->rel_l2) : json_null(), "estimated",
			       known ? json_boolean(!counted) : json_null(), "allowed_rel_l2",
			       known && pair->limits.rel_l2 >= 0 ? tcgd_json_real(pair->limits.rel_l2) : json_null(),
			       "nonfinite", pair->nonfinite, "max_abs_error",
			       counted ? tcgd_json_real(found->max_abs_error) : json_null(), "bad_count",
			       tcgd_json_optional(counted ? found->mismatches : -1), "first_index",
			       tcgd_json_optional(placed ? found->first : -1), "value",
			       placed ? tcgd_value_json(pair->value, pair->candidate->observation.dtype) : json_null(),
			       "reference_value",
			       placed ? tcgd_value_json(pair->reference_value, pair->reference->observation.dtype)
				      : json_null()));
	if (known && difference->band > 0) {
		json_object_set_new(row, "own_rel_l2", tcgd_json_real(difference->own));
		json_object_set_new(row, "rounding_rel_l2", tcgd_json_real(difference->band));
	}
	if (pair->finding == TCGD_OTHER_VALUES && difference->factor != 0)
		json_object_set_new(row, "factor", tcgd_json_real(difference->factor));
}

/** A file's text or lone number that is no tensor, as far as it fits on a line. */
static void add_plain(json_t *row, const char *key, const struct tensor_entry *entry)
{
	size_t size = entry && entry->plain ? tensor_entry_size(entry) : 0;
	if (entry && entry->plain >= PLAIN_TEXT)
		json_object_set_new(row, key,
				    tcgd_json_format("%.*s%s", (int)(size < PLAIN_WIDTH ? size : PLAIN_WIDTH),
						     (const char *)entry->stored->view.data,
						     size > PLAIN_WIDTH ? "..." : ""));
	else if (size && !entry->stored->view.ndim)
		json_object_set_new(row, key,
				    tcgd_value_json(tcgd_view_get(&entry->stored->view, 0), entry->stored->view.dtype));
}

json_t *row_of_pair(const struct plan *plan, size_t index, const struct pair *pair)
{
	json_t *row = row_of_place(pair->assembled ? pair->candidate->run : plan_run(plan), plan_head(plan, index),
				   pair->shown);
	size_t theirs = plan->points[index].reference;
	json_object_set_new(row, "difference", json_string(finding_name(pair->finding)));
	add_type(row, "dtype", "shape", pair->candidate);
	add_distance(row, pair);
	json_object_set_new(row, "reference_point",
			    plan->reference->source == SOURCE_FILE || theirs == TCGD_NO_INDEX
				    ? json_null()
				    : tcgd_json_text(plan->reference->heads[theirs].label));
	json_object_set_new(row, "reference_probe",
			    pair->reference ? tcgd_json_text(pair->reference->name) : json_null());
	add_type(row, "reference_dtype", "reference_shape", pair->reference);
	if (pair->assembled && pair->reference)
		json_object_set_new(row, "layout", tcgd_assembled_json(pair->assembled));
	if (pair->reference && pair->candidate && !tcgd_link_is_plain(pair->link)) {
		json_object_set_new(row, "paired_by", json_string(tcgd_basis_names[pair->link.basis]));
		json_object_set_new(row, "form", json_string(tcgd_form_names[pair->link.form]));
	}
	add_plain(row, "plain", pair->candidate);
	add_plain(row, "reference_plain", pair->reference);
	return row;
}
