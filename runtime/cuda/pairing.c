/* Myers's greedy search for the shortest edit script. Diagonal k holds the points where x - y = k. */
#include "runtime/cuda/pairing.h"

/** What is left of both sequences between their common start and their common end. */
struct middle {
	const struct tcgd_sequence *was, *now;
	ptrdiff_t start, width, height;
	ptrdiff_t *reach; /* a triangle: for each number of edits, the furthest x on each diagonal */
};

static void pair(const struct middle *middle, ptrdiff_t x, ptrdiff_t y)
{
	middle->was->partners[middle->start + x] = (size_t)(middle->start + y);
	middle->now->partners[middle->start + y] = (size_t)(middle->start + x);
}

static bool is_equal(const struct middle *middle, ptrdiff_t x, ptrdiff_t y)
{
	return x < middle->width && y < middle->height &&
	       middle->was->keys[middle->start + x] == middle->now->keys[middle->start + y];
}

static ptrdiff_t *reach_of(const struct middle *middle, ptrdiff_t edits, ptrdiff_t k)
{
	return &middle->reach[edits * (edits + 1) / 2 + (k + edits) / 2];
}

/** The x at which the best path with that many edits enters diagonal `*k`, which becomes the one that it came from. */
static ptrdiff_t entry_of(const struct middle *middle, ptrdiff_t edits, ptrdiff_t *k)
{
	if (!edits)
		return 0;
	bool adds = *k == -edits ||
		    (*k != edits && *reach_of(middle, edits - 1, *k - 1) < *reach_of(middle, edits - 1, *k + 1));
	*k += adds ? 1 : -1;
	return *reach_of(middle, edits - 1, *k) + !adds;
}

/** @return The least number of edits, or -1 if that is above `most`. */
static ptrdiff_t search(const struct middle *middle, ptrdiff_t most)
{
	for (ptrdiff_t edits = 0; edits <= most; edits++) {
		for (ptrdiff_t k = -edits; k <= edits; k += 2) {
			ptrdiff_t x = entry_of(middle, edits, &(ptrdiff_t){ k });
			while (is_equal(middle, x, x - k))
				x++;
			*reach_of(middle, edits, k) = x;
			if (x == middle->width && x - k == middle->height)
				return edits;
		}
	}
	return -1;
}

static void trace_back(const struct middle *middle, ptrdiff_t edits)
{
	for (ptrdiff_t k = middle->width - middle->height; edits >= 0; edits--) {
		ptrdiff_t diagonal = k, end = *reach_of(middle, edits, k);
		for (ptrdiff_t x = entry_of(middle, edits, &k); x < end; x++)
			pair(middle, x, x - diagonal);
	}
}

static void pair_equal_gaps(const struct middle *middle)
{
	for (ptrdiff_t x = 0, y = 0; x < middle->width; x++, y++) {
		ptrdiff_t first_x = x, first_y = y;
		while (x < middle->width && middle->was->partners[middle->start + x] == TCGD_UNPAIRED)
			x++;
		while (y < middle->height && middle->now->partners[middle->start + y] == TCGD_UNPAIRED)
			y++;
		for (ptrdiff_t i = 0; x - first_x == y - first_y && i < x - first_x; i++)
			pair(middle, first_x + i, first_y + i);
	}
}

bool tcgd_pair_sequences(const struct tcgd_sequence *was, const struct tcgd_sequence *now)
{
	struct middle middle = { was, now, 0, (ptrdiff_t)was->count, (ptrdiff_t)now->count, NULL };
	for (size_t i = 0; i < was->count; i++)
		was->partners[i] = TCGD_UNPAIRED;
	for (size_t i = 0; i < now->count; i++)
		now->partners[i] = TCGD_UNPAIRED;
	for (; is_equal(&middle, 0, 0); middle.start++, middle.width--, middle.height--)
		pair(&middle, 0, 0);
	while (middle.width && middle.height && is_equal(&middle, middle.width - 1, middle.height - 1))
		pair(&middle, --middle.width, --middle.height);
	if (!middle.width || !middle.height)
		return true;

	ptrdiff_t most = middle.width + middle.height;
	most = most < TCGD_PAIRING_MAX_EDITS ? most : TCGD_PAIRING_MAX_EDITS;
	TCGD_AUTO_FREE ptrdiff_t *reach = calloc((size_t)((most + 1) * (most + 2) / 2), sizeof(*reach));
	if (!(middle.reach = reach))
		return false;
	ptrdiff_t edits = search(&middle, most);
	trace_back(&middle, edits);
	for (ptrdiff_t i = 0; edits < 0 && i < middle.width && i < middle.height; i++)
		pair(&middle, i, i);
	pair_equal_gaps(&middle);
	return true;
}
