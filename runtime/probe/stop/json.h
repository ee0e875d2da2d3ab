/* A hit as the JSON that docs/formats.md describes. Nothing else in a probed process writes or reads that. */
#pragma once

#include "runtime/probe/stop/hit.h"

json_t *tcgd_hit_json(const struct runtime *runtime, const struct hit *hit);
/** Such as "nonfinite". */
const char *tcgd_hit_reason(const struct hit *hit);
/** How the tensor differs from its counterpart, such as "shape"; or NULL if they were not compared. */
const char *tcgd_counterpart_difference(const struct counterpart *counterpart);
