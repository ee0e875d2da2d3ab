/*
 * Transposing with AVX2. Strides are often powers of two, which puts the columns' lines in the same few cache sets.
 * So each is read once, into a small packed stage, and the tiles are taken from there.
 */
#include "kernels/avx2.h"

#ifdef __x86_64__

enum {
	LINE = 64,
	RUN_BYTES = 512,    /* the most that the stage holds of a column */
	STAGE_COLUMNS = 32, /* enough for a tile of 1-byte elements */
};

TCGD_AVX2_INLINE __m256i interleave_low(int size, __m256i a, __m256i b)
{
	if (size == 1)
		return _mm256_unpacklo_epi8(a, b);
	if (size == 2)
		return _mm256_unpacklo_epi16(a, b);
	return size == 4 ? _mm256_unpacklo_epi32(a, b) : _mm256_unpacklo_epi64(a, b);
}

TCGD_AVX2_INLINE __m256i interleave_high(int size, __m256i a, __m256i b)
{
	if (size == 1)
		return _mm256_unpackhi_epi8(a, b);
	if (size == 2)
		return _mm256_unpackhi_epi16(a, b);
	return size == 4 ? _mm256_unpackhi_epi32(a, b) : _mm256_unpackhi_epi64(a, b);
}

/* A tile has 16 bytes of each column and 32 of each row. Each 128-bit lane is transposed by perfect shuffles. */
TCGD_AVX2_INLINE void transpose_tile(int size, const char *from, char *to, int64_t row_stride)
{
	const int rows = 16 / size;
	__m256i tile[16], next[16];
#pragma GCC unroll 16
	for (int i = 0; i < rows; i++)
		tile[i] = _mm256_loadu2_m128i((const void *)(from + (rows + i) * RUN_BYTES),
					      (const void *)(from + i * RUN_BYTES));
#pragma GCC unroll 4
	for (int round = 0; round < __builtin_ctz(rows); round++) {
#pragma GCC unroll 8
		for (int i = 0; i < rows / 2; i++) {
			next[2 * i] = interleave_low(size, tile[i], tile[rows / 2 + i]);
			next[2 * i + 1] = interleave_high(size, tile[i], tile[rows / 2 + i]);
		}
#pragma GCC unroll 16
		for (int i = 0; i < rows; i++)
			tile[i] = next[i];
	}
#pragma GCC unroll 16
	for (int i = 0; i < rows; i++)
		_mm256_storeu_si256((void *)(to + i * row_stride), tile[i]);
}

/* Where the piece that would begin at `at` goes: the last one overlaps the one before, and so is whole. */
static int64_t pull_back(int64_t at, int64_t piece, int64_t total)
{
	return tcgd_min_count(at, total - piece);
}

/* Copy `run` bytes, from 16 to RUN_BYTES, of each column. Meanwhile fetch those of the next block. */
TCGD_AVX2_INLINE void fill_stage(char *stage, const char *from, int64_t column_stride, int64_t columns, int64_t run)
{
	for (int64_t column = 0; column < columns; column++, from += column_stride, stage += RUN_BYTES) {
		for (int64_t at = 0; at < run; at += LINE)
			tcgd_avx2_prefetch(from, columns * column_stride + at);
		tcgd_avx2_prefetch(from, columns * column_stride + run - 1);
		int64_t at = 0;
		for (; at + 32 <= run; at += 32)
			_mm256_store_si256((void *)(stage + at), tcgd_avx2_load(from + at));
		for (; at < run; at += 16) {
			int64_t last = pull_back(at, 16, run);
			_mm_storeu_si128((void *)(stage + last), _mm_loadu_si128((const void *)(from + last)));
		}
	}
}

TCGD_AVX2_INLINE void drain_stage(int size, const char *stage, char *to, int64_t row_stride, int64_t columns,
				  int64_t run)
{
	for (int64_t next_row = 0; next_row < run; next_row += 16) {
		int64_t top = pull_back(next_row, 16, run);
		for (int64_t next = 0; next < columns; next += 32 / size) {
			int64_t column = pull_back(next, 32 / size, columns);
			char *at = to + top / size * row_stride + column * size;
			transpose_tile(size, stage + column * RUN_BYTES + top, at, row_stride);
		}
	}
}

TCGD_AVX2_INLINE void transpose_sized(int size, const struct tcgd_transpose *transpose)
{
	_Alignas(LINE) char stage[STAGE_COLUMNS * RUN_BYTES];
	int64_t height = transpose->rows * size;
	for (int64_t next_row = 0; next_row < height; next_row += RUN_BYTES) {
		int64_t top = pull_back(next_row, 16, height), run = tcgd_min_count(height - top, RUN_BYTES);
		for (int64_t next = 0; next < transpose->columns; next += STAGE_COLUMNS) {
			int64_t left = pull_back(next, 32 / size, transpose->columns);
			int64_t columns = tcgd_min_count(transpose->columns - left, STAGE_COLUMNS);
			const char *from = transpose->from + left * transpose->column_stride + top;
			fill_stage(stage, from, transpose->column_stride, columns, run);
			drain_stage(size, stage, transpose->to + top / size * transpose->row_stride + left * size,
				    transpose->row_stride, columns, run);
		}
	}
}

TCGD_AVX2 void tcgd_avx2_transpose(const struct tcgd_transpose *transpose)
{
	int size = transpose->element_size;
	if (size > 8 || transpose->rows * size < 16 || transpose->columns * size < 32)
		tcgd_portable_transpose(transpose);
	else if (size == 1)
		transpose_sized(1, transpose);
	else if (size == 2)
		transpose_sized(2, transpose);
	else if (size == 4)
		transpose_sized(4, transpose);
	else
		transpose_sized(8, transpose);
}

#endif
