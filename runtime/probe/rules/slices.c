#include "runtime/probe/rules/slices.h"

bool tcgd_part_select(const struct tcgd_rule *rule, const struct tcgd_view *view, struct part *part)
{
	part->view = *view;
	if (!tcgd_slice_resolve(&rule->slice, view->sizes, view->ndim, &part->window))
		return false;
	tcgd_window_apply(&part->window, (int64_t)tcgd_dtype_size(view->dtype), &part->view);
	return true;
}

struct sliced *tcgd_slice_find(const struct probe *probe, uint32_t rule_id)
{
	for (size_t i = 0; i < probe->slice_count; i++)
		if (probe->slices[i].rule_id == rule_id)
			return &probe->slices[i];
	return NULL;
}

/** What a device has made of a rule's slice, or NULL if it was not asked. */
static const struct tcgd_summary *find_on_device(const struct event *event, uint32_t rule_id)
{
	for (int i = 0; event->job && i < TCGD_DEVICE_SLICES; i++)
		if (event->sliced[i] == rule_id)
			return &event->job->slices[i];
	return NULL;
}

const struct sliced *tcgd_slice_observe(struct runtime *runtime, const struct scan *scan, const struct tcgd_rule *rule,
					const struct tcgd_sample *whole)
{
	struct probe *probe = scan->probe;
	struct part part;
	const struct tcgd_summary *given = find_on_device(scan->event, rule->id);
	if (!(given || scan->readable) || !tcgd_part_select(rule, &scan->view, &part))
		return NULL;
	struct sliced *sliced = tcgd_slice_find(probe, rule->id);
	if (!sliced) {
		if (!(sliced = tcgd_array_extend(&probe->slices, probe->slice_count, sizeof(*sliced)))) {
			tcgd_runtime_fail(runtime, tcgd_error_memory());
			return NULL;
		}
		probe->slice_count++;
		sliced->rule_id = rule->id;
	}
	struct tcgd_observation observation = scan->observation;
	memcpy(observation.shape, part.view.sizes, (size_t)part.view.ndim * sizeof(int64_t));
	if (given)
		observation.digest.summary = *given;
	else
		tcgd_digest_compute(&part.view, tcgd_rule_parts(rule) | TCGD_PART_STATS, &observation.digest);
	sliced->before = sliced->last;
	sliced->last = tcgd_observation_sample(&observation, whole->probe);
	return sliced;
}
