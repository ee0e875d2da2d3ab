/* How a statistic has moved over the recent steps that the ring still holds. */
#include <math.h>

#include "repl/analysis/tensor/pictures.h"
#include "repl/formats/insist.h"

const char *const trend_fields[] = { "absmax", "l2", "mean", "std", "min", "max", "zeros", NULL };

static double field_of(const struct tcgd_summary *summary, int field)
{
	const double values[] = { summary->absmax, summary->l2,  summary->mean,         summary->std,
				  summary->min,    summary->max, (double)summary->zeros };
	return summary->parts & TCGD_PART_STATS ? values[field] : NAN;
}

/** Of a step's calls, the one that is furthest from zero stands for all. */
static void add_sample(json_t *points, const struct tcgd_sample *sample, int field, size_t most)
{
	const struct tcgd_summary *summary = &sample->summary;
	double value = field_of(summary, field);
	bool bad = (summary->parts & TCGD_PART_NONFINITE) && (summary->nan || summary->pos_inf);
	if (isnan(value) && !bad)
		return;
	json_t *point = json_array_get(points, json_array_size(points) - 1);
	if (tcgd_json_get_int(point, "step") != sample->step) {
		point = json_pack("{sI sn sb}", "step", (json_int_t)sample->step, "value", "nonfinite", false);
		json_array_append_new(points, point);
	}
	if (bad)
		json_object_set_new(point, "nonfinite", json_true());
	if (!isnan(value) && !(fabs(tcgd_json_get_real(point, "value")) >= fabs(value)))
		json_object_set_new(point, "value", tcgd_json_real(value));
	if (json_array_size(points) > most)
		json_array_remove(points, 0);
}

json_t *trend_make(const struct snapshot *snapshot, const bool *chosen, int field, size_t steps)
{
	TCGD_AUTO_FREE json_t **series = new_array(snapshot->probe_count, sizeof(json_t *));
	json_t *trends = json_array();
	for (size_t i = 0; i < snapshot->probe_count; i++)
		if (chosen[i])
			json_array_append_new(trends,
					      json_pack("{so so}", "probe", tcgd_json_text(snapshot->probes[i].name),
							"points", series[i] = json_array()));
	for (size_t i = 0; i < snapshot->recent_count; i++)
		if (series[snapshot->recent[i].probe])
			add_sample(series[snapshot->recent[i].probe], &snapshot->recent[i], field, steps);
	return json_pack("{ss so}", "field", trend_fields[field], "trends", trends);
}
