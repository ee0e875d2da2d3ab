/* Ranks as text. */
#pragma once

#include "repl/report/output.h"

/** "rank 1" or "ranks 0, 2 to 7", from a rising array. */
void add_ranks(struct line *line, const json_t *ranks);
/** What follows the probe's name in the headline of a `rank-drift` stop. */
void add_drift(struct line *line, const json_t *stop);
/** What can be said of its cause. */
void report_drift(const struct output *output, const json_t *stop);
/** How the tensor of a stop or a row was put together from pieces. @return False if it was not. */
bool add_layout(struct line *line, const json_t *layout);
/** The sentence for the cause of a stop or a row whose factor every gradient has; or NULL. */
const char *common_factor_cause(const json_t *stop);
void report_layout(const struct output *output, const json_t *stop);
/** What the other ranks do during a stop, from the rows of `info ranks`. `timeout` is in seconds, or 0. */
void report_other_ranks(const struct output *output, const json_t *rows, int64_t timeout, const char *remedy);
