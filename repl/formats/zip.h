/* Zip archives that lie in memory. A member that is not compressed is used where it is. */
#pragma once

#include "runtime/base/error.h"

struct zip_member {
	char *name;
	const unsigned char *packed;
	uint64_t packed_size, size;
	unsigned method, flags;
	uint32_t crc;
};

/** Start from all zeros. */
struct zip {
	struct zip_member *members;
	size_t count;
};

/** The bytes must outlive the archive. */
struct tcgd_error *zip_open(const unsigned char *bytes, size_t size, struct zip *zip);
void zip_clear(struct zip *zip);
/** A member's bytes, checked against its CRC. The caller frees `*inflated`, in which they lie if it is set. */
struct tcgd_error *zip_extract(const struct zip_member *member, const unsigned char **bytes, void **inflated);
