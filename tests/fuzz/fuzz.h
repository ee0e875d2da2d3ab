/* What a fuzz target is, and what it may use. Each input is run in an empty working folder. */
#ifndef TCGD_TESTS_FUZZ_H
#define TCGD_TESTS_FUZZ_H

#include "repl/commands/command.h"

struct fuzz_target {
	const char *name;
	/** @return Whether the input was accepted. */
	bool (*run)(const uint8_t *data, size_t size);
	const struct fuzz_target *next;
};

extern const struct fuzz_target *fuzz_targets;

/** Start the definition of a target's function. Its corpus is tests/fuzz/corpus/NAME. */
#define FUZZ_TARGET(name)                                                                                              \
	static bool fuzz_target_##name(const uint8_t *data, size_t size);                                              \
	__attribute__((constructor)) static void enrol_##name(void)                                                    \
	{                                                                                                              \
		static struct fuzz_target target = { #name, fuzz_target_##name, NULL };                                \
		target.next = fuzz_targets;                                                                            \
		fuzz_targets = &target;                                                                                \
	}                                                                                                              \
	static bool fuzz_target_##name(const uint8_t *data, size_t size)

/** A finding, unless the condition holds. */
#define FUZZ_EXPECT(condition) ((condition) ? (void)0 : fuzz_fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))
__attribute__((noreturn)) TCGD_PRINTF(1) void fuzz_fail(const char *format, ...);

/** Run a target on one input, and empty the working folder. That must be one that the caller has made for this. */
bool fuzz_run(const struct fuzz_target *target, const uint8_t *data, size_t size);

/** Set by the replay. */
extern bool fuzz_is_thorough;
/** Whether to try use `index` of `count` on an input. Fuzzing goes faster with one for each; the replay tries all. */
bool fuzz_picks(size_t size, size_t index, size_t count);

/** Free an error, which must have a message. @return Whether there was none. */
bool fuzz_ok(struct tcgd_error *error);
/** The input with a NUL after it. The caller frees it. */
char *fuzz_text(const uint8_t *data, size_t size);
/** Write a file, and the folders that lead to it. @return `path`. */
const char *fuzz_file(const char *path, const void *data, size_t size);
/** Make a folder of the files that the input holds, as `tests/fuzz/run --pack` writes them. @return `path`. */
const char *fuzz_folder(const char *path, const uint8_t *data, size_t size);

/** A stream that discards what it gets. Do not close it. */
FILE *fuzz_sink(void);
/** As fuzz_sink(), but stray bytes and characters that steer a terminal are findings. */
FILE *fuzz_terminal(void);
/** A session as that of `tcgd COMMAND`, which writes to fuzz_terminal(). The caller destroys it. */
struct session *fuzz_session(void);
/** Execute a line in a new session and, if it succeeds, the others up to a null one. @return Whether it did. */
__attribute__((sentinel)) bool fuzz_commands(const char *line, ...);

/* core.c */

/** The path of a core file of a stopped process. If `head` is not null, it replaces the ELF headers and notes. */
const char *fuzz_core(const uint8_t *head, size_t size);

/* json_mutator.c */

/** Replace, repeat or remove one JSON value somewhere in the input. @return The new size, or 0 if it found none. */
size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t most, uint64_t seed);

#endif
