#include "runtime/probe/reference.h"

#include <math.h>

#include "runtime/base/text.h"
#include "runtime/probe/align.h"
#include "runtime/probe/evaluation.h"

void tcgd_reference_close(struct reference *reference)
{
	if (!reference)
		return;
	tcgd_stream_close(reference->stream);
	tcgd_stream_close(reference->noise_stream);
	tcgd_align_close(reference->alignment);
	tcgd_evaluation_close(reference->evaluation);
	free(reference->noise);
	free(reference);
}

bool tcgd_reference_check(struct runtime *runtime, struct tcgd_error *error)
{
	if (!error)
		return true;
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "comparing stopped"));
	tcgd_reference_close(runtime->reference);
	runtime->reference = NULL;
	return false;
}

static struct tcgd_error *open_part(const char *bundle, const char *part, struct tcgd_stream **stream)
{
	json_auto_t *manifest = NULL;
	struct tcgd_error *error = tcgd_bundle_inspect(bundle, &manifest);
	const json_t *parts = json_object_get(manifest, "parts");
	for (size_t i = 0; i < json_array_size(parts); i++)
		if (strcmp(json_string_value(json_array_get(parts, i)), part) == 0)
			return tcgd_stream_open(bundle, part, stream);
	return error;
}

void tcgd_reference_configure(struct runtime *runtime)
{
	const struct tcgd_reference_request *request = &runtime->config.reference;
	tcgd_reference_close(runtime->reference);
	struct reference *reference = runtime->reference = request->path[0] ? calloc(1, sizeof(*reference)) : NULL;
	if (!reference) {
		tcgd_runtime_fail(runtime, request->path[0] ? tcgd_error_memory() : NULL);
		return;
	}
	int64_t step = runtime->steps.step;
	reference->jump_step = -1;
	reference->offset = request->from_step < 0 ? 0 : request->from_step - step;
	reference->first_step = step + (runtime->begun_step == step);
	struct tcgd_error *error = open_part(request->path, runtime->part, &reference->stream);
	if (!error && reference->stream)
		error = tcgd_align_open(runtime, &reference->alignment);
	if (!error && request->noise[0])
		error = open_part(request->noise, runtime->part, &reference->noise_stream);
	tcgd_reference_check(runtime, error);
}

bool tcgd_reference_go_to(struct runtime *runtime, const struct tcgd_position *position,
			  const struct tcgd_position *noise, int skipped)
{
	static uint64_t jumps;
	struct reference *reference = runtime->reference;
	bool backward = position->step <= runtime->step + reference->offset;
	reference->offset = position->step - runtime->step;
	reference->jump = ++jumps;
	reference->jump_step = runtime->step;
	tcgd_stream_go_to(reference->stream, position);
	struct tcgd_error *error = NULL;
	struct tcgd_observation observation;
	for (const char *name; !error && skipped > 0; skipped--)
		error = tcgd_stream_take_any(reference->stream, position->step, &name, &observation);
	if (!error && backward && reference->noise_stream)
		tcgd_stream_go_to(reference->noise_stream, noise);
	return tcgd_reference_check(runtime, error);
}

/** For the rest of a step with a jump, each module's calls are numbered afresh from its next one in the reference. */
static struct tcgd_error *take(struct runtime *runtime, const struct probe *probe, int call, struct pairing *pairing)
{
	const struct reference *reference = runtime->reference;
	bool per_call = probe->site >= 0 && (probe->role < TCGD_ROLE_PARAM || probe->role > TCGD_ROLE_ATTR);
	struct site *site = per_call && reference->jump_step == runtime->step ? &runtime->sites[probe->site] : NULL;
	int theirs = !site ? call : site->shifted_in == reference->jump ? call - site->shift : TCGD_ANY_CALL;
	if (site && site->shifted_in == reference->jump && theirs < 0) {
		pairing->lookup = TCGD_LOOKUP_UNPAIRED;
		return NULL;
	}
	struct tcgd_error *error = tcgd_stream_take(reference->stream, probe->name, runtime->step + reference->offset,
						    theirs, &pairing->lookup, &pairing->recorded);
	if (!error && site && pairing->lookup == TCGD_LOOKUP_FOUND) {
		site->shifted_in = reference->jump;
		site->shift = call - pairing->recorded.call;
	}
	return error;
}

/** An adaptive optimizer turns the noise in a small gradient into a whole step, so a parameter gets its gradient's. */
static double gradient_noise(const struct runtime *runtime, const struct probe *probe)
{
	size_t length;
	if (tcgd_name_role(probe->name, &length) != TCGD_ROLE_PARAM)
		return 0;
	TCGD_AUTO_FREE char *name = tcgd_text_format("%.*s:grad", (int)length, probe->name);
	const struct probe *gradient = name ? tcgd_probe_find(runtime, name) : NULL;
	return gradient && isfinite(gradient->noise) ? gradient->noise : 0;
}

/** Widen the limits by what a second healthy run shows. Where that has no counterpart, nothing can be judged. */
static struct tcgd_error *allow_for_noise(struct runtime *runtime, struct probe *probe, struct pairing *pairing)
{
	struct reference *reference = runtime->reference;
	const struct tcgd_observation *recorded = &pairing->recorded;
	struct tcgd_observation other;
	enum tcgd_lookup lookup = TCGD_LOOKUP_AFTER;
	struct tcgd_error *error = NULL;
	int32_t call = reference->noise_stream ? tcgd_evaluation_noise_call(runtime, recorded) : 0;
	if (call < 0)
		lookup = TCGD_LOOKUP_ABSENT;
	else if (reference->noise_stream)
		error = tcgd_stream_take(reference->noise_stream, probe->name, recorded->step, call, &lookup, &other);
	if (error || lookup != TCGD_LOOKUP_FOUND) {
		pairing->lookup = lookup == TCGD_LOOKUP_ABSENT ? TCGD_LOOKUP_EXCLUDED : lookup;
		return error;
	}
	for (; reference->noise_count <= recorded->probe; reference->noise_count++)
		if (!tcgd_array_extend(&reference->noise, reference->noise_count, sizeof(*reference->noise)))
			return tcgd_error_memory();
	probe->noise = tcgd_noise_allow(&reference->noise_run, &reference->noise[recorded->probe], recorded, &other);
	double allowed = fmax(probe->noise, gradient_noise(runtime, probe));
	pairing->limits.from_noise = allowed > pairing->limits.rel_l2;
	pairing->limits.rel_l2 = fmax(allowed, pairing->limits.rel_l2);
	return NULL;
}

/** What tcgd itself has missed must not pass for a difference. */
static bool is_comparing(struct runtime *runtime)
{
	return runtime->reference && runtime->reference->stream &&
	       tcgd_reference_check(runtime, runtime->starved ? tcgd_error_memory() : NULL);
}

void tcgd_reference_pair(struct runtime *runtime, struct probe *probe, int call, struct pairing *pairing)
{
	const struct tcgd_reference_request *request = &runtime->config.reference;
	pairing->lookup = TCGD_LOOKUP_AFTER;
	pairing->limits = (struct tcgd_limits){ request->rel_l2, request->rtol, request->atol, false };
	if (!is_comparing(runtime))
		return;
	if (tcgd_evaluation_is_surplus(runtime)) {
		pairing->lookup = TCGD_LOOKUP_EXCLUDED;
		return;
	}
	runtime->reference->reached = tcgd_stream_reached(runtime->reference->stream);
	struct tcgd_error *error = take(runtime, probe, call, pairing);
	if (pairing->lookup == TCGD_LOOKUP_ABSENT && tcgd_evaluation_explains(runtime, probe->name))
		pairing->lookup = TCGD_LOOKUP_EXCLUDED;
	if (!error && pairing->lookup == TCGD_LOOKUP_FOUND && request->noise[0])
		error = allow_for_noise(runtime, probe, pairing);
	if (!tcgd_reference_check(runtime, error))
		pairing->lookup = TCGD_LOOKUP_AFTER;
}

void tcgd_reference_load(struct runtime *runtime, struct pairing *pairing)
{
	const struct tcgd_observation *recorded = &pairing->recorded;
	if (!runtime->reference || pairing->lookup != TCGD_LOOKUP_FOUND || !recorded->has_blob || pairing->values)
		return;
	size_t size = (size_t)recorded->digest.summary.numel * tcgd_dtype_size(recorded->dtype);
	tcgd_runtime_fail(runtime, tcgd_reader_blob(tcgd_stream_reader(runtime->reference->stream), &recorded->blob,
						    size, &pairing->values));
}

bool tcgd_reference_judge(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			  const struct tcgd_view *view, struct pairing *pairing)
{
	static const enum tcgd_gap gaps[] = { [TCGD_LOOKUP_EXCLUDED] = TCGD_GAP_NOT_RECORDED,
					      [TCGD_LOOKUP_BEFORE] = TCGD_GAP_BEFORE_REFERENCE,
					      [TCGD_LOOKUP_AFTER] = TCGD_GAP_AFTER_REFERENCE,
					      [TCGD_LOOKUP_FAR] = TCGD_GAP_OUT_OF_ORDER,
					      [TCGD_LOOKUP_UNPAIRED] = TCGD_GAP_UNPAIRED };
	pairing->judged = pairing->lookup <= TCGD_LOOKUP_ABSENT;
	if (pairing->lookup != TCGD_LOOKUP_FOUND) {
		if (!pairing->judged)
			tcgd_gap_note(runtime, probe, gaps[pairing->lookup]);
		return pairing->judged;
	}
	if (tcgd_is_identical(observation, &pairing->recorded)) {
		pairing->difference = (struct tcgd_difference){ .agreement = TCGD_IDENTICAL };
		return false;
	}
	if (view && observation->digest.summary.parts != TCGD_PART_ALL)
		tcgd_digest_compute(view, TCGD_PART_ALL, &observation->digest);
	if (view)
		tcgd_reference_load(runtime, pairing);
	pairing->difference =
		tcgd_difference_judge(observation, view, &pairing->recorded, pairing->values, &pairing->limits);
	if (pairing->difference.agreement == TCGD_UNDECIDED) {
		pairing->judged = false;
		tcgd_gap_note(runtime, probe, TCGD_GAP_NEEDS_VALUES);
	}
	return pairing->difference.agreement >= TCGD_OTHER_VALUES;
}

static json_t *changed_settings(const struct runtime *runtime, const json_t *manifest)
{
	const json_t *recorded = json_object_get(manifest, "environment");
	json_t *changes = json_array(), *now;
	const char *name;
	json_object_foreach(runtime->environment, name, now) {
		json_t *was = json_object_get(recorded, name);
		if (was && !json_equal(now, was))
			json_array_append_new(changes, json_pack("{ss sO sO}", "name", name, "now", now, "was", was));
	}
	return changes;
}

static void describe_difference(json_t *json, const struct pairing *pairing)
{
	const struct tcgd_difference *difference = &pairing->difference;
	json_object_set_new(json, "difference", json_string(tcgd_agreement_names[difference->agreement]));
	if (difference->agreement > TCGD_OTHER_VALUES)
		return;
	json_object_set_new(json, "rel_l2", tcgd_json_real(difference->rel_l2));
	json_object_set_new(json, "estimated", json_boolean(!difference->measured));
	if (difference->measured)
		json_object_set_new(json, "max_abs_error", tcgd_json_real(difference->comparison.max_abs_error));
	if (pairing->limits.rel_l2 >= 0)
		json_object_set_new(json, "allowed_rel_l2", tcgd_json_real(pairing->limits.rel_l2));
}

void tcgd_pairing_describe(const struct pairing *pairing, json_t *json)
{
	const struct tcgd_observation *recorded = &pairing->recorded;
	if (pairing->lookup == TCGD_LOOKUP_ABSENT) {
		json_object_set_new(json, "difference", json_string("extra"));
		return;
	}
	json_object_set_new(json, "dtype", json_string(tcgd_dtype_name(recorded->dtype)));
	json_object_set_new(json, "shape", tcgd_shape_json(recorded->shape, recorded->ndim));
	json_object_set_new(json, "stats", tcgd_summary_json(&recorded->digest.summary, recorded->dtype));
	if (pairing->judged)
		describe_difference(json, pairing);
}

/** Whether this run may have had such a tensor without probing it. */
static bool is_optional(const struct runtime *runtime, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	return (role >= TCGD_ROLE_ATTR && role < TCGD_ROLE_COUNT) ||
	       tcgd_site_is_hidden(runtime, tcgd_site_find(runtime, name, length));
}

json_t *tcgd_reference_describe(const struct runtime *runtime, const struct pairing *pairing)
{
	const struct reference *reference = runtime->reference;
	if (!reference || pairing->lookup > TCGD_LOOKUP_ABSENT)
		return NULL;
	const struct tcgd_limits *limits = &pairing->limits;
	const json_t *manifest = tcgd_reader_manifest(tcgd_stream_reader(reference->stream));
	int64_t step = runtime->step + reference->offset;
	json_t *json = json_pack("{sI sb}", "step", (json_int_t)step, "tolerant",
				 limits->rel_l2 >= 0 || limits->rtol >= 0 || limits->atol >= 0);
	tcgd_pairing_describe(pairing, json);
	const char *skipped = tcgd_stream_passed_over(reference->stream);
	if (skipped && pairing->lookup == TCGD_LOOKUP_FOUND && runtime->step >= reference->first_step &&
	    runtime->step != runtime->hidden_step && !is_optional(runtime, skipped))
		json_object_set_new(json, "skipped", tcgd_json_text(skipped));
	if (runtime->step <= reference->first_step || step == tcgd_json_get_int(manifest, "first_step"))
		json_object_set_new(json, "changed_settings", changed_settings(runtime, manifest));
	return json;
}

bool tcgd_reference_recomputes_differently(const struct runtime *runtime, const char *name,
					   const struct tcgd_observation *own, const struct pairing *pairing)
{
	const struct reference *reference = runtime->reference;
	if (!reference || pairing->lookup > TCGD_LOOKUP_ABSENT ||
	    tcgd_json_get_bool(tcgd_reader_manifest(tcgd_stream_reader(reference->stream)), "partial"))
		return false;
	bool ours = own && tcgd_is_recomputed(name, own);
	if (pairing->lookup == TCGD_LOOKUP_FOUND)
		return ours != tcgd_is_recomputed(name, &pairing->recorded);
	/* Under reentrant checkpointing, a gradient has the number of the recomputation. */
	return ours || (own && own->phase == TCGD_PHASE_BACKWARD &&
			tcgd_stream_has_for_recomputation(reference->stream, name, runtime->step + reference->offset));
}

/** Which of the step's observations that this run has not made count as missing. */
enum absence {
	ABSENT_ALL,
	ABSENT_PASSED,  /* those before one that it has made */
	ABSENT_RETURNED /* those, and further outputs of the call that has just returned */
};

static bool is_further_output(const struct runtime *runtime, const char *name, const struct tcgd_observation *recorded)
{
	const struct probe *last = runtime->last_probe;
	size_t length;
	return last && last->role == TCGD_ROLE_OUT && last->last.step == runtime->step &&
	       last->last.call == recorded->call && tcgd_name_role(name, &length) == TCGD_ROLE_OUT &&
	       strncmp(name, last->name, length + 1) == 0;
}

/** @return Whether a hit is open. */
static bool find_missing(struct runtime *runtime, enum absence absence)
{
	struct reference *reference = runtime->reference;
	if (!is_comparing(runtime) || runtime->step < reference->first_step || runtime->step == runtime->hidden_step ||
	    tcgd_align_is_astray(runtime))
		return false;
	for (uint64_t divergence = tcgd_rules_of_kind(runtime, TCGD_RULE_DIVERGENCE); divergence;) {
		bool due = absence == ABSENT_ALL || tcgd_stream_passed_over(reference->stream);
		const char *name;
		struct pairing pairing = { .lookup = TCGD_LOOKUP_FOUND, .limits = { -1, -1, -1, false } };
		if ((!due && absence == ABSENT_PASSED) ||
		    !tcgd_reference_check(runtime,
					  tcgd_stream_take_any(reference->stream, runtime->step + reference->offset,
							       &name, &pairing.recorded)) ||
		    !name)
			return false;
		if (is_optional(runtime, name) || tcgd_evaluation_excuses(runtime, name, pairing.recorded.sequence))
			continue;
		if (!due && !is_further_output(runtime, name, &pairing.recorded)) {
			runtime->board.header->reference_left = true;
			return false;
		}
		uint64_t fired = 0;
		FOR_EACH_RULE(i, tcgd_plan_make(runtime, name).rules & divergence)
			fired |= tcgd_rule_count_hit(runtime, (int)i) ? RULE_BIT(i) : 0;
		if (fired)
			return tcgd_hit_open_missing(runtime, name, &pairing, fired);
	}
	return false;
}

bool tcgd_reference_end_step(struct runtime *runtime)
{
	return tcgd_evaluation_end_step(runtime) || find_missing(runtime, ABSENT_ALL);
}

bool tcgd_reference_find_passed(struct runtime *runtime)
{
	return find_missing(runtime, ABSENT_PASSED);
}

bool tcgd_reference_finish(struct runtime *runtime)
{
	bool hit = tcgd_evaluation_end_step(runtime) || find_missing(runtime, ABSENT_RETURNED), more = false;
	if (runtime->reference && runtime->reference->stream &&
	    tcgd_reference_check(runtime, tcgd_stream_has_more(runtime->reference->stream, &more)))
		runtime->board.header->reference_left |= more;
	return hit;
}
