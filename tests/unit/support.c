#include "tests/unit/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/splitmix.h"
#include "runtime/base/io.h"

void assert_ok_at(const char *file, int line, struct tcgd_error *error)
{
	EXPECT(!error, "%s:%d: %s", file, line, tcgd_error_message(error));
}

void assert_error_at(const char *file, int line, struct tcgd_error *error, const char *fragment)
{
	EXPECT(error, "%s:%d: expected an error with \"%s\"", file, line, fragment);
	const char *message = tcgd_error_message(error);
	EXPECT(strstr(message, fragment), "%s:%d: \"%s\" lacks \"%s\"", file, line, message, fragment);
	tcgd_error_free(error);
}

static char suite_folder[PATH_MAX];

static void enter_empty_folder(void)
{
	char name[] = "XXXXXX";
	ck_assert(chdir(suite_folder) == 0 && mkdtemp(name) && chdir(name) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

int run_suite(const char *name, TCase *tests)
{
	const char *parent = getenv("TMPDIR");
	snprintf(suite_folder, sizeof(suite_folder), "%s/tcgd-test-XXXXXX", parent && *parent == '/' ? parent : "/tmp");
	if (!mkdtemp(suite_folder)) {
		perror(suite_folder);
		return EXIT_FAILURE;
	}
	Suite *suite = suite_create(name);
	tcase_set_timeout(tests, 120);
	tcase_add_checked_fixture(tests, enter_empty_folder, NULL);
	suite_add_tcase(suite, tests);
	SRunner *runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	if (nftw(suite_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS)) {
		perror(suite_folder);
		return EXIT_FAILURE;
	}
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

void file_write(const char *path, const void *data, size_t size)
{
	/* Truncating to nothing first would make some file systems flush to the disk on closing. */
	TCGD_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT, 0600);
	EXPECT(fd >= 0 && tcgd_write_all(fd, data, size) && ftruncate(fd, (off_t)size) == 0, "cannot write %s", path);
}

void file_write_text(const char *path, const char *text)
{
	file_write(path, text, strlen(text));
}

void file_write_flipped(const char *path, const void *data, size_t size, size_t at, int mask)
{
	unsigned char *copy = malloc(size);
	EXPECT(copy, "out of memory");
	memcpy(copy, data, size);
	copy[at] ^= mask;
	file_write(path, copy, size);
	free(copy);
}

char *file_read(const char *path, size_t *size)
{
	TCGD_AUTO_CLOSE int fd = open(path, O_RDONLY);
	char *text = NULL;
	size_t unused;
	EXPECT(fd >= 0 && tcgd_read_text(fd, SIZE_MAX, &text, size ? size : &unused), "cannot read %s", path);
	return text;
}

bool file_exists(const char *path)
{
	struct stat status;
	return lstat(path, &status) == 0;
}

json_t *parse_json(const char *text)
{
	char *quoted = strdup(text);
	EXPECT(quoted, "out of memory");
	for (char *at = quoted; (at = strchr(at, '\''));)
		*at = '"';
	json_error_t problem;
	json_t *json = json_loads(quoted, JSON_DECODE_ANY, &problem);
	free(quoted);
	EXPECT(json, "%s: %s", text, problem.text);
	return json;
}

void assert_json_at(const char *file, int line, const json_t *json, const char *text)
{
	json_auto_t *want = parse_json(text);
	EXPECT(json, "%s:%d: expected %s, and got nothing", file, line, text);
	EXPECT(json_equal(json, want), "%s:%d: expected %s, not %s", file, line, text,
	       json_dumps(json, JSON_ENCODE_ANY));
}

bool bytes_equal(const void *a, const void *b, size_t size)
{
	return memcmp(a, b, size) == 0;
}

uint64_t draw(uint64_t *state)
{
	return tcgd_splitmix((*state)++);
}

struct tcgd_view vector_view(int dtype, const void *data, int64_t numel)
{
	return (struct tcgd_view){ .data = data, .dtype = dtype, .ndim = 1, .sizes = { numel }, .strides = { 1 } };
}

struct tcgd_observation observation_of(const struct tcgd_view *view)
{
	struct tcgd_observation observation = { .dtype = view->dtype, .ndim = view->ndim };
	memcpy(observation.shape, view->sizes, (size_t)view->ndim * sizeof(int64_t));
	tcgd_digest_compute(view, TCGD_PART_ALL, &observation.digest);
	return observation;
}

struct tcgd_writer *recording_start(const char *bundle, const char *manifest)
{
	json_auto_t *json = parse_json(manifest);
	struct tcgd_writer *writer = NULL;
	ASSERT_OK(tcgd_bundle_create(bundle, TCGD_BUNDLE_RECORDING, false));
	ASSERT_OK(tcgd_writer_create(bundle, "rank-0", json, &writer));
	return writer;
}

/** Add an entry whose fixed fields are followed by `tail`. */
static uint64_t add_entry(struct tcgd_board *board, enum tcgd_entry_kind kind, size_t fixed, const void *tail,
			  size_t size)
{
	uint64_t offset = 0;
	ASSERT_OK(tcgd_board_append(board, kind, fixed + size, &offset));
	memcpy(tcgd_board_at(board, offset + fixed), tail, size);
	tcgd_board_publish(board);
	return offset;
}

void board_add_site(struct tcgd_board *board, const char *path, int parent, uint64_t calls)
{
	uint64_t offset = add_entry(board, TCGD_ENTRY_SITE, sizeof(struct tcgd_site_entry), path, strlen(path) + 1);
	struct tcgd_site_entry *site = tcgd_board_at(board, offset);
	site->parent = parent;
	site->calls = calls;
}

uint64_t board_add_probe(struct tcgd_board *board, const char *name)
{
	return add_entry(board, TCGD_ENTRY_PROBE, sizeof(struct tcgd_probe_entry), name, strlen(name) + 1);
}

void board_add_stop(struct tcgd_board *board, const char *json, const void *data, size_t size)
{
	json_auto_t *parsed = parse_json(json);
	char *text = json_dumps(parsed, JSON_COMPACT);
	EXPECT(text, "out of memory");
	const size_t fixed = sizeof(struct tcgd_entry);
	uint64_t text_offset = add_entry(board, TCGD_ENTRY_EVIDENCE, fixed, text, strlen(text)) + fixed;
	uint64_t data_offset = add_entry(board, TCGD_ENTRY_EVIDENCE, fixed, data, size) + fixed;
	struct tcgd_stop_slot *slot = &board->header->stop;
	slot->text_offset = text_offset;
	slot->text_size = strlen(text);
	slot->data_offset = data_offset;
	slot->data_size = size;
	slot->number++;
	free(text);
}

struct tcgd_sample sample_make(uint64_t sequence, uint32_t probe, int64_t step)
{
	const float values[] = { (float)sequence, -1 };
	struct tcgd_view view = vector_view(TCGD_FLOAT32, values, LENGTH(values));
	struct tcgd_digest digest = { 0 };
	tcgd_digest_compute(&view, TCGD_PART_STATS | TCGD_PART_FINGERPRINT, &digest);
	return (struct tcgd_sample){ .sequence = sequence,
				     .step = step,
				     .probe = probe,
				     .dtype = TCGD_FLOAT32,
				     .ndim = 1,
				     .shape = { LENGTH(values) },
				     .summary = digest.summary };
}

void board_admit(struct run *run, const struct tcgd_board *board, const struct tcgd_config *config)
{
	struct tcgd_board opened = { 0 };
	ASSERT_OK(tcgd_board_open(&opened, dup(board->fd)));
	ASSERT_OK(run_admit(run, &opened, config, TCGD_PAUSE_NONE));
}
