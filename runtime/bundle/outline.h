/*
 * The outline of a recorded step: its forward passes, and which of them were trained on.
 *
 * An evaluation between two updates adds calls to the next step, and so shifts the numbers of the calls that train.
 * All of this is read from the order of the observations and from their gradients, which any recording has.
 */
#ifndef TCGD_BUNDLE_OUTLINE_H
#define TCGD_BUNDLE_OUTLINE_H

#include "runtime/bundle/bundle.h"

enum tcgd_pass_use {
	TCGD_PASS_TRAINED,
	TCGD_PASS_UNTRAINED, /* no gradient reached it */
	TCGD_PASS_UNKNOWN    /* the recording leaves its gradients out, or ends before them */
};

/** An outermost forward call, or as much of one as the recording's pattern shows. */
struct tcgd_outline_pass {
	size_t first, end; /* its entries */
	enum tcgd_pass_use use;
	bool returned;
};

struct tcgd_outline_entry {
	const char *name;
	uint64_t sequence, fingerprint;
	uint64_t offset; /* in the log, if the caller needs that */
	int32_t call, phase;
	/* Set by tcgd_outlines_align(). */
	const struct tcgd_outline_pass *surplus; /* its pass, if only this run has that */
	int32_t shared_call;                     /* the call's number among those that both runs have */
};

/** Start from all zeros. It borrows the names. */
struct tcgd_outline {
	struct tcgd_outline_entry *entries;
	size_t count;
	struct tcgd_outline_pass *passes;
	size_t pass_count;
};

void tcgd_outline_clear(struct tcgd_outline *outline);
/** Add the step's next observation. Here and below, false means out of memory. */
bool tcgd_outline_add(struct tcgd_outline *outline, const char *name, const struct tcgd_observation *observation,
		      uint64_t offset);
/**
 * Find the passes, once all entries are in.
 * @param pattern, left_out The recording's pattern, and the set of probes that it leaves out.
 */
bool tcgd_outline_finish(struct tcgd_outline *outline, const char *pattern, const json_t *left_out);
/** Whether the step has no gradient or update after its passes, as when a run ends with an evaluation. */
bool tcgd_outline_only_evaluates(const struct tcgd_outline *outline);
/**
 * The length of the first part of a parameter's or buffer's path, or 0 for any other probe. A model that only
 * evaluations call, such as an average of the weights, has such a part of its own, and no probes until its first call.
 */
size_t tcgd_weight_prefix(const char *name);
/** Whether a parameter or buffer is of a model of which the step has nothing at all. */
bool tcgd_outline_lacks_model(const struct tcgd_outline *outline, const char *name);
/** Find the passes without gradients that only one of two runs has in a step, and number the calls without them. */
bool tcgd_outlines_align(struct tcgd_outline *a, struct tcgd_outline *b);

#endif
