/* The lines of the program whose memory grows from step to step. */
#include "repl/analysis/memory/parts.h"

/** How often an amount went up, and how often down. */
struct moves {
	size_t rises, falls;
};

struct trend {
	struct site_key key;
	struct holder_site first, last;
	struct moves bytes, blocks;
	int64_t stack_gain; /* that of `last.stack` */
};

static void move(struct moves *moves, int64_t before, int64_t after)
{
	moves->rises += after > before;
	moves->falls += after < before;
}

static void follow(struct rowset *trends, const struct memory_state *state, bool first)
{
	AUTO_ROWSET sites = ROWSET_OF(struct holder_site);
	holders_gather(&sites, state);
	FOR_EACH_ROW(struct holder_site, site, &sites)
		rowset_get(trends, &site->key, sizeof(site->key));
	FOR_EACH_ROW(struct trend, trend, trends) {
		const struct holder_site none = { 0 },
					 *now = rowset_find(&sites, &trend->key, sizeof(trend->key)) ?: &none;
		if (first)
			trend->first = trend->last = *now;
		move(&trend->bytes, trend->last.requested, now->requested);
		move(&trend->blocks, trend->last.count, now->count);
		trend->last = *now;
	}
}

struct stack_gain {
	struct stack_key {
		struct site_key site;
		struct memory_stack *stack;
	} key;
	int64_t bytes;
};

/** A helper's line has many callers. Give each site the stack that has gained the most. */
static void choose_stacks(struct rowset *trends, const struct memory_state *const ends[2])
{
	AUTO_ROWSET gains = ROWSET_OF(struct stack_gain);
	for (int end = 0; end < 2; end++) {
		FOR_EACH_SEGMENT(segment, ends[end]) {
			FOR_EACH_BLOCK(block, segment) {
				if (block->state != BLOCK_ALLOCATED)
					continue;
				struct stack_key key = { site_key_of(segment, block), block->stack };
				struct stack_gain *gain = rowset_get(&gains, &key, sizeof(key));
				gain->bytes += end ? block->requested : -block->requested;
			}
		}
	}
	FOR_EACH_ROW(struct stack_gain, gain, &gains) {
		struct trend *trend = rowset_find(trends, &gain->key.site, sizeof(gain->key.site));
		if (trend && gain->bytes > trend->stack_gain) {
			trend->stack_gain = gain->bytes;
			trend->last.stack = gain->key.stack;
		}
	}
}

/** One rise among many steps is something being set up. Sizes that vary with the batch also fall. */
static bool keeps_rising(struct moves moves, size_t intervals)
{
	return moves.rises >= (intervals > 1 ? 2 : 1) && moves.falls <= moves.rises / 8;
}

static int64_t growth_of(const struct trend *trend)
{
	return trend->last.requested - trend->first.requested;
}

static int compare_trends(const void *a, const void *b)
{
	return order_of(growth_of(b), growth_of(a));
}

static json_t *rate_json(int64_t amount, int64_t steps)
{
	return !steps           ? json_null()
	       : amount % steps ? json_real((double)amount / (double)steps)
				: json_integer(amount / steps);
}

static json_t *leak_json(const struct trend *trend, int64_t steps)
{
	int64_t blocks = trend->last.count - trend->first.count;
	return merged(json_pack("{sI so so sI sI sI sI}", "device", (json_int_t)trend->key.device, "bytes_per_step",
				rate_json(growth_of(trend), steps), "blocks_per_step", rate_json(blocks, steps),
				"growth_bytes", (json_int_t)growth_of(trend), "growth_blocks", (json_int_t)blocks,
				"requested_bytes", (json_int_t)trend->last.requested, "block_count",
				(json_int_t)trend->last.count),
		      origin_json(trend->last.stack));
}

/** Only some points say who holds their tensors. Each leak gets the holders from the last that has any for it. */
static void add_held_by(json_t *report, const struct memory_run *run, const struct rowset *leaking)
{
	json_t *leaks = json_object_get(report, "leaks");
	for (size_t i = run->point_count; i-- && leaking->count;) {
		const struct memory_state *state = run->points[i]->state;
		if (!state || !noted(state, "holders"))
			continue;
		AUTO_ROWSET holdings = holdings_of(state);
		FOR_EACH_ROW(struct site_key, site, leaking) {
			json_t *leak = json_array_get(leaks, rowset_place(site));
			json_t *holders = json_object_get(leak, "held_by") ? NULL : held_by_json(&holdings, site);
			if (holders && !json_object_get(report, "garbage"))
				put(report, "garbage", garbage_json(state, &holdings, MEMORY_ANY));
			put(leak, "held_by", holders);
			put(leak, "held_at", holders ? tcgd_json_text(run->points[i]->label) : NULL);
		}
	}
}

struct tcgd_error *memory_leaks(struct memory_run *run, int64_t steps, json_t **report)
{
	TCGD_CLEANUP(step_series_clear) struct step_series series = { 0 };
	AUTO_ROWSET trends = ROWSET_OF(struct trend);
	struct tcgd_error *error = step_series_make(run, steps, &series);
	if (error)
		return error;
	if (series.count < 2)
		return tcgd_error_new("%s does not cover two steps: this takes two snapshots, one whose trace holds "
				      "three steps, or a program with `set memory-history state`",
				      run->path);
	for (size_t i = 0; i < series.count; i++)
		follow(&trends, series.samples[i].state, i == 0);
	/* A lone snapshot comes after its last sample, and what has been freed by then did not leak. */
	AUTO_ROWSET left = ROWSET_OF(struct holder_site);
	holders_gather(&left, run->point_count == 1 ? run->points[0]->state : series.samples[series.count - 1].state);
	const struct step_sample *first = series.samples, *last = first + series.count - 1;
	steps = series.source ? last->step - first->step : 0;
	json_t *made = json_pack("{s[] so ss? sI ss? ss? s[]}", "leaks", "steps",
				 steps ? json_integer(steps) : json_null(), "steps_from", series.source, "points",
				 (json_int_t)series.count, "from", first->label, "to", last->label, "warnings");
	for (size_t i = 0; i < run->point_count; i++)
		warn_as(made, "", run->points[i]->entry);
	if (!steps)
		warn(made, "nothing tells how many steps lie between the points; --interval gives that");
	choose_stacks(&trends, (const struct memory_state *const[]){ first->state, last->state });
	rowset_sort(&trends, compare_trends);
	AUTO_ROWSET leaking = ROWSET_OF(struct site_key);
	FOR_EACH_ROW(struct trend, trend, &trends) {
		if (growth_of(trend) <= 0 || !rowset_find(&left, &trend->key, sizeof(trend->key)) ||
		    !(keeps_rising(trend->bytes, series.count - 1) || keeps_rising(trend->blocks, series.count - 1)))
			continue;
		put_item(made, "leaks", leak_json(trend, steps));
		rowset_get(&leaking, &trend->key, sizeof(trend->key));
		if (!trend->key.frame)
			warn(made,
			     "blocks with no stack are grouped by size: history was off, or backward allocated them");
	}
	add_held_by(made, run, &leaking);
	return conclude(NULL, made, report);
}
