#include "repl/formats/stream.h"

#include <sys/param.h>

#include "repl/formats/growth.h"
#include "runtime/base/text.h"

#define FIRST_BUFFER (1U << 18)
#define MAX_READ (1U << 22)

struct tcgd_error *stream_open(struct stream *stream, int fd)
{
	if (fd < 0 || !(stream->source = gzdopen(fd, "rb"))) {
		tcgd_drop_fd(&fd);
		return tcgd_error_os("cannot open it");
	}
	gzbuffer(stream->source, FIRST_BUFFER / 4);
	return stream_read(stream);
}

struct tcgd_error *stream_read(struct stream *stream)
{
	if (stream->used)
		memmove(stream->buffer, stream->buffer + stream->used, stream->filled - stream->used);
	stream->offset += stream->used;
	stream->filled -= stream->used;
	stream->used = 0;
	if (stream->filled == stream->capacity) {
		size_t capacity = MAX(stream->capacity + stream->capacity / 2, FIRST_BUFFER);
		char *grown = realloc(stream->buffer, capacity + 1);
		if (!grown)
			return tcgd_error_memory();
		stream->buffer = grown;
		stream->capacity = capacity;
	}
	size_t wanted = MIN(stream->capacity - stream->filled, MAX_READ);
	size_t got = gzfread(stream->buffer + stream->filled, 1, wanted, stream->source);
	stream->buffer[stream->filled += got] = '\0';
	int code;
	gzerror(stream->source, &code);
	if (code == Z_ERRNO)
		return tcgd_error_os("cannot read it");
	if (code != Z_OK && code != Z_BUF_ERROR)
		return code == Z_MEM_ERROR ? tcgd_error_memory() : tcgd_error_new("its gzip data is damaged");
	stream->exhausted = !got;
	stream->cut |= code == Z_BUF_ERROR;
	z_off_t stored = gzoffset(stream->source); /* unknown in a pipe */
	return stored < 0
		       ? NULL
		       : growth_check((uint64_t)stored, stream->offset + stream->filled, GROWTH_PARSED, "it inflates");
}

struct tcgd_error *stream_read_value(struct stream *stream, int max_mib)
{
	if (stream->filled - stream->used < (size_t)max_mib << 20)
		return stream_read(stream);
	return tcgd_error_new("the value at byte %ju is longer than %d MiB", (uintmax_t)(stream->offset + stream->used),
			      max_mib);
}

struct tcgd_error *stream_begin_text(struct stream *stream)
{
	stream->used = tcgd_text_mark_size(stream->buffer, stream->filled);
	/* Only the start is checked, since a crash may fill a file's end with NULs. */
	return tcgd_text_check(stream->buffer, MIN(stream->filled, sizeof(uint32_t)));
}

void stream_close(struct stream *stream)
{
	gzclose(stream->source);
	free(stream->buffer);
}
