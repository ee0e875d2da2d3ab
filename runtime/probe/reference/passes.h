/* A recording's passes: the calls of its model, each known by the fingerprints of its inputs. */
#ifndef TCGD_PROBE_REFERENCE_PASSES_H
#define TCGD_PROBE_REFERENCE_PASSES_H

#include "runtime/probe/reference/stream.h"

enum tcgd_taker {
	TCGD_TAKEN_BY_NONE,
	TCGD_TAKEN_BY_CALL,
	TCGD_TAKEN_BY_REPLAY
};

struct tcgd_pass {
	struct tcgd_position start;
	enum tcgd_taker taken;
};

struct tcgd_pass_key {
	uint64_t chain;
	size_t pass;
};

struct tcgd_passes {
	struct tcgd_pass *items;
	size_t count;
	struct tcgd_pass_key *keys; /* sorted */
	size_t key_count;
};

/** The start of the names of a part's inputs, such as ":in", from its first observation; or NULL if that is none. */
struct tcgd_error *tcgd_passes_find_anchor(const char *bundle, const char *part, char **anchor);
bool tcgd_is_anchored(const char *anchor, const char *name, int phase);
/** Extend the chain of a pass's inputs, which starts at 0, by one. */
uint64_t tcgd_chain_extend(uint64_t chain, const char *name, const struct tcgd_observation *observation);

struct tcgd_error *tcgd_passes_read(const char *bundle, const char *part, const char *anchor,
				    struct tcgd_passes *passes);
void tcgd_passes_clear(struct tcgd_passes *passes);
/** The first pass that starts after a sequence number, or `count`. */
size_t tcgd_passes_after(const struct tcgd_passes *passes, uint64_t sequence);
/** The pass nearest to `wanted` whose inputs start with a chain and that `taker` may still take, or `count`. */
size_t tcgd_passes_find(const struct tcgd_passes *passes, uint64_t chain, size_t wanted, enum tcgd_taker taker);

#endif
