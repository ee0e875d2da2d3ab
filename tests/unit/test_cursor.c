/* Taking observations from a recording by name, step and call. */
#include <string.h>

#include "runtime/compare/cursor.h"
#include "tests/unit/support.h"

#define BUNDLE "b.tcgd"
#define AUTO_CURSOR TCGD_CLEANUP(tcgd_cursor_close) struct tcgd_cursor

static struct tcgd_cursor open_cursor(void)
{
	struct tcgd_cursor cursor;
	ASSERT_OK(tcgd_cursor_open(BUNDLE, "rank-0", &cursor));
	return cursor;
}

static void write_observation(struct tcgd_writer *writer, uint64_t sequence, uint32_t probe, int64_t step, int call)
{
	struct tcgd_observation observation = {
		.sequence = sequence, .step = step, .probe = probe, .call = call, .digest.summary.numel = 1
	};
	ASSERT_OK(tcgd_writer_observation(writer, &observation));
}

/**
 * Record a script from step 0. "a1" is an observation of a:out in call 1, "-a" leaves that probe out, "|" ends a
 * step and "." the recording. Observations are numbered from 1. Probes must first appear in alphabetical order.
 */
static void record(const char *manifest, const char *script)
{
	struct tcgd_writer *writer = recording_start(BUNDLE, manifest);
	uint64_t sequence = 0;
	int64_t step = 0;
	for (const char *at = script; *at; at++) {
		if (*at == '|') {
			ASSERT_OK(tcgd_writer_step_end(writer, step++));
		} else if (*at == '.') {
			ASSERT_OK(tcgd_writer_end(writer));
		} else if (*at != ' ') {
			bool excluded = *at == '-';
			char name[] = "?:out";
			name[0] = at[excluded];
			ASSERT_OK(tcgd_writer_probe(writer, name[0] - 'a', name, excluded));
			if (!excluded)
				write_observation(writer, ++sequence, name[0] - 'a', step, at[1] - '0');
			at++;
		}
	}
	tcgd_writer_close(writer);
}

static const char *const lookup_names[] = {
	[TCGD_LOOKUP_ABSENT] = "absent",
	[TCGD_LOOKUP_EXCLUDED] = "excluded",
	[TCGD_LOOKUP_BEFORE] = "before",
	[TCGD_LOOKUP_AFTER] = "after",
};

/** The number of the observation that is found, or why there is none. It lasts until the next call. */
static const char *take(struct tcgd_cursor *cursor, const char *name, int64_t step, int call)
{
	static char number[24];
	enum tcgd_lookup lookup;
	struct tcgd_observation observation;
	size_t index;
	ASSERT_OK(tcgd_cursor_go_to(cursor, step));
	ASSERT_OK(tcgd_cursor_take(cursor, name, call, &lookup, &index));
	if (lookup != TCGD_LOOKUP_FOUND)
		return lookup_names[lookup];
	ASSERT_OK(tcgd_cursor_fetch(cursor, index, &observation));
	EXPECT(observation.step == step && (call == TCGD_ANY_CALL || observation.call == call) &&
		       strcmp(tcgd_reader_probe_name(cursor->log->reader, observation.probe), name) == 0,
	       "another observation was given for %s", name);
	snprintf(number, sizeof(number), "%ju", (uintmax_t)observation.sequence);
	return number;
}

/* `taken` is written like `recorded`. */
static const struct {
	const char *why, *manifest, *recorded, *taken, *answers;
} lookups[] = {
	{ "in order", "{}", "a0 b0 | a0 b0 | .", "a0 b0 | a0 b0", "1 2 3 4" },
	{ "probes out of order", "{}", "a0 b0 c0 | a0 b0 | .", "c0 a0 b0 | b0 a0", "3 1 2 5 4" },
	{ "calls out of order", "{}", "a0 a1 a2 | .", "a2 a0 a1", "3 1 2" },
	{ "repeats come earliest first, once each", "{}", "a0 a0 b0 | .", "b0 a0 a0 a0", "3 1 2 absent" },
	{ "what a step leaves is dropped", "{}", "a0 b0 | a0 b0 | .", "b0 | a0", "2 3" },
	{ "steps are skipped", "{}", "a0 | a0 | a0 | .", "| | a0", "3" },
	{ "an unknown probe or call", "{}", "a0 | .", "b0 a1 a0", "absent absent 1" },
	{ "a later step's is not given early", "{}", "a0 | b0 | .", "b0 | b0", "absent 2" },
	{ "a step without observations", "{}", "a0 | | a0 | .", "| a0 | a0", "absent 2" },
	{ "a whole step of a cut recording", "{}", "a0 |", "b0", "absent" },
	{ "left out by name", "{}", "a0 -b c0 | a0 c0 | .", "a0 b0 c0 | a0 b0 c0", "1 excluded 2 3 excluded 4" },
	{ "left out later", "{}", "a0 b0 | -a b0 | .", "a0 b0 | a0 b0", "1 2 excluded 3" },
	{ "let in later", "{}", "-a b0 | a0 b0 | .", "a0 b0 | a0 b0", "excluded 1 2 3" },
	{ "let in later, out of order", "{}", "-a b0 | b0 c0 a0 | .", "a0 b0 | c0 a0 b0", "excluded 1 3 4 2" },
	{ "left out by the pattern", "{'pattern': '[ab]'}", "a0 | .", "c0 b0 a0", "excluded absent 1" },
	{ "a late start", "{'first_step': 2}", "| | a0 | .", "a0 | a0 | a0", "before before 1" },
	{ "beyond the end", "{}", "a0 | .", "a0 | a0 | b0", "1 after after" },
	{ "an empty log", "{}", "", "a0", "after" },
	{ "a cut step proves no absence", "{}", "a0 | a0", "| b0 a0", "after 2" },
	{ "the last step went on without it", "{}", "a0 b0 .", "a0 c0 b0", "1 absent 2" },
	{ "the last step ended before it", "{}", "a0 .", "a0 b0", "1 after" },
};

START_TEST(lookups_are_answered)
{
	record(lookups[_i].manifest, lookups[_i].recorded);
	AUTO_CURSOR cursor = open_cursor();
	char answers[100] = "", *end = answers;
	int64_t step = 0;
	for (const char *at = lookups[_i].taken; *at; at++) {
		step += *at == '|';
		char name[] = "?:out";
		name[0] = *at;
		if (*at >= 'a' && *at <= 'z')
			end = stpcpy(stpcpy(end, " "), take(&cursor, name, step, at[1] - '0'));
	}
	ck_assert_msg(strcmp(answers + 1, lookups[_i].answers) == 0, "%s:%s", lookups[_i].why, answers);
}
END_TEST

START_TEST(any_order_within_a_step_finds_everything)
{
	enum {
		STEPS = 20,
		PROBES = 5,
		PER_STEP = 40
	};
	static const char *const names[PROBES] = { "a:in", "a:out", "a:out.0", ":out", "b:out" };
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	for (int i = 0; i < PROBES; i++)
		ASSERT_OK(tcgd_writer_probe(writer, i, names[i], false));
	for (int i = 0; i < STEPS * PER_STEP; i++)
		write_observation(writer, i + 1, i % PROBES, i / PER_STEP, i % PER_STEP / PROBES);
	tcgd_writer_close(writer);

	AUTO_CURSOR cursor = open_cursor();
	uint64_t state = 0;
	for (int step = 0; step < STEPS; step++) {
		int left[PER_STEP];
		for (int i = 0; i < PER_STEP; i++)
			left[i] = i;
		for (int count = PER_STEP; count; count--) {
			int *chosen = &left[draw(&state) % count];
			const char *answer = take(&cursor, names[*chosen % PROBES], step, *chosen / PROBES);
			EXPECT(strtol(answer, NULL, 10) == step * PER_STEP + *chosen + 1, "step %d: %s", step, answer);
			*chosen = left[count - 1];
		}
		ck_assert_ptr_null(tcgd_outline_passed_over(&cursor.outline));
	}
}
END_TEST

START_TEST(no_distance_is_too_far)
{
	enum {
		MANY = 65536
	};
	struct tcgd_writer *writer = recording_start(BUNDLE, "{}");
	ASSERT_OK(tcgd_writer_probe(writer, 0, "a:out", false));
	ASSERT_OK(tcgd_writer_probe(writer, 1, "b:out", false));
	for (int i = 0; i <= MANY; i++)
		write_observation(writer, i + 1, i == MANY, 0, 0);
	tcgd_writer_close(writer);
	AUTO_CURSOR cursor = open_cursor();
	ck_assert_pstr_eq(take(&cursor, "b:out", 0, 0), "65537");
	ck_assert_pstr_eq(take(&cursor, "a:out", 0, 0), "1");
}
END_TEST

START_TEST(only_what_precedes_a_take_was_passed_over)
{
	record("{}", "a0 b0 c0 d0 | .");
	AUTO_CURSOR cursor = open_cursor();
	ck_assert_pstr_eq(take(&cursor, "z:out", 0, 0), "absent");
	ck_assert_ptr_null(tcgd_outline_passed_over(&cursor.outline));
	ck_assert_pstr_eq(take(&cursor, "c:out", 0, 0), "3");
	ck_assert_pstr_eq(tcgd_outline_passed_over(&cursor.outline), "a:out");
	ck_assert_pstr_eq(take(&cursor, "a:out", 0, 0), "1");
	ck_assert_pstr_eq(tcgd_outline_passed_over(&cursor.outline), "b:out");
	ck_assert_pstr_eq(take(&cursor, "b:out", 0, 0), "2");
	ck_assert_ptr_null(tcgd_outline_passed_over(&cursor.outline));
}
END_TEST

static void assert_next_left(struct tcgd_cursor *cursor, int64_t step, const char *want, uint64_t sequence)
{
	ASSERT_OK(tcgd_cursor_go_to(cursor, step));
	const struct tcgd_outline *outline = &cursor->outline;
	const char *name = outline->next < outline->count ? outline->entries[outline->next].name : NULL;
	ck_assert_pstr_eq(name, want);
	if (name)
		ck_assert_uint_eq(strtoul(take(cursor, name, step, 0), NULL, 10), sequence);
}

START_TEST(leftovers_come_in_order_and_from_one_step)
{
	record("{}", "a0 b0 c0 | a0 b0 | c0 | .");
	AUTO_CURSOR cursor = open_cursor();
	ck_assert_pstr_eq(take(&cursor, "b:out", 0, 0), "2");
	assert_next_left(&cursor, 0, "a:out", 1);
	assert_next_left(&cursor, 0, "c:out", 3);
	assert_next_left(&cursor, 0, NULL, 0);
	ck_assert_pstr_eq(take(&cursor, "b:out", 1, 0), "5");
	assert_next_left(&cursor, 2, "c:out", 6);
	assert_next_left(&cursor, 3, NULL, 0);
}
END_TEST

START_TEST(asking_for_more_takes_nothing)
{
	record("{}", "a0 | | a0 | -b | .");
	AUTO_CURSOR cursor = open_cursor();
	bool more;
	ck_assert_pstr_eq(take(&cursor, "a:out", 0, 0), "1");
	ASSERT_OK(tcgd_cursor_has_more(&cursor, &more));
	ck_assert(more);
	assert_next_left(&cursor, 1, NULL, 0);
	ck_assert_pstr_eq(take(&cursor, "a:out", 2, 0), "2");
	ASSERT_OK(tcgd_cursor_has_more(&cursor, &more));
	ck_assert(!more);
}
END_TEST

START_TEST(a_seek_goes_back_to_any_step_and_observation)
{
	record("{}", "a0 b0 | a0 b0 c0 | a0 | .");
	AUTO_CURSOR cursor = open_cursor();
	ck_assert_pstr_eq(take(&cursor, "a:out", 2, 0), "6");
	for (int round = 0; round < 2; round++) {
		ASSERT_OK(tcgd_cursor_seek(&cursor, 1, 4));
		ck_assert_pstr_eq(take(&cursor, "a:out", 1, 0), "absent");
		ck_assert_pstr_eq(take(&cursor, "c:out", 1, 0), "5");
		ck_assert_pstr_eq(take(&cursor, "b:out", 1, 0), "4");
	}
	ck_assert_pstr_eq(take(&cursor, "b:out", 0, 0), "2");
}
END_TEST

START_TEST(calls_behind_an_untaken_observation_come_in_order_and_again_after_a_seek)
{
	record("{}", "a0 b0 b1 b2 | .");
	AUTO_CURSOR cursor = open_cursor();
	for (int round = 0; round < 2; round++) {
		ck_assert_pstr_eq(take(&cursor, "b:out", 0, TCGD_ANY_CALL), "2");
		ck_assert_pstr_eq(take(&cursor, "b:out", 0, 1), "3");
		ck_assert_pstr_eq(take(&cursor, "b:out", 0, TCGD_ANY_CALL), "4");
		ck_assert_pstr_eq(take(&cursor, "b:out", 0, TCGD_ANY_CALL), "absent");
		ASSERT_OK(tcgd_cursor_seek(&cursor, 0, 1));
	}
}
END_TEST

START_TEST(damage_is_an_error_and_never_an_absence)
{
	record("{}", "a0 | a0 b0");
	size_t size;
	TCGD_AUTO_FREE char *log = file_read(BUNDLE "/rank-0/log", &size);
	file_write_flipped(BUNDLE "/rank-0/log", log, size, size - 1, 1);
	AUTO_CURSOR missing = { 0 };
	ASSERT_OK(tcgd_cursor_open(BUNDLE, "rank-1", &missing));
	ck_assert_ptr_null(missing.log);

	AUTO_CURSOR cursor = open_cursor();
	ck_assert_pstr_eq(take(&cursor, "a:out", 0, 0), "1");
	ASSERT_ERROR(tcgd_cursor_go_to(&cursor, 1), "is damaged");
	ck_assert_pstr_eq(take(&cursor, "b:out", 1, 0), "after");
}
END_TEST

int main(void)
{
	TCase *tests = tcase_create("cursor");
	tcase_add_loop_test(tests, lookups_are_answered, 0, LENGTH(lookups));
	tcase_add_test(tests, any_order_within_a_step_finds_everything);
	tcase_add_test(tests, no_distance_is_too_far);
	tcase_add_test(tests, only_what_precedes_a_take_was_passed_over);
	tcase_add_test(tests, leftovers_come_in_order_and_from_one_step);
	tcase_add_test(tests, asking_for_more_takes_nothing);
	tcase_add_test(tests, a_seek_goes_back_to_any_step_and_observation);
	tcase_add_test(tests, calls_behind_an_untaken_observation_come_in_order_and_again_after_a_seek);
	tcase_add_test(tests, damage_is_an_error_and_never_an_absence);
	return run_suite("compare", tests);
}
