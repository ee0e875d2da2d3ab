#include "runtime/probe/stop/json.h"

#include "runtime/probe/stop/culprit.h"

static void set(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

/** A flag that is false is left out. */
static void flag(json_t *object, const char *key, bool value)
{
	set(object, key, value ? json_true() : NULL);
}

const char *tcgd_hit_reason(const struct hit *hit)
{
	return hit->kind < TCGD_RULE_KIND_COUNT ? tcgd_rule_traits[hit->kind].reason : "pause";
}

const char *tcgd_counterpart_difference(const struct counterpart *counterpart)
{
	const struct tcgd_pairing *pairing = &counterpart->pairing;
	return counterpart->kind == COUNTERPART_MISSING ? "missing"
	       : pairing->lookup == TCGD_LOOKUP_ABSENT  ? "extra"
	       : pairing->judged                        ? tcgd_agreement_names[pairing->difference.agreement]
							: NULL;
}

static json_t *counterpart_json(const struct counterpart *counterpart)
{
	const struct tcgd_pairing *pairing = &counterpart->pairing;
	const struct tcgd_observation *recorded = &pairing->recorded;
	const struct tcgd_difference *difference = &pairing->difference;
	const struct tcgd_limits *limits = &pairing->limits;
	json_t *json =
		counterpart->kind == COUNTERPART_EXPECTED
			? json_pack("{sb}", "expected", true)
			: json_pack("{sI sb}", "step", (json_int_t)counterpart->step, "tolerant",
				    limits->rel_l2 >= 0 || limits->rtol >= 0 || limits->atol >= 0 || limits->rounding);
	if (pairing->lookup == TCGD_LOOKUP_FOUND) {
		set(json, "dtype", json_string(tcgd_dtype_name(recorded->dtype)));
		set(json, "shape", tcgd_shape_json(recorded->shape, recorded->ndim));
		set(json, "stats", tcgd_summary_json(&recorded->digest.summary, recorded->dtype));
	}
	set(json, "difference", json_string(tcgd_counterpart_difference(counterpart)));
	if (pairing->lookup == TCGD_LOOKUP_FOUND && pairing->judged && difference->agreement <= TCGD_OTHER_VALUES) {
		set(json, "rel_l2", tcgd_json_real(difference->rel_l2));
		set(json, "estimated", json_boolean(!difference->measured));
		if (difference->measured)
			set(json, "max_abs_error", tcgd_json_real(difference->comparison.max_abs_error));
		if (limits->rel_l2 >= 0)
			set(json, "allowed_rel_l2", tcgd_json_real(limits->rel_l2));
		if (difference->band > 0) {
			set(json, "own_rel_l2", tcgd_json_real(difference->own));
			set(json, "rounding_rel_l2", tcgd_json_real(difference->band));
		}
		if (difference->own_band > 0)
			set(json, "allowed_own_rel_l2", tcgd_json_real(difference->own_band));
	}
	flag(json, "held", counterpart->held);
	if (counterpart->probe)
		set(json, "probe", tcgd_json_text(counterpart->probe));
	if (pairing->lookup == TCGD_LOOKUP_FOUND && (counterpart->probe || !tcgd_link_is_plain(pairing->link))) {
		set(json, "paired_by", json_string(tcgd_basis_names[pairing->link.basis]));
		set(json, "form", json_string(tcgd_form_names[pairing->link.form]));
	}
	if (counterpart->skipped)
		set(json, "skipped", tcgd_json_text(counterpart->skipped));
	json_object_set(json, "changed_settings", counterpart->changed_settings);
	json_object_set(json, "changed_libraries", counterpart->changed_libraries);
	json_object_set(json, "given", counterpart->given);
	flag(json, "resumed", counterpart->is_resumed);
	if (counterpart->has_value)
		set(json, "value", tcgd_value_json(counterpart->value, recorded->dtype));
	return json;
}

static json_t *tensor_json(const struct kept_tensor *kept)
{
	static const char *const kinds[TCGD_EVIDENCE_KIND_COUNT] = { "value",     "reference", "input",
								     "parameter", "buffer",    "attribute",
								     "rng",       "requested", "operand" };
	const struct tcgd_view *view = &kept->view;
	json_t *json = json_pack(
		"{so ss ss so so so sb sI sI sI sI}", "name", tcgd_json_text(kept->name), "kind", kinds[kept->kind],
		"dtype", tcgd_dtype_name(view->dtype), "shape", tcgd_shape_json(view->sizes, view->ndim), "strides",
		tcgd_shape_json(view->strides, view->ndim), "stats", tcgd_summary_json(&kept->summary, view->dtype),
		"partial", kept->count < kept->summary.numel, "start", (json_int_t)kept->start, "count",
		(json_int_t)kept->count, "offset", (json_int_t)kept->offset, "focus", (json_int_t)kept->focus);
	flag(json, "overwritten", kept->overwritten);
	flag(json, "later", kept->later);
	return json;
}

static json_t *sample_json(const struct runtime *runtime, const struct tcgd_sample *sample)
{
	return json_pack("{so so}", "probe", tcgd_json_text(runtime->probes[sample->probe]->name), "stats",
			 tcgd_summary_json(&sample->summary, sample->dtype));
}

static void add_rules(json_t *stop, const struct hit *hit)
{
	json_t *also = json_array();
	for (int i = 0; i < hit->rule_count; i++)
		if (hit->rule_ids[i] != hit->rule.id && hit->rule_ids[i] != TCGD_GUARD_ID)
			json_array_append_new(also, json_integer(hit->rule_ids[i]));
	if (hit->rule_text) {
		set(stop, "rule", json_integer(hit->rule.id == TCGD_GUARD_ID ? 0 : hit->rule.id));
		set(stop, "rule_text", tcgd_json_text(hit->rule_text));
	}
	set(stop, "also", also);
}

static void add_values(const struct runtime *runtime, json_t *stop, const struct hit *hit)
{
	const struct tcgd_sample *previous = &hit->previous;
	if (hit->has_digest)
		set(stop, "stats", tcgd_summary_json(&hit->observation.digest.summary, hit->observation.dtype));
	if (hit->slice.sequence)
		set(stop, "slice_stats", tcgd_summary_json(&hit->slice.summary, hit->slice.dtype));
	if (previous->sequence)
		set(stop, "previous",
		    json_pack("{sI so}", "step", (json_int_t)previous->step, "stats",
			      tcgd_summary_json(&previous->summary, previous->dtype)));
	if (hit->rows.count >= 0)
		set(stop, "rows",
		    json_pack("{sI so}", "count", (json_int_t)hit->rows.count, "first",
			      tcgd_shape_json(hit->rows.first,
					      hit->rows.count < ROWS_LISTED ? (int)hit->rows.count : ROWS_LISTED)));
	json_t *suspects = hit->has_suspects ? json_array() : NULL;
	for (int i = 0; i < SUSPECT_COUNT && hit->suspects[i].sequence; i++)
		json_array_append_new(suspects, sample_json(runtime, &hit->suspects[i]));
	set(stop, "suspects", suspects);
	if (hit->has_value)
		set(stop, "value", tcgd_value_json(hit->value, hit->observation.dtype));
	if (hit->counterpart.kind != COUNTERPART_NONE)
		set(stop, "reference", counterpart_json(&hit->counterpart));
	if (hit->kind == TCGD_RULE_DIVERGENCE && hit->counterpart.pairing.difference.factor != 0)
		set(stop, "factor", tcgd_json_real(hit->counterpart.pairing.difference.factor));
}

static json_t *site_json(const struct runtime *runtime, int site)
{
	struct tcgd_tree tree = tcgd_culprit_tree(runtime);
	const char *path = tcgd_tree_path(&tree, site);
	return path ? tcgd_json_text(path) : json_null();
}

/** The weight, buffer or cache that holds the bad value, and the last step in which it was seen to be finite. */
static void add_source(const struct runtime *runtime, json_t *stop, const struct hit *hit)
{
	bool is_held = hit->blame.role == TCGD_ROLE_BUFFER || hit->blame.role == TCGD_ROLE_ATTR;
	const char *name = hit->source ?: hit->kind == TCGD_RULE_NONFINITE && is_held ? hit->probe : NULL;
	if (!name)
		return;
	set(stop, hit->source ? "brought_by" : "spoiled", tcgd_json_text(name));
	for (size_t i = 0; hit->kind != TCGD_RULE_DIVERGENCE && i < runtime->probe_count; i++)
		if (runtime->probes[i]->was_finite && strcmp(runtime->probes[i]->name, name) == 0)
			set(stop, "last_good", json_integer(runtime->probes[i]->finite_step));
}

static void add_blame(const struct runtime *runtime, json_t *stop, const struct hit *hit)
{
	const struct tcgd_blame *blame = &hit->blame;
	static const char *const states[] = { "none", "good", "unchecked", "bad" };
	flag(stop, "recomputation", hit->recomputation);
	if (hit->overflow.sequence)
		set(stop, "overflow", sample_json(runtime, &hit->overflow));
	add_source(runtime, stop, hit);
	json_t *others = hit->others ? json_array() : NULL;
	for (size_t i = 0; hit->others && i < hit->other_count; i++)
		json_array_append_new(others, site_json(runtime, hit->others[i]));
	set(stop, "other_candidates", others);
	json_t *culprit =
		hit->remote_culprit ? tcgd_json_text(hit->remote_culprit) : site_json(runtime, blame->culprit);
	json_object_set(stop, "culprit", blame->inputs == TCGD_INPUTS_BAD ? json_null() : culprit);
	set(stop, "culprit_certain", json_boolean(hit->certain));
	set(stop, "blame",
	    json_pack("{so ss ss sb sb sb}", "site", culprit, "role",
		      blame->role < TCGD_ROLE_COUNT ? tcgd_role_names[blame->role] : "", "inputs",
		      states[blame->inputs], "all_checked", blame->all_checked, "compiled", hit->compiled, "vague",
		      tcgd_blame_is_vague(blame)));
}

json_t *tcgd_hit_json(const struct runtime *runtime, const struct hit *hit)
{
	const struct tcgd_observation *at = &hit->observation;
	json_t *tensors = json_array();
	for (size_t i = 0; i < hit->tensor_count; i++)
		json_array_append_new(tensors, tensor_json(&hit->tensors[i]));
	json_t *stop = json_pack(
		"{ss si sI ss sn so si so ss? so so so s[] so sf sb sI}", "reason", tcgd_hit_reason(hit), "rank",
		hit->rank, "step", (json_int_t)hit->step, "phase", tcgd_phase_names[at->phase], "culprit", "probe",
		hit->probe ? tcgd_json_text(hit->probe) : json_null(), "call", at->call, "replay",
		tcgd_json_optional(at->replay ? at->replay : -1), "dtype",
		at->dtype < 0 ? NULL : tcgd_dtype_name(at->dtype), "shape",
		at->dtype < 0 ? json_null() : tcgd_shape_json(at->shape, at->ndim), "first_index",
		tcgd_json_optional(hit->first_index), "bad_count", tcgd_json_optional(hit->bad_count), "stack",
		"tensors", tensors, "clock", hit->clock, "halts", hit->halts, "order", (json_int_t)hit->order);
	add_rules(stop, hit);
	flag(stop, "passing", hit->passing);
	if (hit->graph)
		set(stop, "graph", json_integer(hit->graph));
	if (hit->device >= 0)
		set(stop, "device", json_integer(hit->device));
	if (hit->has_address)
		set(stop, "address", json_integer((json_int_t)(uintptr_t)hit->data));
	add_values(runtime, stop, hit);
	flag(stop, "late", hit->late);
	flag(stop, "synchronous", hit->late && hit->synchronous);
	flag(stop, "replayable", hit->replayable);
	flag(stop, "deterministic", getenv("TCGD_DETERMINISTIC"));
	if (hit->skipped_updates >= 0)
		set(stop, "skipped_updates", json_integer(hit->skipped_updates));
	json_object_set(stop, "origin", hit->origin);
	json_object_update(stop, hit->details);
	add_blame(runtime, stop, hit);
	return stop;
}
