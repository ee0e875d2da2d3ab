/*
 * The targets cudagraph_debug_tensor and cudagraph_debug_memory. An input is a folder with the manifests of two ranks,
 * a and b, and the contents 0 to 4 of their other files. In a manifest, @0 to @4 stand for the digests of those, so
 * that no checksum keeps a changed file from its parser.
 */
#include <fcntl.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "repl/analysis/cudagraph_debug/compare.h"
#include "repl/formats/cudagraph_debug/tensor_bundle.h"
#include "repl/formats/sha256.h"
#include "repl/report/cudagraph_debug/reports.h"
#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"

#define CONTENTS 5
#define ALL " --stacks --events --lifetimes"

static const char *const ranks[] = { "a", "b" };

/** NULL if the input has no such file. The caller frees it. */
static char *read_input(const char *name, size_t *size)
{
	TCGD_AUTO_FREE char *path = tcgd_text_format("in/%s", name);
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char *text = NULL;
	return fd >= 0 && tcgd_read_text(fd, SIZE_MAX, &text, size) ? text : NULL;
}

/** What is gzipped already stays as it is. */
static void gzip(char **bytes, size_t *size)
{
	if (strncmp(*bytes, "\x1f\x8b", 2) == 0)
		return;
	size_t room = 2 * *size + 64;
	char *packed = malloc(room);
	z_stream stream = {
		.next_in = (Bytef *)*bytes, .avail_in = *size, .next_out = (Bytef *)packed, .avail_out = room
	};
	FUZZ_EXPECT(packed && deflateInit2(&stream, 0, Z_DEFLATED, 16 + 9, 1, Z_DEFAULT_STRATEGY) == Z_OK);
	FUZZ_EXPECT(deflate(&stream, Z_FINISH) == Z_STREAM_END);
	deflateEnd(&stream);
	free(*bytes);
	*bytes = packed;
	*size = stream.total_out;
}

static void write_manifest(const char *rank, char digests[CONTENTS][SHA256_TEXT_SIZE])
{
	size_t size, length;
	TCGD_AUTO_FREE char *text = read_input(rank, &size);
	TCGD_AUTO_FREE char *path = tcgd_text_format("job/%s/" BUNDLE_MANIFEST, rank);
	TCGD_AUTO_FREE char *filled = NULL;
	FILE *file = open_memstream(&filled, &length);
	FUZZ_EXPECT(path && file);
	for (size_t i = 0; text && i < size; i++)
		if (text[i] == '@' && text[i + 1] >= '0' && text[i + 1] < '0' + CONTENTS)
			fputs(digests[text[++i] - '0'], file);
		else
			fputc_unlocked(text[i], file);
	fclose(file);
	fuzz_file(path, filled, length);
}

/** Make the group `job`. With no `names`, the files are blobs. */
static void make_group(const uint8_t *data, size_t size, const char *const *names)
{
	char digests[CONTENTS][SHA256_TEXT_SIZE] = { 0 };
	fuzz_folder("in", data, size);
	for (int i = 0; i < CONTENTS; i++) {
		size_t length;
		TCGD_AUTO_FREE char *bytes = read_input((char[]){ (char)('0' + i), '\0' }, &length);
		if (!bytes)
			continue;
		if (names)
			gzip(&bytes, &length);
		sha256_text(bytes, length, digests[i]);
		for (size_t j = 0; j < TCGD_LENGTH(ranks); j++) {
			TCGD_AUTO_FREE char *path =
				names ? tcgd_text_format("job/%s/%s.json.gz", ranks[j], names[i])
				      : tcgd_text_format("job/%s/blobs/%s.bin", ranks[j], digests[i]);
			fuzz_file(path, bytes, length);
		}
	}
	for (size_t j = 0; j < TCGD_LENGTH(ranks); j++)
		write_manifest(ranks[j], digests);
}

static void run_picked(size_t size, const char *const *lines, size_t count, size_t others)
{
	for (size_t i = 0; i < count; i++) {
		tcgd_remove_tree("out");
		if (fuzz_picks(size, i, count + others))
			fuzz_commands(lines[i], NULL);
	}
}

static void show(json_t *report)
{
	struct output output = { .file = fuzz_terminal(), .prefix = "" };
	if (report) {
		report_bundles(&output, report, false);
		FUZZ_EXPECT(fuzz_ok(report_bundles_folder(NULL, report, false, "out", true)));
	}
	json_decref(report);
}

/** As tcgd-tensor does. */
static void compare_by_its_rules(const struct tensor_set *sides, bool exact)
{
	json_auto_t *map = json_object();
	struct progress progress = progress_on(fuzz_sink(), "");
	struct bundle_options options = { .exact = exact,
					  .promote = true,
					  .ignore_layout = exact,
					  .rtol = 1e-5,
					  .limit = 2,
					  .point_map = map,
					  .progress = &progress };
	AUTO_TENSOR_SET group = { 0 };
	json_t *reports[4] = { 0 };
	fuzz_ok(bundle_compare_runs(sides->runs[0], sides->runs[1], &options, &reports[0]));
	if (exact && sides->runs[0]->head_count)
		fuzz_ok(bundle_compare_series(sides->runs[0], 0, sides->runs[1], &options, &reports[1]));
	if (!exact && fuzz_ok(tensor_bundle_open_group("job", &group))) {
		reports[2] = bundle_summarise_group(&group);
		fuzz_ok(bundle_compare_groups(&group, &group, &options, &reports[3]));
	}
	for (size_t i = 0; i < TCGD_LENGTH(reports); i++)
		show(reports[i]);
	json_auto_t *inventory = bundle_inventory(sides->runs[0]);
	report_bundle_run(&(struct output){ .file = fuzz_terminal() }, sides->runs[0]->manifest, inventory);
}

FUZZ_TARGET(cudagraph_debug_tensor)
{
	static const char *const lines[] = { "compare job/a job/b --promote --html out.html --csv out.csv",
					     "compare job/b job/a --rel-l2 0.1 --json", "report job --html report.html",
					     "verify job/a", "export job out --tensorboard" };
	AUTO_TENSOR_SET sides = { 0 };
	make_group(data, size, NULL);
	if (!fuzz_ok(tensor_bundle_open("job/a", &sides)) || !fuzz_ok(tensor_bundle_open("job/b", &sides)))
		return false;
	size_t count = TCGD_LENGTH(lines);
	run_picked(size, lines, count, 2);
	for (size_t exact = 0; exact < 2; exact++)
		if (fuzz_picks(size, count + exact, count + 2))
			compare_by_its_rules(&sides, exact);
	return true;
}

FUZZ_TARGET(cudagraph_debug_memory)
{
	static const char *const names[CONTENTS] = { "states/0000", "states/0001", "events/0000-0001", "states/0002",
						     "events/0001-0002" };
	static const char *const lines[] = { "memory summary job/a",
					     ("memory timeline job/a --output out" ALL),
					     "memory lifetimes job/b --device 0",
					     "memory compare job/a job/b --stacks",
					     ("memory phases job/a job/b" ALL),
					     "memory group job --output out",
					     "leaks job/a",
					     "whatis job/a 0x700000000000",
					     "export job/b out.pickle",
					     "export job/a out.tcgd-memory" };
	make_group(data, size, names);
	if (!fuzz_commands("open job/a", NULL))
		return false;
	run_picked(size, lines, TCGD_LENGTH(lines), 0);
	return !fuzz_is_thorough || fuzz_commands("verify job/a", NULL);
}
