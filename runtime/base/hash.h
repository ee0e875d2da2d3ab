/* uthash and utlist, set up for a guest: running out of memory leaves `item->hh.tbl` null and never exits. */
#ifndef TCGD_BASE_HASH_H
#define TCGD_BASE_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

#endif
