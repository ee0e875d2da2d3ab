/* A .tcgd bundle, packed as a folder. Its checksums are put right first, or hardly a change would reach the parsers. */
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <xxhash.h>

#include "runtime/base/io.h"
#include "runtime/bundle/format.h"
#include "runtime/compare/matcher.h"
#include "runtime/include/tcgd.h"
#include "tests/fuzz/fuzz.h"

#define BUNDLE "b.tcgd"

struct bytes {
	char *data;
	size_t size;
};

static bool load(const char *path, struct bytes *bytes)
{
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && tcgd_read_text(fd, MAX_PAYLOAD, &bytes->data, &bytes->size);
}

static void replace(const struct bytes *log, const void *old, const void *new, size_t size)
{
	for (char *at = log->data; (at = memmem(at, (size_t)(log->data + log->size - at), old, size)); at += size)
		memcpy(at, new, size);
}

/** Name a blob after its contents, in the log too. */
static void seal_blob(char *path, const struct bytes *log)
{
	char *name = strrchr(path, '/') + 1, right[TCGD_BLOB_NAME_SIZE];
	struct tcgd_blob_id old, new;
	struct bytes blob;
	if (!tcgd_blob_parse(name, &old) || !load(path, &blob))
		return;
	XXH128_canonicalFromHash((XXH128_canonical_t *)new.bytes, XXH3_128bits(blob.data, blob.size));
	tcgd_blob_name(&new, right);
	replace(log, &old, &new, sizeof(old));
	replace(log, name, right, strlen(right));
	TCGD_AUTO_FREE char *before = strdup(path);
	memcpy(name, right, sizeof(right));
	rename(before, path);
	free(blob.data);
}

static void seal_log(const struct bytes *log)
{
	struct frame frame;
	uint64_t check;
	for (size_t at = 0; at + sizeof(frame) <= log->size; at += sizeof(frame) + frame.size + sizeof(check)) {
		memcpy(&frame, log->data + at, sizeof(frame));
		frame.check = tcgd_frame_check(&frame, at);
		char *payload = mempcpy(log->data + at, &frame, sizeof(frame));
		if (at + sizeof(frame) + frame.size + sizeof(check) > log->size)
			return;
		check = tcgd_payload_check(payload, frame.size, at);
		memcpy(payload + frame.size, &check, sizeof(check));
	}
}

static void seal_folder(const char *path)
{
	char name[PATH_MAX];
	struct bytes log;
	glob_t blobs = { 0 };
	json_auto_t *manifest = NULL;
	TCGD_AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fuzz_ok(tcgd_manifest_read(folder, &manifest)))
		fuzz_ok(tcgd_manifest_write(folder, manifest));
	snprintf(name, sizeof(name), "%s/" LOG_FILE, path);
	if (!load(name, &log))
		return;
	char pattern[PATH_MAX];
	snprintf(pattern, sizeof(pattern), "%s/" BLOB_FOLDER "/*", path);
	glob(pattern, 0, NULL, &blobs);
	for (size_t i = 0; i < blobs.gl_pathc; i++)
		seal_blob(blobs.gl_pathv[i], &log);
	globfree(&blobs);
	seal_log(&log);
	unlink(name);
	fuzz_file(name, log.data, log.size);
	free(log.data);
}

static void read_as_points(void)
{
	struct tcgd_points *points = tcgd_points_open(BUNDLE, -1);
	for (struct tcgd_point *point; points && !tcgd_points_next(points, &point) && point; tcgd_point_free(point)) {
		struct tcgd_item item = { .size = sizeof(item) };
		char values[256];
		for (size_t i = 0; !tcgd_point_get(point, i, &item); i++)
			tcgd_point_read(point, i, values, item.bytes < sizeof(values) ? item.bytes : 0);
		tcgd_point_compare(point, point, NULL, NULL, NULL);
	}
	tcgd_points_close(points);
}

/** As a probed process does. */
static void read_as_reference(void)
{
	TCGD_CLEANUP(tcgd_cursor_close) struct tcgd_cursor reference = { 0 };
	TCGD_CLEANUP(tcgd_cursor_close) struct tcgd_cursor run = { 0 };
	TCGD_CLEANUP(tcgd_matcher_clear)
	struct tcgd_matcher matcher = { .reference = &reference, .limits = TCGD_BITWISE, .align = TCGD_ALIGN_INPUTS };
	struct tcgd_observation own;
	struct tcgd_pairing pairing = { .values = NULL };
	struct tcgd_match match = { .own = &own, .pairing = &pairing };
	if (!fuzz_ok(tcgd_cursor_open(BUNDLE, "rank-0", &reference)) ||
	    !fuzz_ok(tcgd_cursor_open(BUNDLE, "rank-0", &run)) || !run.log)
		return;
	tcgd_warmup_start(&matcher, reference.log);
	for (int64_t step = 3; step >= 0 && fuzz_ok(tcgd_cursor_go_to(&run, step)); step--) {
		for (size_t i = 0; !matcher.error && i < run.outline.count; i++)
			tcgd_matcher_replay(&matcher, &run, i, &match);
		tcgd_matcher_end_step(&matcher);
	}
}

FUZZ_TARGET(bundle)
{
	glob_t parts = { 0 };
	seal_folder(fuzz_folder(BUNDLE, data, size));
	glob(BUNDLE "/rank-[0-9]", 0, NULL, &parts);
	for (size_t i = 0; i < parts.gl_pathc; i++)
		seal_folder(parts.gl_pathv[i]);
	globfree(&parts);
	read_as_points();
	read_as_reference();
	bool opened = fuzz_commands("open " BUNDLE, "print", "stats", "stats * --json", "hist", "heatmap", "diff",
				    "trend *", "where", "why", "info stop", "info probes", "info rules",
				    "info counters", "info coverage", "info ranks", "graph list", "graph show 1",
				    "pools", "verdict", "dump again.tcgd", NULL);
	return fuzz_commands("verify " BUNDLE, "report " BUNDLE, "compare " BUNDLE " " BUNDLE, NULL) && opened;
}
