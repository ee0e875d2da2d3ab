/*
 * What the host and the CUDA kernels hand each other. Freestanding.
 *
 * Every pointer here is a device's. "Pinned" marks host memory that the device has mapped: each word of it has one
 * writer, since a PCIe device has no atomics there.
 */
#ifndef TCGD_KERNELS_DEVICE_H
#define TCGD_KERNELS_DEVICE_H

#include "kernels/partial.h"
#include "kernels/rule.h"

#define TCGD_DEVICE_THREADS 256
/* A block scans this many bytes at a time, and values are copied in whole tiles. */
#define TCGD_DEVICE_TILE 16384
#define TCGD_DEVICE_SLICES 3
#define TCGD_DEVICE_HINTS 4
#define TCGD_DEVICE_TICKETS 128
#define TCGD_DEVICE_PASSES 256

/** What one step of the reference has for a probe. Pinned. */
struct tcgd_hint {
	uint64_t same_form; /* it has the probe, with this dtype and shape */
	int64_t step, call, replay;
	/* The sketches' distance up to which the two surely agree, and above which they surely do not; or negative. */
	double within, beyond;
	struct tcgd_digest digest;
};

/** A probe's last observation, whole or by one rule's slice. */
struct tcgd_past {
	uint64_t sequence, form, rule;
	int64_t step, call, replay;
	struct tcgd_summary summary;
};

struct tcgd_latch {
	/* For each rule, the sequence number at which values were last kept: for a hit, and for a provisional one. */
	unsigned long long kept[2][TCGD_MAX_RULES];
	/* By pass, its number times 256 plus a mask of the hints whose inputs it has. */
	unsigned long long hints[TCGD_DEVICE_PASSES];
};

/** A ring of bytes for the values of hits. Positions only grow. Pinned, and written by the host. */
struct tcgd_shelf {
	char *bytes;              /* pinned */
	unsigned long long *head; /* the end of what has been taken */
	uint64_t size, limit;     /* of the ring, and of one tensor */
	uint64_t tail;            /* the host has finished with all before this */
};

/** The answer to an order. Pinned, and written by the device. */
struct tcgd_report {
	uint64_t sequence; /* the order's, once all the rest is in place */
	int64_t replay;
	uint64_t shelf_from, shelf_at, shelf_end; /* what it took of the shelf, and where the values start */
	int64_t first_tile;                       /* of those values */
	struct tcgd_summary summary;
	struct tcgd_summary slices[TCGD_DEVICE_SLICES]; /* `numel` is -1 where a slice does not fit */
	double sketch[TCGD_SKETCH_SIZE];
};

enum tcgd_order_flag {
	TCGD_ORDER_KEY = 1, /* an input by which the pass picks among the hints */
	TCGD_ORDER_KEEP = 2 /* shelve the values whatever the rules say */
};

/** What to do with one tensor, once. */
struct tcgd_order {
	uint64_t sequence;              /* 0: nothing */
	uint64_t round_start, previous; /* those of the step's or replay's first, and of this probe's last */
	int64_t step;
	int32_t call, rank;
	uint8_t parts, flags, hint_count, reserved;
	uint32_t pass;          /* counts the model's calls, from 1; or 0 to take the first hint */
	uint64_t rules, sliced; /* masks over `table`: those to judge, and those whose slices to digest */
	uint64_t leniency[2];   /* the low and the high bit of each rule's */
	const struct tcgd_rule *table;
	const struct tcgd_hint *hints;
	struct tcgd_past *past; /* one for the whole and one for each slice, or null */
	struct tcgd_latch *latch;
	const struct tcgd_shelf *shelf;
	struct tcgd_report *report;
	char *copy; /* pinned room for the values of the tiles from `copy_first` to before `copy_end` */
	int64_t copy_first, copy_end;
};

/** One block's share of a scan. */
struct tcgd_share {
	struct tcgd_partial partials[1 + TCGD_DEVICE_SLICES];
	double sketch[TCGD_SKETCH_SIZE];
};

/** Where the blocks of one launch meet, followed by a share for each. Launches that share it must not overlap. */
struct tcgd_scratch {
	unsigned arrived, reserved; /* 0 between launches */
};

/** The orders for one replay, one for each node. */
struct tcgd_ticket {
	uint64_t replay, count;
	const struct tcgd_order *from; /* pinned */
	struct tcgd_order *to;
};

/** Pinned. */
struct tcgd_mailbox {
	uint64_t replays; /* written by the device */
	uint64_t posted;  /* ticket number N is at N % TCGD_DEVICE_TICKETS */
	struct tcgd_ticket tickets[TCGD_DEVICE_TICKETS];
};

/** What a graph's first node leaves for its probes. */
struct tcgd_replay {
	const struct tcgd_order *orders; /* null while they are idle */
	uint64_t number, tickets_taken;
};

struct tcgd_probe_arguments {
	const struct tcgd_replay *replay; /* for a graph's node, where `order` is unused */
	uint64_t node;
	struct tcgd_scratch *scratch;
	struct tcgd_order order;
	struct tcgd_view view;
};

struct tcgd_replay_arguments {
	struct tcgd_replay *replay;
	struct tcgd_mailbox *mailbox;
};

TCGD_SHARED int64_t tcgd_tile_count(int dtype, int64_t numel)
{
	return (numel * tcgd_element_size(dtype) + TCGD_DEVICE_TILE - 1) / TCGD_DEVICE_TILE;
}

#endif
