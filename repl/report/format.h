/* The pieces that reports are made of. Each accepts JSON of any shape, since that may come from a damaged file. */
#pragma once

#include "repl/formats/memory/labels.h"
#include "repl/report/output.h"

/** A number to `digits` digits, a complex pair, a bool or a string; "-" for anything else. */
void add_value(struct line *line, const json_t *value, int digits);
/** The fewest digits, from 6 up, at which two values print differently. */
int digits_to_tell_apart(const json_t *a, const json_t *b);
/** "float32[8, 24]", from the keys "dtype" and "shape". */
void add_tensor_type(struct line *line, const json_t *tensor);
/** A row-major index as "[5, 0]". */
void add_index(struct line *line, const json_t *shape, int64_t index);
/** "24 NaN and 2 +Inf". @return False, adding nothing, if all are finite. */
bool add_nonfinite(struct line *line, const json_t *stats);
/** The statistics that there are: "min -1.2, max 3, mean 0.1, std 0.7, l2 9". */
void add_stats(struct line *line, const json_t *stats);
/** What `--rounding` has allowed, and the factor if that is a number. */
void add_rounding(struct line *line, const json_t *distances, const json_t *factor);
/** "1 step" or "8 steps". */
struct label count_label(int64_t count, const char *noun);
/** The same for the count under a key. */
struct label count_at(const json_t *object, const char *key, const char *noun);
/** A word as a shell needs it, after a space unless it is the first. */
void add_shell_word(struct line *line, const char *word);
/** A path, relative to the current folder if it is inside it, or to the folder of packages that holds it. */
const char *short_path(const char *path);
