/* Each target on each file of its corpus, with no fuzzer. A seed must be accepted, or it would lead nowhere. */
#include <dirent.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/support.h"

static char corpora[PATH_MAX];

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

START_TEST(the_corpus_passes)
{
	const struct fuzz_target *target = fuzz_targets;
	for (int i = 0; i < _i; i++)
		target = target->next;
	AUTO_LINE folder = { 0 };
	line_add(&folder, "%s/%s", corpora, target->name);
	struct dirent **entries;
	int count = scandir(line_text(&folder), &entries, is_visible, alphasort), seeds = 0;
	ck_assert_msg(count > 0, "%s has no corpus", target->name);
	for (int i = 0; i < count; i++) {
		TCGD_AUTO_FREE struct dirent *entry = entries[i];
		AUTO_LINE path = { 0 };
		line_add(&path, "%s/%s", line_text(&folder), entry->d_name);
		size_t size;
		TCGD_AUTO_FREE char *text = file_read(line_text(&path), &size);
		/* With no NUL after it, so that AddressSanitizer sees a read past its end. */
		TCGD_AUTO_FREE uint8_t *data = memcpy(malloc(size + !size), text, size);
		bool is_seed = strncmp(entry->d_name, "seed", 4) == 0;
		puts(line_text(&path));
		fflush(stdout);
		ck_assert_msg(fuzz_run(target, data, size) || !is_seed, "%s is refused", line_text(&path));
		seeds += is_seed;
	}
	free(entries);
	ck_assert_msg(seeds, "%s has no seed", target->name);
}
END_TEST

int main(void)
{
	AUTO_LINE path = { 0 };
	line_add(&path, "%s/tests/fuzz/corpus", getenv("srcdir") ?: ".");
	if (!realpath(line_text(&path), corpora)) {
		perror(line_text(&path));
		return EXIT_FAILURE;
	}
	int count = 0;
	fuzz_is_thorough = true;
	for (const struct fuzz_target *target = fuzz_targets; target; target = target->next)
		count++;
	TCase *tests = tcase_create("replay");
	tcase_add_loop_test(tests, the_corpus_passes, 0, count);
	return run_suite("fuzz", tests);
}
