/* Giving other people's tensors the names of probes. */
#pragma once

#include "runtime/base/renaming.h"

/** A name without a role stands for the probes that add one of these. It ends with NULL. */
extern const char *const implied_roles[];

bool name_has_role(const char *name);
/** "A=B,C=D" as an array of objects with "from" and "to". A lone "A" means "A=A". `what` names it in an error. */
struct tcgd_error *renaming_parse(const char *text, const char *what, json_t **rules);
/** Fail if a rule has never fitted. */
struct tcgd_error *renaming_check_used(const json_t *rules);
