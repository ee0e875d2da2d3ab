/*
 * The outline of a recorded step: its observations in the order of execution, without their digests; which of them
 * have been paired; and its forward passes.
 */
#pragma once

#include "runtime/bundle/part_log.h"

#define TCGD_NO_INDEX SIZE_MAX
#define TCGD_ANY_CALL (-1)

enum tcgd_entry_state {
	TCGD_UNTAKEN,
	TCGD_TAKEN,
	TCGD_SKIPPED /* it has no partner, and does not count as missing */
};

struct tcgd_outline_entry {
	uint64_t sequence, fingerprint;
	uint64_t location; /* by which its source finds the whole observation */
	const char *name;
	const char *label; /* the same pointer, unless `--names` has renamed it: then its name in its own run */
	int32_t call, phase;
	enum tcgd_entry_state state;
};

enum tcgd_pass_use {
	TCGD_PASS_TRAINED,
	TCGD_PASS_UNTRAINED, /* no gradient reached it */
	TCGD_PASS_UNKNOWN    /* the recording leaves its gradients out */
};

/** An outermost forward call, or as much of one as the recording's pattern shows. */
struct tcgd_outline_pass {
	uint64_t first, end; /* its entries */
	enum tcgd_pass_use use;
	bool returned, taken;
};

/** Numbers by 64-bit hashes. Start from all zeros. */
struct tcgd_keys {
	struct tcgd_key {
		uint64_t hash;
		size_t number;
		uint32_t taken,
			seeks; /* in an outline's index: so many keys from here on were taken, as of that seek */
	} * items;
	size_t count;
};

/** Here and below, false means out of memory. */
bool tcgd_keys_add(struct tcgd_keys *keys, uint64_t hash, size_t number);
void tcgd_keys_sort(struct tcgd_keys *keys);
/** The index of the first of the sorted keys that is not below this one. */
size_t tcgd_keys_find(const struct tcgd_keys *keys, uint64_t hash, size_t number);
void tcgd_keys_clear(struct tcgd_keys *keys);

/** Start from all zeros. It borrows the names. */
struct tcgd_outline {
	struct tcgd_outline_entry *entries;
	size_t count;
	size_t next;    /* the first untaken entry since the last seek */
	size_t reached; /* one more than the furthest that has been taken since then */
	uint32_t seeks;
	struct tcgd_keys index; /* made when an entry is first asked for out of order */
	struct tcgd_outline_pass *passes;
	size_t pass_count;
	bool recomputes; /* some forward code ran in backward */
};

void tcgd_outline_clear(struct tcgd_outline *outline);
bool tcgd_outline_add(struct tcgd_outline *outline, const char *name, const struct tcgd_observation *observation,
		      uint64_t location);
/** Take the earliest entry from `next` on that has this name and call. `*found` is its index, or TCGD_NO_INDEX. */
bool tcgd_outline_take(struct tcgd_outline *outline, const char *name, int32_t call, size_t *found);
/** Go on from the entry `to`, earlier or later. Those from `from` up to there are skipped. */
void tcgd_outline_seek(struct tcgd_outline *outline, size_t from, size_t to);
/** The probe of the earliest entry that was passed over to take a later one, or NULL. */
const char *tcgd_outline_passed_over(const struct tcgd_outline *outline);

/** Find the passes, once all entries are in. The log tells which gradients would have been recorded. */
bool tcgd_outline_find_passes(struct tcgd_outline *outline, const struct tcgd_part_log *log);
/** The pass that holds an entry, or NULL. */
const struct tcgd_outline_pass *tcgd_outline_pass_of(const struct tcgd_outline *outline, size_t index);
/** Whether the step has no gradient or update after its passes, as when a run ends with an evaluation. */
bool tcgd_outline_only_evaluates(const struct tcgd_outline *outline);
/**
 * The length of the first part of a parameter's or buffer's path, or 0 for any other probe. A model that only
 * evaluations call, such as an average of the weights, has such a part of its own, and no probes until its first call.
 */
size_t tcgd_weight_prefix(const char *name);
/** Whether a parameter or buffer is of a model of which the step has nothing at all. */
bool tcgd_outline_lacks_model(const struct tcgd_outline *outline, const char *name);

/** Whether a probe's tensor in this phase is of forward code that runs in backward, as under checkpointing. */
bool tcgd_is_recomputed(const char *name, int phase);
/** Whether the first untaken gradient of that name belongs to a call that was a recomputation. */
bool tcgd_outline_has_recomputed(const struct tcgd_outline *outline, const char *gradient);
