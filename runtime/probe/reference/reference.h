/* Holding this process's observations against its part of a reference. */
#ifndef TCGD_PROBE_REFERENCE_REFERENCE_H
#define TCGD_PROBE_REFERENCE_REFERENCE_H

#include "runtime/bundle/divergence.h"
#include "runtime/probe/reference/stream.h"
#include "runtime/probe/stop/hit.h"

struct alignment;
struct evaluation;

struct reference {
	struct tcgd_stream *stream, *noise_stream; /* null if the bundle has no part for this process */
	struct alignment *alignment;               /* likewise */
	struct evaluation *evaluation;             /* null until a run with an optimizer needs it */
	uint64_t reached;                          /* the stream's, before the last observation was paired */
	int64_t offset;                            /* the reference's step less ours */
	int64_t first_step;                        /* the first of ours that is compared whole */
	struct tcgd_noise *noise;                  /* by the reference's probe numbers */
	size_t noise_count;
	struct tcgd_noise_run noise_run;
	uint64_t jump;     /* tells the last one from all others */
	int64_t jump_step; /* in which it was made, or -1 */
};

/** Null unless the user has given one. It is for the files of this folder. */
extern struct reference *tcgd_reference;
extern const struct feature tcgd_reference_feature;

/** Drop a reference that cannot be read any further. @return Whether there was no error. */
bool tcgd_reference_check(struct runtime *runtime, struct tcgd_error *error);
/**
 * Pair the rest of this step with what follows a position, less some observations.
 * @param noise A position in the second healthy run that is no later.
 * @return As the last.
 */
bool tcgd_reference_go_to(struct runtime *runtime, const struct tcgd_position *position,
			  const struct tcgd_position *noise, int skipped);
/** Take an observation's counterpart. Call it for skipped observations too, or they count as missing. */
void tcgd_reference_pair(struct runtime *runtime, struct probe *probe, int call, struct pairing *pairing);
/**
 * Judge the pair, completing the digest if they differ, or count the gap.
 * @param view NULL if the values are not at hand.
 * @return Whether it has diverged.
 */
bool tcgd_reference_judge(struct runtime *runtime, struct probe *probe, struct tcgd_observation *observation,
			  const struct tcgd_view *view, struct pairing *pairing);
/** Load the recorded elements, if the reference has them. */
void tcgd_reference_load(struct runtime *runtime, struct pairing *pairing);
/** Give a hit its counterpart. It is `missing` if only the reference has the tensor. */
void tcgd_reference_explain(const struct runtime *runtime, struct hit *hit, const struct pairing *pairing,
			    bool missing);
/** Look for observations that only the reference has, and that this run has gone past. @return Whether a hit is open.
 */
bool tcgd_reference_find_passed(struct runtime *runtime);
bool tcgd_reference_finish(struct runtime *runtime);

#endif
