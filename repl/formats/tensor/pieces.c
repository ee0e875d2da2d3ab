/* Tensors that were saved in shards. They stay in their files, and are put together a few elements at a time. */
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "kernels/kernels.h"
#include "repl/formats/tensor/tensors.h"

/**
 * The sum of a pseudo-random weight over a block's elements. An element's weight is a product with a factor for each
 * dimension, which is the difference between the hashes of its two edges, so only the block's own edges count.
 */
static uint64_t weight_of(const int64_t *corner, const struct tcgd_view *view)
{
	uint64_t weight = 1;
	for (int i = 0; i < view->ndim; i++) {
		int64_t start = corner[i], end = start + view->sizes[i];
		weight *= XXH3_64bits_withSeed(&end, sizeof(end), (uint64_t)i) -
			  XXH3_64bits_withSeed(&start, sizeof(start), (uint64_t)i);
	}
	return weight;
}

/* A gap or an overlap changes the total weight. That takes linear time, where trying each two pieces would not. */
bool pieces_tile(const struct named_tensor *tensor)
{
	const struct tcgd_view *whole = &tensor->view;
	int64_t left = tcgd_view_numel(whole);
	uint64_t weight = 0;
	for (size_t i = 0; i < tensor->piece_count; i++) {
		const struct tensor_piece *piece = &tensor->pieces[i];
		if (piece->view.ndim != whole->ndim || piece->view.dtype != whole->dtype ||
		    (left -= tcgd_view_numel(&piece->view)) < 0)
			return false;
		for (int dim = 0; dim < whole->ndim; dim++)
			if (piece->corner[dim] < 0 || piece->corner[dim] > whole->sizes[dim] - piece->view.sizes[dim])
				return false;
		weight += weight_of(piece->corner, &piece->view);
	}
	return !left && weight == weight_of((const int64_t[TCGD_MAX_DIMS]){ 0 }, whole);
}

/** How many of a piece's elements come before a row-major index of the whole, whose strides are contiguous. */
static int64_t count_before(const struct tensor_piece *piece, const struct tcgd_view *whole, int64_t index)
{
	int64_t count = 0, inner = tcgd_view_numel(&piece->view);
	for (int i = 0; i < whole->ndim; i++) {
		int64_t place = index / whole->strides[i] - piece->corner[i], size = piece->view.sizes[i];
		inner /= size;
		count += MAX(0, MIN(place, size)) * inner;
		if (place < 0 || place >= size)
			break;
		index %= whole->strides[i];
	}
	return count;
}

/** The index in the whole of a piece's element. */
static int64_t locate(const struct tensor_piece *piece, const struct tcgd_view *whole, int64_t element)
{
	int64_t index = 0;
	for (int i = whole->ndim - 1; i >= 0; i--) {
		index += (piece->corner[i] + element % piece->view.sizes[i]) * whole->strides[i];
		element /= piece->view.sizes[i];
	}
	return index;
}

void tensor_gather(const struct named_tensor *tensor, int64_t start, int64_t count, void *out)
{
	const struct tcgd_view *whole = &tensor->view;
	size_t item = tcgd_dtype_size(whole->dtype);
	if (!tensor->piece_count) {
		tcgd_view_gather(whole, start, count, out);
		return;
	}
	/* Pieces that were made to fool pieces_tile() must not bring old memory to light. */
	memset(out, 0, (size_t)count * item);
	for (const struct tensor_piece *piece = tensor->pieces; piece < tensor->pieces + tensor->piece_count; piece++) {
		int64_t width = piece->view.sizes[whole->ndim - 1], end = count_before(piece, whole, start + count);
		for (int64_t element = count_before(piece, whole, start), run; element < end; element += run) {
			run = MIN(width - element % width, end - element);
			tcgd_view_gather(&piece->view, element, run,
					 (char *)out + (size_t)(locate(piece, whole, element) - start) * item);
		}
	}
}
