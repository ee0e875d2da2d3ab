/*
 * Transposing with AVX2. Strides are often powers of two, which puts a tile's lines in the same few cache sets. So
 * each line is touched once: columns are copied to a packed stage, and rows are written a whole line at a time.
 */
#include "kernels/avx2.h"

#ifdef __x86_64__

enum {
	LINE = 64,
	STAGE_BYTES = 16384,
	RUN_BYTES = STAGE_BYTES / LINE, /* of each column in the stage, which has room for a line of 1-byte columns */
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

/* Transpose `run` bytes, from 16 to RUN_BYTES, of each of the columns that fill one line of a row. */
TCGD_AVX2_INLINE void transpose_block(int size, const struct tcgd_transpose *transpose, const char *from, char *to,
				      int64_t run)
{
	_Alignas(LINE) char stage[STAGE_BYTES];
	const int columns = LINE / size;
	const int64_t column_stride = transpose->column_stride, row_stride = transpose->row_stride;
	for (int column = 0; column < columns; column++, from += column_stride) {
		for (int64_t at = 0; at < run; at += LINE)
			tcgd_avx2_prefetch(from, columns * column_stride + at);
		tcgd_avx2_prefetch(from, columns * column_stride + run - 1);
		for (int64_t next = 0; next < run; next += 16) {
			int64_t at = pull_back(next, 16, run);
			_mm_storeu_si128((void *)(stage + column * RUN_BYTES + at),
					 _mm_loadu_si128((const void *)(from + at)));
		}
	}
	for (int64_t next = 0; next < run; next += 16) {
		int64_t at = pull_back(next, 16, run);
		char *rows = to + at / size * row_stride;
		transpose_tile(size, stage + at, rows, row_stride);
		transpose_tile(size, stage + columns / 2 * RUN_BYTES + at, rows + LINE / 2, row_stride);
	}
}

TCGD_AVX2_INLINE void transpose_sized(int size, const struct tcgd_transpose *transpose)
{
	int64_t height = transpose->rows * size;
	for (int64_t next_row = 0; next_row < height; next_row += RUN_BYTES) {
		int64_t top = pull_back(next_row, 16, height), run = tcgd_min_count(height - top, RUN_BYTES);
		for (int64_t next = 0; next < transpose->columns; next += LINE / size) {
			int64_t column = pull_back(next, LINE / size, transpose->columns);
			transpose_block(size, transpose, transpose->from + column * transpose->column_stride + top,
					transpose->to + top / size * transpose->row_stride + column * size, run);
		}
	}
}

TCGD_AVX2 void tcgd_avx2_transpose(const struct tcgd_transpose *transpose)
{
	int size = transpose->element_size;
	if (size > 8 || transpose->rows * size < 16 || transpose->columns * size < LINE)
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
