/*
 * The summary of some of a tensor's elements, and how such pieces are merged and finished. Freestanding.
 * Counts, indices, extremes and the fingerprint are the same in any order; the moments differ by rounding.
 */
#ifndef TCGD_KERNELS_PARTIAL_H
#define TCGD_KERNELS_PARTIAL_H

#include "kernels/digest.h"
#include "kernels/element.h"
#include "kernels/fingerprint.h"

#define TCGD_INT64_MAX 0x7fffffffffffffffLL

/** The non-finite elements, by enum tcgd_kind. */
struct tcgd_tally {
	int64_t count[TCGD_KIND_FINITE];
	int64_t first[TCGD_KIND_FINITE]; /* -1 for none */
};

struct tcgd_partial {
	struct tcgd_tally tally;
	int64_t finite, zeros;
	double min, max;
	int64_t int_min, int_max; /* through tcgd_integer_order() */
	/* Moments of the finite values times tcgd_partial_scale(). The mean is origin + offset: in two parts, it keeps
	 * a spread far below its own precision. m2 is the sum of squared distances from the mean. */
	double origin, offset, m2;
	uint64_t fingerprint; /* the sum of terms so far */
};

TCGD_SHARED void tcgd_tally_init(struct tcgd_tally *tally)
{
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++) {
		tally->count[kind] = 0;
		tally->first[kind] = -1;
	}
}

/** Count elements of a non-finite kind, the earliest at index `first` (-1 if there are none). */
TCGD_SHARED void tcgd_tally_add(struct tcgd_tally *tally, int kind, int64_t count, int64_t first)
{
	tally->count[kind] += count;
	if ((uint64_t)first < (uint64_t)tally->first[kind])
		tally->first[kind] = first;
}

TCGD_SHARED void tcgd_tally_merge(struct tcgd_tally *into, const struct tcgd_tally *from)
{
	for (int kind = 0; kind < TCGD_KIND_FINITE; kind++)
		tcgd_tally_add(into, kind, from->count[kind], from->first[kind]);
}

TCGD_SHARED void tcgd_partial_init(struct tcgd_partial *partial)
{
	tcgd_tally_init(&partial->tally);
	partial->finite = partial->zeros = 0;
	partial->min = tcgd_infinity();
	partial->max = -tcgd_infinity();
	partial->int_min = TCGD_INT64_MAX;
	partial->int_max = -TCGD_INT64_MAX - 1;
	partial->origin = partial->offset = partial->m2 = 0;
	partial->fingerprint = 0;
}

TCGD_SHARED double tcgd_partial_scale(const struct tcgd_partial *partial)
{
	return tcgd_safe_scale(tcgd_greater(-partial->min, partial->max));
}

/** Take an element into everything but the moments and the fingerprint. */
TCGD_SHARED void tcgd_partial_count(struct tcgd_partial *partial, int dtype, const struct tcgd_element *element,
				    int64_t index)
{
	if (element->kind != TCGD_KIND_FINITE) {
		tcgd_tally_add(&partial->tally, element->kind, 1, index);
		return;
	}
	partial->finite++;
	partial->zeros += element->value == 0;
	partial->min = tcgd_lesser(partial->min, element->value);
	partial->max = tcgd_greater(partial->max, element->value);
	if (!tcgd_element_is_exact(dtype))
		return;
	int64_t order = tcgd_integer_order(dtype, element->integer);
	partial->int_min = order < partial->int_min ? order : partial->int_min;
	partial->int_max = order > partial->int_max ? order : partial->int_max;
}

/** Set the moments from the sums of the scaled values' distances from `origin`, and of their squares. */
TCGD_SHARED void tcgd_partial_set_moments(struct tcgd_partial *partial, double origin, double sum, double squares)
{
	partial->origin = origin;
	partial->offset = sum / (double)partial->finite;
	partial->m2 = tcgd_greater(squares - sum * partial->offset, 0);
}

/* Merge what describes the finite values, of which `from` has some, by the formula of Chan, Golub and LeVeque. */
TCGD_SHARED void tcgd_partial_merge_finite(struct tcgd_partial *into, const struct tcgd_partial *from)
{
	double old_scale = tcgd_partial_scale(into);
	into->min = tcgd_lesser(into->min, from->min);
	into->max = tcgd_greater(into->max, from->max);
	into->int_min = from->int_min < into->int_min ? from->int_min : into->int_min;
	into->int_max = from->int_max > into->int_max ? from->int_max : into->int_max;
	into->zeros += from->zeros;
	if (into->finite == 0) {
		into->origin = from->origin;
		into->offset = from->offset;
		into->m2 = from->m2;
	} else {
		double a = tcgd_partial_scale(into) / old_scale;
		double b = tcgd_partial_scale(into) / tcgd_partial_scale(from);
		double share = (double)from->finite / (double)(into->finite + from->finite);
		double delta = (from->origin * b - into->origin * a) + (from->offset * b - into->offset * a);
		into->origin *= a;
		into->offset = into->offset * a + delta * share;
		into->m2 = into->m2 * a * a + from->m2 * b * b + delta * delta * share * (double)into->finite;
	}
	into->finite += from->finite;
}

TCGD_SHARED void tcgd_partial_merge(struct tcgd_partial *into, const struct tcgd_partial *from)
{
	tcgd_tally_merge(&into->tally, &from->tally);
	into->fingerprint += from->fingerprint;
	if (from->finite)
		tcgd_partial_merge_finite(into, from);
}

/** Take an element into everything but the fingerprint, which goes by words. */
TCGD_SHARED void tcgd_partial_add(struct tcgd_partial *partial, int dtype, const struct tcgd_element *element,
				  int64_t index)
{
	struct tcgd_partial one;
	tcgd_partial_init(&one);
	tcgd_partial_count(&one, dtype, element, index);
	one.origin = element->value * tcgd_partial_scale(&one);
	one.offset = element->residue;
	tcgd_partial_merge(partial, &one);
}

TCGD_SHARED void tcgd_partial_finish_stats(const struct tcgd_partial *partial, int dtype, struct tcgd_summary *out)
{
	double scale = tcgd_partial_scale(partial);
	double count = (double)partial->finite;
	double mean = partial->origin + partial->offset;
	out->zeros = partial->zeros;
	/* Adding zero turns -0 into +0, so that it does not matter which came first. */
	out->min = partial->min + 0.0;
	out->max = partial->max + 0.0;
	out->absmax = tcgd_greater(tcgd_fabs(out->min), tcgd_fabs(out->max));
	out->mean = tcgd_greater(tcgd_lesser(mean / scale, out->max), out->min);
	out->std = tcgd_lesser(tcgd_sqrt(partial->m2 / count) / scale, TCGD_DOUBLE_MAX);
	out->l2 = tcgd_sqrt(partial->m2 + mean * mean * count) / scale;
	if (tcgd_element_is_exact(dtype)) {
		out->int_min = tcgd_integer_order(dtype, partial->int_min);
		out->int_max = tcgd_integer_order(dtype, partial->int_max);
	}
}

/** Fill every field of `out` from a whole tensor's partial. Fields outside `parts` are as for an empty tensor. */
TCGD_SHARED void tcgd_partial_finish(const struct tcgd_partial *partial, int dtype, int64_t numel, unsigned parts,
				     struct tcgd_summary *out)
{
	struct tcgd_tally tally = partial->tally;
	if (parts & TCGD_PART_STATS)
		parts |= TCGD_PART_NONFINITE;
	if (!(parts & TCGD_PART_NONFINITE))
		tcgd_tally_init(&tally);
	out->parts = parts;
	out->numel = numel;
	out->nan = tally.count[TCGD_KIND_NAN];
	out->pos_inf = tally.count[TCGD_KIND_POS_INF];
	out->neg_inf = tally.count[TCGD_KIND_NEG_INF];
	out->first_nan = tally.first[TCGD_KIND_NAN];
	out->first_pos_inf = tally.first[TCGD_KIND_POS_INF];
	out->first_neg_inf = tally.first[TCGD_KIND_NEG_INF];
	out->zeros = out->int_min = out->int_max = 0;
	out->min = out->max = out->absmax = out->mean = out->std = tcgd_quiet_nan();
	out->l2 = 0;
	if ((parts & TCGD_PART_STATS) && partial->finite)
		tcgd_partial_finish_stats(partial, dtype, out);
	out->fingerprint =
		parts & TCGD_PART_FINGERPRINT ? tcgd_fingerprint_finish(partial->fingerprint, dtype, numel) : 0;
}

#endif
