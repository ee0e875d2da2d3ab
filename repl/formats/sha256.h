/* What SHA-256 needs beyond Nettle. */
#ifndef TCGD_FORMATS_SHA256_H
#define TCGD_FORMATS_SHA256_H

#include <nettle/sha2.h>

#define SHA256_TEXT_SIZE (2 * SHA256_DIGEST_SIZE + 1)

/** Add as many bytes to each of two hashes. One round waits for the last, so two take hardly longer than one. */
void sha256_update_two(struct sha256_ctx *first, const void *first_bytes, struct sha256_ctx *second,
		       const void *second_bytes, size_t size);
/** Finish a hash, as lower-case hexadecimal digits. */
void sha256_finish(struct sha256_ctx *hash, char text[SHA256_TEXT_SIZE]);
/** The same for some bytes. */
void sha256_text(const void *bytes, size_t size, char text[SHA256_TEXT_SIZE]);

#endif
