/* Saying what a file is, when it has been given to a command that reads something else. */
#pragma once

#include "runtime/base/base.h"

/** As many of a file's first bytes as tell its kind. */
#define STRAY_FILE_HEAD 32

/** A phrase for what starts with these bytes, with what to do about it; or NULL if they are not known. */
const char *stray_file_describe(const void *bytes, size_t size);
