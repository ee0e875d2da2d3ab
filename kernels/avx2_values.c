/* Statistics and sketch with AVX2 for any real dtype and any values: widen a batch to double, then go over it. */
#include "kernels/avx2.h"

#ifdef __x86_64__

#include "kernels/avx2_element.h"
#include "kernels/avx2_sketch.h"

enum {
	BATCH = 1024,
};

TCGD_AVX2_INLINE void widen_as(int dtype, const struct tcgd_strip *batch, __m256d *values)
{
	const char *at = batch->data;
	for (int64_t i = 0, vectors = batch->count / 4; i < vectors; i++, at += 4 * tcgd_element_size(dtype)) {
		tcgd_avx2_read_ahead(at);
		values[i] = tcgd_avx2_load_doubles(dtype, at);
	}
}

static TCGD_AVX2 void widen(const struct tcgd_strip *batch, __m256d *values)
{
	if (batch->dtype == TCGD_FLOAT32)
		widen_as(TCGD_FLOAT32, batch, values);
	else if (batch->dtype == TCGD_BFLOAT16)
		widen_as(TCGD_BFLOAT16, batch, values);
	else if (batch->dtype == TCGD_FLOAT16)
		widen_as(TCGD_FLOAT16, batch, values);
	else
		widen_as(batch->dtype, batch, values);
}

/* Set the counts and extremes of the finite values, and return their sum. */
static TCGD_AVX2 double count_and_sum(const __m256d *values, int vectors, struct tcgd_partial *partial)
{
	__m256d min = _mm256_set1_pd(partial->min), max = _mm256_set1_pd(partial->max), sum = _mm256_setzero_pd();
	__m256i nonfinite = _mm256_setzero_si256(), zeros = nonfinite;
	for (int i = 0; i < vectors; i++) {
		__m256d bad = _mm256_cmp_pd(tcgd_avx2_abs(values[i]), _mm256_set1_pd(TCGD_DOUBLE_MAX), _CMP_NLE_UQ);
		/* Given a NaN, these instructions return their second operand. */
		min = _mm256_min_pd(_mm256_or_pd(values[i], bad), min);
		max = _mm256_max_pd(_mm256_or_pd(values[i], bad), max);
		sum = _mm256_add_pd(sum, _mm256_andnot_pd(bad, values[i]));
		nonfinite = _mm256_sub_epi64(nonfinite, _mm256_castpd_si256(bad));
		__m256d zero = _mm256_cmp_pd(values[i], _mm256_setzero_pd(), _CMP_EQ_OQ);
		zeros = _mm256_sub_epi64(zeros, _mm256_castpd_si256(zero));
	}
	partial->finite = vectors * 4 - (int64_t)tcgd_avx2_sum_words(nonfinite);
	partial->zeros = (int64_t)tcgd_avx2_sum_words(zeros);
	partial->min = tcgd_avx2_least(min);
	partial->max = tcgd_avx2_greatest(max);
	return tcgd_avx2_sum(sum);
}

static TCGD_AVX2 void take_moments(const __m256d *values, int vectors, double origin, struct tcgd_partial *partial)
{
	__m256d sums[2] = { 0 }, squares[2] = { 0 };
	for (int i = 0; i < vectors; i += 2) {
#pragma GCC unroll 2
		for (int j = 0; j < 2; j++) {
			__m256d x = values[i + j];
			__m256d distance = _mm256_and_pd(_mm256_sub_pd(x, _mm256_set1_pd(origin)), tcgd_avx2_finite(x));
			sums[j] = _mm256_add_pd(sums[j], distance);
			squares[j] = _mm256_fmadd_pd(distance, distance, squares[j]);
		}
	}
	tcgd_partial_set_moments(partial, origin, tcgd_avx2_sum(_mm256_add_pd(sums[0], sums[1])),
				 tcgd_avx2_sum(_mm256_add_pd(squares[0], squares[1])));
}

/* `first` is the batch's first row among those of the strip. */
static TCGD_AVX2 void add_rows(const __m256d *values, size_t first, size_t rows, struct tcgd_avx2_sketcher *sketcher)
{
	for (size_t index = first; index < first + rows; index++) {
		struct tcgd_avx2_row row = tcgd_avx2_row_at(sketcher, TCGD_AVX2_DOUBLES, index);
#pragma GCC unroll 16
		for (size_t column = 0; column < TCGD_SKETCH_SIZE; column += 4, values++)
			tcgd_avx2_row_add_doubles(&row, column, _mm256_and_pd(*values, tcgd_avx2_finite(*values)));
	}
}

/* Returns false, having added nothing, for the extremes of float64 and the 64-bit integers, and for complex dtypes. */
static TCGD_AVX2 bool add_batch(const struct tcgd_strip *batch, size_t first_row, unsigned parts,
				struct tcgd_avx2_sketcher *sketcher, struct tcgd_partial *total)
{
	if (!tcgd_avx2_fits_doubles(batch))
		return false;
	__m256d values[BATCH / 4];
	int vectors = (int)batch->count / 4;
	struct tcgd_partial partial;
	tcgd_partial_init(&partial);
	widen(batch, values);
	double sum = count_and_sum(values, vectors, &partial);
	bool has_nonzero = partial.finite > partial.zeros;
	if (has_nonzero && tcgd_partial_scale(&partial) != 1)
		return false;
	if (has_nonzero && (parts & TCGD_PART_SKETCH))
		add_rows(values, first_row, batch->count / TCGD_SKETCH_SIZE, sketcher);
	if (!(parts & TCGD_PART_STATS))
		return true;
	if (has_nonzero)
		take_moments(values, vectors, sum / (double)partial.finite, &partial);
	if (partial.finite < batch->count)
		tcgd_avx2_tally(batch, &total->tally);
	if (tcgd_element_is_exact(batch->dtype)) {
		partial.int_min = tcgd_integer_order(batch->dtype, (int64_t)partial.min);
		partial.int_max = tcgd_integer_order(batch->dtype, (int64_t)partial.max);
	}
	tcgd_partial_merge(total, &partial);
	return true;
}

TCGD_AVX2 void tcgd_avx2_values(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest)
{
	struct tcgd_avx2_sketcher sketcher;
	if (parts & TCGD_PART_SKETCH)
		tcgd_avx2_sketcher_init(&sketcher, strip);
	for (int64_t done = 0; done < strip->count; done += BATCH) {
		struct tcgd_strip batch = tcgd_strip_part(strip, done, BATCH);
		if (!add_batch(&batch, done / TCGD_SKETCH_SIZE, parts, &sketcher, &digest->partial))
			tcgd_portable_values(&batch, parts, digest);
	}
	if (parts & TCGD_PART_SKETCH)
		tcgd_avx2_sketcher_fold(&sketcher, TCGD_AVX2_DOUBLES, digest->sketch);
}

#endif
