#include "runtime/probe/reference/evaluation.h"

#include "runtime/probe/reference/align.h"
#include "runtime/probe/reference/outliner.h"
#include "runtime/probe/reference/reference.h"

#define NONE SIZE_MAX
#define MODE_FLAGS (TCGD_HOOK_NO_GRAD | TCGD_HOOK_TRAINING)

/** An outermost call of this run. */
struct call {
	int32_t site, number; /* the number counts from 1, and is 0 until the call has shown a tensor of its own */
	unsigned mode;        /* one of MODE_FLAGS, or 0 if the hooks cannot tell */
	uint64_t from;        /* the sequence number in the reference that this run had reached before it */
	bool open;            /* it has not returned */
	bool new;             /* its partner is still to be chosen */
	bool surplus;
};

struct evaluation {
	struct outliner reference, noise;
	int64_t step; /* of this run, to which all below belongs */
	struct call call;
	size_t noise_cursor;
	size_t doubted; /* the first pass that a call which may be an evaluation has taken, or NONE */
	bool convicted; /* later calls have shown that it was none */
	bool *taken;    /* by pass */
};

void tcgd_evaluation_close(struct evaluation *evaluation)
{
	if (!evaluation)
		return;
	tcgd_outliner_clear(&evaluation->reference);
	tcgd_outliner_clear(&evaluation->noise);
	free(evaluation->taken);
	free(evaluation);
}

/** NULL unless it follows the current step. */
static struct evaluation *evaluation_of(const struct runtime *runtime)
{
	struct evaluation *evaluation = tcgd_reference ? tcgd_reference->evaluation : NULL;
	return evaluation && evaluation->step == runtime->step ? evaluation : NULL;
}

/** Without an optimizer each call is a step. Around graphs, and on request, calls are paired by their inputs. */
static bool applies(const struct runtime *runtime)
{
	const struct reference *reference = tcgd_reference;
	return reference && reference->stream && runtime->has_optimizer && !runtime->has_graphs &&
	       runtime->config.reference.align != TCGD_ALIGN_INPUTS && runtime->step >= reference->first_step &&
	       !tcgd_json_get_bool(tcgd_reader_manifest(tcgd_stream_reader(reference->stream)), "partial");
}

static struct tcgd_error *begin_step(struct runtime *runtime)
{
	struct reference *reference = tcgd_reference;
	const struct tcgd_reference_request *request = &runtime->config.reference;
	if (!reference->evaluation && !(reference->evaluation = calloc(1, sizeof(*reference->evaluation))))
		return tcgd_error_memory();
	struct evaluation *evaluation = reference->evaluation;
	struct tcgd_outline *outline = &evaluation->reference.outline;
	free(evaluation->taken);
	*evaluation = (struct evaluation){ evaluation->reference, evaluation->noise, runtime->step, .doubted = NONE };
	int64_t step = runtime->step + reference->offset;
	struct tcgd_error *error = tcgd_outliner_read(&evaluation->reference, request->path, runtime->part, step);
	if (error || !(evaluation->taken = calloc(outline->pass_count + 1, sizeof(*evaluation->taken))))
		return error ? error : tcgd_error_memory();
	if (!reference->noise_stream ||
	    (error = tcgd_outliner_read(&evaluation->noise, request->noise, runtime->part, step)))
		return error;
	return tcgd_outlines_align(outline, &evaluation->noise.outline) ? NULL : tcgd_error_memory();
}

void tcgd_evaluation_follow(struct runtime *runtime, const struct event *event)
{
	if (!applies(runtime) || (!evaluation_of(runtime) && !tcgd_reference_check(runtime, begin_step(runtime))))
		return;
	struct evaluation *evaluation = tcgd_reference->evaluation;
	struct call *call = &evaluation->call;
	const struct probe *probe = event->probe;
	if (event->phase != TCGD_PHASE_FORWARD) {
		call->new = false;
		evaluation->convicted |= evaluation->doubted != NONE && !call->open;
		/* An evaluation may take gradients of its own, as for the forces of a potential. */
		call->surplus &= call->open && event->phase == TCGD_PHASE_BACKWARD && probe->site != TCGD_SITE_SCRIPT;
		return;
	}
	if (probe->role != TCGD_ROLE_IN && probe->role != TCGD_ROLE_OUT)
		return;
	bool outermost = event->caller == TCGD_SITE_SCRIPT;
	bool same = outermost && call->site == probe->site && call->number == event->call + 1;
	if (!same && (!call->open || (outermost && probe->role == TCGD_ROLE_IN)))
		*call = (struct call){ .mode = event->flags & MODE_FLAGS,
				       .from = tcgd_stream_reached(tcgd_reference->stream),
				       .open = true,
				       .new = true };
	if (outermost) {
		call->site = probe->site;
		call->number = event->call + 1;
		call->open = probe->role == TCGD_ROLE_IN;
	}
}

static const struct tcgd_outline_entry *start_of(const struct tcgd_outline *outline, size_t pass)
{
	return &outline->entries[outline->passes[pass].first];
}

/** The first pass that starts after a sequence number. */
static size_t pass_after(const struct tcgd_outline *outline, uint64_t sequence)
{
	size_t low = 0;
	for (size_t high = outline->pass_count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (start_of(outline, middle)->sequence <= sequence)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/** The passes that have a call's first probe, and that can be reached without passing over a trained one. */
struct options {
	size_t next;       /* the first that is not known to be trained */
	size_t same_input; /* the first of those with the call's input */
	size_t trained;
};

/** The index of a pass's first entry for the scan's probe, or NONE. */
static size_t find_entry(const struct tcgd_outline *outline, size_t pass, const struct scan *scan)
{
	for (size_t i = outline->passes[pass].first; i < outline->passes[pass].end; i++)
		if (strcmp(outline->entries[i].name, scan->probe->name) == 0)
			return i;
	return NONE;
}

/** A tolerance can be applied only to the counterpart that is at hand. */
static bool has_input_of(const struct tcgd_outline *outline, size_t pass, const struct scan *scan)
{
	const struct tcgd_observation *own = &scan->observation;
	const struct pairing *pairing = &scan->pairing;
	size_t index = pass == NONE ? NONE : find_entry(outline, pass, scan);
	if (index == NONE || !(own->digest.summary.parts & TCGD_PART_FINGERPRINT))
		return false;
	if (outline->entries[index].fingerprint == own->digest.summary.fingerprint)
		return true;
	return pairing->lookup == TCGD_LOOKUP_FOUND && pairing->recorded.sequence == outline->entries[index].sequence &&
	       own->digest.summary.parts == TCGD_PART_ALL &&
	       tcgd_difference_judge(own, NULL, &pairing->recorded, NULL, &pairing->limits).agreement <
		       TCGD_OTHER_VALUES;
}

static struct options find_options(const struct tcgd_outline *outline, size_t from, const struct scan *scan)
{
	struct options options = { NONE, NONE, NONE };
	for (size_t i = from; i < outline->pass_count; i++) {
		bool fits = find_entry(outline, i, scan) != NONE;
		if (outline->passes[i].use == TCGD_PASS_TRAINED) {
			options.trained = fits ? i : NONE;
			break;
		}
		if (fits && options.next == NONE)
			options.next = i;
		if (fits && options.same_input == NONE && has_input_of(outline, i, scan))
			options.same_input = i;
	}
	return options;
}

struct choice {
	size_t pass; /* or NONE */
	bool sure;   /* otherwise the call may be an evaluation that has no partner at all */
};

static struct choice choose(const struct evaluation *evaluation, size_t from, const struct scan *scan)
{
	const struct tcgd_outline *outline = &evaluation->reference.outline;
	const struct call *call = &evaluation->call;
	struct options options = find_options(outline, from, scan);
	bool trains = call->mode == TCGD_HOOK_TRAINING, evaluates = call->mode == TCGD_HOOK_NO_GRAD;
	bool fits_trained = has_input_of(outline, options.trained, scan);
	/* A model is often evaluated on the batch that it then trains on. */
	if (options.same_input != NONE && !(fits_trained && trains))
		return (struct choice){ options.same_input, true };
	if (fits_trained)
		return (struct choice){ options.trained, !evaluates };
	if (trains)
		return (struct choice){ options.trained != NONE ? options.trained : options.next, true };
	if (options.next == NONE)
		return (struct choice){ evaluates ? NONE : options.trained, false };
	/* A whole model that is not trained in this step, such as a teacher, gets the same calls in both runs. */
	return (struct choice){ options.next, options.trained == NONE && call->number &&
						      outline->passes[options.next].use == TCGD_PASS_UNTRAINED };
}

/** Go on from an entry of the reference's step, or from the step's end. @return False if that had to be dropped. */
static bool go_to(struct runtime *runtime, size_t index, struct scan *scan)
{
	const struct evaluation *evaluation = tcgd_reference->evaluation;
	struct tcgd_position position = tcgd_outliner_position(&evaluation->reference, index),
			     noise = tcgd_outliner_position(&evaluation->noise, 0);
	if (!tcgd_reference_go_to(runtime, &position, &noise, 0))
		return false;
	tcgd_pairing_clear(&scan->pairing);
	scan->pairing.values = NULL;
	tcgd_reference_pair(runtime, scan->probe, scan->observation.call, &scan->pairing);
	return tcgd_reference;
}

/** A pass whose gradients were not recorded may have been trained on, so it cannot be passed over in silence. */
static void pass_over(struct runtime *runtime, const struct tcgd_outline *outline, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++) {
		if (outline->passes[i].use == TCGD_PASS_UNKNOWN)
			tcgd_gap_note(runtime, NULL, TCGD_GAP_UNPAIRED);
		tcgd_unchecked_note(runtime, runtime->step);
	}
}

/** If a call is better paired with a pass that a doubted call has taken, that one was an evaluation. */
static void lift_doubt(struct runtime *runtime, size_t next, const struct scan *scan, struct choice *choice)
{
	struct evaluation *evaluation = tcgd_reference->evaluation;
	const struct tcgd_outline *outline = &evaluation->reference.outline;
	struct choice earlier = choose(evaluation, evaluation->doubted, scan);
	/* Of several calls that could each be the one that trains, it is the last. */
	bool is_later_guess = earlier.pass != NONE && choice->pass == NONE && !evaluation->call.mode &&
			      outline->passes[earlier.pass].use == TCGD_PASS_TRAINED;
	if (earlier.pass == NONE || !(earlier.sure || is_later_guess))
		return;
	if (earlier.pass >= next ||
	    (has_input_of(outline, choice->pass, scan) && !has_input_of(outline, earlier.pass, scan))) {
		evaluation->convicted = true;
		return;
	}
	tcgd_align_drop_held(runtime);
	tcgd_unchecked_note(runtime, runtime->step);
	memset(&evaluation->taken[evaluation->doubted], 0, (next - evaluation->doubted) * sizeof(*evaluation->taken));
	evaluation->doubted = NONE;
	*choice = earlier;
}

/** The trained pass that has just been taken in place of an earlier one with the same input, or NONE. */
static size_t find_repeated(const struct evaluation *evaluation, size_t next, const struct scan *scan)
{
	const struct tcgd_outline *outline = &evaluation->reference.outline;
	size_t first = next ? next - 1 : 0;
	while (first && !evaluation->taken[first - 1])
		first--;
	struct options options = find_options(outline, first, scan);
	return options.same_input != NONE && options.trained == next - 1 ? options.trained : NONE;
}

void tcgd_evaluation_observe(struct runtime *runtime, struct scan *scan)
{
	struct evaluation *evaluation = evaluation_of(runtime);
	const struct pairing *pairing = &scan->pairing;
	/* A pair is also left out if the second healthy run lacks it, but then the reference has the probe. */
	bool left_out = pairing->lookup == TCGD_LOOKUP_EXCLUDED && !pairing->recorded.sequence;
	if (!evaluation || !evaluation->call.new || left_out || pairing->lookup == TCGD_LOOKUP_BEFORE)
		return;
	const struct tcgd_outline *outline = &evaluation->reference.outline;
	struct call *call = &evaluation->call;
	call->new = false;
	size_t next = pass_after(outline, call->from);
	/* The call's ignored probes have been paired already. */
	size_t untouched = pass_after(outline, tcgd_reference->reached);
	bool is_plain = next < outline->pass_count && outline->passes[next].use == TCGD_PASS_TRAINED &&
			call->mode == TCGD_HOOK_TRAINING && evaluation->doubted == NONE;
	if (!is_plain && scan->readable && scan->observation.digest.summary.parts != TCGD_PART_ALL)
		tcgd_digest_compute(&scan->view, TCGD_PART_ALL, &scan->observation.digest);
	struct choice choice = choose(evaluation, next, scan);
	if (evaluation->doubted != NONE && !evaluation->convicted)
		lift_doubt(runtime, next, scan, &choice);
	if (choice.pass == NONE && call->mode != TCGD_HOOK_NO_GRAD)
		choice = (struct choice){ find_repeated(evaluation, next, scan), true };
	if (choice.pass == NONE) {
		bool evaluates = call->mode == TCGD_HOOK_NO_GRAD || (!call->mode && !outline->count);
		call->surplus = evaluates && tcgd_outliner_is_whole(&evaluation->reference);
		if (call->surplus)
			go_to(runtime, tcgd_outliner_after(&evaluation->reference, call->from), scan);
		return;
	}
	if (!choice.sure && evaluation->doubted == NONE)
		evaluation->doubted = choice.pass;
	evaluation->taken[choice.pass] = true;
	pass_over(runtime, outline, untouched, choice.pass);
	size_t index = find_entry(outline, choice.pass, scan);
	if (choice.pass > untouched || pairing->lookup != TCGD_LOOKUP_FOUND ||
	    pairing->recorded.sequence != outline->entries[index].sequence)
		go_to(runtime, index, scan);
}

bool tcgd_evaluation_is_surplus(const struct runtime *runtime)
{
	return evaluation_of(runtime) && evaluation_of(runtime)->call.surplus;
}

bool tcgd_evaluation_is_in_doubt(const struct runtime *runtime)
{
	const struct evaluation *evaluation = evaluation_of(runtime);
	return evaluation && evaluation->doubted != NONE;
}

bool tcgd_evaluation_end_step(struct runtime *runtime)
{
	struct evaluation *evaluation = evaluation_of(runtime);
	if (!tcgd_evaluation_is_in_doubt(runtime))
		return false;
	/* A call that has stood for a trained pass, and has had no backward, was an evaluation. */
	if (!evaluation->convicted &&
	    evaluation->reference.outline.passes[evaluation->doubted].use == TCGD_PASS_TRAINED)
		tcgd_align_drop_held(runtime);
	evaluation->doubted = NONE;
	return tcgd_align_reopen_held(runtime);
}

bool tcgd_evaluation_explains(const struct runtime *runtime, const char *name)
{
	const struct evaluation *evaluation = evaluation_of(runtime);
	return evaluation && tcgd_outline_lacks_model(&evaluation->reference.outline, name);
}

bool tcgd_evaluation_excuses(const struct runtime *runtime, const char *name, uint64_t sequence)
{
	const struct evaluation *evaluation = evaluation_of(runtime);
	size_t prefix = evaluation ? tcgd_weight_prefix(name) : 0;
	if (prefix && tcgd_site_find(runtime, name, prefix) == TCGD_SITE_UNKNOWN)
		return true;
	const struct tcgd_outline *outline = evaluation ? &evaluation->reference.outline : NULL;
	size_t after = outline ? pass_after(outline, sequence) : 0;
	if (!after || evaluation->taken[after - 1])
		return false;
	const struct tcgd_outline_pass *pass = &outline->passes[after - 1];
	return pass->use == TCGD_PASS_UNTRAINED && sequence <= outline->entries[pass->end - 1].sequence;
}

int32_t tcgd_evaluation_noise_call(struct runtime *runtime, const struct tcgd_observation *recorded)
{
	struct evaluation *evaluation = evaluation_of(runtime);
	size_t after = evaluation ? tcgd_outliner_after(&evaluation->reference, recorded->sequence) : 0;
	if (!after)
		return recorded->call;
	const struct tcgd_outline_entry *own = &evaluation->reference.outline.entries[after - 1];
	const struct tcgd_outline *noise = &evaluation->noise.outline;
	for (size_t i = 0; !own->surplus && i < noise->count; i++) {
		size_t index = (evaluation->noise_cursor + i) % noise->count;
		const struct tcgd_outline_entry *other = &noise->entries[index];
		if (!other->surplus && other->shared_call == own->shared_call && strcmp(other->name, own->name) == 0) {
			evaluation->noise_cursor = index + 1;
			return other->call;
		}
	}
	return own->surplus ? -1 : own->shared_call;
}
