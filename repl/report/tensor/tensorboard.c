/* Each event is a protocol buffer, in a record with checksums. The field numbers are those of event.proto. */
#include "repl/report/tensor/tensorboard.h"

#include <string.h>
#include <time.h>

#include "runtime/base/text.h"

#define MAX_TAG 2048
#define CASTAGNOLI 0x82f63b78U
#define CRC_MASK 0xa282ead8U

enum wire {
	VARINT = 0,
	FIXED64 = 1,
	BYTES = 2,
	FIXED32 = 5
};

// clang-format off
enum { EVENT_TIME = 1, EVENT_STEP, EVENT_VERSION, EVENT_SUMMARY = 5 };
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SCALAR, VALUE_HISTOGRAM = 5 };
enum { HISTOGRAM_MIN = 1, HISTOGRAM_LIMITS = 6, HISTOGRAM_COUNTS };
// clang-format on

/** It has room for the largest event. */
struct message {
	size_t size;
	unsigned char bytes[MAX_TAG + 2 * sizeof(double) * TENSORBOARD_MAX_BINS + 256];
};

static void add_varint(struct message *message, uint64_t value)
{
	for (; value > 0x7f; value >>= 7)
		message->bytes[message->size++] = (unsigned char)(value | 0x80);
	message->bytes[message->size++] = (unsigned char)value;
}

static void add_field(struct message *message, unsigned number, enum wire wire, const void *data, size_t size)
{
	add_varint(message, number << 3 | wire);
	if (wire == BYTES)
		add_varint(message, size);
	memcpy(message->bytes + message->size, data, size);
	message->size += size;
}

static void put_checked(FILE *file, const void *data, size_t size)
{
	static uint32_t table[256];
	for (uint32_t i = table[255] ? 256 : 0; i < 256; i++) {
		uint32_t entry = i;
		for (int bit = 0; bit < 8; bit++)
			entry = entry >> 1 ^ (entry & 1 ? CASTAGNOLI : 0);
		table[i] = entry;
	}
	uint32_t crc = UINT32_MAX;
	for (size_t i = 0; i < size; i++)
		crc = table[(crc ^ ((const unsigned char *)data)[i]) & 255] ^ crc >> 8;
	crc = (~crc >> 15 | ~crc << 17) + CRC_MASK;
	fwrite(data, 1, size, file);
	fwrite(&crc, sizeof(crc), 1, file);
}

/** A recording has no clock, so the time is that of the export. */
static void put_event(FILE *file, int64_t step, unsigned number, const void *data, size_t size)
{
	struct message event;
	double now = (double)time(NULL);
	event.size = 0;
	add_field(&event, EVENT_TIME, FIXED64, &now, sizeof(now));
	add_varint(&event, EVENT_STEP << 3 | VARINT);
	add_varint(&event, (uint64_t)step);
	add_field(&event, number, BYTES, data, size);
	uint64_t length = event.size;
	put_checked(file, &length, sizeof(length));
	put_checked(file, event.bytes, event.size);
}

void tensorboard_begin(FILE *file)
{
	static const char version[] = "brain.Event:2";
	put_event(file, 0, EVENT_VERSION, version, strlen(version));
}

static void put_value(FILE *file, int64_t step, const char *name, const char *field, unsigned number, enum wire wire,
		      const void *data, size_t size)
{
	/* Cleaning makes each byte at most four, and mends a character that the cut has split. */
	TCGD_AUTO_FREE char *raw = tcgd_text_format("%.*s/%.16s", MAX_TAG / 4 - 20, name, field);
	TCGD_AUTO_FREE char *tag = raw ? tcgd_text_clean(raw, true) : NULL;
	struct message value, summary;
	value.size = summary.size = 0;
	add_field(&value, VALUE_TAG, BYTES, tag ? tag : field, strlen(tag ? tag : field));
	add_field(&value, number, wire, data, size);
	add_field(&summary, SUMMARY_VALUE, BYTES, value.bytes, value.size);
	put_event(file, step, EVENT_SUMMARY, summary.bytes, summary.size);
}

void tensorboard_scalar(FILE *file, int64_t step, const char *name, const char *field, double value)
{
	float narrow = (float)value;
	put_value(file, step, name, field, VALUE_SCALAR, FIXED32, &narrow, sizeof(narrow));
}

void tensorboard_histogram(FILE *file, int64_t step, const char *name, const char *field,
			   const struct tensorboard_histogram *histogram)
{
	const double totals[] = { histogram->min, histogram->max, histogram->count, histogram->sum,
				  histogram->sum_of_squares };
	double limits[TENSORBOARD_MAX_BINS];
	struct message message = { 0 };
	for (unsigned i = 0; i < TCGD_LENGTH(totals); i++)
		add_field(&message, HISTOGRAM_MIN + i, FIXED64, &totals[i], sizeof(double));
	for (size_t i = 0; i < histogram->bins; i++) {
		double share = (double)(i + 1) / (double)histogram->bins;
		limits[i] = histogram->min * (1 - share) + histogram->max * share;
	}
	add_field(&message, HISTOGRAM_LIMITS, BYTES, limits, histogram->bins * sizeof(double));
	add_field(&message, HISTOGRAM_COUNTS, BYTES, histogram->counts, histogram->bins * sizeof(double));
	put_value(file, step, name, field, VALUE_HISTOGRAM, BYTES, message.bytes, message.size);
}
