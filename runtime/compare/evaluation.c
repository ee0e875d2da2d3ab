/*
 * Keeping a run in line with its reference where only one of them evaluates between two updates.
 *
 * Each outermost call is paired with one of the passes in the reference's step. One without gradients may have no
 * partner there, and the reference's passes without gradients may be skipped.
 */
#include <string.h>

#include "runtime/compare/matcher.h"

#define NONE TCGD_NO_INDEX

/** Around CUDA graphs, and on request, calls are paired by their inputs instead. */
static bool applies(const struct tcgd_matcher *matcher, const struct tcgd_match *match)
{
	return !matcher->error && matcher->trains && !matcher->has_graphs && matcher->align != TCGD_ALIGN_INPUTS &&
	       match->own->step >= matcher->first_step && matcher->reference->log && !matcher->reference->partial;
}

void tcgd_evaluation_follow(struct tcgd_matcher *matcher, const struct tcgd_match *match,
			    const struct tcgd_outline_pass *pass, size_t index)
{
	struct tcgd_evaluation *evaluation = &matcher->evaluation;
	struct tcgd_outer_call *call = &evaluation->call;
	struct tcgd_outline *outline = &matcher->reference->outline;
	if (!applies(matcher, match)) {
		*call = (struct tcgd_outer_call){ 0 };
		return;
	}
	if (!evaluation->active && !(evaluation->active = tcgd_outline_find_passes(outline, matcher->reference->log)))
		tcgd_matcher_check(matcher, tcgd_error_memory());
	size_t length;
	enum tcgd_role role = tcgd_name_role(match->name, &length);
	bool is_recorded = index != NONE;
	call->open = is_recorded ? pass != NULL : call->open;
	if (match->own->phase != TCGD_PHASE_FORWARD) {
		call->new = false;
		evaluation->trained |= evaluation->in_doubt && !call->open;
		/* An evaluation may take gradients of its own, as for the forces of a potential. */
		call->surplus &= call->open && match->own->phase == TCGD_PHASE_BACKWARD &&
				 strncmp(match->name, TCGD_SCRIPT, strlen(TCGD_SCRIPT)) != 0;
		return;
	}
	if (role > TCGD_ROLE_OUT)
		return;
	bool outermost = match->own->caller == TCGD_SITE_SCRIPT;
	bool same = outermost && call->name && call->number == match->own->call &&
		    strncmp(call->name, match->name, length + 1) == 0;
	bool begins = is_recorded ? pass && pass->first == index
				  : !same && (!call->open || (outermost && role == TCGD_ROLE_IN));
	if (begins)
		*call = (struct tcgd_outer_call){ .mode = match->own->flags &
							  (TCGD_OBSERVED_NO_GRAD | TCGD_OBSERVED_TRAINING),
						  .from = outline->reached,
						  .open = true,
						  .new = true };
	if (outermost) {
		call->name = match->name;
		call->number = match->own->call;
		call->open = role == TCGD_ROLE_IN;
	}
}

/** The first pass that starts at or after an entry. */
static size_t pass_from(const struct tcgd_outline *outline, size_t index)
{
	return TCGD_LOWER_BOUND(outline->passes, outline->pass_count, index);
}

/** The index of a pass's first entry for the tensor's probe, or NONE. */
static size_t find_entry(const struct tcgd_outline *outline, size_t pass, const struct tcgd_match *match)
{
	for (size_t i = outline->passes[pass].first; i < outline->passes[pass].end; i++)
		if (strcmp(outline->entries[i].name, match->name) == 0)
			return i;
	return NONE;
}

/** A tolerance can be applied only to the counterpart that is at hand. */
static bool has_input_of(const struct tcgd_outline *outline, size_t pass, const struct tcgd_match *match)
{
	const struct tcgd_summary *own = &match->own->digest.summary;
	const struct tcgd_pairing *pairing = match->pairing;
	size_t index = pass == NONE ? NONE : find_entry(outline, pass, match);
	if (index == NONE || !(own->parts & TCGD_PART_FINGERPRINT))
		return false;
	if (outline->entries[index].fingerprint == own->fingerprint)
		return true;
	return pairing->lookup == TCGD_LOOKUP_FOUND && pairing->index == index && own->parts == TCGD_PART_ALL &&
	       tcgd_difference_judge(match->own, NULL, &pairing->recorded, NULL, &pairing->limits).agreement <
		       TCGD_OTHER_VALUES;
}

/** The passes that have a call's first probe, and that can be reached without skipping a trained one. */
struct options {
	size_t next;       /* the first that is not known to be trained */
	size_t same_input; /* the first of those with the call's input */
	size_t trained;
};

static struct options find_options(const struct tcgd_outline *outline, size_t from, const struct tcgd_match *match)
{
	struct options options = { NONE, NONE, NONE };
	for (size_t i = from; i < outline->pass_count; i++) {
		bool fits = find_entry(outline, i, match) != NONE;
		if (outline->passes[i].use == TCGD_PASS_TRAINED) {
			options.trained = fits ? i : NONE;
			break;
		}
		if (fits && options.next == NONE)
			options.next = i;
		if (fits && options.same_input == NONE && has_input_of(outline, i, match))
			options.same_input = i;
	}
	return options;
}

struct choice {
	size_t pass; /* or NONE */
	bool sure;   /* otherwise the call may be an evaluation that has no partner at all */
};

static struct choice choose(const struct tcgd_matcher *matcher, size_t from, const struct tcgd_match *match)
{
	const struct tcgd_outline *outline = &matcher->reference->outline;
	const struct tcgd_outer_call *call = &matcher->evaluation.call;
	struct options options = find_options(outline, from, match);
	bool trains = call->mode == TCGD_OBSERVED_TRAINING, evaluates = call->mode == TCGD_OBSERVED_NO_GRAD;
	bool fits_trained = has_input_of(outline, options.trained, match);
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
	return (struct choice){ options.next, options.trained == NONE && call->name &&
						      outline->passes[options.next].use == TCGD_PASS_UNTRAINED };
}

/** If a call is better paired with a pass that a doubted call has taken, that one was an evaluation. */
static void lift_doubt(struct tcgd_matcher *matcher, size_t next, const struct tcgd_match *match, struct choice *choice)
{
	struct tcgd_evaluation *evaluation = &matcher->evaluation;
	struct tcgd_outline *outline = &matcher->reference->outline;
	struct choice earlier = choose(matcher, evaluation->doubted, match);
	/* Of several calls that could each be the one that trains, it is the last. */
	bool is_later_guess = earlier.pass != NONE && choice->pass == NONE && !evaluation->call.mode &&
			      outline->passes[earlier.pass].use == TCGD_PASS_TRAINED;
	if (earlier.pass == NONE || !(earlier.sure || is_later_guess))
		return;
	if (earlier.pass >= next ||
	    (has_input_of(outline, choice->pass, match) && !has_input_of(outline, earlier.pass, match))) {
		evaluation->trained = true;
		return;
	}
	for (size_t i = evaluation->doubted; i < next; i++)
		outline->passes[i].taken = false;
	matcher->news.excused = matcher->news.skipped = true;
	evaluation->in_doubt = false;
	*choice = earlier;
}

/** The trained pass that has just been taken in place of an earlier one with the same input, or NONE. */
static size_t find_repeated(const struct tcgd_outline *outline, size_t next, const struct tcgd_match *match)
{
	size_t first = next ? next - 1 : 0;
	while (first && !outline->passes[first - 1].taken)
		first--;
	struct options options = find_options(outline, first, match);
	return options.same_input != NONE && options.trained == next - 1 ? options.trained : NONE;
}

static void go_to(struct tcgd_matcher *matcher, size_t index, struct tcgd_match *match)
{
	tcgd_outline_seek(&matcher->reference->outline, matcher->evaluation.call.from, index);
	tcgd_matcher_jump(matcher, match);
}

void tcgd_evaluation_align(struct tcgd_matcher *matcher, struct tcgd_match *match)
{
	struct tcgd_evaluation *evaluation = &matcher->evaluation;
	struct tcgd_outer_call *call = &evaluation->call;
	const struct tcgd_cursor *reference = matcher->reference;
	const struct tcgd_outline *outline = &reference->outline;
	const struct tcgd_pairing *pairing = match->pairing;
	if (!call->new || pairing->lookup == TCGD_LOOKUP_EXCLUDED || pairing->lookup == TCGD_LOOKUP_BEFORE)
		return;
	call->new = false;
	/* The call's ignored probes have been paired already, so it may have begun to take a pass. */
	size_t next = pass_from(outline, call->from), untouched = pass_from(outline, matcher->reached);
	bool is_plain = next < outline->pass_count && outline->passes[next].use == TCGD_PASS_TRAINED &&
			call->mode == TCGD_OBSERVED_TRAINING && !evaluation->in_doubt;
	if (!is_plain && match->view && match->own->digest.summary.parts != TCGD_PART_ALL)
		tcgd_digest_compute(match->view, TCGD_PART_ALL, &match->own->digest);
	struct choice choice = choose(matcher, next, match);
	if (evaluation->in_doubt && !evaluation->trained)
		lift_doubt(matcher, next, match, &choice);
	if (choice.pass == NONE && call->mode != TCGD_OBSERVED_NO_GRAD)
		choice = (struct choice){ find_repeated(outline, next, match), true };
	if (choice.pass == NONE) {
		bool evaluates = call->mode == TCGD_OBSERVED_NO_GRAD || (!call->mode && !outline->count);
		call->surplus = evaluates && (reference->whole || tcgd_reader_is_complete(reference->log->reader));
		if (call->surplus)
			go_to(matcher, call->from, match);
		return;
	}
	if (!choice.sure && !evaluation->in_doubt) {
		evaluation->in_doubt = true;
		evaluation->doubted = choice.pass;
	}
	outline->passes[choice.pass].taken = true;
	/* A pass whose gradients were not recorded may have been trained on, so it cannot be skipped in silence. */
	for (size_t i = untouched; i < choice.pass; i++) {
		matcher->news.unpaired += outline->passes[i].use == TCGD_PASS_UNKNOWN;
		matcher->news.skipped = true;
	}
	size_t index = find_entry(outline, choice.pass, match);
	if (choice.pass > untouched || pairing->lookup != TCGD_LOOKUP_FOUND || pairing->index != index)
		go_to(matcher, index, match);
}

void tcgd_evaluation_end_step(struct tcgd_matcher *matcher)
{
	struct tcgd_evaluation *evaluation = &matcher->evaluation;
	if (!evaluation->in_doubt)
		return;
	/* A call that has stood for a trained pass, and has had no backward, was an evaluation. */
	bool evaluated = !evaluation->trained &&
			 matcher->reference->outline.passes[evaluation->doubted].use == TCGD_PASS_TRAINED;
	*(evaluated ? &matcher->news.excused : &matcher->news.confirmed) = true;
	evaluation->in_doubt = false;
}
