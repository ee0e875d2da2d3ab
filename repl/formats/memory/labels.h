/* The spellings of sizes and keys that .tcgd-memory reports have in their data, and that all memory reports share. */
#pragma once

#include "runtime/base/json.h"

/** A short text, returned by value. */
struct label {
	char text[128];
};

TCGD_PRINTF(1) struct label label_of(const char *format, ...);
/** "512 B" or "1.50 MiB". */
struct label bytes_label(int64_t bytes);
/** The same, with "+" before a gain. */
struct label change_label(int64_t bytes);
/** "pool[0,1]", or with a negative part "pool[unknown]". */
struct label pool_label(const int64_t pool[2]);
/** "stream[7]", or for a negative one "stream[unknown]". */
struct label stream_label(int64_t stream);
/** The same as pool_label(), from JSON. */
struct label pool_json_label(const json_t *pool);
/** "device[0]/pool[0,1]/stream[7]", from the keys "device_index", "pool_id" and, if it is there, "stream". */
struct label key_json_label(const json_t *key);
/** The text that a stack's fingerprint covers. The caller frees it. */
char *memory_frames_text(const json_t *frames);

/** Of a C++ frame: 3 for an autograd node, 2 for an operator, 1 for a program's own code, 0 for the unwinder, allocator
 * and runtime. */
int native_function_interest(const char *name);
