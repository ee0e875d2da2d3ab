/* Files under $XDG_CACHE_HOME/tcgd or ~/.cache/tcgd. Any failure counts as a cache miss. */
#pragma once

#include <stddef.h>

/** What was put under a key, if it is whole and this user's own; or NULL. The caller frees it. */
void *tcgd_cache_get(const char *key);
void tcgd_cache_put(const char *key, const void *data, size_t size);
