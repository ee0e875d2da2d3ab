#include "repl/formats/zip.h"

#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "repl/formats/growth.h"
#include "repl/formats/insist.h"

/* Each record's signature and fixed size. */
#define END "PK\5\6"
#define END_SIZE 22
#define LOCATOR "PK\6\7"
#define LOCATOR_SIZE 20
#define END64 "PK\6\6"
#define END64_SIZE 56
#define ENTRY "PK\1\2"
#define ENTRY_SIZE 46
#define LOCAL "PK\3\4"
#define LOCAL_SIZE 30

#define MAX_COMMENT 65535
#define ZIP64_FIELD 1
#define ENCRYPTED 1
#define MAX_DEFLATE_RATIO 1032
#define INFLATE_PIECE (1U << 30)

struct bytes {
	const unsigned char *start;
	size_t size;
};

static uint64_t number(const unsigned char *at, size_t width)
{
	uint64_t value = 0;
	memcpy(&value, at, width);
	return value;
}

/** The record at an offset, or NULL if there is none of that kind. */
static const unsigned char *record(struct bytes file, uint64_t offset, const char *signature, size_t size)
{
	bool fits = offset <= file.size && size <= file.size - offset;
	return fits && memcmp(file.start + offset, signature, 4) == 0 ? file.start + offset : NULL;
}

static bool find_directory(struct bytes file, uint64_t *offset, uint64_t *count)
{
	for (size_t back = END_SIZE; back <= file.size && back <= END_SIZE + MAX_COMMENT; back++) {
		const unsigned char *end = record(file, file.size - back, END, END_SIZE);
		if (!end)
			continue;
		const unsigned char *locator = record(file, file.size - back - LOCATOR_SIZE, LOCATOR, LOCATOR_SIZE);
		const unsigned char *wide = locator ? record(file, number(locator + 8, 8), END64, END64_SIZE) : NULL;
		*count = wide ? number(wide + 32, 8) : number(end + 10, 2);
		*offset = wide ? number(wide + 48, 8) : number(end + 16, 4);
		return true;
	}
	return false;
}

/** Those of the three numbers that did not fit in 32 bits are in an extra field, in this order. */
static void widen(struct bytes extra, uint64_t *const numbers[3])
{
	for (size_t at = 0; at + 4 <= extra.size; at += 4 + number(extra.start + at + 2, 2)) {
		if (number(extra.start + at, 2) != ZIP64_FIELD)
			continue;
		for (size_t i = 0, from = at + 4; i < 3 && from + 8 <= extra.size; i++) {
			if (*numbers[i] == UINT32_MAX) {
				*numbers[i] = number(extra.start + from, 8);
				from += 8;
			}
		}
	}
}

static bool read_entry(struct bytes file, uint64_t *offset, struct zip_member *member)
{
	const unsigned char *entry = record(file, *offset, ENTRY, ENTRY_SIZE);
	if (!entry)
		return false;
	size_t name_size = number(entry + 28, 2), extra_size = number(entry + 30, 2);
	*offset += ENTRY_SIZE + name_size + extra_size + number(entry + 32, 2);
	if (*offset > file.size)
		return false;
	*member = (struct zip_member){ .flags = (unsigned)number(entry + 8, 2),
				       .method = (unsigned)number(entry + 10, 2),
				       .crc = (uint32_t)number(entry + 16, 4),
				       .packed_size = number(entry + 20, 4),
				       .size = number(entry + 24, 4) };
	uint64_t place = number(entry + 42, 4);
	widen((struct bytes){ entry + ENTRY_SIZE + name_size, extra_size },
	      (uint64_t *const[]){ &member->size, &member->packed_size, &place });
	const unsigned char *local = record(file, place, LOCAL, LOCAL_SIZE);
	if (!local)
		return false;
	place += LOCAL_SIZE + number(local + 26, 2) + number(local + 28, 2);
	if (place > file.size || member->packed_size > file.size - place)
		return false;
	member->packed = file.start + place;
	return (member->name = strndup((const char *)entry + ENTRY_SIZE, name_size));
}

struct tcgd_error *zip_open(const unsigned char *bytes, size_t size, struct zip *zip)
{
	struct bytes file = { bytes, size };
	uint64_t offset, count, packed = 0, inflated = 0;
	if (!find_directory(file, &offset, &count))
		return tcgd_error_new("it is a zip archive that is cut short");
	while (zip->count < count) {
		struct zip_member *member = APPEND(zip->members, zip->count);
		if (!read_entry(file, &offset, member))
			return tcgd_error_new("it is a zip archive whose directory is damaged");
		if ((packed += member->packed_size) > size)
			return tcgd_error_new("it is a zip archive whose members overlap");
		if (__builtin_add_overflow(inflated, member->size, &inflated))
			inflated = UINT64_MAX;
	}
	return growth_check(size, inflated, GROWTH_VALUES, "it inflates");
}

void zip_clear(struct zip *zip)
{
	for (size_t i = 0; i < zip->count; i++)
		free(zip->members[i].name);
	free(zip->members);
	*zip = (struct zip){ 0 };
}

static bool inflate_whole(const struct zip_member *member, unsigned char *out)
{
	z_stream stream = { .next_in = (Bytef *)member->packed, .next_out = out };
	int status = inflateInit2(&stream, -MAX_WBITS);
	while (status == Z_OK) {
		stream.avail_in = (uInt)MIN(member->packed_size - stream.total_in, INFLATE_PIECE);
		stream.avail_out = (uInt)MIN(member->size + 1 - stream.total_out, INFLATE_PIECE);
		status = inflate(&stream, Z_NO_FLUSH);
	}
	bool whole = status == Z_STREAM_END && stream.total_out == member->size;
	inflateEnd(&stream);
	return whole;
}

struct tcgd_error *zip_extract(const struct zip_member *member, const unsigned char **bytes, void **inflated)
{
	*bytes = member->packed;
	if ((member->flags & ENCRYPTED) || (member->method && member->method != Z_DEFLATED))
		return tcgd_error_new("it is encrypted, or compressed by a method other than deflate");
	bool sound = member->method ? member->size / MAX_DEFLATE_RATIO <= member->packed_size
				    : member->size == member->packed_size;
	if (sound && member->method) {
		if (!(*bytes = *inflated = malloc(member->size + 1)))
			return tcgd_error_memory();
		sound = inflate_whole(member, *inflated);
	}
	/* torch.save can be told to leave the CRC at 0. */
	if (!sound || (member->crc && crc32_z(0, *bytes, member->size) != member->crc))
		return tcgd_error_new("it is damaged: its size or checksum is wrong");
	return NULL;
}
