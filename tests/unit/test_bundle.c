/* Bundles: what is written comes back, damage is noticed, and nothing outside a bundle is read or removed. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/io.h"
#include "runtime/base/text.h"
#include "runtime/bundle/format.h"
#include "tests/unit/support.h"

#define BUNDLE "b.tcgd"
#define PART BUNDLE "/rank-0"
#define LOG PART "/log"

static const float values[] = { 1.5F, -2, NAN, 0, INFINITY, 6 };
static const enum tcgd_record_kind kinds[] = { TCGD_RECORD_PROBE,    TCGD_RECORD_PROBE, TCGD_RECORD_OBSERVATION,
					       TCGD_RECORD_STEP_END, TCGD_RECORD_PROBE, TCGD_RECORD_STOP,
					       TCGD_RECORD_STATE,    TCGD_RECORD_END };

/** What write_example() wrote. */
static struct {
	struct tcgd_observation observation;
	char blob_path[100];
	size_t ends[TCGD_LENGTH(kinds)]; /* of each record in the log */
} example;

static size_t file_size(const char *path)
{
	struct stat status = { 0 };
	EXPECT(stat(path, &status) == 0, "%s is missing", path);
	return (size_t)status.st_size;
}

static void note_end(int record, struct tcgd_error *error)
{
	ASSERT_OK(error);
	example.ends[record] = file_size(LOG);
}

/** A complete recording with the records of `kinds`. */
static void write_example(void)
{
	struct tcgd_view view = { values, TCGD_FLOAT32, 2, { 2, 3 }, { 3, 1 } };
	struct tcgd_observation *observation = &example.observation;
	*observation = observation_of(&view);
	observation->sequence = (uint64_t)1 << 40;
	observation->step = 5000000000;
	observation->replay = 4;
	observation->probe = 1;
	observation->call = 3;
	observation->phase = TCGD_PHASE_OPTIMIZER;
	observation->has_blob = true;
	json_auto_t *stop = parse_json("{'reason': 'nonfinite', 'shape': [2, 3]}");
	json_auto_t *state = parse_json("{'totals': {'steps': 1}}");

	struct tcgd_writer *writer = recording_start(BUNDLE, "{'rank': 0, 'first_step': 2}");
	ASSERT_OK(tcgd_writer_blob(writer, &view, &observation->blob));
	note_end(0, tcgd_writer_probe(writer, 0, "fc:in", true));
	note_end(1, tcgd_writer_probe(writer, 1, "fc:out", false));
	note_end(2, tcgd_writer_observation(writer, observation));
	note_end(3, tcgd_writer_step_end(writer, observation->step));
	note_end(4, tcgd_writer_probe(writer, 0, "fc:in", false));
	note_end(5, tcgd_writer_stop(writer, stop));
	note_end(6, tcgd_writer_state(writer, state));
	note_end(7, tcgd_writer_end(writer));
	tcgd_writer_close(writer);
	tcgd_blob_name(&observation->blob, stpcpy(example.blob_path, PART "/blobs/"));
}

static struct tcgd_reader *open_reader(void)
{
	struct tcgd_reader *reader = NULL;
	ASSERT_OK(tcgd_reader_open(BUNDLE, "rank-0", &reader));
	return reader;
}

static struct tcgd_record next_record(struct tcgd_reader *reader, enum tcgd_record_kind kind)
{
	struct tcgd_record record = { 0 };
	ASSERT_OK(tcgd_reader_next(reader, &record));
	EXPECT(record.kind == kind, "a record of kind %d, not %d", record.kind, kind);
	return record;
}

struct reading {
	int records;
	bool complete;
	uint64_t offset;
};

/** Read all of the bundle, up to its first error. */
static struct tcgd_error *read_all(struct reading *reading)
{
	json_auto_t *manifest = NULL;
	struct tcgd_reader *reader = NULL;
	*reading = (struct reading){ 0 };
	struct tcgd_error *error = tcgd_bundle_inspect(BUNDLE, &manifest);
	if (error || (error = tcgd_reader_open(BUNDLE, "rank-0", &reader)))
		return error;
	struct tcgd_record record;
	while (!error && !(error = tcgd_reader_next(reader, &record)) && record.kind != TCGD_RECORD_NONE) {
		TCGD_AUTO_FREE void *data = NULL;
		reading->records++;
		if (record.kind == TCGD_RECORD_OBSERVATION && record.observation.has_blob)
			error = tcgd_reader_blob(reader, &record.observation.blob, sizeof(values), &data);
	}
	reading->complete = tcgd_reader_is_complete(reader);
	reading->offset = tcgd_reader_offset(reader);
	tcgd_reader_close(reader);
	return error;
}

static void assert_example_is_whole(void)
{
	struct reading reading;
	ASSERT_OK(read_all(&reading));
	ck_assert(reading.records == LENGTH(kinds) && reading.complete);
}

static void assert_same_observation(const struct tcgd_observation *got, const struct tcgd_observation *want)
{
	ck_assert(got->sequence == want->sequence && got->step == want->step && got->replay == want->replay);
	ck_assert(got->probe == want->probe && got->call == want->call && got->phase == want->phase);
	ck_assert(got->dtype == want->dtype && got->ndim == want->ndim);
	ck_assert(bytes_equal(got->shape, want->shape, sizeof(want->shape)));
	ck_assert(got->has_blob == want->has_blob && bytes_equal(&got->blob, &want->blob, sizeof(want->blob)));
	ck_assert(bytes_equal(&got->digest.summary, &want->digest.summary, sizeof(want->digest.summary)));
	for (int i = 0; i < TCGD_SKETCH_SIZE; i++)
		EXPECT(fabs(got->digest.sketch[i] - want->digest.sketch[i]) <= 1e-7 * fabs(want->digest.sketch[i]),
		       "sum %d of the sketch is %g, not %g", i, got->digest.sketch[i], want->digest.sketch[i]);
}

/* Round trips. */

START_TEST(every_kind_of_record_comes_back)
{
	write_example();
	struct tcgd_reader *reader = open_reader();
	ASSERT_JSON(tcgd_reader_manifest(reader), "{'rank': 0, 'first_step': 2}");
	struct tcgd_record record = next_record(reader, TCGD_RECORD_PROBE);
	ck_assert(record.probe == 0 && record.excluded);
	record = next_record(reader, TCGD_RECORD_PROBE);
	ck_assert(record.probe == 1 && !record.excluded);
	record = next_record(reader, TCGD_RECORD_OBSERVATION);
	ck_assert(record.probe == 1 && record.step == example.observation.step);
	assert_same_observation(&record.observation, &example.observation);
	ck_assert_int_eq(next_record(reader, TCGD_RECORD_STEP_END).step, example.observation.step);
	record = next_record(reader, TCGD_RECORD_PROBE);
	ck_assert(record.probe == 0 && !record.excluded);
	ASSERT_JSON(next_record(reader, TCGD_RECORD_STOP).json, "{'reason': 'nonfinite', 'shape': [2, 3]}");
	ASSERT_JSON(next_record(reader, TCGD_RECORD_STATE).json, "{'totals': {'steps': 1}}");
	ck_assert(!tcgd_reader_is_complete(reader));
	next_record(reader, TCGD_RECORD_END);
	next_record(reader, TCGD_RECORD_NONE);
	ck_assert(tcgd_reader_is_complete(reader));
	ck_assert_str_eq(tcgd_reader_probe_name(reader, 0), "fc:in");
	ck_assert_str_eq(tcgd_reader_probe_name(reader, 1), "fc:out");
	tcgd_reader_close(reader);
}
END_TEST

/* Every size is 1 but the first. */
static const struct {
	double value;
	int64_t numel;
	int ndim;
	unsigned parts;
} tensors[] = {
	{ 3, 1, 0, TCGD_PART_ALL },
	{ 3, 0, 2, TCGD_PART_ALL },
	{ 3, 5, TCGD_MAX_DIMS, TCGD_PART_ALL },
	{ 3, 5, 1, TCGD_PART_NONFINITE },
	{ 0, 5, 1, TCGD_PART_ALL },
	/* Sketches beyond the range of float32. */
	{ 1e300, 5, 1, TCGD_PART_ALL },
	{ 1e-300, 5, 1, TCGD_PART_ALL },
	{ 1e-310, 5, 1, TCGD_PART_ALL },
};

START_TEST(unusual_observations_come_back)
{
	struct tcgd_view view = { .data = &tensors[_i].value, .dtype = TCGD_FLOAT64, .ndim = tensors[_i].ndim };
	for (int i = 0; i < view.ndim; i++)
		view.sizes[i] = i ? 1 : tensors[_i].numel;
	struct tcgd_observation observation = observation_of(&view);
	observation.digest = (struct tcgd_digest){ 0 };
	tcgd_digest_compute(&view, tensors[_i].parts, &observation.digest);
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	ASSERT_OK(tcgd_writer_probe(writer, 0, "fc:out", false));
	ASSERT_OK(tcgd_writer_observation(writer, &observation));
	tcgd_writer_close(writer);

	struct tcgd_reader *reader = open_reader();
	next_record(reader, TCGD_RECORD_PROBE);
	struct tcgd_record record = next_record(reader, TCGD_RECORD_OBSERVATION);
	assert_same_observation(&record.observation, &observation);
	tcgd_reader_close(reader);
}
END_TEST

START_TEST(records_may_straddle_and_outgrow_the_buffer)
{
	enum {
		COUNT = 60,
		GROWTH = 2003
	};
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	for (int i = 0; i < COUNT; i++) {
		TCGD_AUTO_FREE char *name = tcgd_text_format("%0*d", i * GROWTH, i);
		ASSERT_OK(tcgd_writer_probe(writer, i, name, false));
	}
	tcgd_writer_close(writer);
	struct tcgd_reader *reader = open_reader();
	for (int i = 0; i < COUNT; i++) {
		TCGD_AUTO_FREE char *name = tcgd_text_format("%0*d", i * GROWTH, i);
		EXPECT(strcmp(tcgd_reader_probe_name(reader, next_record(reader, TCGD_RECORD_PROBE).probe), name) == 0,
		       "name %d", i);
	}
	next_record(reader, TCGD_RECORD_NONE);
	tcgd_reader_close(reader);
}
END_TEST

static struct tcgd_blob_id assert_blob_holds(struct tcgd_writer *writer, const struct tcgd_view *view, const void *want,
					     size_t size)
{
	struct tcgd_blob_id id;
	ASSERT_OK(tcgd_writer_blob(writer, view, &id));
	struct tcgd_reader *reader = open_reader();
	TCGD_AUTO_FREE void *data = NULL;
	ASSERT_OK(tcgd_reader_blob(reader, &id, size, &data));
	ck_assert(bytes_equal(data, want, size));
	tcgd_reader_close(reader);
	return id;
}

START_TEST(blobs_hold_logical_order_and_are_named_by_content)
{
	enum {
		ROWS = 601,
		COLUMNS = 499
	}; /* more than is copied at a time */
	static int32_t by_rows[ROWS][COLUMNS], by_columns[COLUMNS][ROWS];
	for (int i = 0; i < ROWS * COLUMNS; i++)
		by_rows[i / COLUMNS][i % COLUMNS] = by_columns[i % COLUMNS][i / COLUMNS] = i;
	struct tcgd_view transposed = { by_columns, TCGD_INT32, 2, { ROWS, COLUMNS }, { 1, ROWS } };
	struct tcgd_view plain = { by_rows, TCGD_INT32, 2, { ROWS, COLUMNS }, { COLUMNS, 1 } };
	struct tcgd_view empty = vector_view(TCGD_INT32, NULL, 0);

	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	struct tcgd_blob_id first = assert_blob_holds(writer, &transposed, by_rows, sizeof(by_rows));
	struct tcgd_blob_id same = assert_blob_holds(writer, &plain, by_rows, sizeof(by_rows));
	by_rows[ROWS - 1][COLUMNS - 1]++;
	struct tcgd_blob_id other = assert_blob_holds(writer, &plain, by_rows, sizeof(by_rows));
	ck_assert(bytes_equal(&first, &same, sizeof(first)) && !bytes_equal(&first, &other, sizeof(first)));
	assert_blob_holds(writer, &empty, "", 0);
	tcgd_writer_close(writer);
}
END_TEST

START_TEST(only_a_hash_names_a_blob)
{
	static const char good[] = "00ff0123456789abcdef0123456789ab";
	static const char *const bad[] = { "", good + 1, "00ff0123456789abcdef0123456789ab0",
					   "00FF0123456789abcdef0123456789ab", "../../0123456789abcdef0123456789" };
	struct tcgd_blob_id id;
	char name[TCGD_BLOB_NAME_SIZE];
	for (int i = 0; i < LENGTH(bad); i++)
		ck_assert_msg(!tcgd_blob_parse(bad[i], &id), "%s", bad[i]);
	ck_assert(tcgd_blob_parse(good, &id));
	tcgd_blob_name(&id, name);
	ck_assert_str_eq(name, good);
}
END_TEST

START_TEST(parts_are_listed_in_order_of_rank)
{
	ASSERT_OK(tcgd_bundle_create(BUNDLE, TCGD_BUNDLE_DUMP, false));
	static const char *const folders[] = { BUNDLE "/rank-10", BUNDLE "/rank-2.1", BUNDLE "/rank-2",
					       BUNDLE "/rank-2.old", BUNDLE "/notes" };
	for (int i = 0; i < LENGTH(folders); i++)
		ck_assert(mkdir(folders[i], 0700) == 0);
	json_auto_t *manifest = NULL;
	ASSERT_OK(tcgd_bundle_inspect(BUNDLE, &manifest));
	ASSERT_JSON(json_object_get(manifest, "parts"), "['rank-2', 'rank-2.1', 'rank-10']");
	ck_assert(tcgd_json_is(manifest, "kind", "dump"));
}
END_TEST

/* Damage. */

/** How many of the example's records end within its first `size` bytes. */
static int records_within(size_t size)
{
	int count = 0;
	while (count < LENGTH(kinds) && example.ends[count] <= size)
		count++;
	return count;
}

START_TEST(a_cut_log_opens_up_to_its_last_whole_record)
{
	write_example();
	assert_example_is_whole();
	for (size_t size = file_size(LOG); size--;) {
		struct reading reading;
		EXPECT(truncate(LOG, (off_t)size) == 0, "cannot cut the log");
		ASSERT_OK(read_all(&reading));
		int whole = records_within(size);
		EXPECT(reading.records == whole && !reading.complete &&
			       reading.offset == (whole ? example.ends[whole - 1] : 0),
		       "cut at %zu: %d records, not %d", size, reading.records, whole);
	}
}
END_TEST

START_TEST(finishing_completes_a_part_once_unless_it_is_torn)
{
	write_example();
	size_t size = file_size(LOG), before_end = example.ends[LENGTH(kinds) - 2];
	ck_assert(truncate(LOG, (off_t)before_end) == 0);
	for (int repeat = 0; repeat < 2; repeat++) {
		ASSERT_OK(tcgd_bundle_finish_part(BUNDLE, "rank-0"));
		assert_example_is_whole();
		ck_assert_uint_eq(file_size(LOG), size);
	}
	ck_assert(truncate(LOG, (off_t)before_end - 1) == 0);
	ASSERT_OK(tcgd_bundle_finish_part(BUNDLE, "rank-0"));
	ck_assert_uint_eq(file_size(LOG), before_end - 1);
}
END_TEST

START_TEST(any_flipped_byte_of_a_log_is_caught_at_its_record)
{
	write_example();
	size_t size;
	TCGD_AUTO_FREE char *log = file_read(LOG, &size);
	for (size_t at = 0; at < size; at++) {
		const int masks[] = { 0xff, 1 << at % 8 };
		for (int i = 0; i < LENGTH(masks); i++) {
			struct reading reading;
			file_write_flipped(LOG, log, size, at, masks[i]);
			ASSERT_ERROR(read_all(&reading), "does not match its checksum");
			EXPECT(reading.records == records_within(at) && !reading.complete, "byte %zu", at);
		}
	}
}
END_TEST

START_TEST(a_missing_record_is_caught)
{
	write_example();
	size_t size, from = example.ends[2], to = example.ends[3];
	TCGD_AUTO_FREE char *log = file_read(LOG, &size);
	memmove(log + from, log + to, size - to);
	file_write(LOG, log, size - (to - from));
	TCGD_AUTO_FREE char *message = tcgd_text_format(PART " is damaged: the record at byte %zu ", from);
	ASSERT_ERROR(read_all(&(struct reading){ 0 }), message);
}
END_TEST

START_TEST(any_change_to_a_blob_is_caught)
{
	write_example();
	struct reading reading;
	for (size_t bit = 0; bit < 8 * sizeof(values); bit++) {
		file_write_flipped(example.blob_path, values, sizeof(values), bit / 8, 1 << bit % 8);
		ASSERT_ERROR(read_all(&reading), "does not match its checksum");
	}
	file_write(example.blob_path, values, sizeof(values) - 1);
	ASSERT_ERROR(read_all(&reading), "has 23 bytes, not 24");
	file_write(example.blob_path, values, sizeof(values));
	assert_example_is_whole();
	ck_assert(truncate(example.blob_path, sizeof(values) + 1) == 0);
	ASSERT_ERROR(read_all(&reading), "has 25 bytes, not 24");
	ck_assert(unlink(example.blob_path) == 0);
	ASSERT_ERROR(read_all(&reading), "is damaged: cannot open blobs/");
}
END_TEST

START_TEST(any_flipped_bit_in_the_manifest_is_caught)
{
	write_example();
	size_t size;
	TCGD_AUTO_FREE char *text = file_read(BUNDLE "/manifest.json", &size);
	for (size_t bit = 0; bit < 8 * size; bit++) {
		file_write_flipped(BUNDLE "/manifest.json", text, size, bit / 8, 1 << bit % 8);
		json_auto_t *manifest = NULL;
		ASSERT_ERROR(tcgd_bundle_inspect(BUNDLE, &manifest), BUNDLE);
	}
}
END_TEST

/* A part's manifest says which steps and probes a reference leaves uncompared, so no change to it is harmless. */
START_TEST(a_flipped_bit_in_a_parts_manifest_is_caught_or_changes_nothing)
{
	write_example();
	size_t size;
	TCGD_AUTO_FREE char *text = file_read(PART "/manifest.json", &size);
	for (size_t bit = 0; bit < 8 * size; bit++) {
		file_write_flipped(PART "/manifest.json", text, size, bit / 8, 1 << bit % 8);
		struct tcgd_error *error = read_all(&(struct reading){ 0 });
		if (error) {
			ASSERT_ERROR(error, PART " is damaged");
			continue;
		}
		struct tcgd_reader *reader = open_reader();
		ASSERT_JSON(tcgd_reader_manifest(reader), "{'rank': 0, 'first_step': 2}");
		tcgd_reader_close(reader);
	}
}
END_TEST

/** Append a record with good checksums, whatever it holds. */
static void append_record(uint32_t kind, const void *payload, uint32_t size)
{
	uint64_t offset = file_size(LOG), check = tcgd_payload_check(payload, size, offset);
	struct frame frame = { .size = size, .kind = kind };
	frame.check = tcgd_frame_check(&frame, offset);
	TCGD_AUTO_CLOSE int fd = open(LOG, O_WRONLY | O_APPEND);
	ck_assert(tcgd_write_all(fd, &frame, sizeof(frame)) && tcgd_write_all(fd, payload, size) &&
		  tcgd_write_all(fd, &check, sizeof(check)));
}

/** A log that names one probe and has finished step 5. */
static void write_opening(void)
{
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	ASSERT_OK(tcgd_writer_probe(writer, 0, "fc:out", false));
	ASSERT_OK(tcgd_writer_step_end(writer, 5));
	tcgd_writer_close(writer);
}

START_TEST(what_a_later_version_adds_is_passed_over)
{
	write_opening();
	const struct stored_observation longer[2] = { { .step = 6, .summary.numel = 1 } };
	append_record(1000, "unknown", 7);
	append_record(TCGD_RECORD_OBSERVATION, longer, sizeof(longer));
	append_record(TCGD_RECORD_END, "", 0);
	struct reading reading;
	ASSERT_OK(read_all(&reading));
	ck_assert(reading.records == 4 && reading.complete);
}
END_TEST

#define BYTES(text) (text), sizeof(text) - 1
#define SCALAR(...)                                                                                                    \
	TCGD_RECORD_OBSERVATION, &(const struct stored_observation){ .summary.numel = 1, __VA_ARGS__ },                \
		sizeof(struct stored_observation)

static const struct {
	const char *why;
	enum tcgd_record_kind kind;
	const void *payload;
	size_t size;
} nonsense[] = {
	{ "a probe without a name", TCGD_RECORD_PROBE, BYTES("\1\0\0\0\0\0\0\0") },
	{ "a gap among the probes", TCGD_RECORD_PROBE, BYTES("\2\0\0\0\0\0\0\0x") },
	{ "half a step number", TCGD_RECORD_STEP_END, BYTES("\6\0\0\0") },
	{ "a step that falls", TCGD_RECORD_STEP_END, BYTES("\4\0\0\0\0\0\0\0") },
	{ "a stop that is not JSON", TCGD_RECORD_STOP, BYTES("{") },
	{ "a state that is not an object", TCGD_RECORD_STATE, BYTES("[]") },
	{ "an empty observation", TCGD_RECORD_OBSERVATION, BYTES("") },
	{ "an observation of an earlier step", SCALAR(.step = 4) },
	{ "a step that cannot be counted on from", SCALAR(.step = INT64_MAX) },
	{ "an unnamed probe", SCALAR(.step = 6, .probe = 1) },
	{ "a negative call", SCALAR(.step = 6, .call = -1) },
	{ "no such phase", SCALAR(.step = 6, .phase = TCGD_PHASE_COUNT) },
	{ "no such dtype", SCALAR(.step = 6, .dtype = TCGD_DTYPE_COUNT) },
	{ "missing sizes", SCALAR(.step = 6, .ndim = 1) },
	{ "a missing sketch", SCALAR(.step = 6, .summary.parts = TCGD_PART_SKETCH) },
	{ "more NaN than elements", SCALAR(.step = 6, .summary.parts = TCGD_PART_NONFINITE, .summary.nan = 2) },
	{ "a missing hash", SCALAR(.step = 6, .has_blob = 1) },
	{ "a scalar of two elements", TCGD_RECORD_OBSERVATION,
	  &(const struct stored_observation){ .step = 6, .summary.numel = 2 }, sizeof(struct stored_observation) },
	{ "too many dimensions", TCGD_RECORD_OBSERVATION,
	  (const struct stored_observation[3]){ { .step = 6, .ndim = TCGD_MAX_DIMS + 1 } },
	  3 * sizeof(struct stored_observation) },
};

START_TEST(nonsense_with_good_checksums_is_refused)
{
	write_opening();
	append_record(nonsense[_i].kind, nonsense[_i].payload, nonsense[_i].size);
	struct reading reading;
	struct tcgd_error *error = read_all(&reading);
	ck_assert_msg(error && reading.records == 2, "%s", nonsense[_i].why);
	ASSERT_ERROR(error, "makes no sense");
}
END_TEST

/* What is not a bundle. */

static const struct {
	const char *manifest, *message;
	bool is_foreign;
} folders[] = {
	{ NULL, "is not a tcgd bundle: it has no manifest.json", true },
	{ "", "is damaged, or is not a tcgd bundle", true },
	{ "[1]", "is of another format", true },
	{ "{\"format\": \"other\", \"format_version\": 1}", "is of another format", true },
	{ "{\"format\": \"tcgd-bundle\"}", "has no valid format_version", false },
	{ "{\"format\": \"tcgd-bundle\", \"format_version\": 99}", "has format version 99, and this tcgd reads",
	  false },
};

START_TEST(other_folders_are_named_and_foreign_ones_never_replaced)
{
	ck_assert(mkdir(BUNDLE, 0700) == 0 && mkdir(PART, 0700) == 0);
	file_write_text(LOG, "precious");
	if (folders[_i].manifest)
		file_write_text(BUNDLE "/manifest.json", folders[_i].manifest);
	json_auto_t *manifest = NULL;
	ASSERT_ERROR(tcgd_bundle_inspect(BUNDLE, &manifest), folders[_i].message);
	ASSERT_ERROR(tcgd_bundle_create(BUNDLE, TCGD_BUNDLE_DUMP, folders[_i].is_foreign),
		     folders[_i].is_foreign ? "is left alone" : "add --force");
	TCGD_AUTO_FREE char *log = file_read(LOG, NULL);
	ck_assert_str_eq(log, "precious");
}
END_TEST

START_TEST(files_and_missing_paths_are_named_and_never_replaced)
{
	json_auto_t *manifest = NULL;
	file_write_text("file", "precious");
	ck_assert(symlink("nowhere", "link") == 0);
	ASSERT_ERROR(tcgd_bundle_inspect("file", &manifest), "it is not a folder");
	ASSERT_ERROR(tcgd_bundle_inspect("nowhere", &manifest), "cannot open nowhere: No such file");
	ASSERT_ERROR(tcgd_bundle_create("file", TCGD_BUNDLE_DUMP, true), "is left alone");
	ASSERT_ERROR(tcgd_bundle_create("link", TCGD_BUNDLE_DUMP, true), "is left alone");
	ASSERT_ERROR(tcgd_bundle_check_free("nowhere/b", true), "cannot create nowhere/b in nowhere");
	ASSERT_OK(tcgd_bundle_check_free("nowhere", false));
	TCGD_AUTO_FREE char *text = file_read("file", NULL);
	ck_assert_str_eq(text, "precious");
	ck_assert(file_exists("link") && !file_exists("nowhere"));
}
END_TEST

START_TEST(an_empty_folder_is_used_but_nothing_is_overwritten)
{
	ck_assert(mkdir(BUNDLE, 0700) == 0);
	write_example();
	json_auto_t *manifest = json_object();
	struct tcgd_writer *writer = NULL;
	ASSERT_ERROR(tcgd_bundle_create(BUNDLE, TCGD_BUNDLE_DUMP, false), "add --force");
	ASSERT_ERROR(tcgd_writer_create(BUNDLE, "rank-0", manifest, &writer), "File exists");
	ASSERT_OK(tcgd_bundle_check_free(BUNDLE, true));
	assert_example_is_whole();
}
END_TEST

START_TEST(force_removes_the_parts_and_nothing_else)
{
	write_example();
	ck_assert(mkdir("outside", 0700) == 0);
	file_write_text("outside/file", "precious");
	file_write_text(BUNDLE "/notes.txt", "precious");
	file_write_text(BUNDLE "/rank-0.txt", "precious");
	ck_assert(symlink("../outside", BUNDLE "/rank-1") == 0 && symlink("../../outside", PART "/link") == 0);
	ASSERT_OK(tcgd_bundle_create(BUNDLE, TCGD_BUNDLE_DUMP, true));
	json_auto_t *manifest = NULL;
	ASSERT_OK(tcgd_bundle_inspect(BUNDLE, &manifest));
	ASSERT_JSON(json_object_get(manifest, "parts"), "[]");
	ck_assert(tcgd_json_is(manifest, "kind", "dump"));
	ck_assert(file_exists("outside/file") && file_exists(BUNDLE "/notes.txt") && file_exists(BUNDLE "/rank-0.txt"));
}
END_TEST

static const char *const members[] = {
	BUNDLE "/manifest.json", PART, PART "/manifest.json", LOG, PART "/blobs", example.blob_path,
};

START_TEST(links_and_pipes_inside_a_bundle_are_not_followed)
{
	write_example();
	struct reading reading;
	TCGD_AUTO_FREE char *here = getcwd(NULL, 0);
	TCGD_AUTO_FREE char *outside = tcgd_text_format("%s/outside", here);
	ck_assert(rename(members[_i], outside) == 0 && symlink(outside, members[_i]) == 0);
	ASSERT_ERROR(read_all(&reading), "cannot ");
	ck_assert(unlink(members[_i]) == 0 && mkfifo(members[_i], 0600) == 0);
	ASSERT_ERROR(read_all(&reading), "cannot ");
	ck_assert(unlink(members[_i]) == 0 && rename(outside, members[_i]) == 0);
	assert_example_is_whole();
}
END_TEST

START_TEST(nothing_is_written_through_a_link)
{
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	file_write_text("outside", "precious");
	ck_assert(symlink("../../../outside", PART "/blobs/tmp") == 0);
	ck_assert(symlink("../outside", BUNDLE "/manifest.json.tmp") == 0);
	struct tcgd_view view = vector_view(TCGD_FLOAT32, values, LENGTH(values));
	ASSERT_ERROR(tcgd_writer_blob(writer, &view, &(struct tcgd_blob_id){ 0 }), "cannot write blobs/");
	tcgd_writer_close(writer);
	ASSERT_ERROR(tcgd_bundle_create(BUNDLE, TCGD_BUNDLE_DUMP, true), "cannot write manifest.json");
	TCGD_AUTO_FREE char *text = file_read("outside", NULL);
	ck_assert_str_eq(text, "precious");
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("bundle");
	tcase_add_test(tests, every_kind_of_record_comes_back);
	tcase_add_loop_test(tests, unusual_observations_come_back, 0, LENGTH(tensors));
	tcase_add_test(tests, records_may_straddle_and_outgrow_the_buffer);
	tcase_add_test(tests, blobs_hold_logical_order_and_are_named_by_content);
	tcase_add_test(tests, only_a_hash_names_a_blob);
	tcase_add_test(tests, parts_are_listed_in_order_of_rank);
	tcase_add_test(tests, a_cut_log_opens_up_to_its_last_whole_record);
	tcase_add_test(tests, finishing_completes_a_part_once_unless_it_is_torn);
	tcase_add_test(tests, any_flipped_byte_of_a_log_is_caught_at_its_record);
	tcase_add_test(tests, a_missing_record_is_caught);
	tcase_add_test(tests, any_change_to_a_blob_is_caught);
	tcase_add_test(tests, any_flipped_bit_in_the_manifest_is_caught);
	tcase_add_test(tests, a_flipped_bit_in_a_parts_manifest_is_caught_or_changes_nothing);
	tcase_add_test(tests, what_a_later_version_adds_is_passed_over);
	tcase_add_loop_test(tests, nonsense_with_good_checksums_is_refused, 0, LENGTH(nonsense));
	tcase_add_loop_test(tests, other_folders_are_named_and_foreign_ones_never_replaced, 0, LENGTH(folders));
	tcase_add_test(tests, files_and_missing_paths_are_named_and_never_replaced);
	tcase_add_test(tests, an_empty_folder_is_used_but_nothing_is_overwritten);
	tcase_add_test(tests, force_removes_the_parts_and_nothing_else);
	tcase_add_loop_test(tests, links_and_pipes_inside_a_bundle_are_not_followed, 0, LENGTH(members));
	tcase_add_test(tests, nothing_is_written_through_a_link);
	return run_suite("bundle", tests);
}
