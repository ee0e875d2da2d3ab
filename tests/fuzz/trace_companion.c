/* The files that go with a trace: an execution trace and a saved critical path. Also the scanner that they share. */
#include <xxhash.h>
#include <zlib.h>

#include "repl/formats/trace/file.h"
#include "tests/fuzz/fuzz.h"

/** Where the scanner's first buffer ends. */
#define BOUNDARY (1 << 18)

static const char trace[] =
	"[{\"ph\":\"X\",\"cat\":\"cpu_op\",\"name\":\"mm\",\"ts\":0,\"dur\":9,\"args\":{\"Record function id\":1}},"
	"{\"ph\":\"X\",\"cat\":\"cuda_runtime\",\"name\":\"l\",\"ts\":1,\"dur\":2,\"args\":{\"correlation\":1}},"
	"{\"ph\":\"X\",\"cat\":\"kernel\",\"name\":\"k\",\"ts\":5,\"dur\":9,\"args\":{\"correlation\":1,\"stream\":7}}"
	"]";

/** A hash of the file's pieces, and of how it ends. */
static uint64_t hash_pieces(const char *path)
{
	AUTO_TRACE_FILE file = { 0 };
	const struct piece *piece;
	uint64_t hash = 0;
	bool ok = fuzz_ok(trace_file_open(path, "nodes", &file));
	while (ok && (ok = fuzz_ok(trace_file_next(&file, &piece))) && piece->kind != PIECE_END)
		hash = XXH64(piece->value.at, piece->value.length, hash + piece->kind);
	return ok ? hash + file.is_cut : 0;
}

/** The pieces must be the same when the text is gzipped, and when the end of a buffer falls inside it. */
static void check_scanner(const uint8_t *data, size_t size)
{
	static char blanks[BOUNDARY];
	if (!size || size >= BOUNDARY || (data[0] != '{' && data[0] != '[') || memchr(data, '\0', size))
		return;
	memset(blanks, ' ', sizeof(blanks));
	gzFile packed = gzopen("packed", "wb1");
	FUZZ_EXPECT(packed && gzwrite(packed, blanks, (unsigned)(BOUNDARY - 1 - XXH64(data, size, 0) % size)) >= 0);
	FUZZ_EXPECT(gzwrite(packed, data, (unsigned)size) && gzclose(packed) == Z_OK);
	FUZZ_EXPECT(hash_pieces("packed") == hash_pieces("input"));
}

FUZZ_TARGET(trace_companion)
{
	fuzz_file("trace", trace, strlen(trace));
	fuzz_file("input", data, size);
	if (fuzz_picks(size, 0, 8))
		check_scanner(data, size);
	return fuzz_commands("trace events trace --execution-trace input --table events", NULL) ||
	       fuzz_commands("trace critical-path trace --restore input --table path --overlay out",
			     "trace critical-path trace --restore input --html page --save again", NULL);
}
