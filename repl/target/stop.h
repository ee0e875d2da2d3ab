/* A stop as the debugger keeps it: the runtime's JSON, and the bytes of the tensors that it lists. */
#pragma once

#include "runtime/board/board.h"
#include "runtime/bundle/bundle.h"

struct target;

struct stop {
	struct target *target;
	json_t *json;
	char *data; /* null once the values have been let go */
	size_t size;
	bool reported;
	bool in_pdb;      /* the user's lines go to pdb */
	json_t *question; /* that its process has been asked, until the answer is taken; or null */
};

/** One tensor of a stop. Only the elements from `start` to `start + count` were kept. */
struct evidence {
	const json_t *json;
	const char *name, *kind;
	struct tcgd_view view; /* contiguous; `data` points at element `start` */
	int64_t numel, start, count;
};

/** Copy the last stop off a board. */
struct tcgd_error *stop_read_board(const struct tcgd_board *board, struct stop **stop);
void stop_free(struct stop *stop);
void stop_drop_values(struct stop *stop);
/** Whether it only answers `next`, `step` or `interrupt`, and so has no say in the verdict. */
bool stop_is_pause(const struct stop *stop);
/** Whether it is at an exception, so that the program fails by itself if it is let go. It takes a stop's JSON. */
bool is_exception(const json_t *stop);
/** For qsort() over pointers to stops: by step, then by the place within it, then by rank. */
int stop_compare(const void *a, const void *b);

size_t stop_evidence_count(const struct stop *stop);
/** @return False if the entry makes no sense. If its values are gone, `count` is 0. */
bool stop_evidence(const struct stop *stop, size_t index, struct evidence *evidence);
/** With no pattern, the tensor that the stop is about. A probe's exact name wins over what it is the start of. */
bool stop_find_evidence(const struct stop *stop, const char *pattern, bool reference, struct evidence *found);
/** The element at a row-major index. @return False if it was not kept. */
bool evidence_get(const struct evidence *evidence, int64_t index, struct tcgd_value *value);
/** The elements that were kept, as one row. */
struct tcgd_view evidence_kept(const struct evidence *evidence);
