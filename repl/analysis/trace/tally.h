/* Statistics: totals of durations by any key, and how values are spread. */
#pragma once

#include "repl/analysis/trace/order.h"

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
struct tally *tally_of_text(struct tallies *tallies, const char *key, const struct trace_event *event);
struct tally *tally_of_pair(struct tallies *tallies, int64_t first, int64_t second, const struct trace_event *event);
void tally_add(struct tally *tally, int64_t duration);
/** {"count", "total_us", "mean_us", "std_us", "min_us", "max_us"} */
json_t *tally_json(const struct tally *tally);
void tallies_clear(struct tallies *tallies);

/** The tally for the name of `owner` together with the names of its kernels. */
struct tally *tally_of_sequence(struct tallies *tallies, const struct trace_event *owner, const struct entry *kernels,
				size_t count);
/** The names of the kernels in the key of such a tally. */
json_t *sequence_names(const struct trace *trace, const struct tallies *tallies, size_t place);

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
