/* How a tensor's values are distributed. A complex element counts as its modulus. */
#include <math.h>

#include "repl/analysis/tensor/pictures.h"

struct scale {
	double low, high;
	int bins;
	bool logarithmic;
};

static bool has_place(const struct scale *scale, double x)
{
	return isfinite(x) && !(scale->logarithmic && x == 0);
}

static double position(const struct scale *scale, double x)
{
	return scale->logarithmic ? log10(fabs(x)) : x;
}

/** Written so that no range of doubles overflows. */
static double edge(const struct scale *scale, int number)
{
	double share = (double)number / scale->bins;
	return number == 0 ? scale->low : scale->low * (1 - share) + scale->high * share;
}

static int bin_of(const struct scale *scale, double at)
{
	double share = (at / 2 - scale->low / 2) / (scale->high / 2 - scale->low / 2);
	int bin = share > 0 ? (int)fmin(share * scale->bins, scale->bins - 1) : 0;
	/* Rounding must not put an element outside the edges that are shown. */
	bin -= bin > 0 && at < edge(scale, bin);
	return bin + (bin + 1 < scale->bins && at >= edge(scale, bin + 1));
}

json_t *histogram_make(const struct selection *selection, int bins, bool logarithmic)
{
	int dtype = selection->evidence.view.dtype;
	struct scale scale = { INFINITY, -INFINITY, bins, logarithmic };
	json_int_t counts[MAX_BINS] = { 0 }, seen = 0, nan = 0, pos_inf = 0, neg_inf = 0, zeros = 0;
	struct tcgd_value value;
	for (int64_t place = -1, index; selection_next(selection, &place, &index, &value); seen++) {
		double x = value_as_real(value, dtype);
		nan += isnan(x) != 0;
		pos_inf += x == INFINITY;
		neg_inf += x == -INFINITY;
		zeros += x == 0;
		if (has_place(&scale, x)) {
			scale.low = fmin(scale.low, position(&scale, x));
			scale.high = fmax(scale.high, position(&scale, x));
		}
	}
	bool whole_numbers = tcgd_dtype_is_exact(dtype) && !logarithmic && scale.high - scale.low < bins &&
			     fabs(scale.high) < 0x1p52;
	if (scale.low > scale.high)
		scale.bins = 0;
	else if (whole_numbers)
		scale.bins = (int)(++scale.high - scale.low);
	else if (scale.low == scale.high)
		scale.bins = 1;
	for (int64_t place = -1, index; scale.bins && selection_next(selection, &place, &index, &value);) {
		double x = value_as_real(value, dtype);
		if (has_place(&scale, x))
			counts[whole_numbers ? (int)(x - scale.low) : bin_of(&scale, position(&scale, x))]++;
	}
	json_t *list = json_array(), *json = selection_describe(selection);
	for (int i = 0; i < scale.bins; i++) {
		double low = whole_numbers ? scale.low + i : edge(&scale, i),
		       high = whole_numbers ? low : edge(&scale, i + 1);
		json_array_append_new(
			list, json_pack("{so so sI}", "low", tcgd_json_real(logarithmic ? pow(10, low) : low), "high",
					tcgd_json_real(logarithmic ? pow(10, high) : high), "count", counts[i]));
	}
	json_object_update_new(json, json_pack("{so sb sI sI sI sI sI sI}", "bins", list, "log", logarithmic, "nan",
					       nan, "pos_inf", pos_inf, "neg_inf", neg_inf, "zeros", zeros, "seen",
					       seen, "selected", (json_int_t)selection->count));
	return json;
}
