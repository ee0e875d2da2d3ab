/* Cutting a layout into strips. */
#include "kernels/packer.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/element.h"

enum {
	CACHE_LINE = 64,
	PANEL_RUN_BYTES = 256, /* how much a panel should take from each place that it reads */
	PANEL_MIN_BYTES = 256 << 10,
	PANEL_MAX_BYTES = 4 << 20,
};

struct tcgd_strip tcgd_strip_part(const struct tcgd_strip *strip, int64_t skip, int64_t limit)
{
	return (struct tcgd_strip){
		.data = strip->data + skip * tcgd_element_size(strip->dtype),
		.dtype = strip->dtype,
		.start = strip->start + skip,
		.count = tcgd_min_count(strip->count - skip, limit),
	};
}

/*
 * One strip of a transposed tensor may use one element of each cache line that it touches. A panel holds many whole
 * steps of the crosswise axis, so that the rest of each line is used too.
 */
static void allocate_panel(struct tcgd_packer *packer)
{
	const struct tcgd_layout *layout = packer->layout;
	const struct tcgd_axis *axis = &layout->axes[layout->crosswise];
	int size = layout->element_size;
	if (axis->span > PANEL_MAX_BYTES / 2 / size)
		return;
	int64_t bytes = axis->span * tcgd_min_count(axis->size * size, PANEL_RUN_BYTES);
	bytes = bytes < PANEL_MIN_BYTES ? PANEL_MIN_BYTES : tcgd_min_count(bytes, PANEL_MAX_BYTES);
	int64_t steps_in_range = (packer->end - 1) / axis->span - packer->next / axis->span + 1;
	int64_t steps = tcgd_min_count(bytes / size / axis->span, steps_in_range);
	packer->panel_capacity = steps * axis->span;
	bytes = (packer->panel_capacity * size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
	packer->panel = aligned_alloc(CACHE_LINE, bytes);
}

void tcgd_packer_init(struct tcgd_packer *packer, const struct tcgd_layout *layout, int64_t start, int64_t count)
{
	packer->layout = layout;
	packer->next = start;
	packer->end = start + count;
	packer->panel = NULL;
	packer->panel_start = packer->panel_end = packer->panel_capacity = 0;
	if (layout->crosswise >= 0 && count > TCGD_STRIP_BYTES / layout->element_size)
		allocate_panel(packer);
}

/* Fill the panel from the step that holds element `start` on. */
static void fill_panel(struct tcgd_packer *packer, int64_t start)
{
	const struct tcgd_layout *layout = packer->layout;
	int64_t span = layout->axes[layout->crosswise].span;
	int64_t last_step_end = (packer->end + span - 1) / span * span;
	packer->panel_start = start / span * span;
	packer->panel_end = tcgd_min_count(packer->panel_start + packer->panel_capacity, last_step_end);
	tcgd_layout_gather(layout, packer->panel_start, packer->panel_end - packer->panel_start, packer->panel);
}

static const char *from_panel(struct tcgd_packer *packer, int64_t start, int64_t count)
{
	int size = packer->layout->element_size;
	if (start >= packer->panel_end)
		fill_panel(packer, start);
	const char *at = packer->panel + (start - packer->panel_start) * size;
	int64_t head = packer->panel_end - start;
	if (head >= count)
		return at;
	/* A panel is longer than a strip, so the next one has all the rest. */
	memcpy(packer->buffer, at, head * size);
	fill_panel(packer, start + head);
	memcpy(packer->buffer + head * size, packer->panel, (count - head) * size);
	return packer->buffer;
}

static const char *pack(struct tcgd_packer *packer, int64_t start, int64_t count)
{
	if (packer->panel)
		return from_panel(packer, start, count);
	int64_t adjacent;
	const char *in_place = tcgd_layout_locate(packer->layout, start, &adjacent);
	if (adjacent >= count)
		return in_place;
	tcgd_layout_gather(packer->layout, start, count, packer->buffer);
	return packer->buffer;
}

bool tcgd_packer_next(struct tcgd_packer *packer, struct tcgd_strip *strip)
{
	if (packer->next == packer->end)
		return false;
	strip->dtype = packer->layout->dtype;
	strip->start = packer->next;
	strip->count = tcgd_min_count(packer->end - packer->next, TCGD_STRIP_BYTES / packer->layout->element_size);
	strip->data = pack(packer, strip->start, strip->count);
	packer->next += strip->count;
	return true;
}

void tcgd_packer_deinit(struct tcgd_packer *packer)
{
	free(packer->panel);
}
