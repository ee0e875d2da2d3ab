/*
 * The digest with AVX2. For float32, bfloat16 and float16, one fused sweep computes every part assuming that the
 * values are ordinary. Where the result shows that they were not, the strip, still in cache, goes to avx2_values.c.
 */
#include "kernels/avx2.h"

#ifdef __x86_64__

#include "kernels/avx2_element.h"
#include "kernels/avx2_fingerprint.h"
#include "kernels/avx2_sketch.h"

enum {
	BLOCK = TCGD_FINGERPRINT_BLOCK_BYTES, /* one sketch row of float32, or two of 16-bit elements */
	FLOAT_BLOCKS = 4, /* blocks of 16-bit elements whose moments are summed in float, before they move to double */
};

static TCGD_AVX2 uint64_t fingerprint_rows(const struct tcgd_strip *rows)
{
	struct tcgd_avx2_fingerprint fingerprint = tcgd_avx2_fingerprint_begin(rows);
	const char *end = rows->data + rows->count * tcgd_element_size(rows->dtype);
	for (const char *block = rows->data; block < end; block += BLOCK) {
		TCGD_UNROLLED
		for (size_t at = 0; at < BLOCK; at += 32) {
			if (at % 64 == 0)
				tcgd_avx2_read_ahead(block + at);
			tcgd_avx2_fingerprint_add(&fingerprint, at, tcgd_avx2_load(block + at));
		}
	}
	return tcgd_avx2_sum_words(fingerprint.terms);
}

/* What a sweep finds besides the sketch. The fingerprint always holds; the rest only if `squares` is finite. */
struct sweep {
	uint64_t fingerprint;
	int64_t zeros;
	double min, max, sum, squares;
};

TCGD_SPECIALISED enum tcgd_avx2_packing packing_of(int dtype)
{
	if (dtype == TCGD_FLOAT32)
		return TCGD_AVX2_DOUBLES;
	return dtype == TCGD_FLOAT16 ? TCGD_AVX2_FLOATS : TCGD_AVX2_ALTERNATE;
}

TCGD_AVX2_INLINE int64_t sum_counts(__m256i counts)
{
	uint64_t pair = tcgd_avx2_sum_words(counts);
	return (int64_t)((pair >> 32) + (uint32_t)pair);
}

struct float32_statistics {
	__m256 min, max;
	__m256i zeros;
	__m256d sum, squares[2];
};

/* `low` and `high` are the halves of `x`. */
TCGD_AVX2_INLINE void add_float32(struct float32_statistics *s, __m256 x, __m256d low, __m256d high)
{
	s->min = _mm256_min_ps(s->min, x);
	s->max = _mm256_max_ps(s->max, x);
	s->zeros = _mm256_sub_epi32(s->zeros, _mm256_castps_si256(_mm256_cmp_ps(x, _mm256_setzero_ps(), _CMP_EQ_OQ)));
	s->sum = _mm256_add_pd(s->sum, _mm256_add_pd(low, high));
	s->squares[0] = _mm256_fmadd_pd(low, low, s->squares[0]);
	s->squares[1] = _mm256_fmadd_pd(high, high, s->squares[1]);
	TCGD_AVX2_PIN(s->zeros);
	TCGD_AVX2_PIN(s->sum);
}

/* Without a sketcher, a sweep takes only the statistics. */
TCGD_AVX2_INLINE struct sweep sweep_float32(const struct tcgd_strip *rows, struct tcgd_avx2_sketcher *sketcher)
{
	struct tcgd_avx2_fingerprint fingerprint = tcgd_avx2_fingerprint_begin(rows);
	struct float32_statistics s = { .min = _mm256_set1_ps(__builtin_inff()),
					.max = _mm256_set1_ps(-__builtin_inff()) };
	const char *at = rows->data;
	for (size_t index = 0, end = rows->count / TCGD_SKETCH_SIZE; index < end; index++) {
		struct tcgd_avx2_row row;
		if (sketcher)
			row = tcgd_avx2_row_at(sketcher, TCGD_AVX2_DOUBLES, index);
		TCGD_UNROLLED
		for (size_t column = 0; column < TCGD_SKETCH_SIZE; column += 8, at += 32) {
			if (column % 16 == 0)
				tcgd_avx2_read_ahead(at);
			__m256i x = tcgd_avx2_load(at);
			__m256d low = tcgd_avx2_load_doubles(TCGD_FLOAT32, at);
			__m256d high = tcgd_avx2_load_doubles(TCGD_FLOAT32, at + 16);
			add_float32(&s, _mm256_castsi256_ps(x), low, high);
			if (!sketcher)
				continue;
			tcgd_avx2_fingerprint_add(&fingerprint, column * 4, x);
			tcgd_avx2_row_add_doubles(&row, column, low);
			tcgd_avx2_row_add_doubles(&row, column + 4, high);
		}
	}
	return (struct sweep){
		.fingerprint = tcgd_avx2_sum_words(fingerprint.terms),
		.zeros = sum_counts(s.zeros),
		.min = tcgd_avx2_least(_mm256_min_pd(tcgd_avx2_low_doubles(s.min), tcgd_avx2_high_doubles(s.min))),
		.max = tcgd_avx2_greatest(_mm256_max_pd(tcgd_avx2_low_doubles(s.max), tcgd_avx2_high_doubles(s.max))),
		.sum = tcgd_avx2_sum(s.sum),
		.squares = tcgd_avx2_sum(_mm256_add_pd(s.squares[0], s.squares[1])),
	};
}

/* The extremes of 16-bit floats are taken on their bits: sixteen at a time, where floats would give eight. */
struct half_statistics {
	__m256i nearest;        /* twice the bits of the least magnitude */
	__m256i highest;        /* unsigned: the most negative value, or with none, the greatest */
	__m256i highest_signed; /* the greatest positive value, or with none, the most negative */
	__m256 sum, squares[2]; /* of the last few blocks */
};

/* Decode the sixteen elements `x`, which lie at `at`, in the dtype's packing. */
TCGD_AVX2_INLINE void decode_halves(int dtype, __m256i x, const char *at, __m256 floats[2])
{
	if (dtype == TCGD_FLOAT16) {
		floats[0] = _mm256_cvtph_ps(_mm_loadu_si128((const void *)at));
		floats[1] = _mm256_cvtph_ps(_mm_loadu_si128((const void *)(at + 16)));
	} else {
		floats[0] = _mm256_castsi256_ps(_mm256_slli_epi32(x, 16));
		floats[1] = _mm256_castsi256_ps(_mm256_blend_epi16(x, _mm256_setzero_si256(), 0x55));
	}
}

TCGD_AVX2_INLINE void add_halves(struct half_statistics *s, __m256i x, const __m256 floats[2])
{
	s->nearest = _mm256_min_epu16(s->nearest, _mm256_add_epi16(x, x));
	s->highest = _mm256_max_epu16(s->highest, x);
	s->highest_signed = _mm256_max_epi16(s->highest_signed, x);
	s->sum = _mm256_add_ps(s->sum, _mm256_add_ps(floats[0], floats[1]));
	s->squares[0] = _mm256_fmadd_ps(floats[0], floats[0], s->squares[0]);
	s->squares[1] = _mm256_fmadd_ps(floats[1], floats[1], s->squares[1]);
	TCGD_AVX2_PIN(s->nearest);
	TCGD_AVX2_PIN(s->highest);
	TCGD_AVX2_PIN(s->highest_signed);
	TCGD_AVX2_PIN(s->sum);
}

/* Take the block that holds row `index` and the next. */
TCGD_AVX2_INLINE void sweep_half_block(int dtype, const char *at, size_t index, struct half_statistics *s,
				       struct tcgd_avx2_fingerprint *fingerprint, struct tcgd_avx2_sketcher *sketcher)
{
	struct tcgd_avx2_row row;
	TCGD_UNROLLED
	for (size_t i = 0; i < BLOCK / 2; i += 16, at += 32) {
		if (i % 32 == 0)
			tcgd_avx2_read_ahead(at);
		__m256i x = tcgd_avx2_load(at);
		__m256 floats[2];
		decode_halves(dtype, x, at, floats);
		add_halves(s, x, floats);
		if (!sketcher)
			continue;
		tcgd_avx2_fingerprint_add(fingerprint, i * 2, x);
		size_t column = i % TCGD_SKETCH_SIZE;
		if (column == 0)
			row = tcgd_avx2_row_at(sketcher, packing_of(dtype), index + i / TCGD_SKETCH_SIZE);
		tcgd_avx2_row_add_floats(&row, column, floats[0]);
		tcgd_avx2_row_add_floats(&row, column + (packing_of(dtype) == TCGD_AVX2_FLOATS ? 8 : 1), floats[1]);
	}
}

/* The bits of the 16-bit lane that is least after an XOR with `flip`. */
TCGD_AVX2_INLINE unsigned least_flipped(__m256i x, uint16_t flip)
{
	x = _mm256_xor_si256(x, _mm256_set1_epi16((short)flip));
	__m128i halves = _mm_min_epu16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
	return (uint16_t)_mm_cvtsi128_si32(_mm_minpos_epu16(halves)) ^ flip;
}

/* Many tensors have no zeros, so this is left out of the sweep. */
static TCGD_AVX2 int64_t count_half_zeros(const struct tcgd_strip *rows)
{
	__m256i zeros[2] = { 0 };
	for (const char *block = rows->data, *end = block + rows->count * 2; block < end; block += BLOCK) {
		TCGD_UNROLLED
		for (int i = 0; i < BLOCK / 32; i++) {
			__m256i x = tcgd_avx2_load(block + i * 32);
			__m256i zero = _mm256_cmpeq_epi16(_mm256_add_epi16(x, x), _mm256_setzero_si256());
			zeros[i % 2] = _mm256_sub_epi16(zeros[i % 2], zero);
		}
	}
	return sum_counts(_mm256_madd_epi16(_mm256_add_epi16(zeros[0], zeros[1]), _mm256_set1_epi16(1)));
}

TCGD_AVX2_INLINE __m256d add_floats(__m256d total, __m256 x)
{
	return _mm256_add_pd(total, _mm256_add_pd(tcgd_avx2_low_doubles(x), tcgd_avx2_high_doubles(x)));
}

TCGD_AVX2_INLINE struct sweep sweep_halves(int dtype, const struct tcgd_strip *rows,
					   struct tcgd_avx2_sketcher *sketcher)
{
	struct tcgd_avx2_fingerprint fingerprint = tcgd_avx2_fingerprint_begin(rows);
	struct half_statistics s = { .nearest = _mm256_set1_epi16(-1), .highest_signed = _mm256_set1_epi16(INT16_MIN) };
	__m256d sum = _mm256_setzero_pd(), squares = sum;
	const char *at = rows->data;
	for (int64_t index = 0, end = rows->count / TCGD_SKETCH_SIZE; index < end;) {
		s.sum = s.squares[0] = s.squares[1] = _mm256_setzero_ps();
		for (int64_t pause = tcgd_min_count(index + 2 * FLOAT_BLOCKS, end); index < pause;
		     index += 2, at += BLOCK)
			sweep_half_block(dtype, at, index, &s, &fingerprint, sketcher);
		sum = add_floats(sum, s.sum);
		squares = add_floats(squares, _mm256_add_ps(s.squares[0], s.squares[1]));
	}
	unsigned nearest = least_flipped(s.nearest, 0) / 2, highest = least_flipped(s.highest, 0xffff);
	unsigned highest_signed = least_flipped(s.highest_signed, 0x7fff);
	return (struct sweep){
		.fingerprint = tcgd_avx2_sum_words(fingerprint.terms),
		.zeros = nearest == 0 ? count_half_zeros(rows) : 0,
		.min = tcgd_decode_float(dtype, highest & 0x8000 ? highest : nearest),
		.max = tcgd_decode_float(dtype, highest_signed & 0x8000 ? 0x8000 | nearest : highest_signed),
		.sum = tcgd_avx2_sum(sum),
		.squares = tcgd_avx2_sum(squares),
	};
}

TCGD_AVX2_INLINE struct sweep sweep_rows(const struct tcgd_strip *rows, struct tcgd_avx2_sketcher *sketcher)
{
	if (rows->dtype == TCGD_FLOAT32)
		return sweep_float32(rows, sketcher);
	if (rows->dtype == TCGD_BFLOAT16)
		return sweep_halves(TCGD_BFLOAT16, rows, sketcher);
	return sweep_halves(TCGD_FLOAT16, rows, sketcher);
}

/* Returns false, having added nothing, if the sums of the sweep are too coarse to give the spread. */
static bool add_statistics(const struct tcgd_strip *rows, const struct sweep *sweep, struct tcgd_partial *total)
{
	struct tcgd_partial partial;
	tcgd_partial_init(&partial);
	partial.finite = rows->count;
	partial.zeros = sweep->zeros;
	partial.min = sweep->min;
	partial.max = sweep->max;
	if (sweep->min == sweep->max) {
		partial.origin = sweep->min;
	} else {
		tcgd_partial_set_moments(&partial, 0, sweep->sum, sweep->squares);
		bool in_double = rows->dtype == TCGD_FLOAT32;
		bool cancelled = partial.m2 < sweep->squares * (in_double ? 0x1p-12 : 0x1p-4);
		bool underflowed = !in_double && sweep->squares < 0x1p-100;
		if (cancelled || underflowed)
			return false;
	}
	tcgd_partial_merge(total, &partial);
	return true;
}

/* Returns the parts that are still to be computed. */
static TCGD_AVX2 unsigned digest_fused(const struct tcgd_strip *rows, unsigned parts,
				       struct tcgd_partial_digest *digest)
{
	struct tcgd_avx2_sketcher sketcher;
	struct sweep sweep;
	if (parts & (TCGD_PART_FINGERPRINT | TCGD_PART_SKETCH)) {
		tcgd_avx2_sketcher_init(&sketcher, rows);
		sweep = sweep_rows(rows, &sketcher);
	} else {
		sweep = sweep_rows(rows, NULL);
	}
	if (parts & TCGD_PART_FINGERPRINT)
		digest->partial.fingerprint += sweep.fingerprint;
	if (tcgd_kind_of(sweep.squares) != TCGD_KIND_FINITE)
		return parts & ~TCGD_PART_FINGERPRINT;
	if (parts & TCGD_PART_SKETCH)
		tcgd_avx2_sketcher_fold(&sketcher, packing_of(rows->dtype), digest->sketch);
	return (parts & TCGD_PART_STATS) && !add_statistics(rows, &sweep, &digest->partial) ? TCGD_PART_STATS : 0;
}

static void digest_rows(const struct tcgd_strip *rows, unsigned parts, struct tcgd_partial_digest *digest)
{
	const unsigned of_values = TCGD_PART_STATS | TCGD_PART_SKETCH;
	bool has_sweep = rows->dtype == TCGD_FLOAT32 || rows->dtype == TCGD_BFLOAT16 || rows->dtype == TCGD_FLOAT16;
	if (has_sweep && (parts & of_values))
		parts = digest_fused(rows, parts, digest);
	if (parts & TCGD_PART_FINGERPRINT)
		digest->partial.fingerprint += fingerprint_rows(rows);
	if (parts & of_values)
		tcgd_avx2_values(rows, parts, digest);
}

void tcgd_avx2_digest(const struct tcgd_strip *strip, unsigned parts, struct tcgd_partial_digest *digest)
{
	int size = tcgd_element_size(strip->dtype);
	int64_t unit = size < 4 ? BLOCK / size : TCGD_SKETCH_SIZE; /* whole blocks and whole rows */
	int64_t in_rows = strip->count & -unit;
	if (in_rows) {
		struct tcgd_strip rows = tcgd_strip_part(strip, 0, in_rows);
		digest_rows(&rows, parts, digest);
	}
	if (in_rows < strip->count) {
		struct tcgd_strip rest = tcgd_strip_part(strip, in_rows, unit);
		tcgd_isa_portable.digest(&rest, parts, digest);
	}
}

#endif
