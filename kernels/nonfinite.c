/* Counts do not depend on order, so this scan follows memory, and turns to logical order only to place a hit. */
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

/* The context is NULL, or a tally whose kinds are to be found: then the scan stops once it has met them all. */
static void scan(const struct tcgd_reduction *reduction, int64_t start, int64_t count, void *result)
{
	const struct tcgd_tally *wanted = reduction->context;
	const struct tcgd_isa *isa = tcgd_isa_current();
	struct tcgd_packer packer;
	struct tcgd_strip strip;
	tcgd_tally_init(result);
	tcgd_packer_init(&packer, reduction->layout, start, count);
	while (!(wanted && has_every_kind_of(result, wanted)) && tcgd_packer_next(&packer, &strip))
		isa->tally(&strip, result);
	tcgd_packer_deinit(&packer);
}

static void merge(const struct tcgd_reduction *reduction, void *into, const void *from)
{
	(void)reduction;
	tcgd_tally_merge(into, from);
}

/* Replace indices in memory order by indices among the distinct elements in logical order. */
static void find_first(const struct tcgd_view *view, struct tcgd_tally *tally)
{
	struct tcgd_layout layout;
	struct tcgd_tally found;
	struct tcgd_reduction search = { &layout, tally, sizeof(found), scan, merge };
	tcgd_layout_init(&layout, view, TCGD_TRAVERSE_DISTINCT);
	/* A mask shows at once; anything else is worth the threads. */
	struct tcgd_layout head = layout;
	head.numel = tcgd_min_count(layout.numel, TCGD_STRIP_BYTES / layout.element_size);
	tcgd_reduce(&(struct tcgd_reduction){ &head, tally, sizeof(found), scan, merge }, &found);
	if (!has_every_kind_of(&found, tally))
		tcgd_reduce(&search, &found);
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
	tcgd_reduce(&(struct tcgd_reduction){ &layout, NULL, sizeof(*tally), scan, merge }, tally);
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
