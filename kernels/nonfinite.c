/* Counts do not depend on order, so this scan follows memory, and uses logical order only to find first indices. */
#include "kernels/nonfinite.h"

#include "kernels/isa.h"
#include "kernels/reduce.h"

static bool has_every_kind_of(const struct tcgd_tally *tally, const struct tcgd_tally *wanted)
{
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		if (wanted->count[kind] && !tally->count[kind])
			return false;
	return true;
}

static void init(void *result)
{
	tcgd_tally_init(result);
}

/* `wanted` is NULL, or a tally whose kinds are to be found: then the scan stops once it has met them all. */
static bool add(const void *wanted, const struct tcgd_strip *strip, void *result)
{
	tcgd_isa_current()->tally(strip, result);
	return !wanted || !has_every_kind_of(result, wanted);
}

static void merge(void *into, const void *from)
{
	tcgd_tally_merge(into, from);
}

static const struct tcgd_reducer reducer = { sizeof(struct tcgd_tally), 2 << 20, init, add, merge };

/* Replace indices in memory order by indices among the distinct elements in logical order. */
static void find_first(const struct tcgd_view *view, struct tcgd_tally *tally)
{
	struct tcgd_layout layout;
	struct tcgd_tally found;
	tcgd_layout_init(&layout, view, TCGD_TRAVERSE_DISTINCT);
	/* A mask has its -Inf near the start, so look there first; a longer search is worth the threads. */
	struct tcgd_layout head = layout;
	head.numel = tcgd_min_count(layout.numel, TCGD_STRIP_BYTES / layout.element_size);
	tcgd_reduce(&reducer, tally, &head, NULL, &found);
	if (!has_every_kind_of(&found, tally))
		tcgd_reduce(&reducer, tally, &layout, NULL, &found);
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		tally->first[kind] = found.first[kind];
}

/* The logical index at which one of the distinct elements first appears. */
static int64_t first_appearance(const struct tcgd_view *view, int64_t distinct)
{
	int64_t index = 0, span = 1;
	for (int i = view->ndim - 1; i >= 0; i--) {
		if (view->strides[i] != 0) {
			index += distinct % view->sizes[i] * span;
			distinct /= view->sizes[i];
		}
		span *= view->sizes[i];
	}
	return index;
}

void tcgd_nonfinite_scan(const struct tcgd_view *view, struct tcgd_tally *tally)
{
	if (tcgd_element_is_exact(view->dtype)) {
		tcgd_tally_init(tally);
		return;
	}
	struct tcgd_layout layout;
	bool in_order = tcgd_layout_init(&layout, view, TCGD_TRAVERSE_MEMORY);
	tcgd_reduce(&reducer, NULL, &layout, NULL, tally);
	if (!tally->count[TCGD_KIND_NAN] && !tally->count[TCGD_KIND_POS_INF] && !tally->count[TCGD_KIND_NEG_INF])
		return;
	if (!in_order)
		find_first(view, tally);
	int64_t copies = tcgd_view_numel(view) / layout.numel;
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++) {
		tally->count[kind] *= copies;
		if (tally->first[kind] >= 0)
			tally->first[kind] = first_appearance(view, tally->first[kind]);
	}
}
