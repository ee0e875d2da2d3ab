#include "runtime/probe/rules/scaler.h"

#define MAX_SKIPS_IN_A_ROW 20
/* Gradients do not grow by this much in a healthy run. */
#define MAX_FALL 4096
/* A smaller factor is the weight of a term, unless the program has been seen to skip updates. */
#define LEAST_SCALE 128
/* Backward passes at one scale, more than any program accumulates. */
#define MAX_STALLED 1024
/* A run that ends in so many skipped updates has not shown that a lower scale cures them. */
#define UNCURED_SKIPS 4

static struct scaler {
	bool armed; /* as `open`, but for the program and not for what is being judged */
	bool open, inexcusable, skipped, by_hand;
	bool seen_half;
	bool has_skipped; /* so the program does have a scaler */
	int skips_in_a_row;
	int stalled;             /* backward passes since the overflow, with no update and no lower scale */
	double scale;            /* of this round, or 0 */
	double best, last_tried; /* the highest that has had no overflow; that of the last skipped update */
	struct hit *overflow;
} scaler;

void tcgd_scaler_arm(bool armed)
{
	scaler.armed = armed;
}

bool tcgd_scaler_is_armed(void)
{
	return scaler.armed;
}

void tcgd_scaler_note_half(void)
{
	scaler.seen_half = true;
}

bool tcgd_scaler_excuses(void)
{
	return scaler.open && !scaler.inexcusable;
}

bool tcgd_scaler_is_by_hand(void)
{
	return scaler.by_hand;
}

void tcgd_scaler_hold(struct hit *hit)
{
	if (scaler.overflow)
		tcgd_hit_free(hit);
	else
		scaler.overflow = hit;
}

bool tcgd_scaler_holds(void)
{
	return scaler.overflow;
}

bool tcgd_hook_scaler_is_open(void)
{
	LOCK_RUNTIME(runtime);
	return scaler.armed;
}

bool tcgd_hook_scaler_is_possible(void)
{
	LOCK_RUNTIME(runtime);
	return scaler.armed || scaler.seen_half;
}

/** Make the waiting overflow the open hit. `skips` is 0 if the update went ahead. */
static bool stop(int skips)
{
	struct hit *overflow = scaler.overflow;
	overflow->skipped_updates = skips;
	overflow->replayable = false;
	if (skips && scaler.scale > 0 && scaler.best > scaler.scale)
		tcgd_hit_detail(
			overflow, "scale",
			json_pack("{so so}", "now", tcgd_json_real(scaler.scale), "best", tcgd_json_real(scaler.best)));
	tcgd_hit_reopen(overflow);
	scaler.overflow = NULL;
	scaler.skips_in_a_row = scaler.stalled = 0;
	scaler.best = 0;
	return true;
}

static bool is_incurable(void)
{
	if (scaler.scale > 0 && scaler.scale <= 1 && scaler.scale * MAX_FALL <= scaler.best)
		return true;
	bool has_room = scaler.scale > 1 && scaler.scale < scaler.last_tried;
	return scaler.skips_in_a_row >= MAX_SKIPS_IN_A_ROW && !has_room;
}

/** End a round. @return Whether a hit is open. */
static bool decide(struct runtime *runtime, bool skipped)
{
	scaler.open = scaler.inexcusable = scaler.skipped = scaler.by_hand = false;
	scaler.stalled = 0;
	if (!scaler.overflow) {
		scaler.skips_in_a_row = 0;
		scaler.best = scaler.scale > scaler.best ? scaler.scale : scaler.best;
		return false;
	}
	if (!skipped)
		return stop(0);
	runtime->board.header->skipped_updates++;
	tcgd_nonfinite_note(runtime);
	scaler.skips_in_a_row++;
	if (is_incurable())
		return stop(scaler.skips_in_a_row);
	scaler.last_tried = scaler.scale;
	tcgd_hit_free(scaler.overflow);
	scaler.overflow = NULL;
	return false;
}

static bool see_factor(struct runtime *runtime, const struct tcgd_summary *summary)
{
	/* One that float16 cannot hold is a little larger than its largest value. */
	double factor = summary->pos_inf ? 0x1p16 : summary->parts && summary->numel == 1 ? summary->absmax : 0;
	bool hit = false;
	if (scaler.by_hand && scaler.overflow && factor < scaler.scale) {
		scaler.has_skipped = true;
		hit = decide(runtime, true);
	} else if (scaler.by_hand && scaler.overflow &&
		   ++scaler.stalled >= (factor > 1 ? MAX_STALLED : MAX_SKIPS_IN_A_ROW)) {
		hit = stop(scaler.stalled);
	}
	if (scaler.by_hand || !scaler.open)
		scaler.open = scaler.by_hand = factor >= LEAST_SCALE || (scaler.has_skipped && factor > 0);
	scaler.scale = factor;
	return hit;
}

bool tcgd_scaler_judge(struct runtime *runtime, const struct event *event, const struct tcgd_summary *summary)
{
	if (event->kind == EVENT_FACTOR)
		return see_factor(runtime, summary);
	if (event->kind == EVENT_LOSS) {
		scaler.open = true;
		scaler.by_hand = false;
		/* No smaller scale mends a loss that is not finite to begin with. */
		scaler.inexcusable |= tcgd_judge_nonfinite(summary, TCGD_ALLOW_NOTHING) == TCGD_HIT;
	} else if (event->kind == EVENT_FOUND_INF) {
		/* A flag that could not be read must not make a stop of an ordinary overflow. */
		scaler.skipped |= !summary->parts || summary->zeros < summary->numel;
	}
	return event->kind == EVENT_DECISION && decide(runtime, scaler.skipped);
}

bool tcgd_scaler_give_up(void)
{
	return scaler.overflow && stop(0);
}

static bool end_step(struct runtime *runtime, uint64_t turn)
{
	(void)turn;
	/* The weights are still good, so the bad gradients were thrown away. */
	return scaler.by_hand && decide(runtime, true);
}

bool tcgd_scaler_finish(struct runtime *runtime)
{
	bool is_real = scaler.has_skipped || scaler.best > 0 || runtime->has_optimizer;
	if (scaler.overflow && scaler.by_hand && !is_real) {
		tcgd_hit_reopen(scaler.overflow);
		scaler.overflow = NULL;
		return true;
	}
	int stalled = scaler.stalled;
	if (scaler.overflow && end_step(runtime, 0))
		return true;
	if (scaler.overflow || scaler.skips_in_a_row + stalled >= UNCURED_SKIPS)
		tcgd_gap_note(runtime, NULL, TCGD_GAP_UNSETTLED_OVERFLOW);
	return false;
}

/** What is known of the program's scaler stays, so that the next debugger gets no false alarm. */
static void reset(struct runtime *runtime)
{
	tcgd_hit_free(scaler.overflow);
	if (!runtime->board.header)
		scaler = (struct scaler){ 0 };
	scaler.overflow = NULL;
	scaler.open = scaler.armed;
	scaler.skips_in_a_row = 0;
}

const struct feature tcgd_scaler_feature = { .end_step = end_step, .reset = reset };
