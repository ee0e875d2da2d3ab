/* A file, plain or gzipped, that is read through a buffer. Its errors lack the path. */
#pragma once

#include <zlib.h>

#include "repl/formats/scan.h"
#include "runtime/base/error.h"

/** Start from all zeros. */
struct stream {
	gzFile source;
	char *buffer; /* a NUL follows what is filled */
	size_t capacity, filled, used;
	uint64_t offset; /* of the buffer, in the uncompressed file */
	bool exhausted;
	bool cut; /* the gzip data stops short */
};

/** It takes over `fd`, which may be the -1 of an open() that has just failed, and fills the buffer. */
struct tcgd_error *stream_open(struct stream *stream, int fd);
/** Drop what has been used, and read more. The buffer grows if it is full. */
struct tcgd_error *stream_read(struct stream *stream);
/** The same, after a scan has reached the buffer's end. It fails if the value, or the gap before it, is too long. */
struct tcgd_error *stream_read_value(struct stream *stream, int max_mib);
/** Fail unless a stream that has just been opened starts as text does, and pass a byte order mark. */
struct tcgd_error *stream_begin_text(struct stream *stream);
void stream_close(struct stream *stream);
#define AUTO_STREAM TCGD_CLEANUP(stream_close) struct stream

static inline struct scan stream_scan(const struct stream *stream)
{
	return (struct scan){ .at = stream->buffer + stream->used, .end = stream->buffer + stream->filled };
}
