/*
 * A station is all that tcgd keeps on one device. Nothing in this folder locks: one thread may call it at a time.
 *
 * Its memory comes from the driver and is never given back, since freeing would wait for the device.
 */
#ifndef TCGD_CUDA_STATION_H
#define TCGD_CUDA_STATION_H

#include "kernels/device.h"
#include "runtime/cuda/driver.h"

#define TCGD_MAX_DEVICES 64
#define TCGD_SIZE_CLASSES 40

/** `host` is null unless it is pinned memory. */
struct tcgd_block {
	char *host, *device;
	size_t size;
};

/** Small blocks, cut from larger ones. */
struct tcgd_arena {
	struct tcgd_block rest;
	struct tcgd_block *spare[TCGD_SIZE_CLASSES];
	size_t spare_count[TCGD_SIZE_CLASSES];
};

/** The scratch of the kernels on one stream. */
struct tcgd_lane {
	void *stream;
	unsigned long thread; /* where the handle means another stream in each */
	struct tcgd_block scratch;
};

struct tcgd_lanes {
	struct tcgd_lane *items;
	size_t count;
};

struct tcgd_job;
struct tcgd_loan;
struct tcgd_tray;
struct tcgd_host_shelf;

struct tcgd_station {
	int ordinal, capability;
	char name[128];
	unsigned max_blocks;
	void *context, *probe_kernel, *replay_kernel;
	void *stream; /* its own, for setting up */
	int fault;    /* the CUresult with which the context has died, or 0 */
	bool stalled; /* a wait has timed out, and nothing has finished since */

	struct tcgd_arena device_arena, pinned_arena;
	struct tcgd_lanes lanes;
	struct tcgd_block latch;
	struct tcgd_block *pasts; /* each for a run of probes */
	size_t past_count;
	struct tcgd_block rules;
	uint64_t rules_version;
	struct tcgd_tray *tray;
	struct tcgd_host_shelf *shelf;
	struct tcgd_loan *loans;
	size_t loan_count;
	struct tcgd_job *first, *last; /* those that have not been collected, oldest first */
};

/* station.c */

/**
 * The first call for a device compiles and loads the kernels, and holds them against the host's on known data. A
 * device that has failed that fails again at once.
 */
struct tcgd_error *tcgd_station_get(int ordinal, struct tcgd_station **station);
/** The station of a device, if it has one. */
struct tcgd_station *tcgd_station_find(int ordinal);
/** In a forked child: the parent's devices are out of reach. */
void tcgd_stations_disown(void);

struct tcgd_visit {
	int mode;
	bool pushed;
};

struct tcgd_visit tcgd_visit_begin(const struct tcgd_station *station);
void tcgd_visit_end(struct tcgd_visit *visit);
/** Until the scope ends, the station's context is current, and no capture bars this thread from any call. */
#define TCGD_VISIT(station)                                                                                            \
	TCGD_CLEANUP(tcgd_visit_end) __attribute__((unused)) struct tcgd_visit visit_ = tcgd_visit_begin(station)

/** Launch the probe kernel, with a scratch from `lanes`. Outgrown ones may still be in use, and go to `outgrown`. */
struct tcgd_error *tcgd_station_launch(struct tcgd_station *station, void *stream, struct tcgd_lanes *lanes,
				       struct tcgd_probe_arguments *arguments, struct tcgd_block *outgrown);
/** Whether the context has died, which sets `fault`. */
bool tcgd_station_has_failed(struct tcgd_station *station);

/* memory.c. Blocks start out as zeros. */

struct tcgd_error *tcgd_block_device(struct tcgd_station *station, size_t size, struct tcgd_block *block);
struct tcgd_error *tcgd_block_pinned(struct tcgd_station *station, size_t size, struct tcgd_block *block);
/** Keep a block for reuse. The device must have finished with it. An empty one is fine. */
void tcgd_block_release(struct tcgd_station *station, struct tcgd_block *block);
/** Pinned memory of exactly that size and any content, for good. */
struct tcgd_error *tcgd_block_pinned_large(struct tcgd_station *station, size_t size, struct tcgd_block *block);
/** Copy to the start of a block, and wait for that alone. */
struct tcgd_error *tcgd_block_upload(struct tcgd_station *station, const struct tcgd_block *block, const void *data,
				     size_t size);

/* loans.c */

/**
 * @param capture The one that takes the stream's work, or 0.
 * @param[out] address NULL if too much is lent already.
 */
struct tcgd_error *tcgd_loan_take(struct tcgd_station *station, void *stream, uint64_t capture, size_t size,
				  void **address);
void tcgd_loan_return(struct tcgd_station *station, const void *address);
/** Reuse what was lent to a capture whose graph is gone. */
void tcgd_loans_clear(struct tcgd_station *station, uint64_t capture);

/* selftest.c */

struct tcgd_error *tcgd_station_test(struct tcgd_station *station);

#endif
