/*
 * Loss scalers overflow gradients on purpose. The first overflow of each round waits for the scaler's decision, and is
 * excused if the update is skipped, for as long as a lower scale may cure it.
 *
 * PyTorch's scalers say what they do. Any other shows in the factor on the loss: it has skipped an update when the next
 * factor is lower, and has not when a weight turns bad.
 */
#include "runtime/probe/graphs.h"

#define MAX_SKIPS_IN_A_ROW 20
/* Gradients do not grow by this much in a healthy run. */
#define MAX_FALL 4096
/* A smaller factor is the weight of a term, unless the program has been seen to skip updates. */
#define LEAST_SCALE 128
/* Backward passes at one scale, more than any program accumulates. */
#define MAX_STALLED 1024
/* A run that ends in so many skipped updates has not shown that a lower scale cures them. */
#define UNCURED_SKIPS 4

bool tcgd_scaler_excuses(const struct runtime *runtime)
{
	return runtime->scaler.open && !runtime->scaler.inexcusable;
}

static int64_t submit(struct runtime *runtime, enum event_kind kind, const struct tcgd_hook_tensor *tensor)
{
	struct event event = { .kind = kind, .flags = TCGD_HOOK_RETRY, .gap = TCGD_GAP_DTYPE };
	if (tensor)
		tcgd_event_locate(&event, tensor);
	return tcgd_journal_submit(runtime, &event);
}

int64_t tcgd_hook_scaler_open(const struct tcgd_hook_tensor *loss)
{
	LOCK_RUNTIME(runtime);
	const struct graph *graph = tcgd_graph_current(runtime);
	runtime->scaler.armed |= !graph || !(graph->flags & TCGD_GRAPH_BARE);
	return submit(runtime, EVENT_LOSS, loss);
}

bool tcgd_hook_scaler_is_open(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->scaler.armed;
}

bool tcgd_hook_scaler_is_possible(void)
{
	LOCK_RUNTIME(runtime);
	return runtime->scaler.armed || runtime->scaler.seen_half;
}

int64_t tcgd_hook_scaler_factor(const struct tcgd_hook_tensor *factor)
{
	LOCK_RUNTIME(runtime);
	return submit(runtime, EVENT_FACTOR, factor);
}

int64_t tcgd_hook_scaler_flag(const struct tcgd_hook_tensor *found_inf)
{
	LOCK_RUNTIME(runtime);
	return runtime->journal.first || runtime->scaler.overflow || runtime->graphs.open
		       ? submit(runtime, EVENT_FOUND_INF, found_inf)
		       : TCGD_NOTHING;
}

int64_t tcgd_hook_scaler_decide(void)
{
	LOCK_RUNTIME(runtime);
	runtime->scaler.armed = false;
	return submit(runtime, EVENT_DECISION, NULL);
}

/** Make the waiting overflow the open hit. `skips` is 0 if the update went ahead. */
static bool stop(struct scaler *scaler, int skips)
{
	struct hit *overflow = scaler->overflow;
	json_object_set_new(overflow->stop, "skipped_updates", json_integer(skips));
	if (skips && scaler->scale > 0 && scaler->best > scaler->scale)
		json_object_set_new(overflow->stop, "scale",
				    json_pack("{so so}", "now", tcgd_json_real(scaler->scale), "best",
					      tcgd_json_real(scaler->best)));
	json_object_del(overflow->stop, "replayable");
	tcgd_hit_reopen(overflow);
	scaler->overflow = NULL;
	scaler->skips_in_a_row = scaler->stalled = 0;
	scaler->best = 0;
	return true;
}

static bool is_incurable(const struct scaler *scaler)
{
	if (scaler->scale > 0 && scaler->scale <= 1 && scaler->scale * MAX_FALL <= scaler->best)
		return true;
	bool has_room = scaler->scale > 1 && scaler->scale < scaler->last_tried;
	return scaler->skips_in_a_row >= MAX_SKIPS_IN_A_ROW && !has_room;
}

/** End a round. @return Whether a hit is open. */
static bool decide(struct runtime *runtime, bool skipped)
{
	struct scaler *scaler = &runtime->scaler;
	scaler->open = scaler->inexcusable = scaler->skipped = scaler->by_hand = false;
	scaler->stalled = 0;
	if (!scaler->overflow) {
		scaler->skips_in_a_row = 0;
		scaler->best = scaler->scale > scaler->best ? scaler->scale : scaler->best;
		return false;
	}
	if (!skipped)
		return stop(scaler, 0);
	runtime->board.header->skipped_updates++;
	runtime->nonfinite_step = runtime->step + 2;
	scaler->skips_in_a_row++;
	if (is_incurable(scaler))
		return stop(scaler, scaler->skips_in_a_row);
	scaler->last_tried = scaler->scale;
	tcgd_hit_free(scaler->overflow);
	scaler->overflow = NULL;
	return false;
}

static bool see_factor(struct runtime *runtime, const struct tcgd_summary *summary)
{
	struct scaler *scaler = &runtime->scaler;
	/* One that float16 cannot hold is a little larger than its largest value. */
	double factor = summary->pos_inf ? 0x1p16 : summary->parts && summary->numel == 1 ? summary->absmax : 0;
	bool hit = false;
	if (scaler->by_hand && scaler->overflow && factor < scaler->scale) {
		scaler->has_skipped = true;
		hit = decide(runtime, true);
	} else if (scaler->by_hand && scaler->overflow &&
		   ++scaler->stalled >= (factor > 1 ? MAX_STALLED : MAX_SKIPS_IN_A_ROW)) {
		hit = stop(scaler, scaler->stalled);
	}
	if (scaler->by_hand || !scaler->open)
		scaler->open = scaler->by_hand = factor >= LEAST_SCALE || (scaler->has_skipped && factor > 0);
	scaler->scale = factor;
	return hit;
}

bool tcgd_scaler_judge(struct runtime *runtime, const struct event *event, const struct tcgd_summary *summary)
{
	struct scaler *scaler = &runtime->scaler;
	if (event->kind == EVENT_FACTOR)
		return see_factor(runtime, summary);
	if (event->kind == EVENT_LOSS) {
		scaler->open = true;
		scaler->by_hand = false;
		/* No smaller scale mends a loss that is not finite to begin with. */
		scaler->inexcusable |= tcgd_judge_nonfinite(summary, TCGD_ALLOW_NOTHING) == TCGD_HIT;
	} else if (event->kind == EVENT_FOUND_INF) {
		/* A flag that could not be read must not make a stop of an ordinary overflow. */
		scaler->skipped |= !summary->parts || summary->zeros < summary->numel;
	}
	return event->kind == EVENT_DECISION && decide(runtime, scaler->skipped);
}

bool tcgd_scaler_give_up(struct runtime *runtime)
{
	return runtime->scaler.overflow && stop(&runtime->scaler, 0);
}

bool tcgd_scaler_end_step(struct runtime *runtime)
{
	/* The weights are still good, so the bad gradients were thrown away. */
	return runtime->scaler.by_hand && decide(runtime, true);
}

bool tcgd_scaler_finish(struct runtime *runtime)
{
	struct scaler *scaler = &runtime->scaler;
	bool is_real = scaler->has_skipped || scaler->best > 0 || runtime->has_optimizer;
	if (scaler->overflow && scaler->by_hand && !is_real) {
		tcgd_hit_reopen(scaler->overflow);
		scaler->overflow = NULL;
		return true;
	}
	int stalled = scaler->stalled;
	if (scaler->overflow && tcgd_scaler_end_step(runtime))
		return true;
	if (scaler->overflow || scaler->skips_in_a_row + stalled >= UNCURED_SKIPS)
		tcgd_gap_note(runtime, NULL, TCGD_GAP_UNSETTLED_OVERFLOW);
	return false;
}
