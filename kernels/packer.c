/* Cutting a layout into strips. */
#include "kernels/packer.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/element.h"

enum {
	CACHE_LINE = 64,
	PANEL_RUN_BYTES = 512, /* how much a panel should take from each place that it reads */
	CONFLICT_PITCH = 1024, /* rows a multiple of this apart would compete for a few sets of the cache */
	PANEL_MIN_BYTES = 256 << 10,
	PANEL_MAX_BYTES = 8 << 20,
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
 * steps of the transposed axis, so that the rest of each line is used too.
 */
int64_t tcgd_packer_panel_numel(const struct tcgd_layout *layout)
{
	if (layout->transposed < 0)
		return 0;
	const struct tcgd_axis *axis = &layout->axes[layout->transposed];
	int size = layout->element_size;
	int64_t most = PANEL_MAX_BYTES / size / axis->span, least = PANEL_MIN_BYTES / size / axis->span;
	int64_t steps = tcgd_min_count(tcgd_min_count(axis->size, PANEL_RUN_BYTES / size), most);
	steps = steps < least ? least : steps;
	if (steps != axis->size && steps > CACHE_LINE / size)
		steps -= steps % (CACHE_LINE / size);
	return steps < 2 ? 0 : steps * axis->span;
}

static void allocate_panel(struct tcgd_packer *packer, int64_t numel)
{
	const struct tcgd_layout *layout = packer->layout;
	const struct tcgd_axis *axis = &layout->axes[layout->transposed];
	int size = layout->element_size;
	int64_t steps_in_range = (packer->end - 1) / axis->span - packer->next / axis->span + 1;
	struct tcgd_panel *panel = &packer->panel;
	panel->capacity = tcgd_min_count(numel / axis->span, steps_in_range);
	panel->pitch = axis->span * size;
	if (panel->pitch % CONFLICT_PITCH == 0)
		panel->pitch += CACHE_LINE;
	int64_t bytes = (panel->capacity * panel->pitch + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
	panel->data = aligned_alloc(CACHE_LINE, bytes);
}

void tcgd_packer_init(struct tcgd_packer *packer, const struct tcgd_layout *layout, int64_t start, int64_t count)
{
	packer->layout = layout;
	packer->next = start;
	packer->end = start + count;
	packer->panel = (struct tcgd_panel){ 0 };
	int64_t panel_numel = tcgd_packer_panel_numel(layout);
	if (panel_numel && count > TCGD_STRIP_BYTES / layout->element_size)
		allocate_panel(packer, panel_numel);
}

/* Like tcgd_layout_locate(), in the panel, which moves on if the element is beyond it. */
static const char *locate_in_panel(struct tcgd_packer *packer, int64_t index, int64_t *adjacent)
{
	const struct tcgd_layout *layout = packer->layout;
	struct tcgd_panel *panel = &packer->panel;
	int64_t span = layout->axes[layout->transposed].span, step = index / span;
	if (step >= panel->end) {
		panel->first = step;
		panel->end = tcgd_min_count(step + panel->capacity, (packer->end - 1) / span + 1);
		tcgd_layout_gather_steps(layout, step, panel->end - step, panel->pitch, panel->data);
	}
	bool padded = panel->pitch != span * layout->element_size;
	*adjacent = (padded ? step + 1 : panel->end) * span - index;
	return panel->data + (step - panel->first) * panel->pitch + index % span * layout->element_size;
}

static const char *from_panel(struct tcgd_packer *packer, int64_t start, int64_t count)
{
	int size = packer->layout->element_size;
	for (int64_t done = 0, adjacent; done < count; done += adjacent) {
		const char *at = locate_in_panel(packer, start + done, &adjacent);
		if (adjacent >= count && done == 0)
			return at;
		memcpy(packer->buffer + done * size, at, tcgd_min_count(adjacent, count - done) * size);
	}
	return packer->buffer;
}

static const char *pack(struct tcgd_packer *packer, int64_t start, int64_t count)
{
	if (packer->panel.data)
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
	free(packer->panel.data);
}
