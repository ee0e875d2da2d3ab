/* Hands out a range of any layout as packed strips, copying only where it must. */
#ifndef TCGD_KERNELS_PACKER_H
#define TCGD_KERNELS_PACKER_H

#include "kernels/layout.h"

#define TCGD_STRIP_BYTES 16384

/**
 * Consecutive elements, packed. Strips begin at multiples of TCGD_STRIP_BYTES whatever the layout, which is why
 * rounding does not depend on strides. Hence each also begins on a fingerprint block and a sketch row.
 */
struct tcgd_strip {
	const char *data;
	int dtype;
	int64_t start, count;
};

/** The part of a strip that begins `skip` elements in and has at most `limit`. */
struct tcgd_strip tcgd_strip_part(const struct tcgd_strip *strip, int64_t skip, int64_t limit);

/** A copy of steps [first, end) of a transposed axis. */
struct tcgd_panel {
	char *data; /* NULL if there is no panel */
	int64_t first, end, capacity;
	int64_t pitch; /* in bytes */
};

struct tcgd_packer {
	const struct tcgd_layout *layout;
	int64_t next, end;
	struct tcgd_panel panel;
	_Alignas(64) char buffer[TCGD_STRIP_BYTES];
};

/** How many elements a packer would copy at once from this layout; 0 if it goes strip by strip. */
int64_t tcgd_packer_panel_numel(const struct tcgd_layout *layout);
/** `start` must be the start of a strip. It cannot fail: without memory for a panel, the packer is just slower. */
void tcgd_packer_init(struct tcgd_packer *packer, const struct tcgd_layout *layout, int64_t start, int64_t count);
/** Get the next strip, valid until the next call, or return false at the end of the range. */
bool tcgd_packer_next(struct tcgd_packer *packer, struct tcgd_strip *strip);
void tcgd_packer_deinit(struct tcgd_packer *packer);

#endif
