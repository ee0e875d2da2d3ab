/*
 * Telling a device what the reference has, so that it keeps the values of a tensor that differs.
 *
 * Until a graph's replay has been paired, it is not known which of the reference's passes that is. The device then
 * gets the likely ones and picks by the inputs. A wrong guess costs evidence, never a verdict.
 */
#include <math.h>

#include "runtime/probe/reference/align.h"
#include "runtime/probe/reference/reference.h"

static struct tcgd_error *open_scout(const struct runtime *runtime, struct scout *scout)
{
	return scout->stream ? NULL : tcgd_stream_open(runtime->config.reference.path, runtime->part, &scout->stream);
}

static struct tcgd_error *follow_jump(const struct runtime *runtime, struct alignment *alignment)
{
	struct scout *scout = &alignment->scouts[0];
	struct tcgd_error *error = open_scout(runtime, scout);
	if (error || alignment->scouted_jumps == alignment->jumps)
		return error;
	struct tcgd_position position = alignment->position;
	uint64_t taken = tcgd_stream_last_taken(tcgd_reference->stream);
	position.sequence = taken < position.sequence ? position.sequence : taken + 1;
	alignment->scouted_jumps = alignment->jumps;
	scout->offset = tcgd_reference->offset;
	tcgd_stream_go_to(scout->stream, &position);
	return NULL;
}

/** Add scouts for the pass after the last that was paired, and for the first that no replay has had. */
static struct tcgd_error *fan_out(const struct runtime *runtime, struct alignment *alignment, int64_t step)
{
	const struct tcgd_passes *passes = &alignment->passes;
	const uint64_t after[] = { alignment->paired, alignment->replayed };
	struct tcgd_error *error = NULL;
	alignment->scout_count = 1;
	for (size_t i = 0; !error && i < TCGD_LENGTH(after); i++) {
		size_t pass = tcgd_passes_after(passes, after[i]);
		struct scout *scout = &alignment->scouts[alignment->scout_count];
		if (pass == passes->count || (error = open_scout(runtime, scout)))
			continue;
		scout->offset = passes->items[pass].start.step - step;
		tcgd_stream_go_to(scout->stream, &passes->items[pass].start);
		alignment->scout_count++;
	}
	return error;
}

static void fill_hint(const struct runtime *runtime, const struct event *event, const struct tcgd_observation *recorded,
		      struct tcgd_hint *hint)
{
	const struct tcgd_reference_request *request = &runtime->config.reference;
	const struct tcgd_view *view = &event->view;
	struct tcgd_limits limits = { request->rel_l2, request->rtol, request->atol, false };
	*hint = (struct tcgd_hint){ .same_shape = recorded->dtype == view->dtype && recorded->ndim == view->ndim &&
						  memcmp(recorded->shape, view->sizes,
							 (size_t)view->ndim * sizeof(int64_t)) == 0,
				    .step = recorded->step,
				    .call = recorded->call,
				    .replay = recorded->replay,
				    .digest = recorded->digest };
	tcgd_difference_bounds(recorded, &limits, &hint->within, &hint->beyond);
	/* The allowance for noise is known only when the observation is judged. */
	if (request->noise[0]) {
		hint->within = fmax(hint->within, event->probe->noise * recorded->digest.summary.l2 / 2);
		hint->beyond = INFINITY;
	}
}

static struct tcgd_error *gather(struct runtime *runtime, const struct event *event, struct tcgd_descriptor *desc,
				 struct tcgd_hint *hints, bool *has_values)
{
	struct alignment *alignment = tcgd_reference->alignment;
	struct tcgd_error *error = NULL;
	bool any = false;
	for (int i = 0; !error && i < alignment->scout_count; i++) {
		const struct scout *scout = &alignment->scouts[i];
		struct tcgd_observation recorded;
		enum tcgd_lookup lookup;
		error = tcgd_stream_take(scout->stream, event->probe->name, event->step + scout->offset, TCGD_ANY_CALL,
					 &lookup, &recorded);
		if (!error && lookup == TCGD_LOOKUP_FOUND) {
			fill_hint(runtime, event, &recorded, &hints[i]);
			*has_values |= recorded.has_blob;
		} else {
			hints[i] = (struct tcgd_hint){ .beyond = -1 };
		}
		any |= lookup <= TCGD_LOOKUP_ABSENT;
	}
	desc->hint_count = any ? (uint8_t)alignment->scout_count : 0;
	return error;
}

bool tcgd_scout_hint(struct runtime *runtime, const struct event *event, struct tcgd_descriptor *desc,
		     struct tcgd_hint *hints)
{
	struct alignment *alignment = tcgd_reference ? tcgd_reference->alignment : NULL;
	if (!alignment)
		return false;
	const struct tcgd_reference_request *request = &runtime->config.reference;
	bool is_key = alignment->anchor && tcgd_is_anchored(alignment->anchor, event->probe->name, event->phase);
	bool begins = is_key && !alignment->scouting_inputs, has_values = false;
	bool searches = begins && event->graph && alignment->searching;
	alignment->scouting_inputs = is_key;
	alignment->pass += begins;
	if ((searches && !tcgd_align_index(runtime)) ||
	    !tcgd_reference_check(runtime, follow_jump(runtime, alignment)) ||
	    (searches && !tcgd_reference_check(runtime, fan_out(runtime, alignment, event->step))) ||
	    !tcgd_reference_check(runtime, gather(runtime, event, desc, hints, &has_values)))
		return false;
	if (alignment->scout_count > 1 || request->align == TCGD_ALIGN_INPUTS) {
		desc->pass = alignment->pass;
		desc->flags |= is_key && desc->hint_count ? TCGD_DESCRIPTOR_KEY : 0;
	}
	return has_values && event->probe->plan.compared && (request->rtol >= 0 || request->atol >= 0);
}

void tcgd_scout_end_replay(void)
{
	if (tcgd_reference && tcgd_reference->alignment) {
		tcgd_reference->alignment->scout_count = 1;
		tcgd_reference->alignment->scouting_inputs = false;
	}
}
