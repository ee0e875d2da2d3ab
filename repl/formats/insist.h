/*
 * Allocations that end the program if they fail, as those of JSON, of text and of small blocks always do
 * (repl/frontends/shortage.c). Only a reader checks its large blocks, so that it can name the file.
 */
#pragma once

#include <stdarg.h>

#include "runtime/base/base.h"

/** Say so and exit with the status of an error, rather than give part of an answer. */
_Noreturn void end_for_lack_of_memory(void);
/** Give back what was just allocated; or end, if that has failed. */
__attribute__((returns_nonnull)) void *insist(void *block);
/** The same for formatted text, which the caller frees. */
char *insist_on_format(const char *format, va_list arguments);

/** Zeros, with one item to spare, so that a count of 0 is fine. The caller frees them. */
static inline void *new_array(size_t count, size_t size)
{
	return insist(calloc(count + 1, size));
}

/** Add an item of zeros to an array that only this has grown, count it, and give its address. */
#define APPEND(items, count)                                                                                           \
	((__typeof__(items))insist(tcgd_array_extend(&(items), (count)++, sizeof(__typeof__(*(items))))))
