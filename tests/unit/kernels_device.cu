/*
 * Uses every freestanding definition in device code, to show that they compile there. It is never run.
 */
#include "kernels/partial.h"
#include "kernels/rule.h"
#include "kernels/sample.h"
#include "kernels/sketch.h"

extern "C" __global__ void digest_whole_blocks(tcgd_view view, const double *reference, tcgd_digest *out,
					       double *distance)
{
	const char *data = (const char *)view.data;
	int64_t numel = tcgd_view_numel(&view), size = tcgd_element_size(view.dtype);
	double sketch[TCGD_SKETCH_SIZE] = { 0 };
	tcgd_partial partial;
	tcgd_partial_init(&partial);
	for (int64_t i = 0; i < numel; i++) {
		tcgd_element element = tcgd_element_load(view.dtype, data + i * size);
		uint64_t position = tcgd_sketch_position(view.dtype, i);
		tcgd_sketch_row row = tcgd_sketch_row_at(position / TCGD_SKETCH_SIZE);
		tcgd_partial_add(&partial, view.dtype, &element, i);
		tcgd_sketch_add(sketch, row, position % TCGD_SKETCH_SIZE, view.dtype, &element);
	}
	for (int64_t block = 0; block < numel * size / TCGD_FINGERPRINT_BLOCK_BYTES; block++)
		partial.fingerprint += tcgd_fingerprint_block(data + block * TCGD_FINGERPRINT_BLOCK_BYTES, block);
	tcgd_partial_finish(&partial, view.dtype, numel, TCGD_PART_ALL, &out->summary);
	tcgd_sketch_merge(out->sketch, sketch);
	*distance = tcgd_sketch_estimate(out->sketch, reference);
}

extern "C" __global__ void judge_slice(const tcgd_rule *rule, tcgd_view *view, const tcgd_sample *sample, int *out)
{
	tcgd_window window;
	tcgd_situation situation = {};
	situation.facts[TCGD_SOURCE_NOW].summary = &sample->summary;
	if (tcgd_slice_resolve(&rule->slice, view->sizes, view->ndim, &window))
		tcgd_window_apply(&window, tcgd_element_size(view->dtype), view);
	*out = tcgd_rule_judge(rule, &situation);
}
