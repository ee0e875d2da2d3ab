/* A benchmark's figures, held against their samples. */
#include <math.h>

#include "repl/analysis/history/reports.h"

/** How far, in proportion, a stated figure may be from its samples. Either may have been rounded. */
#define ROUNDING 1e-3

static int compare_numbers(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;
	return (first > second) - (first < second);
}

static bool is_in_order(double low, double high)
{
	return low <= high + ROUNDING * fabs(high);
}

static bool is_absent(const json_t *value)
{
	return !value || json_is_null(value);
}

/** Every method puts a quartile on its own side of the median and, given three samples, within their range. */
static struct tcgd_error *check_quartiles(const json_t *quartiles, const double *sorted, size_t count, double median)
{
	const json_t *low = json_array_get(quartiles, 0), *high = json_array_get(quartiles, 1);
	if (json_array_size(quartiles) != 2 || !json_is_number(low) || !json_is_number(high))
		return tcgd_error_new("its quartiles must be two numbers, or null");
	bool around = is_in_order(json_number_value(low), median) && is_in_order(median, json_number_value(high));
	bool within = count < 3 || (is_in_order(sorted[0], json_number_value(low)) &&
				    is_in_order(json_number_value(high), sorted[count - 1]));
	return around && within ? NULL
				: tcgd_error_new("its quartiles, %g and %g, do not fit its samples",
						 json_number_value(low), json_number_value(high));
}

/** `*median` is NaN for a figure that could not be measured. */
static struct tcgd_error *check_samples(const json_t *figure, double *median)
{
	const json_t *samples = json_object_get(figure, "samples"), *ratio = json_object_get(figure, "ratio");
	const json_t *quartiles = json_object_get(figure, "quartiles");
	size_t count = json_array_size(samples);
	int64_t trials = tcgd_json_get_int(figure, "trials");
	if (!json_is_array(samples) || trials < 0 || !(json_is_number(ratio) || json_is_null(ratio)))
		return tcgd_error_new(
			"it needs a list of samples, a whole number of trials, and a ratio that is a number or null");
	if ((size_t)trials != count)
		return tcgd_error_new("its trials are %jd, but its samples are %zu", (intmax_t)trials, count);
	*median = NAN;
	if (!count)
		return is_absent(ratio) && is_absent(quartiles)
			       ? NULL
			       : tcgd_error_new("it has a ratio or quartiles, but no samples");
	TCGD_AUTO_FREE double *sorted = new_array(count, sizeof(*sorted));
	for (size_t i = 0; i < count; i++) {
		sorted[i] = json_number_value(json_array_get(samples, i));
		if (!json_is_number(json_array_get(samples, i)))
			return tcgd_error_new("its sample %zu is not a number", i + 1);
	}
	qsort(sorted, count, sizeof(*sorted), compare_numbers);
	*median = sorted[(count - 1) / 2] / 2 + sorted[count / 2] / 2;
	if (json_is_null(ratio))
		return tcgd_error_new("its ratio is null, but the median of its samples is %g", *median);
	if (fabs(json_number_value(ratio) - *median) > ROUNDING * fabs(*median))
		return tcgd_error_new("its ratio is %g, but the median of its samples is %g", json_number_value(ratio),
				      *median);
	return is_absent(quartiles) ? NULL : check_quartiles(quartiles, sorted, count, *median);
}

static json_t *quartiles_of(const json_t *figure)
{
	const json_t *pair = json_object_get(figure, "quartiles");
	return is_absent(pair) ? json_null()
			       : json_pack("[oo]", short_number(json_number_value(json_array_get(pair, 0))),
					   short_number(json_number_value(json_array_get(pair, 1))));
}

static json_t *target_met(const json_t *figure, double median)
{
	double target = tcgd_json_get_real(figure, "target");
	if (isnan(median) || isnan(target))
		return json_null();
	return json_boolean(tcgd_json_is(figure, "better", "higher") ? median >= target : median <= target);
}

static struct tcgd_error *add_figure(json_t *figures, const json_t *figure)
{
	const json_t *target = json_object_get(figure, "target");
	const char *name = tcgd_json_get_text(figure, "name"), *baseline = tcgd_json_get_text(figure, "baseline");
	if (!*name || !*baseline)
		return tcgd_error_new("it needs a name and a baseline");
	if (!text_has_form(tcgd_json_get_text(figure, "better"), "higher|lower"))
		return tcgd_error_new("its 'better' must be \"higher\" or \"lower\"");
	if (!is_absent(target) && !json_is_number(target))
		return tcgd_error_new("its target must be a number or null");
	double median;
	struct tcgd_error *error = check_samples(figure, &median);
	if (error)
		return error;
	json_array_append_new(figures,
			      json_pack("{so so sO so so so so sO}", "name", public_text(name), "baseline",
					public_text(baseline), "better", json_object_get(figure, "better"), "ratio",
					short_number(median), "quartiles", quartiles_of(figure), "target",
					short_number(tcgd_json_get_real(figure, "target")), "target_met",
					target_met(figure, median), "trials", json_object_get(figure, "trials")));
	return NULL;
}

static struct tcgd_error *add_versions(json_t *versions, json_t *given)
{
	FOR_EACH_MEMBER(name, version, given) {
		json_auto_t *key = public_text(name);
		if (!json_is_string(version))
			return tcgd_error_new("the version of '%s' must be a string", name);
		json_object_set_new(versions, json_string_value(key), public_text(json_string_value(version)));
	}
	return NULL;
}

static struct tcgd_error *add_failed(json_t *result, const json_t *failed)
{
	if (!is_absent(failed) && !json_is_array(failed))
		return tcgd_error_new("its 'failed' must be a list of names");
	FOR_EACH_ITEM(i, item, failed) {
		const char *name = json_string_value(item);
		if (!name)
			return tcgd_error_new("its 'failed' must be a list of names");
		json_array_append_new(json_object_get(result, "failed"), public_text(name));
		json_object_set_new(result, "outcome", json_string("failed"));
	}
	return NULL;
}

struct tcgd_error *result_of_benchmark(const json_t *report, json_t **result)
{
	const json_t *figures = json_object_get(report, "figures");
	json_t *versions = json_object_get(report, "versions");
	const char *device = tcgd_json_get_text(report, "device"), *hardware = tcgd_json_get_text(report, "hardware");
	if (!text_has_form(device, "cpu|gpu"))
		return tcgd_error_new("its device must be \"cpu\" or \"gpu\"");
	if (!*hardware || !json_is_object(versions) || !json_is_array(figures))
		return tcgd_error_new("a benchmark needs its hardware, its versions and a list of figures");
	if (json_array_size(figures) > MAX_ITEMS)
		return tcgd_error_new("it has more than %d figures", MAX_ITEMS);
	*result = json_pack("{ss ss ss so s{} s[] s[]}", "kind", "benchmark", "outcome", "inconclusive", "device",
			    device, "hardware", public_text(hardware), "versions", "figures", "failed");
	struct tcgd_error *error = add_versions(json_object_get(*result, "versions"), versions);
	for (size_t i = 0; !error && i < json_array_size(figures); i++) {
		const json_t *figure = json_array_get(figures, i);
		if ((error = add_figure(json_object_get(*result, "figures"), figure)))
			return tcgd_error_wrap(error, "figure %zu, '%s'", i + 1, tcgd_json_get_text(figure, "name"));
		if (tcgd_json_get_int(figure, "trials") > 0)
			json_object_set_new(*result, "outcome", json_string("passed"));
	}
	return error ? error : add_failed(*result, json_object_get(report, "failed"));
}
