#include "repl/formats/sha256.h"

#include <stdio.h>

void sha256_finish(struct sha256_ctx *hash, char text[SHA256_TEXT_SIZE])
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	sha256_digest(hash, sizeof(digest), digest);
	for (size_t i = 0; i < sizeof(digest); i++)
		snprintf(text + 2 * i, 3, "%02x", digest[i]);
}

void sha256_text(const void *bytes, size_t size, char text[SHA256_TEXT_SIZE])
{
	struct sha256_ctx hash;
	sha256_init(&hash);
	sha256_update(&hash, size, bytes);
	sha256_finish(&hash, text);
}
