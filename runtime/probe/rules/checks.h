/* The first failed check, as the program itself can ask for it. */
#pragma once

#include "runtime/include/tcgd.h"
#include "runtime/probe/stop/hit.h"

extern const struct feature tcgd_checks_feature;

/** Keep a hit's failed check, if it is the first. */
void tcgd_check_note_failure(struct runtime *runtime, const struct hit *hit);
/** That failure, or NULL. It lasts as long as the board. */
const struct tcgd_check_failure *tcgd_check_first_failure(void);
