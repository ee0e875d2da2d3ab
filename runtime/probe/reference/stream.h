/* A recorded part, read a step at a time, from which observations are taken by name and call in any order. */
#ifndef TCGD_PROBE_REFERENCE_STREAM_H
#define TCGD_PROBE_REFERENCE_STREAM_H

#include "runtime/bundle/bundle.h"
#include "runtime/probe/stop/scan.h"

struct tcgd_stream;

#define TCGD_ANY_CALL (-1)

/** An observation's place in a part's log. */
struct tcgd_position {
	uint64_t offset, sequence;
	int64_t step;
};

struct tcgd_error *tcgd_stream_open(const char *bundle, const char *part, struct tcgd_stream **stream);
void tcgd_stream_close(struct tcgd_stream *stream);
const struct tcgd_reader *tcgd_stream_reader(const struct tcgd_stream *stream);

/** Take the earliest observation of that name, step and call. Those of earlier steps are dropped. */
struct tcgd_error *tcgd_stream_take(struct tcgd_stream *stream, const char *name, int64_t step, int32_t call,
				    enum tcgd_lookup *lookup, struct tcgd_observation *observation);
/** Take the earliest observation left in that step. `*name` is null if there is none. */
struct tcgd_error *tcgd_stream_take_any(struct tcgd_stream *stream, int64_t step, const char **name,
					struct tcgd_observation *observation);
/** Go on from a position, earlier or later. All zeros is the start. */
void tcgd_stream_go_to(struct tcgd_stream *stream, const struct tcgd_position *position);
/** The highest sequence number that has been taken. */
uint64_t tcgd_stream_last_taken(const struct tcgd_stream *stream);
/** The same, or the one before the position that it last went to. */
uint64_t tcgd_stream_reached(const struct tcgd_stream *stream);
/** The probe of the earliest observation that was passed over to take a later one, or NULL. */
const char *tcgd_stream_passed_over(const struct tcgd_stream *stream);
/** Whether this gradient has been read, and not yet taken, for a call in that step that was a recomputation. */
bool tcgd_stream_has_for_recomputation(const struct tcgd_stream *stream, const char *name, int64_t step);
/** Whether observations are left, in any step. */
struct tcgd_error *tcgd_stream_has_more(struct tcgd_stream *stream, bool *more);

#endif
