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

struct tcgd_packer {
	const struct tcgd_layout *layout;
	int64_t next, end;
	/* For a crosswise layout: a copy of elements [panel_start, panel_end), with room for panel_capacity. */
	char *panel;
	int64_t panel_start, panel_end, panel_capacity;
	_Alignas(64) char buffer[TCGD_STRIP_BYTES];
};

/** `start` must be the start of a strip. It cannot fail: without memory for a panel, the packer is just slower. */
void tcgd_packer_init(struct tcgd_packer *packer, const struct tcgd_layout *layout, int64_t start, int64_t count);
/** Get the next strip, valid until the next call, or return false at the end of the range. */
bool tcgd_packer_next(struct tcgd_packer *packer, struct tcgd_strip *strip);
void tcgd_packer_deinit(struct tcgd_packer *packer);

#endif
