/* uthash and utlist, set up for a guest: running out of memory leaves `item->hh.tbl` null and never exits. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

/** Empty a hash table, and pass each item to `release`. */
#define TCGD_HASH_RELEASE(table, release)                                                                              \
	do {                                                                                                           \
		__typeof__(table) item_ = (table);                                                                     \
		HASH_CLEAR(hh, table);                                                                                 \
		while (item_) {                                                                                        \
			__typeof__(table) next_ = item_->hh.next;                                                      \
			release(item_);                                                                                \
			item_ = next_;                                                                                 \
		}                                                                                                      \
	} while (0)
