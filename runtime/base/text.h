/* Text that came from someone else: making it safe to show, and guessing what was meant. */
#pragma once

#include "runtime/base/error.h"

/**
 * Copy text as valid UTF-8. Stray bytes become \xNN; with `controls`, so do characters that steer a terminal.
 * @return NULL if out of memory. The caller frees it.
 */
char *tcgd_text_clean(const char *text, bool controls);

/** Fail for bytes that cannot be UTF-8 text, since they hold a NUL. Binary files and other Unicode encodings do. */
struct tcgd_error *tcgd_text_check(const char *bytes, size_t size);
/** The size of the byte order mark that an editor may have put at the start, or 0. */
size_t tcgd_text_mark_size(const char *bytes, size_t size);

/** @return NULL if out of memory. The caller frees it. */
TCGD_PRINTF(1) char *tcgd_text_format(const char *format, ...);

/** Copy as much as fits, always with a NUL. @return Whether all of it did. */
bool tcgd_text_copy(char *out, size_t size, const char *text);

#define TCGD_NEAR_COUNT 3

/** The names nearest to a word among those offered. Start from `{ .word = WORD }`; the names are not copied. */
struct tcgd_near {
	const char *word;
	const char *names[TCGD_NEAR_COUNT];
	size_t count, distance; /* the names are all equally near */
	char hint[1024];
};

/** '*' in the word stands for any run of characters. A word without ':' is compared with a probe's path alone. */
void tcgd_near_offer(struct tcgd_near *near, const char *name);
/** "; did you mean a or b?", or "" if nothing was near. It lives in `near`. */
const char *tcgd_near_hint(struct tcgd_near *near);
