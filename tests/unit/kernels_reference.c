#include "tests/unit/kernels_reference.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64 && LDBL_MAX_EXP > 2 * DBL_MAX_EXP, "it must hold int64 and squares of doubles");

const struct format formats[TCGD_DTYPE_COUNT] = {
	[TCGD_BOOL] = { .size = 1 },
	[TCGD_UINT8] = { .size = 1 },
	[TCGD_INT8] = { .size = 1, .is_signed = true },
	[TCGD_UINT16] = { .size = 2 },
	[TCGD_INT16] = { .size = 2, .is_signed = true },
	[TCGD_UINT32] = { .size = 4 },
	[TCGD_INT32] = { .size = 4, .is_signed = true },
	[TCGD_UINT64] = { .size = 8 },
	[TCGD_INT64] = { .size = 8, .is_signed = true },
	[TCGD_FLOAT8_E4M3FN] = { .size = 1, .fraction_bits = 3, .bias = 7, .lacks_inf = true },
	[TCGD_FLOAT8_E5M2] = { .size = 1, .fraction_bits = 2, .bias = 15 },
	[TCGD_FLOAT16] = { .size = 2, .fraction_bits = 10, .bias = 15 },
	[TCGD_BFLOAT16] = { .size = 2, .fraction_bits = 7, .bias = 127 },
	[TCGD_FLOAT32] = { .size = 4, .fraction_bits = 23, .bias = 127 },
	[TCGD_FLOAT64] = { .size = 8, .fraction_bits = 52, .bias = 1023 },
	[TCGD_COMPLEX32] = { .size = 2, .fraction_bits = 10, .bias = 15, .is_complex = true },
	[TCGD_COMPLEX64] = { .size = 4, .fraction_bits = 23, .bias = 127, .is_complex = true },
	[TCGD_COMPLEX128] = { .size = 8, .fraction_bits = 52, .bias = 1023, .is_complex = true },
};

static int element_size(int dtype)
{
	return formats[dtype].size * (formats[dtype].is_complex ? 2 : 1);
}

long double reference_decode(int dtype, const char *at)
{
	const struct format *format = &formats[dtype];
	uint64_t bits = 0, sign = 1ULL << (8 * format->size - 1), unit = 1ULL << format->fraction_bits;
	memcpy(&bits, at, format->size);
	if (dtype == TCGD_BOOL)
		return bits != 0;
	if (!format->fraction_bits)
		return format->is_signed && (bits & sign) ? bits - 2.0L * sign : bits;
	int exponent = (int)((bits & ~sign) / unit);
	uint64_t fraction = bits % unit;
	double magnitude = ldexp((double)(exponent ? unit + fraction : fraction),
				 (exponent ? exponent : 1) - format->bias - format->fraction_bits);
	if (exponent == 2 * format->bias + 1 && (!format->lacks_inf || fraction == unit - 1))
		magnitude = fraction ? NAN : INFINITY;
	return bits & sign ? -magnitude : magnitude;
}

struct number {
	long double real, imag;
	long double value; /* for statistics */
};

static struct number number_at(const struct tcgd_view *view, int64_t index)
{
	const char *at = (const char *)view->data + index * element_size(view->dtype);
	struct number x = { .real = reference_decode(view->dtype, at) };
	x.value = x.real;
	if (formats[view->dtype].is_complex) {
		x.imag = reference_decode(view->dtype, at + formats[view->dtype].size);
		x.value = sqrtl(x.real * x.real + x.imag * x.imag);
		if (isfinite(x.value) && x.value > DBL_MAX)
			x.value = DBL_MAX;
	}
	return x;
}

static uint64_t splitmix(uint64_t n)
{
	uint64_t x = (n + 1) * 0x9e3779b97f4a7c15;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static uint64_t fingerprint(const char *bytes, int64_t length)
{
	uint64_t total = length;
	for (int64_t lane = 0; lane < (length + 255) / 256 * 4; lane++) {
		uint64_t x = 0;
		for (int64_t slot = lane % 4; slot < 32; slot += 4) {
			uint32_t halves[2] = { 0, 0 };
			int64_t at = lane / 4 * 256 + slot * 8;
			if (at < length)
				memcpy(halves, bytes + at, length - at < 8 ? length - at : 8);
			uint64_t low = (halves[0] + splitmix(slot)) & UINT32_MAX;
			uint64_t high = (halves[1] + (splitmix(slot) >> 32)) & UINT32_MAX;
			x += low * high + (high << 32) + low;
		}
		x ^= (lane + 1) * 0x6a09e667f3bcc909ULL;
		x ^= (x & UINT32_MAX) * 0xbb67ae86;
		x = x << 32 | x >> 32;
		x ^= (x & UINT32_MAX) * 0xa54ff53a;
		x = x << 32 | x >> 32;
		total += x ^ (x & UINT32_MAX) * 0x9b05688e;
	}
	return total;
}

static void add_to_sketch(long double *buckets, uint64_t position, long double value)
{
	uint64_t row = position / 64, column = position % 64, draw = splitmix(row / 4) >> 16 * (row % 4);
	uint64_t shuffle = draw >> 2 & 63, window = draw >> 10 & 63, bit = (16 * window + column) % 1024;
	bool negate = (splitmix((1ULL << 62) + bit % 512 / 64) >> bit % 64 & 1) ^ bit / 512;
	if (fabsl(value) > 0x1p960L)
		value = copysignl(0x1p960L, value);
	buckets[column ^ shuffle] += negate ? -value : value;
}

static void sketch(const struct tcgd_view *view, double *out)
{
	long double buckets[TCGD_SKETCH_SIZE] = { 0 };
	int width = formats[view->dtype].is_complex ? 2 : 1;
	for (int64_t i = 0; i < tcgd_view_numel(view); i++) {
		struct number x = number_at(view, i);
		for (int half = 0; half < width && isfinite(x.value); half++)
			add_to_sketch(buckets, i * width + half, half ? x.imag : x.real);
	}
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		out[i] = (double)buckets[i];
}

static void count(int64_t *counter, int64_t *first, int64_t index)
{
	if ((*counter)++ == 0)
		*first = index;
}

static int64_t bits_of_integer(long double x)
{
	return x < 0 ? (int64_t)x : (int64_t)(uint64_t)x;
}

static void summarise(const struct tcgd_view *view, struct tcgd_summary *out)
{
	/* Distances from the first finite element are exact wherever they are small. */
	long double min = INFINITY, max = -INFINITY, origin = 0, sum = 0, squares = 0, spread = 0;
	int64_t finite = 0;
	for (int64_t i = 0; i < out->numel; i++) {
		long double x = number_at(view, i).value;
		if (isnan(x)) {
			count(&out->nan, &out->first_nan, i);
		} else if (isinf(x)) {
			count(x > 0 ? &out->pos_inf : &out->neg_inf, x > 0 ? &out->first_pos_inf : &out->first_neg_inf,
			      i);
		} else {
			origin = finite++ ? origin : x;
			out->zeros += x == 0;
			min = x < min ? x : min;
			max = x > max ? x : max;
			sum += x - origin;
			squares += x * x;
		}
	}
	out->min = out->max = out->absmax = out->mean = out->std = NAN;
	if (!finite)
		return;
	for (int64_t i = 0; i < out->numel; i++) {
		long double distance = number_at(view, i).value - origin - sum / finite;
		spread += isfinite(distance) ? distance * distance : 0;
	}
	out->min = (double)min;
	out->max = (double)max;
	out->absmax = (double)fmaxl(-min, max);
	out->mean = (double)(origin + sum / finite);
	out->std = (double)sqrtl(spread / finite);
	out->l2 = (double)sqrtl(squares);
	if (!formats[view->dtype].fraction_bits) {
		out->int_min = bits_of_integer(min);
		out->int_max = bits_of_integer(max);
	}
}

struct tcgd_digest reference_digest(const struct tcgd_view *view)
{
	struct tcgd_digest digest = { .summary = { .parts = TCGD_PART_ALL, .numel = tcgd_view_numel(view) } };
	digest.summary.first_nan = digest.summary.first_pos_inf = digest.summary.first_neg_inf = -1;
	summarise(view, &digest.summary);
	digest.summary.fingerprint = fingerprint(view->data, digest.summary.numel * element_size(view->dtype));
	sketch(view, digest.sketch);
	return digest;
}

static bool within(const struct tcgd_tolerance *tolerance, double error, double magnitude)
{
	volatile double relative = tolerance->rtol * magnitude; /* rounded before it is added */
	return error <= tolerance->atol + relative;
}

struct tcgd_comparison reference_compare(const struct tcgd_view *actual, const struct tcgd_view *reference,
					 const struct tcgd_tolerance *tolerance)
{
	struct tcgd_comparison out = { .first = -1 };
	long double errors = 0, references = 0;
	int size = element_size(actual->dtype);
	for (int64_t i = 0; i < tcgd_view_numel(actual); i++) {
		struct number a = number_at(actual, i), b = number_at(reference, i);
		bool match = (a.real == b.real && a.imag == b.imag) || (isnan(a.value) && isnan(b.value));
		if (isfinite(a.value) && isfinite(b.value)) {
			double error = (double)hypotl(a.real - b.real, a.imag - b.imag);
			out.max_abs_error = fmax(out.max_abs_error, error);
			errors += (long double)error * error;
			references += b.value * b.value;
			match |= formats[actual->dtype].fraction_bits &&
				 within(tolerance, error, (double)fabsl(b.value));
		} else {
			out.nonfinite_mismatches += !match;
		}
		if (tolerance->bitwise)
			match = memcmp((const char *)actual->data + i * size, (const char *)reference->data + i * size,
				       size) == 0;
		if (!match)
			count(&out.mismatches, &out.first, i);
	}
	out.distance = (double)sqrtl(errors);
	out.reference_l2 = (double)sqrtl(references);
	return out;
}
