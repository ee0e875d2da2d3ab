/* A recorded part, read ahead of the comparison for the outline of one step at a time. */
#ifndef TCGD_PROBE_REFERENCE_OUTLINER_H
#define TCGD_PROBE_REFERENCE_OUTLINER_H

#include "runtime/bundle/outline.h"
#include "runtime/probe/reference/stream.h"

/** Start from all zeros. */
struct outliner {
	struct tcgd_outline outline;
	struct tcgd_reader *reader;
	json_t *left_out;         /* the set of probes that the recording leaves out */
	struct tcgd_position end; /* of the step */
	bool ended;               /* the log has nothing after the step */
};

void tcgd_outliner_clear(struct outliner *outliner);
/** Replace the outline with that of a later step. */
struct tcgd_error *tcgd_outliner_read(struct outliner *outliner, const char *bundle, const char *part, int64_t step);
/** Whether the outline has all that the recorded run did in the step. */
bool tcgd_outliner_is_whole(const struct outliner *outliner);
/** The index of the first entry after a sequence number. */
size_t tcgd_outliner_after(const struct outliner *outliner, uint64_t sequence);
/** The position of an entry, or of the step's end if there is none. */
struct tcgd_position tcgd_outliner_position(const struct outliner *outliner, size_t index);

#endif
