/* What the bytes of one element mean, for every dtype. Freestanding. */
#ifndef TCGD_KERNELS_ELEMENT_H
#define TCGD_KERNELS_ELEMENT_H

#include "kernels/numeric.h"
#include "kernels/view.h"

/** The kinds before TCGD_KIND_FINITE index the arrays of struct tcgd_tally. */
enum tcgd_kind {
	TCGD_KIND_NAN,
	TCGD_KIND_POS_INF,
	TCGD_KIND_NEG_INF,
	TCGD_KIND_FINITE
};

struct tcgd_element {
	double real, imag;
	double value;    /* what statistics use: `real`, or the modulus (at most TCGD_DOUBLE_MAX) */
	double residue;  /* what rounding a 64-bit integer to `value` lost */
	int64_t integer; /* for exact dtypes; for uint64, the same bits */
	enum tcgd_kind kind;
};

TCGD_SHARED bool tcgd_element_is_exact(int dtype)
{
	return dtype <= TCGD_INT64;
}

TCGD_SHARED bool tcgd_element_is_complex(int dtype)
{
	return dtype >= TCGD_COMPLEX32 && dtype <= TCGD_COMPLEX128;
}

TCGD_SHARED int tcgd_element_size(int dtype)
{
	switch (dtype) {
	case TCGD_UINT16:
	case TCGD_INT16:
	case TCGD_FLOAT16:
	case TCGD_BFLOAT16:
		return 2;
	case TCGD_UINT32:
	case TCGD_INT32:
	case TCGD_FLOAT32:
	case TCGD_COMPLEX32:
		return 4;
	case TCGD_UINT64:
	case TCGD_INT64:
	case TCGD_FLOAT64:
	case TCGD_COMPLEX64:
		return 8;
	case TCGD_COMPLEX128:
		return 16;
	default:
		return 1;
	}
}

/** The dtype of each half of a complex dtype; any other dtype is its own. */
TCGD_SHARED int tcgd_element_component(int dtype)
{
	switch (dtype) {
	case TCGD_COMPLEX32:
		return TCGD_FLOAT16;
	case TCGD_COMPLEX64:
		return TCGD_FLOAT32;
	case TCGD_COMPLEX128:
		return TCGD_FLOAT64;
	default:
		return dtype;
	}
}

/** Read 1, 2, 4 or 8 little-endian bytes. A device needs them aligned; the host does not. */
TCGD_SHARED uint64_t tcgd_load_bits(const void *at, int size)
{
#ifdef __CUDA_ARCH__
	if (size == 8)
		return *(const uint64_t *)at;
	if (size == 4)
		return *(const uint32_t *)at;
	return size == 2 ? *(const uint16_t *)at : *(const uint8_t *)at;
#else
	uint64_t bits = 0;
	if (size == 8)
		__builtin_memcpy(&bits, at, 8);
	else if (size == 4)
		__builtin_memcpy(&bits, at, 4);
	else if (size == 2)
		__builtin_memcpy(&bits, at, 2);
	else
		bits = *(const uint8_t *)at;
	return bits;
#endif
}

/** The value of a small float, taking its highest exponent as an ordinary one. */
TCGD_SHARED double tcgd_decode_minifloat(uint64_t bits, int exponent_bits, int fraction_bits)
{
	int bias = (1 << (exponent_bits - 1)) - 1;
	int exponent = (int)(bits >> fraction_bits) & ((1 << exponent_bits) - 1);
	int significand = (int)bits & ((1 << fraction_bits) - 1);
	if (exponent)
		significand |= 1 << fraction_bits;
	else
		exponent = 1;
	uint64_t sign = bits >> (exponent_bits + fraction_bits) << 63;
	return significand * tcgd_double_from_bits(sign | (uint64_t)(1023 + exponent - bias - fraction_bits) << 52);
}

TCGD_SHARED double tcgd_decode_float16(uint64_t bits)
{
	if ((bits & 0x7c00) != 0x7c00)
		return tcgd_decode_minifloat(bits, 5, 10);
	if (bits & 0x03ff)
		return tcgd_quiet_nan();
	return bits & 0x8000 ? -tcgd_infinity() : tcgd_infinity();
}

/** The value of a real floating-point dtype's bits. */
TCGD_SHARED double tcgd_decode_float(int dtype, uint64_t bits)
{
	switch (dtype) {
	case TCGD_FLOAT8_E4M3FN:
		return (bits & 0x7f) == 0x7f ? tcgd_quiet_nan() : tcgd_decode_minifloat(bits, 4, 3);
	case TCGD_FLOAT8_E5M2:
		return tcgd_decode_float16(bits << 8);
	case TCGD_FLOAT16:
		return tcgd_decode_float16(bits);
	case TCGD_BFLOAT16:
		return tcgd_float_from_bits((uint32_t)bits << 16);
	case TCGD_FLOAT32:
		return tcgd_float_from_bits((uint32_t)bits);
	default:
		return tcgd_double_from_bits(bits);
	}
}

/** The value of an exact dtype's bits; for uint64, the same bits. */
TCGD_SHARED int64_t tcgd_decode_integer(int dtype, uint64_t bits)
{
	switch (dtype) {
	case TCGD_BOOL:
		return bits != 0;
	case TCGD_INT8:
		return (int8_t)bits;
	case TCGD_INT16:
		return (int16_t)bits;
	case TCGD_INT32:
		return (int32_t)bits;
	default:
		return (int64_t)bits;
	}
}

/** Map an exact dtype's integer to one whose signed order is that of the values. It is its own inverse. */
TCGD_SHARED int64_t tcgd_integer_order(int dtype, int64_t integer)
{
	return dtype == TCGD_UINT64 ? (int64_t)((uint64_t)integer ^ 1ULL << 63) : integer;
}

TCGD_SHARED enum tcgd_kind tcgd_kind_of(double x)
{
	if (tcgd_fabs(x) <= TCGD_DOUBLE_MAX)
		return TCGD_KIND_FINITE;
	if (x > 0)
		return TCGD_KIND_POS_INF;
	return x < 0 ? TCGD_KIND_NEG_INF : TCGD_KIND_NAN;
}

TCGD_SHARED struct tcgd_element tcgd_element_of_integer(int dtype, int64_t integer)
{
	/* Each half converts exactly, so the sum is rounded once and its error can be recovered. */
	double high = dtype == TCGD_UINT64 ? (double)(uint32_t)(integer >> 32) : (double)(integer >> 32);
	double low = (double)(uint32_t)integer;
	high *= tcgd_pow2(32);
	double value = high + low;
	struct tcgd_element element = { value, 0, value, (high - value) + low, integer, TCGD_KIND_FINITE };
	return element;
}

TCGD_SHARED struct tcgd_element tcgd_element_of_complex(double real, double imag)
{
	struct tcgd_element element = { real, imag, 0, 0, 0, TCGD_KIND_FINITE };
	enum tcgd_kind real_kind = tcgd_kind_of(real), imag_kind = tcgd_kind_of(imag);
	if (real_kind == TCGD_KIND_NAN || imag_kind == TCGD_KIND_NAN)
		element.kind = TCGD_KIND_NAN;
	else if (real_kind != TCGD_KIND_FINITE || imag_kind != TCGD_KIND_FINITE)
		element.kind = TCGD_KIND_POS_INF;
	else
		element.value = tcgd_lesser(tcgd_modulus(real, imag), TCGD_DOUBLE_MAX);
	return element;
}

TCGD_SHARED __attribute__((always_inline)) struct tcgd_element tcgd_element_load(int dtype, const void *at)
{
	int component = tcgd_element_component(dtype);
	int size = tcgd_element_size(component);
	uint64_t bits = tcgd_load_bits(at, size);
	if (tcgd_element_is_exact(dtype))
		return tcgd_element_of_integer(dtype, tcgd_decode_integer(dtype, bits));
	double real = tcgd_decode_float(component, bits);
	if (tcgd_element_is_complex(dtype)) {
		uint64_t imag_bits = tcgd_load_bits((const char *)at + size, size);
		return tcgd_element_of_complex(real, tcgd_decode_float(component, imag_bits));
	}
	struct tcgd_element element = { real, 0, real, 0, 0, tcgd_kind_of(real) };
	return element;
}

#endif
