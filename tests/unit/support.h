/* What the tests of the runtime and of the debugger's side share. */
#ifndef TCGD_TESTS_SUPPORT_H
#define TCGD_TESTS_SUPPORT_H

#include <check.h>

#include "repl/target/run.h"

#define LENGTH(array) ((int)TCGD_LENGTH(array))

/** ck_assert_msg() for inner loops: Check reports each assertion that passes with a system call. */
#define EXPECT(condition, ...) ((condition) ? (void)0 : ck_abort_msg(__VA_ARGS__))

#define ASSERT_OK(error) assert_ok_at(__FILE__, __LINE__, (error))
/** There must be an error whose message contains `fragment`. It is freed. */
#define ASSERT_ERROR(error, fragment) assert_error_at(__FILE__, __LINE__, (error), (fragment))
void assert_ok_at(const char *file, int line, struct tcgd_error *error);
void assert_error_at(const char *file, int line, struct tcgd_error *error, const char *fragment);

/** Run the tests, each in an empty working folder that is removed afterwards, and return main()'s status. */
int run_suite(const char *name, TCase *tests);

void file_write(const char *path, const void *data, size_t size);
void file_write_text(const char *path, const char *text);
/** Write `data` with the bits of `mask` flipped in its byte `at`. */
void file_write_flipped(const char *path, const void *data, size_t size, size_t at, int mask);
/** The contents, with a NUL after them. The caller frees them. `size` may be null. */
char *file_read(const char *path, size_t *size);
/** A symbolic link exists even if its target does not. */
bool file_exists(const char *path);

/** Parse JSON that is written with ' for ". The caller releases it. */
json_t *parse_json(const char *text);
/** Equality with the result of parse_json(). */
#define ASSERT_JSON(json, text) assert_json_at(__FILE__, __LINE__, (json), (text))
void assert_json_at(const char *file, int line, const json_t *json, const char *text);

/** Unlike ==, this tells zeros apart and takes a NaN as equal to itself. */
bool bytes_equal(const void *a, const void *b, size_t size);
/** The next number of the sequence that `*state` seeds. */
uint64_t draw(uint64_t *state);

struct tcgd_view vector_view(int dtype, const void *data, int64_t numel);
/** The view's dtype, shape and whole digest; the other fields are zero. */
struct tcgd_observation observation_of(const struct tcgd_view *view);

/** Start the part "rank-0" of a new recording. `manifest` is for parse_json(). */
struct tcgd_writer *recording_start(const char *bundle, const char *manifest);

/* Filling a board as a probed process does. */

void board_add_site(struct tcgd_board *board, const char *path, int parent, uint64_t calls);
/** @return The entry's offset. */
uint64_t board_add_probe(struct tcgd_board *board, const char *name);
/** `json` is for parse_json(). */
void board_add_stop(struct tcgd_board *board, const char *json, const void *data, size_t size);
/** Let a run control the board, through a mapping of its own. */
void board_admit(struct run *run, const struct tcgd_board *board, const struct tcgd_config *config);
/** A sample of the float32 vector { sequence, -1 }. */
struct tcgd_sample sample_make(uint64_t sequence, uint32_t probe, int64_t step);

#endif
