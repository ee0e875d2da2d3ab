/* Opening a hit at a tensor: which elements are bad, how far off they are, and who is to blame. */
#pragma once

#include "runtime/probe/stop/scan.h"

/** @return False if it could not be opened. */
bool tcgd_scan_open_hit(struct runtime *runtime, struct scan *scan);
