/*
 * Deciding whether to keep a tensor's values, before the program reuses its memory.
 *
 * The host judges every digest again, and it alone stops. So a wrong guess here costs evidence, never a verdict.
 */
#ifndef TCGD_KERNELS_LATCH_CUH
#define TCGD_KERNELS_LATCH_CUH

#include "kernels/gather.cuh"
#include "kernels/sketch.h"

/** Does nothing. A rule with --on-device calls it at a hit, so that cuda-gdb can have a breakpoint there. */
extern "C" __device__ __noinline__ void tcgd_device_stop_hook(const tcgd_order *order)
{
#ifdef __CUDA_ARCH__
	asm volatile("// %0" : : "l"(order) : "memory");
#else
	asm volatile("" : : "r"(order) : "memory");
#endif
}

/** What the last block knows when it judges. */
struct Case {
	tcgd_order order;
	tcgd_report report;
	tcgd_hint hints[TCGD_DEVICE_HINTS];
	tcgd_past past[1 + TCGD_DEVICE_SLICES];
	tcgd_situation situation;
};

__device__ static bool is_identical(const tcgd_hint &hint, const tcgd_report &report)
{
	return hint.same_form && hint.digest.summary.fingerprint == report.summary.fingerprint;
}

/** The first hint whose pass has had the same inputs as this one, or null. */
__device__ static const tcgd_hint *choose_hint(const Case &now)
{
	const tcgd_order &order = now.order;
	volatile unsigned long long &word = order.latch->hints[order.pass % TCGD_DEVICE_PASSES];
	const unsigned long long seen = word;
	unsigned mask = order.pass && seen >> 8 == order.pass ? seen & 0xff : 0xff;
	if (order.flags & TCGD_ORDER_KEY) {
		for (unsigned i = 0; i < order.hint_count; i++)
			mask &= is_identical(now.hints[i], now.report) ? ~0U : ~(1U << i);
		word = (unsigned long long)order.pass << 8 | mask;
	}
	for (unsigned i = 0; i < order.hint_count; i++)
		if (mask >> i & 1)
			return &now.hints[i];
	return nullptr;
}

/** TCGD_UNKNOWN if it takes the elements to tell. */
__device__ static tcgd_truth has_diverged(const tcgd_hint &hint, const tcgd_report &report)
{
	if (is_identical(hint, report))
		return TCGD_FALSE;
	if (!hint.same_form || hint.beyond < 0)
		return TCGD_TRUE;
	const double distance = tcgd_sketch_estimate(report.sketch, hint.digest.sketch);
	if (distance > hint.beyond)
		return TCGD_TRUE;
	return distance <= hint.within && tcgd_has_same_nonfinite(&report.summary, &hint.digest.summary) ? TCGD_FALSE
													 : TCGD_UNKNOWN;
}

/** The rest of a step is downstream of its first hit. A probe on another stream may run later and yet come first. */
__device__ static bool is_first_in_step(const tcgd_order &order, int rule, bool provisional)
{
	volatile unsigned long long &kept = order.latch->kept[provisional][rule];
	const unsigned long long last = kept;
	if (last && last >= order.round_start && last < order.sequence)
		return false;
	kept = order.sequence;
	return true;
}

__device__ static uint64_t form_of(const tcgd_view &view)
{
	uint64_t form = (uint64_t)view.dtype;
	for (int i = 0; i < view.ndim; i++)
		form = tcgd_splitmix(form) + (uint64_t)view.sizes[i];
	return form;
}

/** Put the digests to the rules. One thread does it. @return Whether to keep the values. */
__device__ __noinline__ static bool judge(Case &now, const tcgd_view &view)
{
	const tcgd_order &order = now.order;
	const tcgd_hint *hint = order.hint_count ? choose_hint(now) : nullptr;
	const tcgd_truth diverged = hint ? has_diverged(*hint, now.report) : TCGD_FALSE;
	const uint64_t form = order.past ? form_of(view) : 0;
	/* Where the host knows of an earlier observation and the device does not, only the host can judge. */
	bool keep = order.flags & TCGD_ORDER_KEEP || (order.hint_count && !hint) ||
		    (order.past && order.previous && now.past[0].sequence != order.previous);
	tcgd_situation &situation = now.situation;
	situation.facts[TCGD_SOURCE_REF] = { nullptr, 0, 0, 0, 0 };
	if (hint && hint->digest.summary.parts)
		situation.facts[TCGD_SOURCE_REF] = { &hint->digest.summary, hint->step, hint->call, hint->replay,
						     order.rank };
	situation.diverged = diverged == TCGD_TRUE;
	situation.unexpected = false;

	for (int i = 0, slices = 0; i < TCGD_MAX_RULES && (order.rules | order.sliced) >> i; i++) {
		const int pass = order.sliced >> i & 1 ? ++slices : 0;
		const tcgd_summary &summary = pass ? now.report.slices[pass - 1] : now.report.summary;
		if (!((order.rules | order.sliced) >> i & 1) || summary.numel < 0)
			continue;
		const tcgd_rule &rule = order.table[i];
		const tcgd_past &past = now.past[pass];
		const bool has_past = order.past && order.previous && past.sequence && (!pass || past.rule == rule.id);
		situation.facts[TCGD_SOURCE_NOW] = { &summary, order.step, order.call, now.report.replay, order.rank };
		situation.facts[TCGD_SOURCE_PREV] = { has_past ? &past.summary : nullptr, past.step, past.call,
						      past.replay, order.rank };
		situation.reshaped = has_past && past.form != form;
		situation.leniency = (order.leniency[0] >> i & 1) | (order.leniency[1] >> i & 1) << 1;
		const tcgd_judgement judgement = order.rules >> i & 1 ? tcgd_rule_judge(&rule, &situation) : TCGD_MISS;
		if (pass && order.past)
			order.past[pass] = { order.sequence,    form,   rule.id, order.step, order.call,
					     now.report.replay, summary };
		keep |= rule.kind == TCGD_RULE_DIVERGENCE && order.rules >> i & 1 && diverged == TCGD_UNKNOWN;
		const bool once_a_step = rule.kind <= TCGD_RULE_DIVERGENCE || rule.kind == TCGD_RULE_BREAK_STEP;
		if (judgement < TCGD_PROVISIONAL ||
		    (once_a_step && !is_first_in_step(order, i, judgement == TCGD_PROVISIONAL)))
			continue;
		keep = true;
		if (rule.on_device && judgement == TCGD_HIT)
			tcgd_device_stop_hook(&order);
	}
	if (order.past)
		order.past[0] = {
			order.sequence, form, 0, order.step, order.call, now.report.replay, now.report.summary
		};
	return keep;
}

/** Take room on the shelf for the tensor, or for the tiles around its first bad element. One thread does it. */
__device__ __noinline__ static char *take_room(const tcgd_order &order, const tcgd_view &view, tcgd_report &report)
{
	const volatile tcgd_shelf &shelf = *order.shelf;
	const uint64_t size = shelf.size, limit = shelf.limit, tail = shelf.tail;
	const uint64_t item = (uint64_t)tcgd_element_size(view.dtype), bytes = (uint64_t)report.summary.numel * item;
	unsigned long long *const head = shelf.head;
	for (unsigned long long from = *(volatile unsigned long long *)head, seen;; from = seen) {
		const uint64_t room = size - (from - tail < size ? from - tail : size), to_end = size - from % size;
		const bool wraps = room > to_end && to_end < bytes && room - to_end > to_end;
		const uint64_t span = wraps ? room - to_end : room < to_end ? room : to_end;
		uint64_t taken = (bytes + CHUNK - 1) / CHUNK * CHUNK;
		/* A part of a tensor leaves room for the next hit. */
		if (taken > span || taken > limit)
			taken = (span - span / 8 < limit ? span - span / 8 : limit) / TILE * TILE;
		if (!taken)
			return nullptr;
		const uint64_t at = from + (wraps ? to_end : 0);
		if ((seen = atomicCAS(head, from, (unsigned long long)(at + taken))) != from)
			continue;
		int64_t focus;
		tcgd_count_bad(&report.summary, TCGD_ALLOW_NEG_INF, &focus);
		const int64_t tiles = (int64_t)((taken + TILE - 1) / TILE);
		const int64_t last = tcgd_tile_count(view.dtype, report.summary.numel) - tiles;
		const int64_t first = focus * (int64_t)item / TILE - tiles / 2;
		report.first_tile = first < 0 ? 0 : first < last ? first : last;
		report.shelf_from = from;
		report.shelf_at = at;
		report.shelf_end = at + taken;
		return shelf.bytes + at % size;
	}
}

#endif
