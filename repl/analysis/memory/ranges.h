/* A set of addresses, as sorted ranges that do not touch. Start from all zeros. */
#pragma once

#include "repl/formats/insist.h"

struct ranges {
	struct range {
		int64_t low, high; /* `high` is left out */
	} * items;
	size_t count, room;
};

#define AUTO_RANGES TCGD_CLEANUP(ranges_clear) struct ranges

void ranges_add(struct ranges *set, int64_t low, int64_t high);
void ranges_remove(struct ranges *set, int64_t low, int64_t high);
bool ranges_hold(const struct ranges *set, int64_t address);
int64_t ranges_size(const struct ranges *set);
void ranges_clear(struct ranges *set);
