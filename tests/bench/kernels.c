/*
 * The speed of the kernels, each as a ratio to a baseline that is timed next to it on the same memory.
 * Usage: kernels [TEXT]    It prints JSON, for digests.py. TEXT keeps the rows whose names contain it.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/avx2.h"
#include "kernels/kernels.h"
#include "kernels/workers.h"

#define MIB (1 << 20)
#define LARGE (256 * MIB)

enum {
	PAIRS = 11,
	READ_CHUNK = MIB / 4,
	COMPARE = 0, /* in place of digest parts: compare the two halves of the memory */
};

enum layout {
	CONTIGUOUS,
	TRANSPOSED,
	CHANNELS_LAST
};

enum baseline {
	READ,       /* the faster of two plain reads of the same bytes */
	SAME_PACKED /* the same work on a contiguous tensor */
};

static const struct row {
	const char *name;
	unsigned parts;
	enum layout layout;
	int bytes;
	enum baseline baseline;
	double target; /* 0 for none */
	bool float32_only;
} rows[] = {
	{ "NaN scan", TCGD_PART_NONFINITE, CONTIGUOUS, LARGE, READ, 0.9, false },
	{ "NaN scan, transposed", TCGD_PART_NONFINITE, TRANSPOSED, LARGE, READ, 0.9, true },
	{ "fingerprint", TCGD_PART_FINGERPRINT, CONTIGUOUS, LARGE, READ, 0, true },
	{ "statistics", TCGD_PART_STATS, CONTIGUOUS, LARGE, READ, 0, false },
	{ "full digest", TCGD_PART_ALL, CONTIGUOUS, LARGE, READ, 0.55, false },
	{ "full digest, transposed", TCGD_PART_ALL, TRANSPOSED, LARGE, SAME_PACKED, 1 / 3.0, false },
	{ "full digest, channels_last", TCGD_PART_ALL, CHANNELS_LAST, LARGE, SAME_PACKED, 1 / 3.0, false },
	{ "full digest, 1 MiB in cache", TCGD_PART_ALL, CONTIGUOUS, MIB, READ, 0, true },
	{ "full digest, 8 MiB in cache", TCGD_PART_ALL, CONTIGUOUS, 8 * MIB, READ, 0, true },
	{ "comparison", COMPARE, CONTIGUOUS, LARGE, READ, 0, false },
};

static const int dtypes[] = { TCGD_FLOAT32, TCGD_BFLOAT16, TCGD_FLOAT16 };

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Values of either sign, from 1/16 to 16. */
static void fill(char *memory, int dtype)
{
	int size = (int)tcgd_dtype_size(dtype), fraction_bits = dtype == TCGD_FLOAT32 ? 23 : 7, bias = 127;
	if (dtype == TCGD_FLOAT16) {
		fraction_bits = 10;
		bias = 15;
	}
	uint64_t state = 1;
	for (int64_t at = 0; at < LARGE / 2; at += size) {
		state = state * 6364136223846793005ULL + 1442695040888963407ULL;
		uint32_t magnitude =
			((uint32_t)(bias - 4) << fraction_bits) + (uint32_t)(state >> (61 - fraction_bits));
		uint32_t bits = (uint32_t)(state >> 32 & 1) << (8 * size - 1) | magnitude;
		memcpy(memory + at, &bits, sizeof(bits));
	}
	memcpy(memory + LARGE / 2, memory, LARGE / 2);
}

struct reading {
	const char *memory;
	int64_t bytes;
	bool prefetch;
	atomic_llong next;
	atomic_ullong sum; /* so that the reads cannot be left out */
};

#ifdef __x86_64__
static TCGD_AVX2 uint64_t read_chunk_avx2(const char *chunk, bool prefetch)
{
	__m256i sums[4] = { 0 };
	for (const char *at = chunk; at < chunk + READ_CHUNK; at += 128) {
		if (prefetch) {
			tcgd_avx2_read_ahead(at);
			tcgd_avx2_read_ahead(at + 64);
		}
#pragma GCC unroll 4
		for (int i = 0; i < 4; i++)
			sums[i] ^= tcgd_avx2_load(at + 32 * i);
	}
	return tcgd_avx2_sum_words(sums[0] ^ sums[1] ^ sums[2] ^ sums[3]);
}
#endif

static uint64_t read_chunk(const char *chunk, bool prefetch)
{
#ifdef __x86_64__
	if (tcgd_isa_current() != &tcgd_isa_portable)
		return read_chunk_avx2(chunk, prefetch);
#endif
	uint64_t sum = 0;
	for (const char *at = chunk; at < chunk + READ_CHUNK; at += 64) {
		if (prefetch)
			__builtin_prefetch((const void *)((uintptr_t)at + 4096));
		for (int i = 0; i < 64; i += 8)
			sum ^= tcgd_load_bits(at + i, 8);
	}
	return sum;
}

static void read_chunks(void *context)
{
	struct reading *reading = context;
	/* Long runs suit the processor's prefetcher; the kernels divide a tensor as finely. */
	int64_t run = reading->bytes / 64 > READ_CHUNK ? reading->bytes / 64 : READ_CHUNK;
	uint64_t sum = 0;
	for (int64_t start; (start = atomic_fetch_add(&reading->next, run)) < reading->bytes;)
		for (int64_t at = start; at < start + run; at += READ_CHUNK)
			sum += read_chunk(reading->memory + at, reading->prefetch);
	reading->sum += sum;
}

/* Small tensors are timed over many calls. */
static int repeats(const struct row *row)
{
	return row->bytes < LARGE ? LARGE / 4 / row->bytes : 1;
}

static double time_read(const struct row *row, const char *memory, bool prefetch)
{
	double start = now();
	for (int i = 0; i < repeats(row); i++) {
		struct reading reading = { .memory = memory, .bytes = row->bytes, .prefetch = prefetch };
		if (tcgd_workers_limit() > 1)
			tcgd_workers_run(read_chunks, &reading, tcgd_workers_limit() - 1);
		else
			read_chunks(&reading);
	}
	return (now() - start) / repeats(row);
}

static struct tcgd_view make_view(const char *memory, int dtype, int64_t bytes, enum layout layout)
{
	int64_t numel = bytes / (int64_t)tcgd_dtype_size(dtype);
	const int64_t rows = 8192, channels = 128, side = 64, image = channels * side * side;
	if (layout == TRANSPOSED)
		return (struct tcgd_view){ memory, dtype, 2, { numel / rows, rows }, { 1, numel / rows } };
	if (layout == CHANNELS_LAST)
		return (struct tcgd_view){ memory,
					   dtype,
					   4,
					   { numel / image, channels, side, side },
					   { image, 1, side * channels, channels } };
	return (struct tcgd_view){ memory, dtype, 1, { numel }, { 1 } };
}

static double time_kernel(const struct row *row, const char *memory, int dtype, enum layout layout)
{
	struct tcgd_view whole = make_view(memory, dtype, row->bytes, layout);
	struct tcgd_view first_half = make_view(memory, dtype, row->bytes / 2, layout);
	struct tcgd_view second_half = make_view(memory + row->bytes / 2, dtype, row->bytes / 2, layout);
	struct tcgd_tolerance tolerance = { .rtol = 1e-5, .atol = 1e-8 };
	struct tcgd_comparison comparison;
	struct tcgd_digest digest;
	double start = now();
	for (int i = 0; i < repeats(row); i++) {
		if (row->parts == COMPARE)
			tcgd_compare(&first_half, &second_half, &tolerance, &comparison);
		else
			tcgd_digest_compute(&whole, row->parts, &digest);
	}
	return (now() - start) / repeats(row);
}

static int by_value(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

/* It sorts them. */
static double median(double values[PAIRS])
{
	qsort(values, PAIRS, sizeof(*values), by_value);
	return values[PAIRS / 2];
}

/* Gives the kernel's own speed in GB/s, which shows whether a ratio moved because its baseline did. */
static double measure(const struct row *row, const char *memory, int dtype, double *result)
{
	double kernel[PAIRS], baselines[2][PAIRS], ratios[2][PAIRS];
	int variants = row->baseline == READ ? 2 : 1;
	time_kernel(row, memory, dtype, row->layout);
	for (int pair = 0; pair < PAIRS; pair++) {
		kernel[pair] = time_kernel(row, memory, dtype, row->layout);
		for (int i = 0; i < variants; i++) {
			baselines[i][pair] = row->baseline == READ ? time_read(row, memory, i)
								   : time_kernel(row, memory, dtype, CONTIGUOUS);
			ratios[i][pair] = baselines[i][pair] / kernel[pair];
		}
	}
	int best = variants == 2 && median(baselines[1]) < median(baselines[0]);
	memcpy(result, ratios[best], sizeof(ratios[best]));
	return row->bytes / median(kernel) * 1e-9;
}

static void print_row(const char *name, const struct row *row, const double *ratios, double speed)
{
	static bool has_printed;
	printf("%s\n {\"name\": \"%s\", \"baseline\": \"%s\", \"samples\": [", has_printed ? "," : "", name,
	       row->baseline == READ ? "the speed of a plain read" : "the speed of a contiguous one");
	for (int i = 0; i < PAIRS; i++)
		printf("%s%.4f", i ? ", " : "", ratios[i]);
	printf("], \"speed\": %.1f, ", speed);
	if (row->target > 0)
		printf("\"target\": %.3f}", row->target);
	else
		printf("\"target\": null}");
	has_printed = true;
}

static void run_dtype(const char *filter, char *memory, int dtype)
{
	fill(memory, dtype);
	for (const struct row *row = rows; row < rows + sizeof(rows) / sizeof(*rows); row++) {
		for (int threads = 1; threads <= 2; threads++) {
			char name[100];
			double ratios[PAIRS];
			snprintf(name, sizeof(name), "%s, %s, %d thread%s", row->name, tcgd_dtype_name(dtype), threads,
				 threads == 1 ? "" : "s");
			if ((row->float32_only && dtype != TCGD_FLOAT32) || !strstr(name, filter))
				continue;
			tcgd_kernels_set_threads(threads);
			double speed = measure(row, memory, dtype, ratios);
			print_row(name, row, ratios, speed);
		}
	}
}

int main(int argc, char **argv)
{
	char *memory = aligned_alloc(64, LARGE); /* as PyTorch aligns it */
	if (!memory) {
		perror("allocating the tensor");
		return 2;
	}
	putchar('[');
	for (size_t i = 0; i < sizeof(dtypes) / sizeof(*dtypes); i++)
		run_dtype(argc > 1 ? argv[1] : "", memory, dtypes[i]);
	puts("\n]");
	free(memory);
	return 0;
}
