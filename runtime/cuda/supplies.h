/* What a station gives its jobs: room for reports and for values, the rules, and the probes' pasts. */
#ifndef TCGD_CUDA_SUPPLIES_H
#define TCGD_CUDA_SUPPLIES_H

#include "runtime/cuda/job.h"

/* The tray is a ring of pinned memory that the host hands out and takes back in order. A null one has no room. */

size_t tcgd_tray_size(const struct tcgd_tray *tray);
bool tcgd_tray_take(struct tcgd_tray *tray, size_t size, struct tcgd_block *room);
/** The position after all that has been taken. */
uint64_t tcgd_tray_head(const struct tcgd_tray *tray);
void tcgd_tray_clear(struct tcgd_tray *tray, uint64_t end);
/** Give the station a larger one. The old one serves the jobs that are on it. */
struct tcgd_error *tcgd_tray_grow(struct tcgd_station *station, size_t least);

/* The shelf is a ring of pinned memory that the device takes from, in any order. */

const char *tcgd_shelf_at(const struct tcgd_host_shelf *shelf, uint64_t position);
void tcgd_shelf_clear(struct tcgd_host_shelf *shelf, uint64_t from, uint64_t end);

/** Fill in an order's table, latch, shelf and past, as far as the request needs them. */
struct tcgd_error *tcgd_supplies_provide(struct tcgd_station *station, const struct tcgd_request *request,
					 struct tcgd_order *order);

#endif
