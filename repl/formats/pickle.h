/* Python's pickles, as data. Nothing in one is ever imported or called. */
#pragma once

#include <stdio.h>

#include "repl/formats/pickle_data.h"
#include "repl/formats/rows.h"

/* The items of a DATUM_CALL. Those after its arguments may be absent. */
enum {
	CALL_FUNCTION,
	CALL_ARGUMENTS,
	CALL_STATE,
	CALL_CONTENTS /* of a subclass of dict or list */
};

/**
 * Read the pickle, of protocol 1 to 5, that starts at `bytes`. Time and memory are linear in its size.
 * @param names Patterns for the "module.name" of the functions that it may call, ending with NULL. Those calls, objects
 * of any class, names and persistent ids become inert values, and the containers of `collections` plain ones. With a
 * null list, all of that is refused.
 * @param[in,out] size How many bytes there are; then, how many the pickle took.
 */
struct tcgd_error *pickle_read(const void *bytes, size_t *size, const char *const *names, struct data *data,
			       uint32_t *root);

/* pickle_write.c. It keeps to the opcodes that PyTorch's memory viewer knows. Errors are left in the file. */

struct pickler {
	FILE *file;
	struct rowset memo;
};

struct pickler pickler_start(FILE *file);
/** Open a dict or a list. Its keys and values, or its items, follow until pickler_close(). */
void pickler_open(struct pickler *pickler, bool dict);
void pickler_close(struct pickler *pickler, bool dict);
void pickler_text(struct pickler *pickler, const char *text);
/** A pair of integers becomes a tuple. A container with other owners is written once, so it must outlive the pickler.
 */
void pickler_json(struct pickler *pickler, const json_t *json);
void pickler_finish(struct pickler *pickler);
