/* The inner loops in plain C. */
#include <string.h>

#include "kernels/isa.h"
#include "kernels/sketch.h"

enum {
	SCAN_BYTES = 256, /* tested at once for non-finite values */
	BATCH = 256,      /* elements whose moments are taken together */
	TILE = 32,        /* columns that are transposed together */
};

struct tcgd_float_masks tcgd_float_masks_of(int dtype)
{
	switch (tcgd_element_component(dtype)) {
	case TCGD_FLOAT8_E4M3FN: /* only a fraction of all ones is NaN, so it counts as part of the exponent */
		return (struct tcgd_float_masks){ 0x7f7f7f7f7f7f7f7f, 0x0101010101010101, 0x8080808080808080 };
	case TCGD_FLOAT8_E5M2:
		return (struct tcgd_float_masks){ 0x7c7c7c7c7c7c7c7c, 0x0404040404040404, 0x8080808080808080 };
	case TCGD_FLOAT16:
		return (struct tcgd_float_masks){ 0x7c007c007c007c00, 0x0400040004000400, 0x8000800080008000 };
	case TCGD_BFLOAT16:
		return (struct tcgd_float_masks){ 0x7f807f807f807f80, 0x0080008000800080, 0x8000800080008000 };
	case TCGD_FLOAT32:
		return (struct tcgd_float_masks){ 0x7f8000007f800000, 0x0080000000800000, 0x8000000080000000 };
	default:
		return (struct tcgd_float_masks){ 0x7ff0000000000000, 0x0010000000000000, 0x8000000000000000 };
	}
}

/* The last word of `bytes` bytes, padded with zeros, if it is not whole. */
static uint64_t ragged_word(const char *data, int64_t bytes)
{
	uint64_t word = 0;
	for (int64_t i = bytes / 8 * 8; i < bytes; i++)
		word |= (uint64_t)(uint8_t)data[i] << i % 8 * 8;
	return word;
}

TCGD_SPECIALISED bool all_finite(const char *data, int64_t bytes, struct tcgd_float_masks masks)
{
	uint64_t carries = (ragged_word(data, bytes) & masks.exponent) + masks.carry;
	for (int64_t i = 0; i < bytes / 8; i++)
		carries |= (tcgd_load_bits(data + i * 8, 8) & masks.exponent) + masks.carry;
	return !(carries & masks.sign);
}

void tcgd_portable_tally(const struct tcgd_strip *strip, struct tcgd_tally *tally)
{
	struct tcgd_float_masks masks = tcgd_float_masks_of(strip->dtype);
	int size = tcgd_element_size(strip->dtype);
	int64_t bytes = strip->count * size;
	for (int64_t at = 0; at < bytes; at += SCAN_BYTES) {
		const char *data = strip->data + at;
		int64_t length = tcgd_min_count(bytes - at, SCAN_BYTES);
		/* With a constant length, compilers vectorise the test. */
		if (length == SCAN_BYTES ? all_finite(data, SCAN_BYTES, masks) : all_finite(data, length, masks))
			continue;
		for (int64_t i = at / size; i < (at + length) / size; i++) {
			enum tcgd_kind kind = tcgd_element_load(strip->dtype, strip->data + i * size).kind;
			if (kind != TCGD_KIND_FINITE)
				tcgd_tally_add(tally, kind, 1, strip->start + i);
		}
	}
}

static uint64_t fingerprint(const struct tcgd_strip *strip)
{
	const char *at = strip->data;
	int64_t bytes = strip->count * tcgd_element_size(strip->dtype);
	uint64_t index = tcgd_strip_first_block(strip), sum = 0;
	for (; bytes >= TCGD_FINGERPRINT_BLOCK_BYTES; bytes -= TCGD_FINGERPRINT_BLOCK_BYTES) {
		sum += tcgd_fingerprint_block(at, index++);
		at += TCGD_FINGERPRINT_BLOCK_BYTES;
	}
	if (bytes) {
		char last[TCGD_FINGERPRINT_BLOCK_BYTES] = { 0 };
		memcpy(last, at, bytes);
		sum += tcgd_fingerprint_block(last, index);
	}
	return sum;
}

/* Two passes: the mean, then the distances from it. */
static void take_moments(struct tcgd_partial *partial, const double *values, const double *residues, int count)
{
	double scale = tcgd_partial_scale(partial);
	double origin = 0, sum = 0, squares = 0;
	for (int i = 0; i < count; i++)
		origin += values[i] * scale;
	origin /= count;
	for (int i = 0; i < count; i++) {
		double distance = (values[i] * scale - origin) + residues[i];
		sum += distance;
		squares += distance * distance;
	}
	tcgd_partial_set_moments(partial, origin, sum, squares);
}

TCGD_SPECIALISED void add_batch(int dtype, const struct tcgd_strip *batch, unsigned parts,
				struct tcgd_partial_digest *digest)
{
	double values[BATCH], residues[BATCH];
	int finite = 0;
	struct tcgd_sketch_row row = { 0 };
	struct tcgd_partial partial;
	tcgd_partial_init(&partial);
	for (int64_t i = 0; i < batch->count; i++) {
		struct tcgd_element element = tcgd_element_load(dtype, batch->data + i * tcgd_element_size(dtype));
		if (parts & TCGD_PART_SKETCH) {
			uint64_t position = tcgd_sketch_position(dtype, batch->start + i);
			if (position % TCGD_SKETCH_SIZE == 0)
				row = tcgd_sketch_row_at(position / TCGD_SKETCH_SIZE);
			tcgd_sketch_add(digest->sketch, row, position % TCGD_SKETCH_SIZE, dtype, &element);
		}
		tcgd_partial_count(&partial, dtype, &element, batch->start + i);
		values[finite] = element.value;
		residues[finite] = element.residue;
		finite += element.kind == TCGD_KIND_FINITE;
	}
	if (!(parts & TCGD_PART_STATS))
		return;
	if (finite)
		take_moments(&partial, values, residues, finite);
	tcgd_partial_merge(&digest->partial, &partial);
}

void tcgd_portable_values(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest)
{
	for (int64_t done = 0; done < strip->count; done += BATCH) {
		struct tcgd_strip batch = tcgd_strip_part(strip, done, BATCH);
		if (batch.dtype == TCGD_FLOAT32)
			add_batch(TCGD_FLOAT32, &batch, parts, digest);
		else if (batch.dtype == TCGD_BFLOAT16)
			add_batch(TCGD_BFLOAT16, &batch, parts, digest);
		else
			add_batch(batch.dtype, &batch, parts, digest);
	}
}

static void portable_digest(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest)
{
	if (parts & TCGD_PART_FINGERPRINT)
		digest->partial.fingerprint += fingerprint(strip);
	if (parts & (TCGD_PART_STATS | TCGD_PART_SKETCH))
		tcgd_portable_values(strip, parts, digest);
}

/* |a - b| of two finite elements. Integers are subtracted before they are rounded. */
static double absolute_error(int dtype, const struct tcgd_element *a, const struct tcgd_element *b)
{
	if (tcgd_element_is_exact(dtype)) {
		uint64_t difference = (uint64_t)a->integer - (uint64_t)b->integer;
		bool negative = tcgd_integer_order(dtype, a->integer) < tcgd_integer_order(dtype, b->integer);
		return (double)(negative ? -difference : difference);
	}
	if (tcgd_element_is_complex(dtype))
		return tcgd_modulus(a->real - b->real, a->imag - b->imag);
	return tcgd_fabs(a->real - b->real);
}

/* Add a pair to the error figures, and return whether their values match. */
static bool compare_values(int dtype, const struct tcgd_element *actual, const struct tcgd_element *reference,
			   const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison)
{
	if (actual->kind != TCGD_KIND_FINITE || reference->kind != TCGD_KIND_FINITE) {
		bool alike = (actual->real == reference->real && actual->imag == reference->imag) ||
			     (actual->kind == TCGD_KIND_NAN && reference->kind == TCGD_KIND_NAN);
		comparison->nonfinite_mismatches += !alike;
		return alike;
	}
	double error = absolute_error(dtype, actual, reference);
	comparison->max_abs_error = tcgd_greater(comparison->max_abs_error, error);
	tcgd_norm_add(&comparison->distance, error);
	tcgd_norm_add(&comparison->reference, reference->value);
	if (error == 0 || tcgd_element_is_exact(dtype))
		return error == 0;
	volatile double relative = tolerance->rtol * tcgd_fabs(reference->value); /* so never fused with the sum */
	return error <= tolerance->atol + relative;
}

void tcgd_portable_compare(const struct tcgd_strip *actual, const struct tcgd_strip *reference,
			   const struct tcgd_tolerance *tolerance, struct tcgd_partial_comparison *comparison)
{
	int dtype = actual->dtype, size = tcgd_element_size(dtype);
	for (int64_t i = 0; i < actual->count; i++) {
		const char *actual_at = actual->data + i * size, *reference_at = reference->data + i * size;
		struct tcgd_element a = tcgd_element_load(dtype, actual_at), b = tcgd_element_load(dtype, reference_at);
		bool match = compare_values(dtype, &a, &b, tolerance, comparison);
		if (tolerance->bitwise)
			match = memcmp(actual_at, reference_at, size) == 0;
		if (!match && comparison->mismatches++ == 0)
			comparison->first = actual->start + i;
	}
}

TCGD_SPECIALISED void copy_strided(int size, const char *from, int64_t stride, int64_t count, char *out)
{
#pragma GCC unroll 4
	for (int64_t i = 0; i < count; i++)
		memcpy(out + i * size, from + i * stride, size);
}

void tcgd_portable_copy_strided(const char *from, int64_t stride, int64_t count, int size, char *out)
{
	if (size == 1)
		copy_strided(1, from, stride, count, out);
	else if (size == 2)
		copy_strided(2, from, stride, count, out);
	else if (size == 4)
		copy_strided(4, from, stride, count, out);
	else if (size == 8)
		copy_strided(8, from, stride, count, out);
	else
		copy_strided(16, from, stride, count, out);
}

void tcgd_portable_transpose(const struct tcgd_transpose *transpose)
{
	int size = transpose->element_size;
	for (int64_t column = 0; column < transpose->columns; column += TILE) {
		const char *from = transpose->from + column * transpose->column_stride;
		int64_t width = tcgd_min_count(transpose->columns - column, TILE);
		for (int64_t row = 0; row < transpose->rows; row++)
			tcgd_portable_copy_strided(from + row * size, transpose->column_stride, width, size,
						   transpose->to + row * transpose->row_stride + column * size);
	}
}

const struct tcgd_isa tcgd_isa_portable = {
	.name = "portable",
	.tally = tcgd_portable_tally,
	.digest = portable_digest,
	.compare = tcgd_portable_compare,
	.transpose = tcgd_portable_transpose,
};
