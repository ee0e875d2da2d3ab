#include "runtime/probe/reference/reference.h"

#include <math.h>

#include "runtime/base/text.h"
#include "runtime/probe/device/queue.h"
#include "runtime/probe/reference/align.h"
#include "runtime/probe/reference/evaluation.h"
#include "runtime/probe/state/rules.h"
#include "runtime/probe/stop/culprit.h"

struct reference *tcgd_reference;
static uint64_t serial; /* of the request that it answers */

static void close_reference(struct runtime *runtime)
{
	struct reference *reference = tcgd_reference;
	tcgd_reference = NULL;
	if (!reference)
		return;
	tcgd_stream_close(reference->stream);
	tcgd_stream_close(reference->noise_stream);
	tcgd_align_close(reference->alignment);
	tcgd_evaluation_close(reference->evaluation);
	free(reference->noise);
	free(reference);
	tcgd_queue_note_held(runtime, false);
}

bool tcgd_reference_check(struct runtime *runtime, struct tcgd_error *error)
{
	if (!error)
		return true;
	tcgd_runtime_fail(runtime, tcgd_error_wrap(error, "comparing stopped"));
	close_reference(runtime);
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

static void configure(struct runtime *runtime)
{
	const struct tcgd_reference_request *request = &runtime->config.reference;
	if (serial == request->serial)
		return;
	serial = request->serial;
	close_reference(runtime);
	struct reference *reference = tcgd_reference = request->path[0] ? calloc(1, sizeof(*reference)) : NULL;
	if (!reference) {
		tcgd_runtime_fail(runtime, request->path[0] ? tcgd_error_memory() : NULL);
		return;
	}
	int64_t step = runtime->steps.step;
	reference->jump_step = -1;
	reference->offset = request->from_step < 0 ? 0 : request->from_step - step;
	reference->first_step = step + (runtime->last_step.begun == step);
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
	struct reference *reference = tcgd_reference;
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
	const struct reference *reference = tcgd_reference;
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
static double gradient_noise(const struct probe *probe)
{
	size_t length;
	if (tcgd_name_role(probe->name, &length) != TCGD_ROLE_PARAM)
		return 0;
	TCGD_AUTO_FREE char *name = tcgd_text_format("%.*s:grad", (int)length, probe->name);
	const struct probe *gradient = name ? tcgd_probe_find(name) : NULL;
	return gradient && isfinite(gradient->noise) ? gradient->noise : 0;
}

/** Widen the limits by what a second healthy run shows. Where that has no counterpart, nothing can be judged. */
static struct tcgd_error *allow_for_noise(struct runtime *runtime, struct probe *probe, struct pairing *pairing)
{
	struct reference *reference = tcgd_reference;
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
	double allowed = fmax(probe->noise, gradient_noise(probe));
	pairing->limits.from_noise = allowed > pairing->limits.rel_l2;
	pairing->limits.rel_l2 = fmax(allowed, pairing->limits.rel_l2);
	return NULL;
}

/** What tcgd itself has missed must not pass for a difference. */
static bool is_comparing(struct runtime *runtime)
{
	return tcgd_reference && tcgd_reference->stream &&
	       tcgd_reference_check(runtime, runtime->out_of_memory ? tcgd_error_memory() : NULL);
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
	tcgd_reference->reached = tcgd_stream_reached(tcgd_reference->stream);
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
	if (!tcgd_reference || pairing->lookup != TCGD_LOOKUP_FOUND || !recorded->has_blob || pairing->values)
		return;
	size_t size = (size_t)recorded->digest.summary.numel * tcgd_dtype_size(recorded->dtype);
	tcgd_runtime_fail(runtime, tcgd_reader_blob(tcgd_stream_reader(tcgd_reference->stream), &recorded->blob, size,
						    &pairing->values));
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

/** Whether this run may have had such a tensor without probing it. */
static bool is_optional(const struct runtime *runtime, const char *name)
{
	size_t length;
	enum tcgd_role role = tcgd_name_role(name, &length);
	return (role >= TCGD_ROLE_ATTR && role < TCGD_ROLE_COUNT) ||
	       tcgd_site_is_hidden(runtime, tcgd_site_find(runtime, name, length));
}

/**
 * Whether a difference comes of one run recomputing what the other does not, which shifts the numbers of its calls.
 * @param own NULL if only the reference has the observation.
 */
static bool recomputes_differently(const struct runtime *runtime, const char *name, const struct tcgd_observation *own,
				   const struct pairing *pairing)
{
	const struct reference *reference = tcgd_reference;
	if (tcgd_json_get_bool(tcgd_reader_manifest(tcgd_stream_reader(reference->stream)), "partial"))
		return false;
	bool ours = own && tcgd_is_recomputed(name, own);
	if (pairing->lookup == TCGD_LOOKUP_FOUND)
		return ours != tcgd_is_recomputed(name, &pairing->recorded);
	/* Under reentrant checkpointing, a gradient has the number of the recomputation. */
	return ours || (own && own->phase == TCGD_PHASE_BACKWARD &&
			tcgd_stream_has_for_recomputation(reference->stream, name, runtime->step + reference->offset));
}

void tcgd_reference_explain(const struct runtime *runtime, struct hit *hit, const struct pairing *pairing, bool missing)
{
	const struct reference *reference = tcgd_reference;
	if (!reference || pairing->lookup > TCGD_LOOKUP_ABSENT)
		return;
	struct counterpart *counterpart = &hit->counterpart;
	*counterpart = (struct counterpart){ .kind = missing ? COUNTERPART_MISSING : COUNTERPART_RECORDED,
					     .pairing = *pairing,
					     .step = runtime->step + reference->offset };
	counterpart->pairing.values = NULL;
	const json_t *manifest = tcgd_reader_manifest(tcgd_stream_reader(reference->stream));
	const char *skipped = missing ? NULL : tcgd_stream_passed_over(reference->stream);
	if (skipped && pairing->lookup == TCGD_LOOKUP_FOUND && runtime->step >= reference->first_step &&
	    runtime->step != runtime->last_step.bare_replay && !is_optional(runtime, skipped))
		counterpart->skipped = strdup(skipped);
	if (runtime->step <= reference->first_step || counterpart->step == tcgd_json_get_int(manifest, "first_step"))
		counterpart->changed_settings = changed_settings(runtime, manifest);
	/* Calls that do not line up say nothing about any module. */
	if (hit->kind == TCGD_RULE_DIVERGENCE &&
	    recomputes_differently(runtime, hit->probe, missing ? NULL : &hit->observation, pairing))
		hit->blame =
			(struct blame){ .site = TCGD_SITE_UNKNOWN, .role = hit->blame.role, .recomputation = true };
}

static bool open_missing(struct runtime *runtime, const char *name, const struct pairing *pairing, uint64_t rules)
{
	struct hit *hit = tcgd_hit_open(runtime, name, &pairing->recorded, rules);
	if (!hit)
		return false;
	hit->observation.replay = 0;
	hit->blame.site = tcgd_culprit_of_missing(runtime, name);
	tcgd_reference_explain(runtime, hit, pairing, true);
	return true;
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
	struct reference *reference = tcgd_reference;
	if (!is_comparing(runtime) || runtime->step < reference->first_step ||
	    runtime->step == runtime->last_step.bare_replay || tcgd_align_is_astray(runtime))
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
		uint64_t fired = tcgd_rules_count_hits(runtime, tcgd_plan_make(runtime, name).rules & divergence);
		if (fired)
			return open_missing(runtime, name, &pairing, fired);
	}
	return false;
}

static bool end_step(struct runtime *runtime, uint64_t turn)
{
	(void)turn;
	tcgd_align_end_step(runtime);
	return tcgd_evaluation_end_step(runtime) || find_missing(runtime, ABSENT_ALL);
}

bool tcgd_reference_find_passed(struct runtime *runtime)
{
	return find_missing(runtime, ABSENT_PASSED);
}

bool tcgd_reference_finish(struct runtime *runtime)
{
	bool hit = tcgd_evaluation_end_step(runtime) || find_missing(runtime, ABSENT_RETURNED), more = false;
	if (tcgd_reference && tcgd_reference->stream &&
	    tcgd_reference_check(runtime, tcgd_stream_has_more(tcgd_reference->stream, &more)))
		runtime->board.header->reference_left |= more;
	return hit;
}

static void reset(struct runtime *runtime)
{
	close_reference(runtime);
	serial = 0;
}

const struct feature tcgd_reference_feature = { configure, end_step, reset };
