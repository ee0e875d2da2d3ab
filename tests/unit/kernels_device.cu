/*
 * Uses every freestanding definition in device code, to show that they compile there. It is never run.
 * From the repository's root: nvcc -I. -Werror all-warnings -c tests/unit/kernels_device.cu -o /dev/null
 */
#include "kernels/partial.h"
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
