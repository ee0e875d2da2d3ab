/* Statistics: totals of durations by any key, and how values are spread. */
#pragma once

#include "repl/analysis/trace/study.h"

/** Start from all zeros. */
struct tally {
	int64_t count, total, least, most;
	double mean, squares;
	const struct trace_event *event; /* the first that had the key */
	int64_t sums[4];                 /* for the caller to use */
	double extra;                    /* likewise, for a sum that no limit on durations bounds */
};

/** Start from all zeros. Tally i has the key `keys.items[i]`, and they are in the order of first sight. */
struct tallies {
	struct strings keys;
	struct tally *items;
	size_t count;
};

#define AUTO_TALLIES TCGD_CLEANUP(tallies_clear) struct tallies

/** The key's tally, which stays in place until the next call. */
struct tally *tally_of(struct tallies *tallies, const void *key, size_t size, const struct trace_event *event);
struct tally *tally_of_text(struct tallies *tallies, const char *key, const struct trace_event *event);
struct tally *tally_of_pair(struct tallies *tallies, int64_t first, int64_t second, const struct trace_event *event);
void tally_add(struct tally *tally, int64_t duration);
/** {"count", "total_us", "mean_us", "std_us", "min_us", "max_us"} */
json_t *tally_json(const struct tally *tally);
void tallies_clear(struct tallies *tallies);

/** A key of any length, made of numbers. Start from all zeros, and free `parts` at the end. */
struct long_key {
	uint32_t *parts;
	size_t count;
};

void long_key_add(struct long_key *key, uint32_t part);
/** The texts of a tally's key, which is made of the trace's strings, from part `first` on. */
json_t *long_key_texts(const struct trace *trace, const struct tallies *tallies, size_t place, size_t first);

struct sample {
	double value, weight;
};

/** Start from all zeros, and free `items` at the end. */
struct samples {
	struct sample *items;
	size_t count;
};

/** A sample of no weight is left out. */
void samples_add(struct samples *samples, double value, double weight);
/**
 * Put "mean", "std", "min", "p25", "median", "p75" and "max" in a row, each followed by `unit`. Unless `weighted`,
 * the weights must be 1: quartiles are then interpolated, and the deviation is that of a sample.
 */
void samples_describe(struct samples *samples, bool weighted, const char *unit, json_t *row);
