/* Nettle's SHA-256, as text. */
#pragma once

#include <nettle/sha2.h>

#define SHA256_TEXT_SIZE (2 * SHA256_DIGEST_SIZE + 1)

/** Finish a hash, as lower-case hexadecimal digits. */
void sha256_finish(struct sha256_ctx *hash, char text[SHA256_TEXT_SIZE]);
/** The same for some bytes. */
void sha256_text(const void *bytes, size_t size, char text[SHA256_TEXT_SIZE]);
