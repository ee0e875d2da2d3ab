/* Judging two tensors by the best that their sources have: values, else sketches, else hashes and statistics. */
#include <math.h>
#include <string.h>

#include "kernels/element.h"
#include "repl/analysis/tensor/pairs.h"
#include "repl/formats/sha256.h"

/* How far another summation order may move a statistic, relative to the tensor's norm. */
#define STATISTIC_ROUNDING 1e-9
/* Elements of two dtypes are widened this many at a time. */
#define PIECE 1024

struct measure {
	struct pair *pair;
	struct tcgd_tolerance tolerance;
	struct tcgd_comparison total;
	bool identical;
	struct progress *progress;
	double share; /* of each element */
};

static struct tcgd_view row_of(const void *data, int dtype, int64_t count)
{
	return (struct tcgd_view){ .data = data, .dtype = dtype, .ndim = 1, .sizes = { count }, .strides = { 1 } };
}

static struct tcgd_element element_at(const struct tcgd_view *row, int64_t index)
{
	return tcgd_element_load(row->dtype, (const char *)row->data + index * tcgd_element_size(row->dtype));
}

static void add_part(struct tcgd_comparison *total, const struct tcgd_comparison *part, int64_t start)
{
	if (total->first < 0 && part->first >= 0)
		total->first = start + part->first;
	total->mismatches += part->mismatches;
	total->nonfinite_mismatches += part->nonfinite_mismatches;
	total->max_abs_error = fmax(total->max_abs_error, part->max_abs_error);
	total->distance = hypot(total->distance, part->distance);
	total->reference_l2 = hypot(total->reference_l2, part->reference_l2);
}

static __int128 integer_at(const struct tcgd_view *row, int64_t index)
{
	int64_t bits = element_at(row, index).integer;
	return row->dtype == TCGD_UINT64 ? (__int128)(uint64_t)bits : bits;
}

/** No dtype holds both int64 and uint64. */
static void compare_integers(const struct tcgd_view *actual, const struct tcgd_view *reference,
			     struct tcgd_comparison *out)
{
	*out = (struct tcgd_comparison){ .first = -1 };
	for (int64_t i = 0; i < actual->sizes[0]; i++) {
		double expected = (double)integer_at(reference, i);
		double error = fabs((double)(integer_at(actual, i) - integer_at(reference, i)));
		if (error != 0 && !out->mismatches++)
			out->first = i;
		out->max_abs_error = fmax(out->max_abs_error, error);
		out->distance += error * error;
		out->reference_l2 += expected * expected;
	}
	out->distance = sqrt(out->distance);
	out->reference_l2 = sqrt(out->reference_l2);
}

static struct tcgd_view widen(const struct tcgd_view *row, int64_t start, bool as_complex, double *out)
{
	int64_t count = row->sizes[0] - start < PIECE ? row->sizes[0] - start : PIECE;
	for (int64_t i = 0; i < count; i++) {
		struct tcgd_element element = element_at(row, start + i);
		out[i << as_complex] = element.real;
		if (as_complex)
			out[2 * i + 1] = element.imag;
	}
	return row_of(out, as_complex ? TCGD_COMPLEX128 : TCGD_FLOAT64, count);
}

static void compare_promoted(const struct tcgd_view *actual, const struct tcgd_view *reference,
			     const struct tcgd_tolerance *tolerance, struct tcgd_comparison *out)
{
	bool as_complex = tcgd_dtype_is_complex(actual->dtype) || tcgd_dtype_is_complex(reference->dtype);
	*out = (struct tcgd_comparison){ .first = -1 };
	for (int64_t start = 0; start < actual->sizes[0]; start += PIECE) {
		double first[2 * PIECE], second[2 * PIECE];
		struct tcgd_view a = widen(actual, start, as_complex, first),
				 b = widen(reference, start, as_complex, second);
		struct tcgd_comparison part;
		tcgd_compare(&a, &b, tolerance, &part);
		add_part(out, &part, start);
	}
}

static void measure_chunk(void *context, const void *first, const void *second, int64_t start, int64_t count)
{
	struct measure *measure = context;
	struct pair *pair = measure->pair;
	struct tcgd_view reference = row_of(first, pair->reference->observation.dtype, count);
	struct tcgd_view actual = row_of(second, pair->candidate->observation.dtype, count);
	struct tcgd_comparison part;
	measure->identical =
		measure->identical && memcmp(first, second, (size_t)count * tcgd_dtype_size(actual.dtype)) == 0;
	if (actual.dtype == reference.dtype)
		tcgd_compare(&actual, &reference, &measure->tolerance, &part);
	else if (tcgd_dtype_is_exact(actual.dtype) && tcgd_dtype_is_exact(reference.dtype))
		compare_integers(&actual, &reference, &part);
	else
		compare_promoted(&actual, &reference, &measure->tolerance, &part);
	if (measure->total.first < 0 && part.first >= 0) {
		pair->value = tcgd_view_get(&actual, part.first);
		pair->reference_value = tcgd_view_get(&reference, part.first);
	}
	add_part(&measure->total, &part, start);
	progress_add(measure->progress, measure->share * (double)count);
}

static bool same_dtype(const struct pair *pair)
{
	return pair->reference->observation.dtype == pair->candidate->observation.dtype;
}

static bool is_exact(const struct tcgd_limits *limits)
{
	return tcgd_limits_tolerance(limits).bitwise;
}

static struct tcgd_error *judge_values(struct pair *pair, struct progress *progress, double share)
{
	struct tcgd_limits limits = pair->limits;
	if (!same_dtype(pair) && is_exact(&limits))
		limits.atol = 0;
	struct measure measure = { pair,
				   tcgd_limits_tolerance(&limits),
				   { .first = -1 },
				   same_dtype(pair),
				   progress,
				   share / (double)pair->reference->observation.digest.summary.numel };
	struct tcgd_error *error = tensor_values_walk(pair->reference, pair->candidate, measure_chunk, &measure);
	pair->difference = tcgd_difference_measured(&measure.total, &limits);
	pair->nonfinite = measure.total.nonfinite_mismatches;
	if (measure.identical)
		pair->difference = (struct tcgd_difference){ .agreement = TCGD_IDENTICAL };
	return error;
}

static void judge_sketches(struct pair *pair, const struct tcgd_observation *reference, struct tcgd_observation *actual)
{
	struct tcgd_limits limits = pair->limits;
	pair->nonfinite = !tcgd_has_same_nonfinite(&reference->digest.summary, &actual->digest.summary);
	if (same_dtype(pair)) {
		pair->difference = tcgd_difference_judge(actual, NULL, reference, NULL, &limits);
		return;
	}
	/* A sketch is of values, whatever their dtype, but a complex element takes two of its places. */
	pair->difference = (struct tcgd_difference){ .agreement = TCGD_UNDECIDED, .rel_l2 = NAN };
	if (tcgd_dtype_is_complex(actual->dtype) != tcgd_dtype_is_complex(reference->dtype))
		return;
	struct tcgd_observation widened = *reference;
	widened.dtype = actual->dtype = TCGD_FLOAT64;
	actual->digest.summary.fingerprint = ~widened.digest.summary.fingerprint;
	if (is_exact(&limits))
		limits.rel_l2 = 0;
	pair->difference = tcgd_difference_judge(actual, NULL, &widened, NULL, &limits);
}

/** Statistics can only prove that two tensors are apart. `unequal` says that their bytes are known to differ. */
static void judge_statistics(struct pair *pair, const struct tcgd_summary *was, const struct tcgd_summary *now,
			     bool unequal)
{
	const struct tcgd_limits *limits = &pair->limits;
	double root = sqrt((double)(was->numel - was->nan - was->pos_inf - was->neg_inf));
	double extreme = fmax(fabs(now->min - was->min), fabs(now->max - was->max));
	double least =
		fmax(extreme, fmax(fabs(now->l2 - was->l2), root * hypot(now->mean - was->mean, now->std - was->std)));
	least = (isfinite(least) ? least : extreme) - STATISTIC_ROUNDING * was->l2;
	double rtol = fmax(limits->rtol, 0), atol = fmax(limits->atol, 0);
	bool elementwise = limits->rtol >= 0 || limits->atol >= 0;
	pair->nonfinite = now->nan != was->nan || now->pos_inf != was->pos_inf || now->neg_inf != was->neg_inf;
	bool beyond = pair->nonfinite || (is_exact(limits) && (unequal || least > 0 || now->zeros != was->zeros)) ||
		      (limits->rel_l2 >= 0 && least > limits->rel_l2 * was->l2) ||
		      (elementwise && ((unequal && tcgd_dtype_is_exact(pair->reference->observation.dtype)) ||
				       least > atol * root + rtol * was->l2 || extreme > atol + rtol * was->absmax));
	pair->difference =
		(struct tcgd_difference){ .agreement = beyond ? TCGD_OTHER_VALUES : TCGD_UNDECIDED, .rel_l2 = NAN };
}

/** "" if it cannot be known. */
static struct tcgd_error *find_sha256(const struct tensor_entry *entry, char *text)
{
	snprintf(text, SHA256_TEXT_SIZE, "%s", entry->sha256 ?: "");
	return *text || !entry->has_values ? NULL : tensor_values_sha256(entry, NULL, text);
}

static bool has_parts(const struct tcgd_observation *observation, unsigned parts)
{
	return (observation->digest.summary.parts & parts) == parts;
}

static struct tcgd_error *judge_digests(struct pair *pair)
{
	const struct tensor_entry *const entries[] = { pair->reference, pair->candidate };
	struct tcgd_observation observations[2];
	char hashes[2][SHA256_TEXT_SIZE];
	struct tcgd_error *error = NULL;
	for (int i = 0; !error && i < 2; i++) {
		observations[i] = entries[i]->observation;
		if (entries[i]->has_values && !has_parts(&observations[i], TCGD_PART_ALL))
			error = tensor_values_digest(entries[i], &observations[i]);
	}
	if (!error && has_parts(&observations[0], TCGD_PART_ALL) && has_parts(&observations[1], TCGD_PART_ALL)) {
		judge_sketches(pair, &observations[0], &observations[1]);
		return NULL;
	}
	if (error || (error = find_sha256(entries[0], hashes[0])) || (error = find_sha256(entries[1], hashes[1])))
		return error;
	bool hashed = same_dtype(pair) && *hashes[0] && *hashes[1];
	if (hashed && strcmp(hashes[0], hashes[1]) == 0)
		pair->difference = (struct tcgd_difference){ .agreement = TCGD_IDENTICAL };
	else
		judge_statistics(pair, &observations[0].digest.summary, &observations[1].digest.summary, hashed);
	return NULL;
}

static bool is_known_identical(const struct pair *pair)
{
	const struct tensor_entry *a = pair->reference, *b = pair->candidate;
	if (a->sha256 && b->sha256)
		return same_dtype(pair) && strcmp(a->sha256, b->sha256) == 0;
	return has_parts(&a->observation, TCGD_PART_FINGERPRINT) && has_parts(&b->observation, TCGD_PART_FINGERPRINT) &&
	       tcgd_is_identical(&a->observation, &b->observation);
}

/** A text has no distance. It is equal to another, or it is not. */
static void judge_texts(struct pair *pair)
{
	const struct tensor_entry *a = pair->reference, *b = pair->candidate;
	size_t size = tensor_entry_size(a);
	bool same = a->plain >= PLAIN_TEXT && b->plain >= PLAIN_TEXT && size == tensor_entry_size(b) &&
		    memcmp(a->view->data, b->view->data, size) == 0;
	pair->difference = (struct tcgd_difference){ .agreement = same ? TCGD_IDENTICAL : TCGD_OTHER_VALUES,
						     .rel_l2 = same ? 0 : NAN };
	pair->lacks_noise = false;
}

struct tcgd_error *pair_judge(struct pair *pair, bool promote, struct progress *progress, double share)
{
	const struct tcgd_observation *a = &pair->reference->observation, *b = &pair->candidate->observation;
	struct tcgd_error *error = NULL;
	/* Python's 1 is its 1.0, and no tolerance applies to a count. */
	promote |= pair->reference->plain && pair->candidate->plain;
	if (pair->reference->plain && tcgd_dtype_is_exact(a->dtype) && tcgd_dtype_is_exact(b->dtype))
		pair->limits = (struct tcgd_limits){ -1, -1, -1, false };
	if (pair->reference->plain >= PLAIN_TEXT || pair->candidate->plain >= PLAIN_TEXT) {
		judge_texts(pair);
	} else if (a->ndim != b->ndim || memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof(int64_t)) != 0) {
		pair->difference.agreement = TCGD_OTHER_SHAPE;
	} else if (!same_dtype(pair) && !promote) {
		pair->difference.agreement = TCGD_OTHER_DTYPE;
	} else if (is_known_identical(pair) || !a->digest.summary.numel) {
		pair->difference.agreement = TCGD_IDENTICAL;
	} else if (pair->reference->has_values && pair->candidate->has_values) {
		error = judge_values(pair, progress, share);
		share = 0;
	} else {
		error = judge_digests(pair);
	}
	pair->finding = (int)pair->difference.agreement;
	if (pair->lacks_noise && pair->finding == TCGD_OTHER_VALUES && !pair->nonfinite)
		pair->finding = TCGD_UNDECIDED;
	progress_add(progress, share);
	return error;
}
