/* Whether one tensor is a multiple of another. The sketch is linear, so two sketches have their tensors' factor. */
#include <math.h>

#include "runtime/compare/tolerance.h"

/* A factor is named if it accounts for all but this share of the distance. */
#define RESIDUAL_SHARE 0.125
/* Any two tensors of so few elements may be near multiples of each other by chance. */
#define FEWEST_ELEMENTS 8
#define LARGEST_DENOMINATOR 16
#define LARGEST_COUNT 4096

/** The simplest fraction within `doubt` of a factor, or 0. */
static double simple_fraction(double factor, double doubt)
{
	double size = fabs(factor), above = size < 1 ? 1 / size : size;
	for (int denominator = 1; above <= LARGEST_COUNT && denominator <= LARGEST_DENOMINATOR; denominator++) {
		double numerator = round(above * denominator);
		double simple = size < 1 ? denominator / numerator : numerator / denominator;
		if (fabs(simple - size) <= doubt)
			return copysign(simple, factor);
	}
	return 0;
}

/** With no more digits than `doubt` leaves it. */
static double shortest_decimal(double factor, double doubt)
{
	double scale = pow(10, -floor(log10(fabs(factor))));
	while (fabs(round(factor * scale) / scale - factor) > doubt)
		scale *= 10;
	return round(factor * scale) / scale;
}

double tcgd_factor_between(const struct tcgd_observation *actual, const struct tcgd_observation *reference)
{
	const double *now = actual->digest.sketch, *was = reference->digest.sketch;
	if (!(actual->digest.summary.parts & reference->digest.summary.parts & TCGD_PART_SKETCH) ||
	    tcgd_dtype_is_exact(actual->dtype) || tcgd_dtype_is_exact(reference->dtype))
		return 0;
	double product = 0, square = 0, rest = 0;
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++) {
		product += now[i] * was[i];
		square += was[i] * was[i];
	}
	double factor = product / square;
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		rest += (now[i] - factor * was[i]) * (now[i] - factor * was[i]);
	double epsilon = fmax(tcgd_dtype_epsilon(actual->dtype), tcgd_dtype_epsilon(reference->dtype));
	/* Stored sketches are float32. */
	double doubt = sqrt(rest / square) + fabs(factor) * fmax(epsilon / 2, 4 * tcgd_dtype_epsilon(TCGD_FLOAT32));
	if (!isnormal(factor) || !(doubt <= RESIDUAL_SHARE * fmin(fabs(factor - 1), fabs(factor))))
		return 0;
	double simple = simple_fraction(factor, doubt / 2);
	if (reference->digest.summary.numel < FEWEST_ELEMENTS)
		return simple == round(simple) || 1 / simple == round(1 / simple) ? simple : 0;
	return simple != 0 ? simple : shortest_decimal(factor, doubt / 2);
}
