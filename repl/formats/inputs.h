/*
 * What this process reads, so that it writes over none of it. Readers add their paths, and writers ask before they
 * replace anything. Files are known by their inode, so links and other spellings make no difference.
 */
#pragma once

#include "runtime/base/error.h"

/** Add a file or a bundle that the current command reads. One that does not exist is passed over. Not for threads. */
void inputs_add(const char *path);
/** The same for one that later commands use too, such as an opened dump. */
void inputs_keep(const char *path);
/** Drop those of the last command. */
void inputs_forget(void);
/** Fail if replacing `output` would change an input: it is one, holds one, or is one of a bundle's own files. */
struct tcgd_error *inputs_check(const char *output);
