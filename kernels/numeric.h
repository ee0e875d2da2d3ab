/* Floating-point helpers that need no libc. Freestanding. They assume round-to-nearest and working denormals. */
#ifndef TCGD_KERNELS_NUMERIC_H
#define TCGD_KERNELS_NUMERIC_H

#include "kernels/types.h"

#define TCGD_DOUBLE_MAX 1.7976931348623157e308

TCGD_SHARED double tcgd_double_from_bits(uint64_t bits)
{
	union {
		uint64_t bits;
		double value;
	} cast = { bits };
	return cast.value;
}

TCGD_SHARED float tcgd_float_from_bits(uint32_t bits)
{
	union {
		uint32_t bits;
		float value;
	} cast = { bits };
	return cast.value;
}

TCGD_SHARED double tcgd_infinity(void)
{
	return tcgd_double_from_bits(0x7ff0000000000000ULL);
}

TCGD_SHARED double tcgd_quiet_nan(void)
{
	return tcgd_double_from_bits(0x7ff8000000000000ULL);
}

/** 2 to the power of `exponent`, which is from -1022 to 1023. */
TCGD_SHARED double tcgd_pow2(int exponent)
{
	return tcgd_double_from_bits((uint64_t)(1023 + exponent) << 52);
}

TCGD_SHARED double tcgd_fabs(double x)
{
#ifdef __CUDA_ARCH__
	return fabs(x);
#else
	return __builtin_fabs(x);
#endif
}

TCGD_SHARED double tcgd_sqrt(double x)
{
#ifdef __CUDA_ARCH__
	return sqrt(x);
#else
	return __builtin_sqrt(x);
#endif
}

TCGD_SHARED double tcgd_lesser(double a, double b)
{
	return a < b ? a : b;
}

TCGD_SHARED double tcgd_greater(double a, double b)
{
	return a > b ? a : b;
}

/** A power of two to multiply values up to `absmax` by, so that sums of their squares neither overflow nor vanish. */
TCGD_SHARED double tcgd_safe_scale(double absmax)
{
	if (absmax > tcgd_pow2(300))
		return tcgd_pow2(-600);
	return absmax < tcgd_pow2(-300) ? tcgd_pow2(600) : 1.0;
}

TCGD_SHARED double tcgd_modulus(double real, double imag)
{
	double scale = tcgd_safe_scale(tcgd_greater(tcgd_fabs(real), tcgd_fabs(imag)));
	real *= scale;
	imag *= scale;
	return tcgd_sqrt(real * real + imag * imag) / scale;
}

/** A running L2 norm over the whole range of double: sums of squares at each safe scale. It starts as all zeros. */
struct tcgd_norm {
	double tiny, ordinary, huge;
};

TCGD_SHARED void tcgd_norm_add(struct tcgd_norm *norm, double x)
{
	double scale = tcgd_safe_scale(tcgd_fabs(x));
	double square = (x * scale) * (x * scale);
	if (scale > 1)
		norm->tiny += square;
	else if (scale < 1)
		norm->huge += square;
	else
		norm->ordinary += square;
}

TCGD_SHARED void tcgd_norm_merge(struct tcgd_norm *into, const struct tcgd_norm *from)
{
	into->tiny += from->tiny;
	into->ordinary += from->ordinary;
	into->huge += from->huge;
}

TCGD_SHARED double tcgd_norm_value(const struct tcgd_norm *norm)
{
	double down = tcgd_pow2(-600);
	if (norm->huge != 0)
		return tcgd_sqrt(norm->huge + norm->ordinary * down * down) / down;
	if (norm->ordinary != 0)
		return tcgd_sqrt(norm->ordinary + norm->tiny * down * down);
	return tcgd_sqrt(norm->tiny) * down;
}

#endif
