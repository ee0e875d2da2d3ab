/* Pipeline stages that each count their layers from 0: which of the whole model's layers a rank's names stand for. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/base/json.h"

/** Whether two names differ at most in their numbers. */
bool tcgd_names_are_alike(const char *a, const char *b);
/** Whether a number is part of a probe's path. */
bool tcgd_name_is_numbered(const char *name);
/** Note in the JSON object `map` that two alike probes are one tensor. @return False if out of memory. */
bool tcgd_renumbering_learn(json_t *map, int rank, const char *name, const char *theirs);
/** The reference's name for a probe, in a buffer of that size. @return False if its layer's number is not known. */
bool tcgd_renumbering_apply(const json_t *map, int rank, const char *name, char *theirs, size_t size);
