#include "runtime/compare/placement.h"

#include <string.h>

#include "kernels/sketch.h"

/* Each way can cost a pass over the values. The usual ones come first. */
#define MAX_WAYS 96
#define CHUNK 1024

/** How a dimension is dealt out to ranks and micro-batches. */
enum order {
	ORDER_CHUNK,   /* a block for each rank, as by torch.chunk, which its micro-batches divide */
	ORDER_SPLIT,   /* the same, as by torch.tensor_split */
	ORDER_REPEAT,  /* the same, and each micro-batch has as many passes as the reference */
	ORDER_ROUND,   /* a block for each micro-batch, which the ranks divide */
	ORDER_SAMPLES, /* sample by sample, as by DistributedSampler */
	ORDER_HALVES,  /* each of two or three fused tensors is divided by itself */
	ORDER_THIRDS,
	ORDER_COUNT
};

enum fold {
	FOLD_NONE,
	FOLD_IN_TURN,
	FOLD_BLOCKS,
	FOLD_SAMPLES,
	FOLD_HALVES,
	FOLD_THIRDS,
	FOLD_COUNT
};

const struct tcgd_way tcgd_way_as_it_is = { .fold = FOLD_NONE };
const struct tcgd_way tcgd_way_in_turn = { .fold = FOLD_IN_TURN };

/** What a piece is placed in: the shape of the reference's pieces, or of the whole if those say where they lie. */
struct frame {
	struct tcgd_group group;
	int ndim;
	int64_t shape[TCGD_MAX_DIMS];
	int64_t ranks, turns; /* that the reference has; the second on its first rank */
	bool has_rows;        /* the shape is the whole's */
};

/** From an index in a piece to the one in the whole, and from there to the one in the frame. 0 leaves a step out. */
struct axis {
	int64_t base, granule, period;
	int64_t fold_granule, fold_count, modulus;
	int64_t stride; /* of the frame */
};

struct placement {
	struct axis axes[TCGD_MAX_DIMS];
	int64_t has_rows;
};

struct placer {
	struct tcgd_pieces *pieces;
	struct tcgd_piece *piece;
	int world;
	struct frame frame;
	int64_t offset[TCGD_MAX_DIMS]; /* in the whole; or -1 where the piece does not say */
	int cut_dims[TCGD_MAX_DIMS], cut_count;
	struct placement *placements; /* one for each new sketch */
	size_t count;
	bool failed;
};

static bool has_shape(const struct tcgd_observation *observation, const int64_t *shape, int ndim)
{
	return observation->ndim == ndim && memcmp(observation->shape, shape, (size_t)ndim * sizeof(int64_t)) == 0;
}

static bool fits(const struct tcgd_piece *piece, struct tcgd_group group)
{
	const struct tcgd_observation *own = &piece->observation;
	for (size_t i = 0; i < group.count; i++) {
		const struct tcgd_observation *other = &group.pieces[i]->observation;
		if (own->ndim == other->ndim ? has_shape(other, own->shape, own->ndim)
					     : other->digest.summary.numel == tcgd_shape_numel(own->shape, own->ndim))
			return true;
	}
	return false;
}

/** Whether a piece lies in the frame as it is, and in no other way. */
static bool is_plain(const struct tcgd_piece *piece, struct tcgd_group group)
{
	const struct tcgd_observation *own = &piece->observation;
	if (!group.count || !tcgd_shape_numel(own->shape, own->ndim))
		return true;
	const struct tcgd_piece *first = group.pieces[0];
	return !first->whole_rows && fits(piece, (struct tcgd_group){ group.pieces, 1 }) &&
	       (!piece->whole_rows || own->shape[0] <= 1 || piece->first_row % own->shape[0] == 0);
}

bool tcgd_piece_needs_values(const struct tcgd_piece *piece, const struct tcgd_step *reference)
{
	return piece->turn.before || !is_plain(piece, tcgd_step_find(reference, piece->key));
}

static struct frame frame_of(struct tcgd_group group)
{
	const struct tcgd_piece *first = group.pieces[0];
	struct frame frame = { .group = group, .ndim = first->observation.ndim };
	memcpy(frame.shape, first->observation.shape, sizeof(frame.shape));
	for (size_t i = 0; i < group.count; i++) {
		const struct tcgd_piece *piece = group.pieces[i];
		frame.ranks += !i || piece->rank != group.pieces[i - 1]->rank;
		frame.turns += piece->rank == first->rank;
		frame.has_rows |= piece->whole_rows != 0;
		frame.shape[0] = piece->whole_rows ?: frame.shape[0];
	}
	/* A micro-batch's shard is not where the first one's is. */
	if (frame.has_rows && frame.turns > 1)
		frame.shape[0] = first->observation.shape[0];
	frame.has_rows &= frame.turns == 1;
	return frame;
}

/** Give the frame the piece's dimensions, where FSDP has flattened one of them. @return False if it cannot have. */
static bool find_cuts(struct placer *placer, const json_t *shard)
{
	const struct tcgd_observation *own = &placer->piece->observation;
	struct frame *frame = &placer->frame;
	int64_t whole[TCGD_MAX_DIMS], numel = tcgd_shape_numel(frame->shape, frame->ndim);
	bool is_block = placer->piece->is_sharded && !placer->piece->is_term;
	for (size_t i = 0; i < (size_t)own->ndim; i++) {
		int64_t size = json_integer_value(json_array_get(json_object_get(shard, "shape"), i));
		int64_t offset = json_integer_value(json_array_get(json_object_get(shard, "offset"), i));
		bool says = is_block && size > own->shape[i] && offset >= 0 && offset <= size - own->shape[i];
		whole[i] = says ? size : own->shape[i];
		placer->offset[i] = says ? offset : -1;
	}
	if (numel <= 0 || tcgd_shape_numel(whole, own->ndim) < 0)
		return false;
	if (frame->ndim != own->ndim && tcgd_shape_numel(whole, own->ndim) == numel)
		memcpy(frame->shape, whole, (size_t)own->ndim * sizeof(int64_t));
	else if (frame->ndim != own->ndim && own->ndim == 1)
		frame->shape[0] = numel;
	else if (frame->ndim != own->ndim)
		return false;
	frame->ndim = own->ndim;
	for (int i = 0; i < own->ndim; i++)
		if (placer->offset[i] < 0 && own->shape[i] % frame->shape[i])
			placer->cut_dims[placer->cut_count++] = i;
	return placer->cut_count <= TCGD_CUT_DIMS;
}

/** Whether micro-batches may divide a dimension. It is the first, or the second where sequences come first. */
static bool is_batch(const struct placer *placer, int dim)
{
	return tcgd_role_is_of_call(placer->piece->role) && dim <= 1 && placer->cut_count && dim == placer->cut_dims[0];
}

/** Into how many interleaved runs an order divides a piece's dimension, or 0 if it does not apply there. */
static int64_t runs_of(const struct placer *placer, int dim, enum order order)
{
	const struct tcgd_piece *piece = placer->piece;
	if (order == ORDER_SAMPLES)
		return !is_batch(placer, dim) ? 0 : dim ? piece->observation.shape[dim] : piece->turn.batch;
	if (order == ORDER_ROUND)
		return 1;
	bool has_features = !tcgd_role_is_of_call(piece->role) || (dim && dim == piece->observation.ndim - 1);
	return !has_features ? 0 : order == ORDER_HALVES ? 2 : 3;
}

/** @return False if a dimension cannot have been cut so. */
static bool cut_axis(const struct placer *placer, int dim, const struct tcgd_cut *cut, struct axis *axis)
{
	const struct tcgd_piece *piece = placer->piece;
	const struct frame *frame = &placer->frame;
	int64_t size = piece->observation.shape[dim], whole = frame->shape[dim], ranks = cut->ranks;
	int64_t rank = piece->rank / cut->stride % ranks;
	int64_t before = is_batch(placer, dim) ? (int64_t)((__int128)piece->turn.before * size / piece->turn.batch) : 0;
	if (size - 1 > whole * (frame->has_rows ? 1 : (int64_t)frame->group.count) / ranks ||
	    (ranks == 1 && cut->order != ORDER_CHUNK && cut->order != ORDER_REPEAT))
		return false;
	if (cut->order >= ORDER_ROUND) {
		int64_t runs = runs_of(placer, dim, cut->order);
		if (!runs || size % runs)
			return false;
		axis->base = before * ranks + rank * (size / runs);
		axis->granule = runs > 1 ? size / runs : 0;
		axis->period = axis->granule * ranks;
		return true;
	}
	if (cut->order == ORDER_REPEAT && (frame->turns == 1 || !is_batch(placer, dim)))
		return false;
	if (cut->order == ORDER_SPLIT && whole % ranks == 0)
		return false;
	int64_t share = (whole + ranks - 1) / ranks, extra = whole % ranks;
	int64_t start =
		cut->order == ORDER_SPLIT ? rank * (whole / ranks) + (rank < extra ? rank : extra) : rank * share;
	axis->base = start + (cut->order == ORDER_REPEAT ? piece->turn.number / frame->turns * size : before) % share;
	return true;
}

/** @return Whether the reference's pieces can lie so along this dimension, other than as blocks. */
static bool fold_axis(const struct placer *placer, int dim, enum fold fold, struct axis *axis)
{
	const struct tcgd_piece *piece = placer->piece;
	const struct frame *frame = &placer->frame;
	int64_t size = piece->observation.shape[dim], part = frame->shape[dim], runs = fold == FOLD_HALVES ? 2 : 3;
	if (frame->ranks == 1 || frame->has_rows || fold == FOLD_BLOCKS)
		return false;
	if (fold == FOLD_SAMPLES) {
		if (dim || !tcgd_role_is_of_call(piece->role) || size % piece->turn.batch || size == part)
			return false;
		axis->fold_granule = size / piece->turn.batch;
		axis->fold_count = size > part && size / part < frame->ranks ? size / part : frame->ranks;
		return true;
	}
	if (size <= part || size % part || part % runs || !runs_of(placer, dim, ORDER_HALVES))
		return false;
	axis->fold_granule = part / runs;
	axis->fold_count = size / part;
	return true;
}

static int64_t least(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

/** Map an index, and lower `*run` to the number of those from it on that stay neighbours. */
static int64_t map_index(const struct axis *axis, int64_t index, int64_t *run)
{
	if (axis->granule) {
		*run = least(*run, axis->granule - index % axis->granule);
		index = index / axis->granule * axis->period + index % axis->granule;
	}
	index += axis->base;
	if (axis->fold_granule) {
		int64_t within = index % axis->fold_granule;
		*run = least(*run, axis->fold_granule - within);
		index = index / axis->fold_granule / axis->fold_count * axis->fold_granule + within;
	}
	if (axis->modulus) {
		index %= axis->modulus;
		*run = least(*run, axis->modulus - index);
	}
	return index;
}

/** The position of an element in the reference's piece. `*run` is how many from it on follow each other there. */
static uint64_t locate(const struct placer *placer, const struct placement *placement, int64_t index, int64_t *run)
{
	const struct tcgd_observation *own = &placer->piece->observation;
	uint64_t position = 0;
	int64_t inner = 1, within = 0;
	bool is_dense = true; /* the dimensions so far are laid out as in the piece */
	*run = 1;
	for (int i = own->ndim - 1; i >= 0; i--) {
		const struct axis *axis = &placement->axes[i];
		int64_t at = index % own->shape[i], length = own->shape[i] - at;
		position += (uint64_t)map_index(axis, at, &length) * (uint64_t)axis->stride;
		if ((is_dense &= axis->stride == inner))
			*run = length * inner - within;
		is_dense &= !axis->base && !axis->granule && !axis->fold_granule && !axis->modulus;
		within += at * inner;
		inner *= own->shape[i];
		index /= own->shape[i];
	}
	uint64_t start = 0;
	for (size_t i = 0; placement->has_rows && i < placer->frame.group.count; i++) {
		const struct tcgd_piece *shard = placer->frame.group.pieces[i];
		const struct tcgd_observation *rows = &shard->observation;
		uint64_t first = (uint64_t)(shard->first_row * tcgd_shape_numel(rows->shape + 1, rows->ndim - 1));
		if (first > position)
			*run = least(*run, (int64_t)(first - position));
		else if (first > start && rows->shape[0])
			start = first;
	}
	return position - start;
}

static void add_run(double *sketch, uint64_t position, const double *values, int64_t count)
{
	while (count) {
		struct tcgd_sketch_row row = tcgd_sketch_row_at(position / TCGD_SKETCH_SIZE);
		unsigned column = position % TCGD_SKETCH_SIZE;
		for (; count && column < TCGD_SKETCH_SIZE; count--, column++, position++)
			sketch[tcgd_sketch_bucket(row, column)] += tcgd_sketch_term(row, column, *values++);
	}
}

/** Make all the new sketches in one pass over the values. */
static void sketch_all(const struct placer *placer, const struct tcgd_view *view, struct tcgd_sketch *sketches)
{
	int64_t numel = tcgd_view_numel(view), width = tcgd_dtype_is_complex(view->dtype) ? 2 : 1;
	size_t size = tcgd_dtype_size(view->dtype);
	for (int64_t start = 0; start < numel; start += CHUNK) {
		double raw[2 * CHUNK], values[2 * CHUNK] = { 0 };
		int64_t count = least(CHUNK, numel - start), run;
		tcgd_view_gather(view, start, count, raw);
		for (int64_t i = 0; i < count; i++) {
			struct tcgd_element element = tcgd_element_load(view->dtype, (char *)raw + (size_t)i * size);
			values[i * width + width - 1] = element.kind == TCGD_KIND_FINITE ? element.imag : 0;
			values[i * width] = element.kind == TCGD_KIND_FINITE ? element.real : 0;
		}
		for (size_t i = 0; i < placer->count; i++) {
			for (int64_t done = 0; done < count; done += run) {
				uint64_t position = locate(placer, &placer->placements[i], start + done, &run);
				run = least(run, count - done);
				add_run(sketches[i].buckets, position * (uint64_t)width, values + done * width,
					run * width);
			}
		}
	}
}

/** Ways that put a piece in the same place share a sketch. */
static void add_way(struct placer *placer, const struct tcgd_way *way, const struct placement *placement)
{
	struct tcgd_pieces *pieces = placer->pieces;
	size_t index = 0;
	while (index < placer->count && memcmp(&placer->placements[index], placement, sizeof(*placement)) != 0)
		index++;
	if (index == placer->count) {
		placer->failed |=
			!tcgd_array_extend(&placer->placements, placer->count, sizeof(*placement)) ||
			!tcgd_array_extend(&pieces->sketches, pieces->sketch_count, sizeof(*pieces->sketches));
		if (placer->failed)
			return;
		placer->placements[placer->count++] = *placement;
		pieces->sketch_count++;
	}
	if ((placer->failed |= !tcgd_array_extend(&pieces->ways, pieces->way_count, sizeof(*pieces->ways))))
		return;
	pieces->ways[pieces->way_count++] =
		(struct tcgd_placed){ *way, (uint32_t)(pieces->sketch_count - placer->count + index) };
	placer->piece->way_count++;
}

static void add_folds(struct placer *placer, struct tcgd_way way, const struct placement *cut)
{
	const struct frame *frame = &placer->frame;
	for (way.fold = FOLD_BLOCKS; way.fold < FOLD_COUNT && placer->piece->way_count < MAX_WAYS; way.fold++) {
		struct placement placement = *cut;
		bool applies = way.fold == FOLD_BLOCKS;
		int64_t stride = 1;
		for (int i = frame->ndim - 1; i >= 0; stride *= frame->shape[i--]) {
			struct axis *axis = &placement.axes[i];
			int64_t run = 1;
			applies |= fold_axis(placer, i, way.fold, axis);
			axis->base = placer->offset[i] >= 0 ? placer->offset[i] : axis->base;
			axis->stride = stride;
			if (axis->fold_granule ||
			    map_index(axis, placer->piece->observation.shape[i] - 1, &run) >= frame->shape[i])
				axis->modulus = frame->shape[i];
		}
		if (applies)
			add_way(placer, &way, &placement);
	}
}

/** Try each way for the cut dimensions from number `index` on, among so many ranks as the earlier ones have left. */
// NOLINTNEXTLINE(misc-no-recursion): at most TCGD_CUT_DIMS deep
static void add_cuts(struct placer *placer, struct tcgd_way way, struct placement *placement, int index, int left)
{
	if (index == placer->cut_count) {
		add_folds(placer, way, placement);
		return;
	}
	struct tcgd_cut *cut = &way.cuts[index];
	int dim = placer->cut_dims[index];
	/* Only micro-batches can make up for too few ranks. */
	int64_t fewest =
		is_batch(placer, dim) ? 1 : placer->frame.shape[dim] / placer->piece->observation.shape[dim] / 2;
	for (int ranks = left; ranks >= 1 && ranks >= fewest; ranks--) {
		cut->ranks = ranks;
		int rest = left / ranks;
		int strides = left % ranks ? 0 : ranks == 1 ? 1 : placer->world / ranks;
		for (cut->stride = 1; cut->stride <= strides; cut->stride++) {
			const struct tcgd_cut *first = &way.cuts[0];
			bool overlaps = index && cut->stride * ranks > first->stride &&
					first->stride * first->ranks > cut->stride && first->ranks > 1 && ranks > 1;
			for (cut->order = 0; !overlaps && strides % cut->stride == 0 && cut->order < ORDER_COUNT;
			     cut->order++) {
				placement->axes[dim] = (struct axis){ 0 };
				if (cut_axis(placer, dim, cut, &placement->axes[dim]))
					add_cuts(placer, way, placement, index + 1, rest);
			}
		}
	}
}

static void add_turn(struct placer *placer)
{
	const struct tcgd_piece *piece = placer->piece;
	const struct tcgd_observation *own = &piece->observation;
	struct placement placement = { 0 };
	int64_t stride = 1;
	if (!piece->turn.before || !own->ndim)
		return;
	for (int i = own->ndim - 1; i >= 0; stride *= own->shape[i--])
		placement.axes[i].stride = stride;
	placement.axes[0].base = (int64_t)((__int128)piece->turn.before * own->shape[0] / piece->turn.batch);
	add_way(placer, &tcgd_way_in_turn, &placement);
}

bool tcgd_piece_place(struct tcgd_pieces *pieces, int world, const json_t *shard, const struct tcgd_view *view,
		      const struct tcgd_step *reference)
{
	struct tcgd_piece *piece = &pieces->items[pieces->count - 1];
	struct tcgd_group group = tcgd_step_find(reference, piece->key);
	struct placer placer = { .pieces = pieces, .piece = piece, .world = world };
	piece->fits = fits(piece, group);
	piece->first_way = (uint32_t)pieces->way_count;
	if (!view || !piece->observation.digest.summary.numel)
		return true;
	add_turn(&placer);
	if (!is_plain(piece, group)) {
		placer.frame = frame_of(group);
		struct placement placement = { .has_rows = placer.frame.has_rows };
		if (find_cuts(&placer, shard))
			add_cuts(&placer, (struct tcgd_way){ 0 }, &placement, 0, world);
	}
	if (placer.count && !placer.failed)
		sketch_all(&placer, view, pieces->sketches + pieces->sketch_count - placer.count);
	free(placer.placements);
	return !placer.failed;
}

const double *tcgd_piece_sketch(const struct tcgd_pieces *pieces, const struct tcgd_piece *piece,
				const struct tcgd_way *way)
{
	bool is_cut = false;
	for (uint32_t i = piece->first_way; i < piece->first_way + piece->way_count; i++) {
		if (memcmp(&pieces->ways[i].way, way, sizeof(*way)) == 0)
			return pieces->sketches[pieces->ways[i].sketch].buckets;
		is_cut |= pieces->ways[i].way.fold != FOLD_IN_TURN;
	}
	bool is_own = way->fold == FOLD_IN_TURN ? !piece->turn.before : piece->fits && (!is_cut || !way->fold);
	return is_own || !piece->observation.digest.summary.numel ? piece->observation.digest.sketch : NULL;
}

int tcgd_way_leader(const struct tcgd_way *way, int rank)
{
	for (const struct tcgd_cut *cut = way->cuts; cut < way->cuts + TCGD_CUT_DIMS; cut++)
		rank -= cut->ranks > 0 && cut->stride > 0 ? rank / cut->stride % cut->ranks * cut->stride : 0;
	return rank;
}
