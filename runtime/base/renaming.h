/* `--names`: giving a reference's tensors the names of probes. */
#pragma once

#include "runtime/base/json.h"

/**
 * Apply the first rule that fits a name, or else its module's path, and mark the rule as used.
 * @param rules Objects with "from" and "to". A '*' in "from" takes any text to the '*' in "to".
 * @return The new name, or NULL if out of memory. The caller frees it.
 */
char *tcgd_renaming_apply(json_t *rules, const char *name);
